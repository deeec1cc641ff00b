//! The suite on SQLite, and what only it has.

#[path = "suite/mod.rs"]
mod suite;

use std::time::Duration;

use sqlx::SqlitePool;
use yizhan::{
    Client, blocking,
    database::{Inbox, Outbox},
};
use yizhan_databases::Kind;

use crate::server::{Server, run, yizhan};

type Db = sqlx::Sqlite;
const KIND: Kind = Kind::Sqlite;
const TRUNCATE: &str = "DELETE FROM yizhan_outbox; DELETE FROM sqlite_sequence";

#[test]
fn the_command_makes_a_missing_file_only_to_relay_from_it() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let url = format!("sqlite://{}/new.db", dir.path().display());
    let status = || run(yizhan(&["relay", "--status", "--database", &url]), b"");
    status().fails(1, "can't connect to the database");
    let _relay = suite::start_relay(&url, &server.url());
    assert_eq!(status().text(), "nothing waits\n");
}

async fn new_database(dir: &tempfile::TempDir) -> SqlitePool {
    let url = format!("sqlite://{}/new.db?mode=rwc", dir.path().display());
    SqlitePool::connect(&url).await.unwrap()
}

#[test]
fn a_relay_starts_with_no_runtime() {
    let (dir, mq) = (tempfile::tempdir().unwrap(), blocking::Client::connect("memory:").unwrap());
    let pool = mq.wait(new_database(&dir));
    let outbox = Outbox::new(pool.clone());
    mq.wait(outbox.install()).unwrap();
    let insert = sqlx::raw_sql("INSERT INTO yizhan_outbox (topic, body) VALUES ('t', 'a')");
    mq.wait(insert.execute(&pool)).unwrap();

    let relay = outbox.relay(&mq).unwrap();
    let receiver = mq.receiver(mq.consumer("g").follow("t")).unwrap();
    assert_eq!(receiver.receive(Duration::from_secs(60)).unwrap().unwrap().0.body(), b"a");
    mq.wait(relay.shutdown()).unwrap();
}

#[tokio::test]
async fn the_inbox_is_pruned_by_age_where_the_broker_cannot_be_asked() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let mq = Client::connect(format!("rocketmq4://{}", server.address)).await.unwrap();
    let pool = new_database(&dir).await;
    let inbox = Inbox::new(&mq, pool.clone());
    inbox.install().await.unwrap();
    let rows = "INSERT INTO yizhan_inbox VALUES ('g', 't', 'old', 0, (unixepoch() - 8 * 86400) * 1000), \
                ('g', 't', 'recent', 0, (unixepoch() - 6 * 86400) * 1000)";
    sqlx::raw_sql(rows).execute(&pool).await.unwrap();
    assert_eq!(inbox.prune("g", "t").await.unwrap(), 1);
}
