//! Half messages and check-back.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use yizhan::{
    Decision, ErrorKind, HalfMessage, Message, Producer, Which, admin::UnreleasedMessage,
};

use crate::broker::{Broker, INSTANT, TOPIC, drain, take};

const CHECK_AFTER: Duration = Duration::from_secs(10);

/// A producer whose checker reports each question, and decides by the message's body.
fn producer(broker: &Broker) -> (Producer, mpsc::UnboundedReceiver<HalfMessage>) {
    let (report, asked) = mpsc::unbounded_channel();
    let checker = move |half: HalfMessage| {
        let report = report.clone();
        async move {
            let _ = report.send(half.clone());
            match half.message.text()? {
                "commit" => Ok(Decision::Commit),
                "roll back" => Ok(Decision::RollBack),
                "panic" => panic!("the checker broke"),
                _ => Ok(Decision::Unknown),
            }
        }
    };
    (broker.mq.producer("shop").topic(TOPIC).start(checker).unwrap(), asked)
}

async fn undecided(broker: &Broker) -> Vec<UnreleasedMessage> {
    broker.mq.admin().undecided().try_collect().await.unwrap()
}

on_every_backend!(
    #[topic(Transaction)]
    async fn only_what_is_committed_is_delivered(broker: &Broker) {
        let ((shop, _), receiver) = (producer(broker), broker.receiver().await);
        let message = Message::text("kept").tag("TagA").property("site", "杭州");
        let kept = shop.prepare(TOPIC, message.clone()).await.unwrap();
        let withdrawn = shop.prepare(TOPIC, Message::text("withdrawn")).await.unwrap();
        broker.expect(&receiver, &[]).await;

        withdrawn.roll_back().await.unwrap();
        let id = kept.commit().await.unwrap();
        let (delivery, _acker) = take(&receiver).await;
        assert_eq!((delivery.id(), delivery.to_message()), (id, message));
        broker.expect(&receiver, &[]).await;
    }

    #[topic(Transaction)]
    async fn another_groups_producer_is_not_asked(broker: &Broker) {
        let eager = |_| async { Ok(Decision::RollBack) };
        let _other = broker.mq.producer("other").topic(TOPIC).start(eager).unwrap();
        let (shop, _asked) = producer(broker);
        for _ in 0..4 {
            drop(shop.prepare(TOPIC, Message::text("commit")).await.unwrap());
        }
        let receiver = broker.receiver().await;
        broker.pass(CHECK_AFTER).await;
        for _ in 0..4 {
            receiver.receive().await.unwrap().1.ack();
        }
    }

    #[needs(CombinedKinds)]
    async fn a_half_message_is_seen_only_once_it_is_committed_and_takes_its_place_then(
        broker: &Broker,
    ) {
        let ((shop, _), receiver) = (producer(broker), broker.receiver().await);
        let kept = shop.prepare(TOPIC, Message::text("kept").order_key("k")).await.unwrap();
        let withdrawn = shop.prepare(TOPIC, Message::text("withdrawn")).await.unwrap();
        broker.send_all([Message::text("plain").order_key("k")]).await;
        assert_eq!(drain(&receiver).await, ["plain"]);

        withdrawn.roll_back().await.unwrap();
        let id = kept.commit().await.unwrap();
        assert_eq!(receiver.receive().await.unwrap().0.id(), id);
        assert!(drain(&receiver).await.is_empty() && undecided(broker).await.is_empty());
    }

    #[topic(Transaction)]
    async fn any_live_producer_of_the_group_is_asked_about_what_another_left(broker: &Broker) {
        let (crashed, _) = producer(broker);
        for body in ["panic", "roll back", "commit"] {
            drop(crashed.prepare(TOPIC, Message::text(body)).await.unwrap());
        }
        let (_other, _asked) = producer(broker);
        drop(crashed);
        if broker.is_exact() {
            broker.clock.advance(CHECK_AFTER - INSTANT);
            assert_eq!(
                Vec::from_iter(undecided(broker).await.iter().map(|half| half.checks)),
                [0; 3]
            );
            // The producer that is going may yet be given one round of questions.
            while undecided(broker).await.len() > 1 {
                broker.clock.advance(CHECK_AFTER);
            }
        }
        broker.expect(&broker.receiver().await, &["commit"]).await;
    }

    #[needs(Administration, EndlessCheckBack)]
    async fn one_that_stays_undecided_is_asked_about_for_ever_and_can_be_decided_by_a_person(
        broker: &Broker,
    ) {
        let (shop, mut asked) = producer(broker);
        let id = shop.prepare(TOPIC, Message::text("unsure")).await.unwrap().id();
        for checks in 0..20 {
            broker.clock.advance(Duration::from_secs(600));
            assert_eq!(asked.recv().await.unwrap().checks, checks);
        }
        let half = undecided(broker).await.remove(0);
        assert_eq!((half.message.unwrap().id(), half.producers.unwrap().as_str()), (id, "shop"));

        broker.mq.admin().commit(TOPIC, id).await.unwrap();
        assert_eq!(drain(&broker.receiver().await).await, ["unsure"]);
    }

    #[topic(Transaction)]
    async fn the_checker_is_not_asked_about_a_transaction_that_its_own_process_is_still_running(
        broker: &Broker,
    ) {
        let (shop, mut asked) = producer(broker);
        let running = shop.prepare(TOPIC, Message::text("roll back")).await.unwrap();
        drop(shop.prepare(TOPIC, Message::text("unsure")).await.unwrap());
        broker.clock.advance(CHECK_AFTER);

        assert_eq!(asked.recv().await.unwrap().message.body(), b"unsure");
        running.commit().await.unwrap();
    }

    #[needs(Administration)]
    async fn a_decision_can_be_repeated_and_can_not_be_reversed(broker: &Broker) {
        let ((shop, _), admin) = (producer(broker), broker.mq.admin());
        let prepare = |key| shop.prepare(TOPIC, Message::default().key(key));
        let (committed, rolled_back, cancelled) =
            (prepare(1).await.unwrap(), prepare(2).await.unwrap(), prepare(3).await.unwrap());
        admin.commit(TOPIC, committed.id()).await.unwrap();
        admin.roll_back(TOPIC, rolled_back.id()).await.unwrap();
        broker.mq.cancel(TOPIC, Which::key(3)).await.unwrap();

        admin.roll_back(TOPIC, rolled_back.id()).await.unwrap();
        let id = committed.commit().await.unwrap();
        let refusals = [
            admin.roll_back(TOPIC, id).await,
            rolled_back.commit().await.map(drop),
            cancelled.commit().await.map(drop),
        ];
        assert_eq!(refusals.map(|refusal| refusal.unwrap_err().kind()), [ErrorKind::Decided; 3]);
        assert_eq!(admin.topic(TOPIC).await.unwrap().messages, 1);
    }

    #[needs(Deduplication)]
    async fn an_undecided_message_keeps_its_key_in_doubt_and_a_rollback_frees_it(broker: &Broker) {
        let ((shop, _), message) = (producer(broker), Message::text("unsure").dedup_key("order 1"));
        let first = shop.prepare(TOPIC, message.clone()).await.unwrap();
        broker.clock.advance(Duration::from_secs(3600));
        assert_eq!(
            broker.mq.send(TOPIC, message.clone()).await.unwrap_err().kind(),
            ErrorKind::InUse
        );

        first.roll_back().await.unwrap();
        let id = shop.prepare(TOPIC, message.clone()).await.unwrap().commit().await.unwrap();
        let third = shop.prepare(TOPIC, message).await.unwrap();
        assert_eq!((third.is_duplicate(), third.id()), (true, id));
        third.roll_back().await.unwrap();
        assert_eq!(drain(&broker.receiver().await).await.len(), 1);
    }

    #[needs(CombinedKinds)]
    async fn one_message_can_be_transactional_delayed_ordered_deduplicated_and_cancellable(
        broker: &Broker,
    ) {
        let ((shop, _), receiver, wait) =
            (producer(broker), broker.receiver().await, Duration::from_secs(60));
        for order in [1, 2, 1] {
            let close = Message::text(format!("close {order}"))
                .key(order)
                .order_key(order)
                .dedup_key(order)
                .delay(wait);
            shop.prepare(TOPIC, close).await.unwrap().commit().await.unwrap();
        }
        broker.send_all([Message::text("placed 1").order_key(1)]).await;
        broker.mq.cancel(TOPIC, Which::key(2)).await.unwrap();
        broker.clock.advance(wait);
        assert_eq!(drain(&receiver).await, ["placed 1", "close 1"]);
    }
);
