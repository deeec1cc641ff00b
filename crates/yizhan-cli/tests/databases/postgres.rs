//! The suite on PostgreSQL, and what only it has.

#[path = "suite/mod.rs"]
mod suite;

use sqlx::postgres::PgListener;
use suite::{Shop, eventually};
use yizhan::{Message, Outcome, database::Inbox};
use yizhan_databases::Kind;

use crate::server::PATIENCE;

type Db = sqlx::Postgres;
const KIND: Kind = Kind::Postgres;
const TRUNCATE: &str = "TRUNCATE yizhan_outbox RESTART IDENTITY";

#[tokio::test]
async fn a_commit_wakes_a_relay_that_sleeps() {
    let shop = Shop::open().await;
    let _relay = shop.relay();
    let mut bell = PgListener::connect_with(&shop.pool).await.unwrap();
    bell.listen("yizhan_outbox").await.unwrap();
    let asleep =
        "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
                  UNION ALL SELECT COUNT(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
    eventually(async || shop.numbers(asleep).await == [1, 2]).await;
    shop.commit("orders", [Message::text("1")]).await;
    let rung =
        tokio::time::timeout(PATIENCE, bell.recv()).await.expect("the commit did not notify");
    assert_eq!(rung.unwrap().channel(), "yizhan_outbox");
}

#[tokio::test]
async fn a_transaction_that_sends_is_synced_whatever_the_session_says() {
    let shop = Shop::open().await;
    let mut tx = shop.pool.begin_with("BEGIN; SET LOCAL synchronous_commit = off").await.unwrap();
    shop.outbox.send(&mut tx, "orders", Message::default()).await.unwrap();
    let setting =
        sqlx::query_scalar::<_, String>("SHOW synchronous_commit").fetch_one(&mut *tx).await;
    assert_eq!(setting.unwrap(), "on");
}

#[tokio::test]
async fn a_handler_that_passes_over_an_error_is_not_acked() {
    let shop = Shop::open().await;
    let inbox = Inbox::new(&shop.mq, shop.pool.clone());
    inbox.install().await.unwrap();
    let careless = inbox.wrap(|mut tx, _: yizhan::Delivery| async move {
        let _ = sqlx::query("SELECT 1 / 0").execute(&mut *tx).await;
        Ok(Outcome::Ack)
    });
    let _ledger =
        shop.mq.consumer("ledger").follow("t").max_retries(0).start(careless).await.unwrap();
    shop.mq.send("t", Message::default()).await.unwrap();
    shop.kit.idle().await;
    assert_eq!(shop.kit.dead_letters("ledger").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_program_with_no_right_to_make_tables_uses_those_that_are_there() {
    let shop = Shop::open().await;
    shop.run("CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app").await;
    let pool =
        sqlx::PgPool::connect(&shop.database.url().replace("yizhan@", "app@")).await.unwrap();
    let outbox = yizhan::database::Outbox::new(pool);
    outbox.install().await.unwrap();
    let (_relay, mut tx) = (outbox.relay(&shop.mq).unwrap(), outbox.begin().await.unwrap());
    outbox.send(&mut tx, "orders", Message::text("1").order_key("a")).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(shop.sent("orders").await, ["1"]);
}
