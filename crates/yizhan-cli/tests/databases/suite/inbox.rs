//! A handler's writes take effect once.

use std::time::Duration;

use futures_util::future::join_all;
use yizhan::{
    Delivery, HandlerError, Listener, Message, Outcome,
    database::{Inbox, Tx},
    testing,
};

use super::{Db, Shop, sql};

const POSTED: &str = "SELECT amount FROM posting ORDER BY amount";
const DAY: Duration = Duration::from_secs(86_400);

async fn books() -> (Shop, Inbox<Db>) {
    let shop = Shop::without_tables().await;
    let inbox = Inbox::new(&shop.mq, shop.pool.clone());
    inbox.install().await.unwrap();
    shop.run("CREATE TABLE posting (amount BIGINT NOT NULL)").await;
    (shop, inbox)
}

/// Writes the body. On a first attempt, it then does what the tag says.
async fn post(mut tx: Tx<Db>, delivery: Delivery) -> Result<Outcome, HandlerError> {
    let insert = sqlx::query(sql("INSERT INTO posting VALUES (?)"));
    insert.bind(delivery.json::<i64>()?).execute(&mut *tx).await?;
    match delivery.tag().filter(|_| delivery.attempt() == 1) {
        Some("fail") => Err("the bank is down".into()),
        Some("panic") => panic!("a bug"),
        Some("retry") => Ok(Outcome::Retry),
        Some("discard") => Ok(Outcome::Discard),
        Some("die") => Ok(Outcome::DeadLetter("no such account".into())),
        _ => Ok(Outcome::Ack),
    }
}

async fn listen(shop: &Shop, inbox: &Inbox<Db>, group: &str) -> Listener {
    shop.mq.consumer(group).follow("t").start(inbox.wrap(post)).await.unwrap()
}

async fn deliver(shop: &Shop, amount: i64, tag: &str) {
    shop.mq.send("t", Message::json(&amount).unwrap().tag(tag)).await.unwrap();
    shop.kit.idle().await;
}

#[tokio::test]
async fn a_crash_between_the_commit_and_the_ack_posts_once_for_each_group() {
    let (shop, inbox) = books().await;
    let _ledger = listen(&shop, &inbox, "ledger").await;
    shop.kit.duplicate_next_delivery();
    deliver(&shop, 5, "").await;
    let progress = shop.mq.admin().group("ledger").await.unwrap().subscriptions.remove(0);
    assert_eq!((shop.numbers(POSTED).await, progress.acked, progress.backlog), (vec![5], 1, 0));

    shop.mq.admin().rewind("ledger", "t", yizhan::RewindTo::Start).await.unwrap();
    let _audit = listen(&shop, &inbox, "audit").await;
    shop.kit.idle().await;
    assert_eq!(shop.numbers(POSTED).await, [5, 5]);
}

#[tokio::test]
async fn a_repeat_has_both_the_id_and_the_body_of_an_earlier_message() {
    let (shop, inbox) = books().await;
    shop.outbox.install().await.unwrap();
    shop.run(
        "INSERT INTO yizhan_outbox (topic, message_id, dedup_key, body) \
         VALUES ('t', 'same', 'a', '1'), ('t', 'same', 'b', '2'), ('t', 'same', 'c', '1')",
    )
    .await;
    let (_relay, _ledger) = (shop.relay(), listen(&shop, &inbox, "ledger").await);
    assert_eq!(shop.sent("t").await.len(), 3);
    assert_eq!(shop.numbers(POSTED).await, [1, 2]);
}

#[tokio::test]
async fn only_an_ack_commits() {
    let (shop, inbox) = books().await;
    let _ledger = listen(&shop, &inbox, "ledger").await;
    for (amount, tag) in (1..).zip(["fail", "panic", "retry", "discard", "die"]) {
        deliver(&shop, amount, tag).await;
    }
    assert_eq!(
        (shop.numbers(POSTED).await, shop.numbers("SELECT COUNT(*) FROM yizhan_inbox").await),
        (vec![], vec![0])
    );
    shop.kit.advance(Duration::from_secs(10)).await;
    assert_eq!(shop.numbers(POSTED).await, [1, 2, 3]);
}

#[tokio::test]
async fn copies_that_are_handled_at_the_same_time_post_once() {
    let (shop, _) = books().await;
    let delivery = testing::delivery("t", Message::text("5"), 1).unwrap();
    let in_its_own_process =
        |_| Inbox::new(&shop.mq, shop.pool.clone()).wrap(post)(delivery.clone());
    let outcomes = join_all((0..5).map(in_its_own_process)).await;
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(Outcome::Ack))), "{outcomes:?}");
    assert_eq!(shop.numbers(POSTED).await, [5]);
}

#[tokio::test]
async fn a_route_key_picks_the_database() {
    let ((head_office, inbox), (branch, _)) = (books().await, books().await);
    let inbox = inbox.route("branch", branch.pool.clone());
    let handler = inbox.wrap_routed(|delivery| delivery.tag().unwrap_or_default(), post);
    let _ledger =
        head_office.mq.consumer("ledger").follow("t").max_retries(0).start(handler).await.unwrap();
    for (amount, route) in [(1, ""), (2, "branch"), (3, "moon")] {
        deliver(&head_office, amount, route).await;
    }
    assert_eq!([head_office.numbers(POSTED).await, branch.numbers(POSTED).await], [[1], [2]]);
    let dead = head_office.kit.dead_letters("ledger").await.unwrap();
    assert!(dead[0].failures[0].reason.as_str().contains("route key \"moon\""), "{dead:?}");
}

#[tokio::test]
async fn a_handler_can_send_on_in_the_same_transaction() {
    let (shop, inbox) = books().await;
    shop.outbox.install().await.unwrap();
    let outbox = shop.outbox.clone();
    let forward = inbox.wrap(move |mut tx, delivery: Delivery| {
        let outbox = outbox.clone();
        async move {
            outbox.send(&mut tx, "invoices", delivery.to_message()).await?;
            post(tx, delivery).await
        }
    });
    let (_relay, _billing) =
        (shop.relay(), shop.mq.consumer("billing").follow("t").start(forward).await.unwrap());
    shop.kit.duplicate_next_delivery();
    deliver(&shop, 5, "fail").await;
    shop.kit.advance(Duration::from_secs(10)).await;
    assert_eq!(shop.sent("invoices").await, ["5"]);
}

#[tokio::test]
async fn what_a_handler_puts_in_the_outbox_carries_its_messages_trace() {
    let (shop, inbox) = books().await;
    shop.outbox.install().await.unwrap();
    let outbox = shop.outbox.clone();
    let forward = inbox.wrap(move |mut tx, _: Delivery| {
        let outbox = outbox.clone();
        async move {
            outbox.send(&mut tx, "invoices", Message::text("invoice")).await?;
            Ok(Outcome::Ack)
        }
    });
    let (_relay, _billing) =
        (shop.relay(), shop.mq.consumer("billing").follow("t").start(forward).await.unwrap());
    shop.mq.send("t", Message::default().property("traceparent", "the order's")).await.unwrap();
    shop.kit.idle().await;
    let invoices = shop.kit.sent("invoices").await.unwrap();
    assert_eq!(invoices[0].property("traceparent"), Some("the order's"));
}

#[tokio::test]
async fn a_row_is_pruned_only_when_no_copy_can_still_come() {
    let (shop, inbox) = books().await;
    let (admin, impatient) = (shop.mq.admin(), inbox.clone().keep(Duration::ZERO));
    let _ledger = listen(&shop, &inbox, "ledger").await;
    deliver(&shop, 1, "die").await;
    deliver(&shop, 2, "").await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert_eq!(impatient.prune("ledger", "t").await.unwrap(), 0, "a rewind could bring it back");

    shop.kit.advance(4 * DAY).await;
    assert_eq!(admin.topic("t").await.unwrap().messages, 0);
    assert_eq!(
        impatient.prune("ledger", "t").await.unwrap(),
        0,
        "the dead letter could be a copy of it"
    );

    let dead = shop.kit.dead_letters("ledger").await.unwrap();
    admin.drop_dead("ledger", dead.iter().map(|dead| &dead.position)).await.unwrap();
    assert_eq!(inbox.prune("ledger", "t").await.unwrap(), 0, "a relay could send it again");
    assert_eq!(impatient.prune("audit", "t").await.unwrap(), 0, "it is another group's");
    assert_eq!(impatient.prune("ledger", "t").await.unwrap(), 1);
}

#[tokio::test]
async fn a_handler_prunes_by_itself() {
    let (shop, inbox) = books().await;
    let rows = Vec::from_iter(
        (0..12_000).map(|number| format!("('ledger', 't', '{number}', 0, {})", number / 3)),
    );
    shop.run(format!("INSERT INTO yizhan_inbox VALUES {}", rows.join(","))).await;
    let _ledger = listen(&shop, &inbox, "ledger").await;
    deliver(&shop, 1, "").await;
    super::eventually(async || shop.numbers("SELECT COUNT(*) FROM yizhan_inbox").await == [1])
        .await;
}
