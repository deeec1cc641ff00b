//! Administering topics and groups.

use std::time::Duration;

use futures_util::{TryStreamExt, future::try_join_all};
use yizhan::{
    ErrorKind, RewindTo,
    admin::{GroupChange, Sequence, TopicChange},
};

use crate::broker::{Broker, GROUP, TOPIC, drain, take};

fn queues(count: u16) -> TopicChange {
    TopicChange { queues: Some(count), ..TopicChange::default() }
}

on_every_backend!(
    #[needs(Administration)]
    async fn peeking_consumes_nothing_and_makes_no_group(broker: &Broker) {
        broker.send(["a", "b", "c"]).await;
        let admin = broker.mq.admin();
        let bodies = admin.peek(TOPIC, Sequence(1)).map_ok(|s| s.message.unwrap().body().to_vec());

        assert_eq!(bodies.try_concat().await.unwrap(), b"bc");
        let topic = admin.topic(TOPIC).await.unwrap();
        assert_eq!((topic.messages, topic.queues, topic.groups), (3, 8, vec![]));
    }

    #[needs(Administration)]
    async fn lists_are_whole_however_long(broker: &Broker) {
        let (admin, names) =
            (broker.mq.admin(), Vec::from_iter((0..1100).map(|n| format!("n{n:04}"))));
        try_join_all(names.iter().map(|name| admin.subscribe(name, name, None, RewindTo::Start)))
            .await
            .unwrap();

        let topics = admin.topics().map_ok(|topic| topic.name.to_string());
        assert_eq!(topics.try_collect::<Vec<_>>().await.unwrap(), names);
        let groups = admin.groups().map_ok(|group| group.name.to_string());
        assert_eq!(groups.try_collect::<Vec<_>>().await.unwrap(), names);
    }

    #[needs(Administration)]
    async fn what_does_not_exist_is_named_and_not_made(broker: &Broker) {
        let admin = broker.mq.admin();
        let refusals = [
            admin.topic("missing").await.map(drop),
            admin.purge_topic("missing").await,
            admin.delete_group("missing").await,
            admin.pause("missing").await,
            admin.dead_letters("missing").try_next().await.map(drop),
        ];
        for error in refusals.map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::NotFound && error.message().contains("missing"));
        }
    }

    #[needs(Administration)]
    async fn a_topics_queues_take_turns_and_can_only_grow(broker: &Broker) {
        let admin = broker.mq.admin();
        admin.set_topic(TOPIC, queues(2)).await.unwrap();
        for body in 0..3 {
            broker.send([body]).await;
        }
        let used = admin.peek(TOPIC, Sequence(0)).map_ok(|stored| stored.queue);
        assert_eq!(used.try_collect::<Vec<_>>().await.unwrap(), [0, 1, 0]);

        admin.set_topic(TOPIC, queues(4)).await.unwrap();
        assert!(
            admin.set_topic(TOPIC, queues(3)).await.unwrap_err().message().contains("only grow")
        );
    }

    #[needs(Administration)]
    async fn a_setting_that_is_not_stated_stays(broker: &Broker) {
        let _first = broker.consumer().retry([Duration::from_secs(7)]).receiver().await.unwrap();
        let change = GroupChange { max_retries: Some(3), ..GroupChange::default() };
        broker.mq.admin().set_group(GROUP, change).await.unwrap();
        let _second = broker.receiver().await;

        let retry = broker.mq.admin().group(GROUP).await.unwrap().settings.retry;
        assert_eq!((retry.ladder.waits(), retry.max_retries), (&[Duration::from_secs(7)][..], 3));
    }

    #[needs(Administration)]
    async fn a_paused_group_gets_nothing_until_it_is_resumed(broker: &Broker) {
        let (admin, receiver) = (broker.mq.admin(), broker.receiver().await);
        admin.pause(GROUP).await.unwrap();
        broker.send(["a"]).await;
        assert!(drain(&receiver).await.is_empty());

        let (received, _) = tokio::join!(biased; receiver.receive(), admin.resume(GROUP));
        assert_eq!(received.unwrap().0.body(), b"a");
    }

    #[needs(Administration)]
    async fn a_rewind_replays_or_skips_and_leaves_dead_letters_dead(broker: &Broker) {
        let (admin, receiver) = (broker.mq.admin(), broker.receiver().await);
        broker.send(["dead", "early"]).await;
        broker.clock.advance(Duration::from_secs(1));
        let then = broker.clock.now();
        broker.send(["late"]).await;
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        drain(&receiver).await;

        admin.rewind(GROUP, TOPIC, RewindTo::Time(then)).await.unwrap();
        assert!(take(&receiver).await.0.is_resend());
        admin.rewind(GROUP, TOPIC, RewindTo::Start).await.unwrap();
        assert_eq!(drain(&receiver).await, ["early", "late"]);

        broker.send(["skipped"]).await;
        admin.rewind(GROUP, TOPIC, RewindTo::End).await.unwrap();
        broker.send(["after"]).await;
        assert_eq!(drain(&receiver).await, ["after"]);
        assert_eq!(broker.progress().await.dead, 1);
    }

    #[needs(Administration)]
    async fn a_purge_drops_all_but_the_dead_letters(broker: &Broker) {
        broker.send(["dead", "retrying", "leased", "untouched"]).await;
        let (admin, receiver) = (broker.mq.admin(), broker.receiver().await);
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        take(&receiver).await.1.retry("later").await.unwrap();
        let (_, leased) = take(&receiver).await;
        admin.purge_topic(TOPIC).await.unwrap();

        assert_eq!(leased.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
        broker.clock.advance(Duration::from_secs(10));
        admin.rewind(GROUP, TOPIC, RewindTo::Start).await.unwrap();
        admin.redrive(GROUP, [&broker.dead_letters().await[0].position]).await.unwrap();
        assert_eq!(drain(&receiver).await, ["dead"]);
    }

    #[needs(Administration)]
    async fn a_topic_in_use_is_not_deleted_and_one_made_again_starts_empty(broker: &Broker) {
        broker.send_numbers(3000).await;
        let (admin, receiver) = (broker.mq.admin(), broker.receiver().await);
        take(&receiver).await.1.retry("later").await.unwrap();
        assert_eq!(admin.delete_topic(TOPIC).await.unwrap_err().kind(), ErrorKind::InUse);
        assert_eq!(admin.delete_group(GROUP).await.unwrap_err().kind(), ErrorKind::InUse);

        receiver.shutdown(Duration::ZERO).await.unwrap();
        admin.delete_topic(TOPIC).await.unwrap();
        broker.send(["new"]).await;
        broker.clock.advance(Duration::from_secs(10));
        assert_eq!(drain(&broker.receiver().await).await, ["new"]);
    }
);
