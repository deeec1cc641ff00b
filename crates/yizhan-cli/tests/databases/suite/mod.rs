//! What holds on every database. The parent module says which this is.

mod command;
mod faults;
mod inbox;
mod ledger;
mod relaying;
mod sending;

use std::{
    io::{BufRead, BufReader},
    thread,
};

use sqlx::{AssertSqlSafe, Pool};
use yizhan::{
    Client, Message,
    database::{Outbox, Relay},
    testing::TestKit,
};
use yizhan_databases::{Database, Kind};

use super::{Db, KIND, TRUNCATE};
pub use crate::server::eventually;
use crate::server::{Running, yizhan};

/// SQLite has one writer at a time, so no transaction there can overtake another.
const HAS_SERVER: bool = !matches!(KIND, Kind::Sqlite);

/// A new database with an outbox, and a test kit to send to.
pub struct Shop {
    pub pool: Pool<Db>,
    pub outbox: Outbox<Db>,
    pub kit: TestKit,
    pub mq: Client,
    pub database: Database,
}

impl Shop {
    pub async fn open() -> Self {
        let shop = Self::without_tables().await;
        shop.outbox.install().await.unwrap();
        shop
    }

    async fn without_tables() -> Self {
        let database = Database::start(KIND, std::env::temp_dir()).unwrap();
        let (pool, kit) =
            (Pool::connect(&database.url()).await.unwrap(), TestKit::new().await.unwrap());
        let shop =
            Self { outbox: Outbox::new(pool.clone()), mq: kit.client(), pool, kit, database };
        if !HAS_SERVER {
            shop.run("PRAGMA journal_mode = WAL").await;
        }
        shop
    }

    pub fn relay(&self) -> Relay {
        self.outbox.relay(&self.mq).unwrap()
    }

    pub async fn run(&self, sql: impl Into<String>) {
        sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(&self.pool).await.unwrap();
    }

    pub async fn numbers(&self, sql: impl Into<String>) -> Vec<i64> {
        sqlx::query_scalar(AssertSqlSafe(sql.into())).fetch_all(&self.pool).await.unwrap()
    }

    /// Sends messages in one transaction.
    pub async fn commit(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        let mut tx = self.outbox.begin().await.unwrap();
        for message in messages {
            self.outbox.send(&mut tx, topic, message).await.unwrap();
        }
        tx.commit().await.unwrap();
    }

    /// The bodies in a topic, once the relay has done what it can.
    pub async fn sent(&self, topic: &str) -> Vec<String> {
        self.kit.idle().await;
        self.kit
            .sent(topic)
            .await
            .unwrap()
            .iter()
            .map(|sent| sent.text().unwrap().to_owned())
            .collect()
    }

    async fn emptied(&self) {
        eventually(async || self.outbox.backlog().await.unwrap().depth == 0).await;
    }
}

/// Messages with one order key.
fn line<'a>(key: &'a str, bodies: &'a [&str]) -> impl Iterator<Item = Message> + 'a {
    bodies.iter().map(move |body| Message::text(*body).order_key(key))
}

/// Gives SQL that has a `?` for each parameter the marks of this database.
fn sql(text: &str) -> AssertSqlSafe<String> {
    let marks =
        (1..).map(|number| if KIND == Kind::Postgres { format!("${number}") } else { "?".into() });
    let mut pieces = text.split('?');
    let first = pieces.next().unwrap().to_owned();
    AssertSqlSafe(marks.zip(pieces).fold(first, |sql, (mark, piece)| sql + &mark + piece))
}

/// Starts `yizhan relay`, and waits until it has made its tables and reached the broker.
pub fn start_relay(database: &str, broker: &str) -> Running {
    let mut relay =
        Running(yizhan(&["relay", "--database", database, "--url", broker]).spawn().unwrap());
    let mut log = BufReader::new(relay.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let started = log
        .by_ref()
        .inspect(|line| println!("{line}"))
        .any(|line| line.contains("relaying yizhan_outbox"));
    assert!(started, "the relay did not start");
    thread::spawn(move || log.for_each(|line| println!("{line}")));
    relay
}
