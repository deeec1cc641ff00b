//! Sending, and what is refused.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{TryStreamExt, future::try_join_all};
use yizhan::{Capability, ErrorKind, Message, admin::Sequence, limits};

use crate::broker::{Broker, TOPIC, take};

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Change {
    sku: String,
    delta: i32,
}

fn with_properties(count: usize) -> Message {
    (0..count).fold(Message::default(), |message, n| message.property(n.to_string(), ""))
}

on_every_backend!(
    async fn a_message_arrives_with_all_that_it_was_sent_with(broker: &Broker) {
        let change = Change { sku: "茶-7".into(), delta: -2 };
        let message = Message::json(&change)
            .unwrap()
            .tag("已付款")
            .key(123)
            .key("b")
            .property("site", "杭州");
        let before = broker.now();
        let id = broker.mq.send(TOPIC, message.clone()).await.unwrap();

        let (delivery, _acker) = take(&broker.receiver().await).await;
        assert_eq!((delivery.id(), delivery.topic(), delivery.to_message()), (id, TOPIC, message));
        assert_eq!(delivery.json::<Change>().unwrap(), change);
        assert_eq!((delivery.attempt(), delivery.is_resend()), (1, false));
        // A cluster counts in milliseconds.
        assert!(before.since(delivery.stored_at()) < Duration::from_millis(1));
        assert!(delivery.stored_at() <= broker.now());
    }

    #[needs(ExactTiming)]
    async fn concurrent_sends_are_stored_in_the_order_they_were_made(broker: &Broker) {
        let sends = (0..5000).map(|n| broker.mq.send(TOPIC, Message::text(format!("{n:>300}"))));
        let ids = try_join_all(sends).await.unwrap();

        let stored = broker.mq.admin().peek(TOPIC, Sequence(0)).map_ok(|s| s.message.unwrap().id());
        assert_eq!(stored.try_collect::<Vec<_>>().await.unwrap(), ids);
        assert_eq!(BTreeSet::from_iter(ids).len(), 5000);
    }

    #[needs(AnyContent)]
    async fn a_message_at_every_limit_is_carried_whole(broker: &Broker) {
        let largest = with_properties(127)
            .body(Vec::from_iter((0..4 << 20).map(|n: u32| (n % 251) as u8)))
            .property("fill", "x".repeat(31 * 1024 - 271 - 4));
        let messages = [largest, Message::default()];
        broker.mq.send_batch(TOPIC, messages.clone()).await.unwrap();

        let receiver = broker.receiver().await;
        for sent in messages {
            assert!(take(&receiver).await.0.to_message() == sent);
        }
    }

    async fn a_batch_larger_than_a_frame_is_stored_whole(broker: &Broker) {
        let messages = (0..10).map(|n| Message::new(vec![n; 3 << 20]));
        assert_eq!(broker.mq.send_batch(TOPIC, messages).await.unwrap().len(), 10);
        let (receiver, mut firsts) = (broker.receiver().await, Vec::new());
        for _ in 0..10 {
            let (delivery, acker) = take(&receiver).await;
            firsts.push((delivery.body()[0], delivery.body().len()));
            acker.ack();
        }
        assert!(firsts.is_sorted() || !broker.is_exact());
        assert_eq!(BTreeSet::from_iter(firsts), (0..10).map(|n| (n, 3 << 20)).collect());
    }

    async fn a_message_past_a_limit_is_rejected_by_name_and_nothing_is_made(broker: &Broker) {
        let (blank, long_name) = (Message::default, "t".repeat(128));
        let cases = [
            (TOPIC, Message::new(vec![0; (4 << 20) + 1]), "4 MiB"),
            (TOPIC, with_properties(129), "limit is 128"),
            (TOPIC, blank().tag("t").key("k".repeat(31 * 1024)), "31 KiB"),
            (TOPIC, blank().tag("a\u{1}b"), "0x01"),
            (TOPIC, blank().property("a", "\u{2}"), "0x02"),
            (TOPIC, blank().property("UNIQ_KEY", "1"), "UNIQ_KEY"),
            (TOPIC, blank().key(""), "a key is empty"),
            (TOPIC, blank().order_key("k".repeat(1025)), "1 KiB"),
            (TOPIC, blank().dedup_key(""), "is empty"),
            (TOPIC, blank().delay(Duration::MAX), "10 years"),
            (TOPIC, Message::text("a").at(broker.now() + limits::DELAY * 2), "choose a shorter"),
            (&long_name, blank(), "limit is 127"),
            ("a topic", blank(), "' '"),
            ("%RETRY%billing", blank(), "reserved"),
        ];
        for (topic, message, cause) in cases {
            let error = broker.mq.send(topic, message).await.unwrap_err();
            assert!(error.is_rejected() && error.message().contains(cause), "{error}");
        }
        if broker.mq.can(Capability::Creation) {
            assert_eq!(broker.mq.admin().topics().try_collect::<Vec<_>>().await.unwrap(), []);
        }
    }

    async fn a_bad_message_in_a_batch_fails_alone(broker: &Broker) {
        let messages = [Message::text("a"), Message::text("b").tag("\u{1}"), Message::text("c")];
        let error = broker.mq.send_batch(TOPIC, messages).await.unwrap_err();

        assert_eq!(Vec::from_iter(error.results.iter().map(Result::is_ok)), [true, false, true]);
        assert!(error.to_string().starts_with("1 of 3 messages failed; number 2: rejected"));
        broker.expect(&broker.receiver().await, &["a", "c"]).await;
    }

    #[needs(AtomicBatches)]
    async fn an_atomic_batch_is_stored_whole_or_not_at_all(broker: &Broker) {
        let too_late = Message::text("b").at(broker.clock.now() + limits::DELAY * 2);
        let bad_batches = [
            (vec![Message::text("a"), too_late], "message 2 of the batch: the delay"),
            (vec![Message::text("a"), Message::text("b").key("")], "message 2 of the batch: a key"),
            (vec![Message::new(vec![0; 4 << 20]); 4], "16 MiB"),
        ];
        for (batch, cause) in bad_batches {
            let error = broker.mq.send_atomic(TOPIC, batch).await.unwrap_err();
            assert!(error.is_rejected() && error.message().contains(cause), "{error}");
        }
        let large = (0..5).map(|n| Message::text(n.to_string().repeat(3 << 20)));
        assert_eq!(broker.mq.send_atomic(TOPIC, large).await.unwrap().len(), 5);
        assert_eq!(broker.mq.admin().topic(TOPIC).await.unwrap().messages, 5);
    }

    async fn closing_confirms_the_sends_under_way_and_rejects_later_ones(broker: &Broker) {
        let send = || broker.mq.send(TOPIC, Message::text("a"));
        let (sent, closed) = tokio::join!(biased; send(), broker.mq.close());
        assert!(sent.is_ok() && closed.is_ok());
        assert_eq!(send().await.unwrap_err().kind(), ErrorKind::Unavailable);
    }

    #[needs(Creation)]
    async fn sends_to_many_topics_at_once_each_reach_their_own(broker: &Broker) {
        let send = |number: usize| {
            broker.mq.send(format!("t{}", number % 7), Message::text(number.to_string()))
        };
        try_join_all((0..3500).map(send)).await.unwrap();
        let stored =
            broker.mq.admin().peek("t3", Sequence(0)).map_ok(|stored| stored.message.unwrap());
        let bodies: Vec<_> =
            stored.map_ok(|m| m.text().unwrap().to_owned()).try_collect().await.unwrap();
        assert!(bodies.into_iter().eq((3..3500).step_by(7).map(|number| number.to_string())));
    }
);
