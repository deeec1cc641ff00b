//! Order, rejected rows and leadership.

use std::time::Duration;

use yizhan::{Message, admin::TopicChange};

use super::{Shop, eventually, line};

#[tokio::test]
async fn a_backlog_of_many_pages_keeps_its_order_whatever_the_sizes() {
    let (shop, mut random) = (Shop::open().await, fastrand::Rng::with_seed(1));
    let mut expected = [Vec::new(), Vec::new()];
    let messages = Vec::from_iter((0..1500).map(|number| {
        let size = if number % 100 < 97 { random.usize(..100) } else { random.usize(..1 << 20) };
        (
            random.usize(..2),
            Message::text(format!("{number}{}", " ".repeat(size))).order_key(number % 7),
            number,
        )
    }));
    let mut tx = shop.outbox.begin().await.unwrap();
    for (topic, message, number) in messages {
        shop.outbox.send(&mut tx, ["a", "b"][topic], message).await.unwrap();
        expected[topic].push(number.to_string());
    }
    tx.commit().await.unwrap();

    let relay = shop.relay();
    for (topic, expected) in ["a", "b"].into_iter().zip(expected) {
        assert_eq!(Vec::from_iter(shop.sent(topic).await.iter().map(|body| body.trim())), expected);
    }
    assert_eq!(relay.status().sent, 1500);
}

#[tokio::test]
async fn a_rejected_row_blocks_only_its_key_and_is_shown_with_its_reason() {
    let shop = Shop::open().await;
    let quota = async |quota| {
        let change = TopicChange { quota: Some(quota), ..TopicChange::default() };
        shop.mq.admin().set_topic("orders", change).await.unwrap();
    };
    quota(100_000).await;
    let large = format!("a2{}", " ".repeat(200_000));
    shop.commit("orders", line("a", &["a1", &large, "a3"]).chain(line("b", &["b1", "b2"]))).await;
    let relay = shop.relay();
    let sent = async || {
        Vec::from_iter(shop.sent("orders").await.iter().map(|body| body.trim().to_owned()))
    };
    assert_eq!(sent().await, ["a1", "b1", "b2"]);

    shop.commit("orders", line("a", &["a4"]).chain(line("b", &["b3"])).chain([Message::text("c")]))
        .await;
    shop.commit("stock", line("a", &["another topic"])).await;
    assert_eq!(
        (sent().await, shop.sent("stock").await.len()),
        (["a1", "b1", "b2", "b3", "c"].map(String::from).into(), 1)
    );
    tokio::time::sleep(Duration::from_millis(20)).await;
    let (backlog, rejected) =
        (shop.outbox.backlog().await.unwrap(), shop.outbox.rejected(10).await.unwrap());
    assert_eq!((backlog.depth, backlog.rejected, backlog.behind_rejected), (3, 1, 2));
    assert!((19..600_000).contains(&backlog.oldest_age().as_millis()), "{backlog:?}");
    assert_eq!(
        (rejected.len(), rejected[0].topic.as_str(), rejected[0].order_key.as_deref()),
        (1, "orders", Some("a"))
    );
    assert!(
        rejected[0].error.contains("quota") && relay.status().trouble.is_none(),
        "{rejected:?}"
    );

    quota(1 << 30).await;
    shop.emptied().await;
    assert_eq!(sent().await[5..], ["a2", "a3", "a4"]);
}

#[tokio::test]
async fn a_long_line_behind_a_bad_row_holds_up_no_other_and_goes_when_that_is_deleted() {
    let shop = Shop::open().await;
    let bad = |key| {
        format!(
            "INSERT INTO yizhan_outbox (topic, body, order_key, properties) VALUES ('t', '', '{key}', 'oops')"
        )
    };
    let numbers = Vec::from_iter((0..700).map(|number| number.to_string()));
    for key in ["a", "b"] {
        shop.run(bad(key)).await;
        shop.commit("t", numbers.iter().map(|body| Message::text(body.clone()).order_key(key)))
            .await;
    }
    shop.commit("t", line("c", &["free"])).await;
    let _relay = shop.relay();
    assert_eq!(shop.sent("t").await, ["free"]);

    for (freed, rejected) in (1..).zip(shop.outbox.rejected(10).await.unwrap()) {
        shop.run(format!("DELETE FROM yizhan_outbox WHERE id = {}", rejected.row)).await;
        eventually(async || shop.sent("t").await.len() == 1 + freed * 700).await;
    }
    assert_eq!(shop.sent("t").await[1..], [&numbers[..], &numbers[..]].concat());
}

#[tokio::test]
async fn one_relay_leads_and_another_takes_over() {
    let shop = Shop::open().await;
    let first = shop.relay();
    shop.kit.idle().await;
    let second = shop.relay();
    shop.commit("orders", [Message::text("1")]).await;
    shop.emptied().await;
    shop.kit.idle().await;
    assert_eq!(
        [&first, &second].map(|relay| (relay.status().leading, relay.status().sent)),
        [(true, 1), (false, 0)]
    );

    first.shutdown().await.unwrap();
    shop.commit("orders", [Message::text("2")]).await;
    eventually(async || second.status().sent == 1).await;
    assert_eq!(shop.sent("orders").await, ["1", "2"]);
}

#[tokio::test]
async fn the_locks_of_idle_keys_are_pruned() {
    let shop = Shop::open().await;
    shop.commit("orders", line("old", &["1"])).await;
    if super::HAS_SERVER {
        shop.run("UPDATE yizhan_outbox_key SET used_at_ms = used_at_ms - 3600000").await;
    }
    shop.commit("orders", line("new", &["2"])).await;
    let _relay = shop.relay();
    if super::HAS_SERVER {
        eventually(async || shop.numbers("SELECT COUNT(*) FROM yizhan_outbox_key").await == [1])
            .await;
    }
    shop.commit("orders", line("old", &["3"])).await;
    assert_eq!(shop.sent("orders").await, ["1", "2", "3"]);
}
