//! A message and its transaction.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Connection};
use yizhan::{
    ErrorKind, Message, Timestamp, Which,
    database::{Database, Error, Inbox, Parameter},
    limits,
    wiring::{Source, Wiring},
};

use super::{Db, HAS_SERVER, Shop};

#[tokio::test]
async fn a_rollback_or_a_rollback_to_a_savepoint_sends_nothing() {
    let shop = Shop::open().await;
    let (_relay, outbox) = (shop.relay(), &shop.outbox);
    let message = |body| Message::text(body).order_key("a");

    let mut tx = outbox.begin().await.unwrap();
    outbox.send(&mut tx, "orders", message("rolled back")).await.unwrap();
    assert_eq!(shop.kit.sent("orders").await.unwrap().len(), 0);
    tx.rollback().await.unwrap();

    let mut tx = outbox.begin().await.unwrap();
    outbox.send(&mut tx, "orders", message("before")).await.unwrap();
    let mut savepoint = tx.begin().await.unwrap();
    outbox.send(&mut savepoint, "orders", message("undone")).await.unwrap();
    savepoint.rollback().await.unwrap();
    outbox.send(&mut tx, "orders", message("after")).await.unwrap();
    tx.commit().await.unwrap();

    assert_eq!(shop.sent("orders").await, ["before", "after"]);
    assert_eq!(outbox.backlog().await.unwrap().depth, 0);
}

#[tokio::test]
async fn a_cancel_takes_effect_with_its_transaction_whether_or_not_the_message_was_relayed() {
    let shop = Shop::open().await;
    let set = async |body: &str| {
        let (mut tx, later) = (shop.outbox.begin().await.unwrap(), Duration::from_secs(3600));
        let id = shop.outbox.send(&mut tx, "timeouts", Message::text(body).delay(later)).await;
        tx.commit().await.unwrap();
        id.unwrap()
    };
    let cancel = async |id| {
        let mut tx = shop.outbox.begin().await.unwrap();
        shop.outbox.cancel(&mut tx, "timeouts", id).await.unwrap();
        tx
    };
    let (early, late, kept) = (set("early").await, set("late").await, set("kept").await);
    cancel(early).await.commit().await.unwrap();
    let _relay = shop.relay();
    shop.emptied().await;
    assert_eq!(shop.sent("timeouts").await, ["late", "kept"]);

    cancel(kept).await.rollback().await.unwrap();
    // The second finds nothing, and holds nothing up.
    for id in [late, late] {
        cancel(id).await.commit().await.unwrap();
    }
    shop.emptied().await;
    assert_eq!(shop.sent("timeouts").await, ["kept"]);
}

#[tokio::test]
async fn a_transaction_that_commits_late_is_not_skipped_and_holds_up_no_other() {
    for early in [2, 20, 1500] {
        let shop = Shop::open().await;
        let others = || vec![Message::text("early"); early];
        shop.commit("orders", others()).await;
        let relay = (!HAS_SERVER).then(|| shop.relay());
        shop.kit.idle().await;

        let mut late = shop.outbox.begin().await.unwrap();
        shop.outbox.send(&mut late, "orders", Message::text("late")).await.unwrap();
        let _relay = relay.unwrap_or_else(|| shop.relay());
        assert_eq!(shop.sent("orders").await, vec!["early"; early]);
        if HAS_SERVER {
            shop.commit("orders", others()).await;
            shop.emptied().await;
        }
        late.commit().await.unwrap();
        assert_eq!(shop.sent("orders").await[early << u8::from(HAS_SERVER)..], ["late"]);
    }
}

#[tokio::test]
async fn a_keys_messages_go_in_the_order_of_their_commits() {
    let shop = Shop::open().await;
    shop.run("CREATE TABLE tally (n BIGINT NOT NULL); INSERT INTO tally VALUES (0)").await;
    let write = async |writer: u64| {
        let (mut random, mut commits) = (fastrand::Rng::with_seed(writer), Vec::new());
        for _ in 0..10 {
            let mut tx = shop.outbox.begin().await.unwrap();
            let id = shop
                .outbox
                .send(&mut tx, "orders", Message::default().order_key("a"))
                .await
                .unwrap();
            tokio::time::sleep(Duration::from_millis(random.u64(0..5))).await;
            // Its lock lasts until the commit, so it counts the commits in their order.
            sqlx::query("UPDATE tally SET n = n + 1").execute(&mut *tx).await.unwrap();
            let turn = sqlx::query_scalar::<_, i64>("SELECT n FROM tally")
                .fetch_one(&mut *tx)
                .await
                .unwrap();
            tx.commit().await.unwrap();
            commits.push((turn, id));
        }
        commits
    };
    let mut commits = join_all((0..4).map(write)).await.concat();
    commits.sort_by_key(|(turn, _)| *turn);

    let _relay = shop.relay();
    shop.kit.idle().await;
    let sent = shop.kit.sent("orders").await.unwrap();
    assert_eq!(
        Vec::from_iter(sent.iter().map(|sent| sent.id())),
        Vec::from_iter(commits.iter().map(|(_, id)| *id))
    );
}

#[tokio::test]
async fn every_part_of_a_message_arrives() {
    let shop = Shop::open().await;
    let full = Message::new((0..=255).collect::<Vec<u8>>())
        .tag("已付")
        .key("[1]")
        .key("it's")
        .order_key("账户'); --")
        .dedup_key("once")
        .property("note", "\"𠮷\" \\ \n")
        .property("amount", "1.10");
    let messages =
        [full, Message::default(), Message::text("\\x41"), Message::new(vec![7; limits::BODY.max])];
    let (mut tx, mut ids) = (shop.outbox.begin().await.unwrap(), Vec::new());
    for message in messages.iter().chain([&Message::text("again").dedup_key("once")]) {
        ids.push(shop.outbox.send(&mut tx, "orders", message.clone()).await.unwrap());
    }
    tx.commit().await.unwrap();

    let _relay = shop.relay();
    shop.emptied().await;
    let sent = shop.kit.sent("orders").await.unwrap();
    assert!(
        Vec::from_iter(sent.iter().map(|sent| (sent.id(), sent.to_message())))
            == Vec::from_iter(ids.into_iter().zip(messages))
    );
}

#[tokio::test]
async fn a_delay_counts_from_the_send_and_not_from_the_relay() {
    use futures_util::TryStreamExt;
    let (shop, hour) = (Shop::open().await, Duration::from_secs(3600));
    let now = || Timestamp::from(SystemTime::now());
    let (before, at) = (now(), Timestamp::from_micros(now().as_micros() / 1000 * 1000) + 2 * hour);
    shop.commit("orders", [Message::text("delay").delay(hour), Message::text("at").at(at)]).await;
    let after = now() + Duration::from_millis(3);

    shop.kit.advance(hour / 2).await;
    let _relay = shop.relay();
    shop.emptied().await;
    let waiting: Vec<_> =
        shop.mq.admin().scheduled("orders", Which::All).try_collect().await.unwrap();
    let due = Vec::from_iter(waiting.iter().map(|waiting| waiting.due.unwrap()));
    assert!((before + hour..=after + hour).contains(&due[0]) && due[1] == at, "{due:?}");
}

#[tokio::test]
async fn a_message_that_breaks_a_rule_is_refused_at_once_and_the_transaction_goes_on() {
    let shop = Shop::open().await;
    let (_relay, mut tx) = (shop.relay(), shop.outbox.begin().await.unwrap());
    for (topic, message, kind) in [
        ("no spaces", Message::default(), ErrorKind::Invalid),
        ("orders", Message::new(vec![0; limits::BODY.max + 1]), ErrorKind::LimitExceeded),
        ("orders", Message::default().delay(2 * limits::DELAY), ErrorKind::LimitExceeded),
    ] {
        let refused = shop.outbox.send(&mut tx, topic, message).await;
        assert!(
            matches!(&refused, Err(Error::Queue(error)) if error.kind() == kind),
            "{refused:?}"
        );
    }
    shop.outbox.send(&mut tx, "orders", Message::text("good")).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(shop.sent("orders").await, ["good"]);
}

#[tokio::test]
async fn a_wired_publisher_gives_the_topic_and_the_sender() {
    let shop = Shop::open().await;
    let file = Source::text("queues.toml", "[[queue]]\nname = 'postings'\nproducer = 'PID_ledger'");
    let app = Wiring::files().custom([file]).load().unwrap().start(&shop.mq).await.unwrap();
    let (publisher, mut tx) =
        (app.publisher("postings").unwrap(), shop.outbox.begin().await.unwrap());
    let id = shop.outbox.send(&mut tx, &publisher, Message::text("debit")).await.unwrap();
    tx.commit().await.unwrap();

    let _relay = shop.relay();
    assert_eq!(shop.sent("postings").await, ["debit"]);
    assert_eq!(
        shop.mq.explain(id.as_str()).await.unwrap()[0].story.sender,
        "PID_ledger".parse().ok()
    );
}

#[tokio::test]
async fn another_driver_can_run_the_schema_and_the_insert() {
    let (shop, dialect) = (Shop::without_tables().await, Db::DIALECT);
    for schema in [dialect.outbox_schema, dialect.inbox_schema].repeat(2) {
        shop.run(schema).await;
    }
    let insertion = dialect.insertion("orders", Message::text("by hand").order_key(1)).unwrap();
    let mut tx = shop.pool.begin().await.unwrap();
    for statement in insertion.statements {
        let query = statement.parameters.into_iter().fold(
            sqlx::query(AssertSqlSafe(statement.sql)),
            |query, value| match value {
                Parameter::Text(text) => query.bind(text),
                Parameter::Bytes(bytes) => query.bind(bytes),
                Parameter::Integer(integer) => query.bind(integer),
            },
        );
        query.execute(&mut *tx).await.unwrap();
    }
    tx.commit().await.unwrap();
    let _relay = shop.relay();
    assert_eq!(shop.sent("orders").await, ["by hand"]);
}

#[tokio::test]
async fn several_programs_can_make_the_tables_at_once() {
    let shop = Shop::without_tables().await;
    let inbox = Inbox::new(&shop.mq, shop.pool.clone());
    let install = async |_| shop.outbox.install().await.and(inbox.install().await);
    join_all((0..6).map(install)).await.into_iter().for_each(Result::unwrap);
    shop.commit("orders", [Message::default()]).await;
    install(0).await.unwrap();
    assert_eq!(shop.outbox.backlog().await.unwrap().depth, 1);
    shop.run("DROP TABLE yizhan_outbox").await;
    install(0).await.unwrap();
    shop.commit("orders", [Message::default()]).await;
}
