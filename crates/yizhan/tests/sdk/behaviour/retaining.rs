//! What a topic keeps, for how long, and the limits that a person can put on that.

use std::time::Duration;

use futures_util::TryStreamExt;
use yizhan::{
    ErrorKind, Message, RewindTo, Which,
    admin::{GroupChange, GroupState, Removal, Sequence, Stage, TopicChange},
};

use crate::broker::{Broker, GROUP, TOPIC, drain, take};

const HOUR: Duration = Duration::from_secs(3600);
const KEPT: Duration = Duration::from_secs(72 * 3600);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub async fn kept(broker: &Broker) -> Vec<String> {
    let stored = broker.mq.admin().peek(TOPIC, Sequence(0));
    stored
        .map_ok(|stored| stored.message.unwrap().text().unwrap().to_owned())
        .try_collect()
        .await
        .unwrap()
}

async fn limit(broker: &Broker, change: TopicChange) {
    broker.mq.admin().set_topic(TOPIC, change).await.unwrap();
}

async fn subscribe(broker: &Broker, group: &str) {
    broker.mq.admin().subscribe(group, TOPIC, None, RewindTo::Start).await.unwrap();
}

async fn consume_and_leave(broker: &Broker) -> Vec<String> {
    let receiver = broker.receiver().await;
    let bodies = drain(&receiver).await;
    receiver.shutdown(HOUR).await.unwrap();
    bodies
}

on_every_backend!(
    #[needs(Retention)]
    async fn a_consumed_message_can_be_replayed_for_72_hours_and_then_goes(broker: &Broker) {
        broker.send(["a"]).await;
        consume_and_leave(broker).await;
        broker.clock.advance(KEPT - HOUR);
        broker.send(["b"]).await;
        broker.mq.admin().rewind(GROUP, TOPIC, RewindTo::Start).await.unwrap();
        assert_eq!(consume_and_leave(broker).await, ["a", "b"]);

        broker.clock.advance(2 * HOUR);
        broker.mq.admin().rewind(GROUP, TOPIC, RewindTo::Start).await.unwrap();
        assert_eq!(consume_and_leave(broker).await, ["b"]);
    }

    #[needs(Retention)]
    async fn nothing_unconsumed_goes_however_old(broker: &Broker) {
        broker.send(["a", "b"]).await;
        broker.clock.advance(YEAR);
        assert_eq!(kept(broker).await, ["a", "b"], "nobody has read the topic");

        subscribe(broker, "stalled").await;
        consume_and_leave(broker).await;
        broker.clock.advance(YEAR);
        assert_eq!(kept(broker).await, ["a", "b"], "one group has not");

        broker.mq.admin().delete_group("stalled").await.unwrap();
        broker.clock.advance(HOUR);
        assert_eq!(kept(broker).await, [""; 0]);
    }

    #[needs(Retention)]
    async fn a_dead_letter_and_those_behind_its_key_outlive_their_neighbours(broker: &Broker) {
        let keyed = |body| Message::text(body).order_key("k");
        broker.send_all([keyed("dead"), Message::text("acked"), keyed("parked")]).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        assert_eq!(drain(&receiver).await, ["acked"]);
        receiver.shutdown(HOUR).await.unwrap();

        broker.clock.advance(YEAR);
        assert_eq!(kept(broker).await, [""; 0]);
        let parked = broker.mq.explain("k").await.unwrap().remove(1);
        assert_eq!(parked.ahead.len(), 1);
        let dead = broker.dead_letters().await;
        broker.mq.admin().redrive(GROUP, [&dead[0].position]).await.unwrap();
        assert_eq!(consume_and_leave(broker).await, ["dead", "parked"]);
        broker.clock.advance(HOUR);
        assert_eq!(broker.mq.admin().topic(TOPIC).await.unwrap().stored_bytes, 0);
    }

    #[needs(Retention)]
    async fn a_topic_read_only_by_broadcast_keeps_72_hours(broker: &Broker) {
        let screen = broker.consumer().broadcast().receiver().await.unwrap();
        broker.send(["dead"]).await;
        take(&screen).await.1.dead_letter("no").await.unwrap();
        screen.shutdown(HOUR).await.unwrap();
        broker.send(["unread"]).await;
        broker.clock.advance(KEPT - HOUR);
        assert_eq!(kept(broker).await, ["dead", "unread"]);
        broker.clock.advance(2 * HOUR);
        assert_eq!(kept(broker).await, [""; 0]);
    }

    #[needs(Retention)]
    async fn a_cancelled_message_can_be_explained_for_72_hours(broker: &Broker) {
        broker.send_all([Message::text("a").key("k").delay(YEAR)]).await;
        broker.mq.cancel(TOPIC, Which::key("k")).await.unwrap();
        broker.clock.advance(KEPT - HOUR);
        assert_eq!(broker.mq.explain("k").await.unwrap().len(), 1);
        broker.clock.advance(2 * HOUR);
        assert_eq!(broker.mq.explain("k").await.unwrap().len(), 0);
    }

    #[needs(Retention)]
    async fn a_maximum_age_drops_unconsumed_messages_counts_them_and_says_so(broker: &Broker) {
        limit(broker, TopicChange { max_age: Some(HOUR), ..Default::default() }).await;
        broker.send(["read"]).await;
        consume_and_leave(broker).await;
        broker.send_all([Message::text("old").key("k"), Message::text("timer").delay(YEAR)]).await;
        broker.clock.advance(HOUR / 2);
        broker.send(["new"]).await;
        broker.clock.advance(HOUR * 2 / 3);

        let topic = broker.mq.admin().topic(TOPIC).await.unwrap();
        assert_eq!((topic.expired, topic.scheduled, broker.progress().await.expired), (1, 1, 1));
        let stage = broker.mq.explain("k").await.unwrap().remove(0).story.stage;
        assert_eq!(stage, Stage::Removed { cause: Removal::MaxAge, sequence: Sequence(1) });
        assert_eq!(consume_and_leave(broker).await, ["new"]);
    }

    #[needs(Retention)]
    async fn a_maximum_size_keeps_the_newest_and_every_dead_letter(broker: &Broker) {
        let keyed = |body: &str| Message::text(body.repeat(1000)).order_key("k");
        broker.send_all(["a", "b", "c"].map(keyed)).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        assert!(drain(&receiver).await.is_empty());

        limit(broker, TopicChange { max_bytes: Some(1500), ..Default::default() }).await;
        broker.until(|progress| progress.expired == 1).await;
        assert_eq!(kept(broker).await, ["c".repeat(1000)]);
        assert_eq!((broker.dead_letters().await.len(), broker.progress().await.backlog), (1, 1));
    }

    #[needs(Retention)]
    async fn a_group_past_its_idle_expiry_loses_its_backlog_until_a_member_comes(broker: &Broker) {
        let expiry = GroupChange { idle_expiry: Some(HOUR), ..Default::default() };
        broker.mq.admin().set_group(GROUP, expiry).await.unwrap();
        subscribe(broker, GROUP).await;
        broker.send(["a"]).await;
        broker.clock.advance(HOUR * 9 / 10);
        assert_eq!(consume_and_leave(broker).await, ["a"]);

        broker.send_all([Message::text("b").key("k")]).await;
        broker.clock.advance(HOUR * 9 / 10);
        assert_eq!(broker.progress().await.backlog, 1, "a member came in between");
        broker.clock.advance(HOUR / 5);
        assert_eq!(broker.progress().await.expired, 1);
        let state = broker.mq.explain("k").await.unwrap().remove(0).story.groups.remove(0).state;
        assert_eq!(state, GroupState::Removed { cause: Removal::IdleExpiry });

        let receiver = broker.receiver().await;
        broker.send(["c"]).await;
        assert_eq!(drain(&receiver).await, ["c"]);
    }

    #[needs(Retention)]
    async fn a_quota_refuses_sends_names_the_group_and_lets_them_resume(broker: &Broker) {
        limit(broker, TopicChange { quota: Some(3500), ..Default::default() }).await;
        subscribe(broker, GROUP).await;
        let message = Message::text("x".repeat(1000));
        let partly = broker.mq.send_batch(TOPIC, vec![message.clone(); 5]).await.unwrap_err();
        assert_eq!(
            Vec::from_iter(partly.results.iter().map(Result::is_ok)),
            [true, true, true, false, false]
        );
        let refusal = broker.mq.send(TOPIC, message.clone()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::QuotaExceeded);
        assert!(refusal.message().contains("the group billing has yet to consume 3"), "{refusal}");
        broker.mq.send("another", message.clone()).await.unwrap();

        assert_eq!(consume_and_leave(broker).await.len(), 3);
        broker.mq.send(TOPIC, message).await.unwrap();
    }

    #[needs(Retention)]
    async fn a_send_to_another_topic_takes_nothing_from_a_quota(broker: &Broker) {
        limit(broker, TopicChange { quota: Some(3500), ..Default::default() }).await;
        broker.send(["a"]).await;
        consume_and_leave(broker).await;
        let (small, large) = (Message::text("b"), Message::new(vec![0; 50_000]));
        tokio::try_join!(broker.mq.send(TOPIC, small), broker.mq.send("another", large)).unwrap();
        assert_eq!(kept(broker).await, ["a", "b"]);
    }
);
