//! De-duplication keys.

use std::time::Duration;

use yizhan::{Message, Which, admin::TopicChange};

use crate::broker::{Broker, INSTANT, TOPIC, drain};

fn keyed(body: &str, key: u8) -> Message {
    Message::text(body).dedup_key(key)
}

on_every_backend!(
    #[needs(Deduplication)]
    async fn a_duplicate_within_ten_minutes_stores_nothing_and_gets_the_first_id(broker: &Broker) {
        let ids = broker
            .send_all([
                keyed("first", 1),
                keyed("other", 2),
                keyed("again", 1),
                Message::text("plain"),
            ])
            .await;
        assert_eq!(ids[2], ids[0]);
        assert_ne!(broker.mq.send("another", keyed("elsewhere", 1)).await.unwrap(), ids[0]);

        broker.clock.advance(Duration::from_secs(600) - INSTANT);
        assert_eq!(
            broker.mq.send_atomic(TOPIC, [keyed("new", 3), keyed("late", 1)]).await.unwrap()[1],
            ids[0]
        );
        broker.clock.advance(INSTANT);
        assert_ne!(broker.mq.send(TOPIC, keyed("afresh", 1)).await.unwrap(), ids[0]);
        assert_eq!(
            drain(&broker.receiver().await).await,
            ["first", "other", "plain", "new", "afresh"]
        );
    }

    #[needs(Deduplication)]
    async fn a_topic_can_have_another_window(broker: &Broker) {
        let day = Duration::from_secs(86_400);
        broker
            .mq
            .admin()
            .set_topic(TOPIC, TopicChange { dedup_window: Some(day), ..Default::default() })
            .await
            .unwrap();
        let first = broker.send_all([keyed("first", 1)]).await;
        broker.clock.advance(day - INSTANT);
        assert_eq!(broker.send_all([keyed("again", 1)]).await, first);
    }

    #[needs(Deduplication)]
    async fn a_cancel_frees_the_key(broker: &Broker) {
        let first = broker.send_all([keyed("first", 1).delay(Duration::from_secs(60))]).await;
        assert_eq!(broker.send_all([keyed("again", 1)]).await, first);
        broker.mq.cancel(TOPIC, Which::Id(first[0])).await.unwrap();

        broker.send_all([keyed("second", 1)]).await;
        assert_eq!(drain(&broker.receiver().await).await, ["second"]);
    }
);
