//! Money moves from one database to another, while everything in between is killed.
//!
//! `LEDGER_SEED` and `LEDGER_ROUNDS` make another run, or a longer one.

use std::{
    env,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use futures_util::future::join_all;
use rustix::process::Signal;
use sqlx::Pool;
use tokio::time::sleep;
use yizhan::{
    Client, HandlerError, Message, Outcome,
    database::{Inbox, Outbox, Tx},
    handler::{Json, json},
};

use super::{Db, Shop, eventually, sql};
use crate::server::{Running, Server, yizhan};

/// Set for the copies of this test that play the two programs.
const ROLE: &str = "YIZHAN_TEST_ROLE";
const ACCOUNTS: i64 = 8;
const WRITERS: u64 = 4;

const SCHEMA: &str = "
    CREATE TABLE account (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL, entries BIGINT NOT NULL);
    CREATE TABLE entry (account BIGINT NOT NULL, number BIGINT NOT NULL, transfer BIGINT NOT NULL, amount BIGINT NOT NULL)";

/// Its account, its own number and its amount.
type Transfer = (i64, i64, i64);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(usize),
    KillBroker,
    CrashDatabase(usize),
}

/// Changes a balance, and writes the account's next entry.
async fn book(
    tx: &mut <Db as sqlx::Database>::Connection,
    (account, transfer, amount): Transfer,
    sign: i64,
) -> sqlx::Result<()> {
    let update = sqlx::query(sql(
        "UPDATE account SET balance = balance + ?, entries = entries + 1 WHERE id = ?",
    ));
    update.bind(sign * amount).bind(account).execute(&mut *tx).await?;
    let insert =
        sqlx::query(sql("INSERT INTO entry SELECT id, entries, ?, ? FROM account WHERE id = ?"));
    insert.bind(transfer).bind(amount).bind(account).execute(tx).await.map(drop)
}

async fn produce(database: &str, seed: u64) {
    let outbox = Outbox::new(Pool::<Db>::connect_lazy(database).unwrap());
    let pay = async |transfer: Transfer, regret: bool| -> Result<(), HandlerError> {
        let mut tx = outbox.begin().await?;
        outbox.send(&mut tx, "transfers", Message::json(&transfer)?.order_key(transfer.0)).await?;
        book(&mut tx, transfer, -1).await?;
        Ok(if regret { tx.rollback().await } else { tx.commit().await }?)
    };
    let write = async |writer| {
        let mut random = fastrand::Rng::with_seed(seed + writer);
        for _ in 0..100_000 {
            // One that fails may have been committed or not, and the books say which.
            let _ = pay(
                (random.i64(0..ACCOUNTS), random.i64(0..), random.i64(1..1000)),
                random.u8(..10) == 0,
            )
            .await;
            sleep(Duration::from_millis(random.u64(..40))).await;
        }
    };
    join_all((0..WRITERS).map(write)).await;
}

async fn consume(database: &str, broker: &str) {
    let mq = Client::connect(broker).await.unwrap();
    let inbox = Inbox::new(&mq, Pool::<Db>::connect_lazy(database).unwrap());
    let credit = inbox.wrap(async |mut tx: Tx<Db>, transfer: Json<Transfer>| {
        book(&mut tx, transfer.body, 1).await?;
        Ok(Outcome::Ack)
    });
    let consumer = mq.consumer("bank").follow("transfers").lease(Duration::from_secs(1));
    let consumer = consumer.retry([Duration::from_millis(100)]).max_retries(1000);
    consumer.start(json(credit)).await.unwrap().stopped().await;
}

/// The producer, the consumer and two relays.
struct Programs {
    test: String,
    urls: [String; 3],
    running: [Option<Running>; 4],
    random: fastrand::Rng,
}

impl Programs {
    /// Starts those from `first` on that were killed, or that found a server down and gave up.
    fn revive(&mut self, first: usize) {
        let [payer, payee, broker] = &self.urls;
        for (place, slot) in self.running.iter_mut().enumerate().skip(first) {
            if slot.as_mut().is_some_and(|running| running.0.try_wait().unwrap().is_none()) {
                continue;
            }
            let mut copy = Command::new(env::current_exe().unwrap());
            copy.args([&self.test, "--exact"]);
            let mut relay = yizhan(&["relay", "--database", payer, "--url", broker]);
            let command = match place {
                0 => copy.env(ROLE, format!("produce {payer} {}", self.random.u64(..u64::MAX / 2))),
                1 => copy.env(ROLE, format!("consume {payee} {broker}")),
                _ => &mut relay,
            };
            *slot =
                Some(Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_committed_transfer_takes_effect_once_and_in_order() {
    match Vec::from_iter(env::var(ROLE).unwrap_or_default().split(' '))[..] {
        ["produce", database, seed] => return produce(database, seed.parse().unwrap()).await,
        ["consume", database, broker] => return consume(database, broker).await,
        _ => {}
    }
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(setting("LEDGER_SEED", 1));
    let (mut banks, mut broker) = ([Shop::open().await, Shop::open().await], Server::start());
    for bank in &banks {
        let accounts = Vec::from_iter((0..ACCOUNTS).map(|id| format!("({id}, 0, 0)"))).join(",");
        bank.run(format!("{SCHEMA}; INSERT INTO account VALUES {accounts}")).await;
        Inbox::new(&bank.mq, bank.pool.clone()).install().await.unwrap();
    }
    let urls = [banks[0].database.url(), banks[1].database.url(), broker.url()];
    let test = thread::current().name().unwrap().to_owned();
    let mut programs = Programs { test, urls, running: Default::default(), random: random.fork() };
    let entries = async |bank: &Shop| bank.numbers("SELECT COUNT(*) FROM entry").await[0];

    let faults =
        (0..4).map(Fault::Kill).chain((0..2).map(Fault::CrashDatabase)).chain([Fault::KillBroker]);
    let mut faults = Vec::from_iter(faults).repeat(setting("LEDGER_ROUNDS", 2) as usize);
    random.shuffle(&mut faults);
    // Some faults come together, and between the others money must flow again.
    while !faults.is_empty() {
        let [paid, received] = [entries(&banks[0]).await, entries(&banks[1]).await];
        eventually(async || {
            programs.revive(0);
            entries(&banks[0]).await > paid + 20 && entries(&banks[1]).await > received + 20
        })
        .await;
        for fault in faults.split_off(faults.len().saturating_sub(random.usize(1..=2))) {
            sleep(Duration::from_millis(random.u64(..50))).await;
            println!("{fault:?}");
            match fault {
                Fault::Kill(program) => programs.running[program] = None,
                Fault::KillBroker => _ = broker.restart(Signal::KILL),
                Fault::CrashDatabase(bank) => {
                    banks[bank]
                        .database
                        .crash()
                        .and_then(|()| banks[bank].database.recover())
                        .unwrap();
                    // With SQLite, each program that has the file open is the database.
                    let users: &[usize] = if bank == 0 { &[0, 2, 3] } else { &[1] };
                    users
                        .iter()
                        .filter(|_| !super::HAS_SERVER)
                        .for_each(|user| programs.running[*user] = None);
                }
            }
        }
    }

    programs.running[0] = None;
    let [payer, payee] = &banks;
    eventually(async || {
        programs.revive(1);
        let is_unsent = payer.outbox.backlog().await.unwrap().depth > 0;
        !is_unsent && broker.progress_of("bank")["backlog"] == 0
    })
    .await;
    let books = async |bank: &Shop| -> Vec<(i64, i64, i64, i64)> {
        sqlx::query_as("SELECT * FROM entry ORDER BY account, number")
            .fetch_all(&bank.pool)
            .await
            .unwrap()
    };
    assert_eq!(books(payer).await, books(payee).await);
    let balances = |sign| format!("SELECT {sign}balance FROM account ORDER BY id");
    assert_eq!(payer.numbers(balances("-")).await, payee.numbers(balances("")).await);
    println!("{} transfers", entries(payee).await);
}
