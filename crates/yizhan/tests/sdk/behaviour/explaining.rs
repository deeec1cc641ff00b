//! `explain`.

use std::time::Duration;

use yizhan::{
    Decision, Message, RewindTo, Which,
    admin::{GroupState, Removal, Sequence, Stage},
};

use crate::broker::{Broker, GROUP, TOPIC, drain, take};

async fn states(broker: &Broker, key: &str) -> Vec<GroupState> {
    let story = broker.mq.explain(key).await.unwrap().remove(0).story;
    story.groups.into_iter().map(|group| group.state).collect()
}

on_every_backend!(
    #[needs(Administration)]
    async fn a_message_is_found_by_id_key_or_order_key_with_its_sender_and_time(broker: &Broker) {
        broker.send_numbers(3000).await;
        let ids = broker
            .send_all([Message::default().key(123).key(123), Message::default().order_key(123)])
            .await;
        broker.send_numbers(3000).await;

        let found = broker.mq.explain("123").await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|e| e.message.as_ref().unwrap().id())), ids);
        let story = broker.mq.explain(ids[1]).await.unwrap().remove(0).story;
        assert_eq!(
            story.stage,
            Stage::Released { at: broker.clock.now(), sequence: Sequence(3001) }
        );
        assert!(
            story.topic.as_str() == TOPIC
                && story
                    .sender
                    .as_ref()
                    .unwrap()
                    .as_str()
                    .ends_with(&format!("#{}", std::process::id()))
        );
        assert!(broker.mq.explain("124").await.unwrap().is_empty());
    }

    #[needs(Administration)]
    async fn it_says_why_a_message_is_not_released(broker: &Broker) {
        let shop = broker.mq.producer("shop").start(|_| async { Ok(Decision::Unknown) }).unwrap();
        let (at, due) = (broker.clock.now(), broker.clock.now() + Duration::from_secs(5));
        let stage = async |key| broker.mq.explain(key).await.unwrap().remove(0).story.stage;

        let half = shop.prepare(TOPIC, Message::default().key("a").at(due)).await.unwrap();
        assert_eq!(
            stage("a").await,
            Stage::Undecided { producers: "shop".parse().unwrap(), due: Some(due) }
        );
        half.commit().await.unwrap();
        assert_eq!(stage("a").await, Stage::Scheduled { due });
        broker.mq.cancel(TOPIC, Which::key("a")).await.unwrap();
        assert_eq!(stage("a").await, Stage::Cancelled { at });
        shop.prepare(TOPIC, Message::default().key("b")).await.unwrap().roll_back().await.unwrap();
        assert_eq!(stage("b").await, Stage::RolledBack { at });
    }

    #[needs(Administration)]
    async fn it_follows_a_message_through_a_group_and_keeps_each_attempt(broker: &Broker) {
        let (admin, consumer) =
            (broker.mq.admin(), "worker".parse::<yizhan::ClientName>().unwrap());
        let ids = broker
            .send_all(["first", "second"].map(|key| Message::default().key(key).order_key("o")))
            .await;
        admin.subscribe(GROUP, TOPIC, None, RewindTo::Start).await.unwrap();
        assert_eq!(states(broker, "first").await, [GroupState::NoConsumer]);
        let receiver = broker.consumer().name("worker").receiver().await.unwrap();
        assert_eq!(states(broker, "first").await, [GroupState::Ready]);
        admin.pause(GROUP).await.unwrap();
        assert_eq!(states(broker, "first").await, [GroupState::Paused]);
        admin.resume(GROUP).await.unwrap();

        let (_, acker) = take(&receiver).await;
        assert_eq!(
            states(broker, "first").await,
            [GroupState::Leased {
                consumer: consumer.clone(),
                until: Some(broker.clock.now() + Duration::from_secs(30))
            }]
        );
        assert_eq!(states(broker, "second").await, [GroupState::Behind { sequence: Sequence(0) }]);
        assert_eq!(broker.mq.explain("second").await.unwrap()[0].ahead[&Sequence(0)], ids[0]);
        acker.retry("no stock").await.unwrap();
        let due = broker.clock.now() + Duration::from_secs(10);
        assert_eq!(states(broker, "first").await, [GroupState::Retrying { due }]);

        broker.clock.advance(Duration::from_secs(10));
        take(&receiver).await.1.ack().await.unwrap();
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        let done = broker.mq.explain("first").await.unwrap().remove(0).story.groups.remove(0);
        assert_eq!(done.state, GroupState::Acked { consumer: consumer.clone() });
        assert_eq!(
            (&done.failures[0].consumer, done.failures[0].reason.as_str()),
            (&consumer, "no stock")
        );
        assert_eq!(states(broker, "second").await, [GroupState::Dead]);
    }

    #[needs(Administration)]
    async fn a_message_between_two_acked_ones_is_not_taken_for_acked_after_a_skip(broker: &Broker) {
        broker.send_all(["a", "b", "c"].map(|key| Message::default().key(key))).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.ack().await.unwrap();
        let _held = take(&receiver).await;
        take(&receiver).await.1.ack().await.unwrap();
        for place in [RewindTo::Start, RewindTo::End] {
            broker.mq.admin().rewind(GROUP, TOPIC, place).await.unwrap();
        }
        assert_eq!(states(broker, "b").await, [GroupState::Skipped]);
    }

    #[needs(Administration)]
    async fn it_tells_filtered_out_from_acked_skipped_and_purged(broker: &Broker) {
        broker.send_all(["A", "B", "A"].map(|tag| Message::default().tag(tag).key(tag))).await;
        let consumers = [
            broker.mq.consumer("tags").subscribe(TOPIC, "A"),
            broker.mq.consumer("sql").subscribe_sql(TOPIC, "TAGS = 'A'"),
            broker.mq.consumer("late").follow(TOPIC).start_at(RewindTo::End),
        ];
        let mut receivers = Vec::new();
        for consumer in consumers {
            receivers.push(consumer.name("c").receiver().await.unwrap());
        }
        let passed = [GroupState::FilteredOut, GroupState::FilteredOut, GroupState::Skipped];
        assert_eq!(states(broker, "B").await, passed);
        for receiver in &receivers {
            drain(receiver).await;
        }
        assert_eq!(states(broker, "B").await, passed);
        let acked = GroupState::Acked { consumer: "c".parse().unwrap() };
        assert_eq!(states(broker, "A").await, [acked.clone(), acked, GroupState::Skipped]);

        broker.mq.admin().purge_topic(TOPIC).await.unwrap();
        let purged = broker.mq.explain("A").await.unwrap().remove(0);
        assert!(matches!(purged.story.stage, Stage::Removed { cause: Removal::Purge, .. }));
        assert_eq!(purged.message, None);
    }
);
