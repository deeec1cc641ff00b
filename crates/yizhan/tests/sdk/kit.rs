//! The test kit, as a user's tests would use it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use yizhan::{
    Decision, Delivery, HandlerError, Listener, Message, Outcome, Slice, Timestamp,
    testing::{self, SendFault, TestKit},
};

use crate::broker::{GROUP, TOPIC, patiently};

type Seen = Arc<Mutex<Vec<(Timestamp, Delivery)>>>;

/// A listener that notes each delivery with the kit's time, and gives the same outcome to all.
async fn listen(
    kit: &Arc<TestKit>,
    consumer: yizhan::Consumer,
    outcome: Outcome,
) -> (Listener, Seen) {
    let seen = Seen::default();
    let (kit, log) = (kit.clone(), seen.clone());
    let handler = move |delivery| {
        log.lock().unwrap().push((kit.now(), delivery));
        std::future::ready(Ok(outcome.clone()))
    };
    (consumer.follow(TOPIC).start(handler).await.unwrap(), seen)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_advance_runs_every_retry_at_its_own_time() {
    let kit = Arc::new(TestKit::new().await.unwrap());
    let (_listener, seen) = listen(&kit, kit.client().consumer(GROUP), Outcome::Retry).await;
    let start = kit.now();
    kit.client().send(TOPIC, Message::text("a")).await.unwrap();
    patiently(kit.advance(Duration::from_secs(365 * 86_400))).await;

    let times =
        Vec::from_iter(seen.lock().unwrap().iter().map(|(at, _)| at.since(start).as_secs()));
    assert_eq!((times.len(), &times[..4], times[16]), (17, &[0, 10, 40, 100][..], 17_140));
    assert_eq!(kit.dead_letters(GROUP).await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_waits_for_the_work_that_handlers_make_for_each_other() {
    let kit = TestKit::new().await.unwrap();
    let mut listeners = Vec::new();
    // In the order that is worst for a wait that looked at each only once.
    for stage in (0..6).rev() {
        let mq = kit.client();
        let handler = move |delivery: Delivery| {
            let mq = mq.clone();
            async move {
                Ok(mq
                    .send(format!("stage{}", stage + 1), delivery.to_message())
                    .await
                    .map(|_| Outcome::Ack)?)
            }
        };
        listeners.push(
            kit.client()
                .consumer(GROUP)
                .follow(format!("stage{stage}"))
                .start(handler)
                .await
                .unwrap(),
        );
    }
    for round in 1..=50 {
        kit.client().send("stage0", Message::text("a")).await.unwrap();
        patiently(kit.idle()).await;
        assert_eq!(kit.sent("stage6").await.unwrap().len(), round);
    }
}

#[tokio::test]
async fn time_also_drives_delays_rates_and_check_backs() {
    let kit = Arc::new(TestKit::new().await.unwrap());
    let (_listener, seen) = listen(&kit, kit.client().consumer(GROUP).rate(2), Outcome::Ack).await;
    let shop = kit.client().producer("shop").start(|_| async { Ok(Decision::Commit) }).unwrap();
    let start = kit.now();
    drop(shop.prepare(TOPIC, Message::text("half")).await.unwrap());
    kit.client()
        .send_batch(TOPIC, vec![Message::text("timer").delay(Duration::from_secs(3)); 3])
        .await
        .unwrap();
    assert_eq!(kit.sent(TOPIC).await.unwrap().len(), 3);
    patiently(kit.advance(Duration::from_secs(60))).await;

    let times =
        Vec::from_iter(seen.lock().unwrap().iter().map(|(at, _)| at.since(start).as_millis()));
    assert_eq!(times, [3000, 3500, 4000, 10_000]);
}

#[tokio::test]
async fn a_delivery_can_be_made_to_come_twice() {
    let kit = Arc::new(TestKit::new().await.unwrap());
    let (_listener, seen) = listen(&kit, kit.client().consumer(GROUP), Outcome::Ack).await;
    kit.duplicate_next_delivery();
    let ids = kit.client().send_batch(TOPIC, ["a", "b"].map(Message::text)).await.unwrap();
    patiently(kit.idle()).await;

    let deliveries =
        Vec::from_iter(seen.lock().unwrap().iter().map(|(_, d)| (d.id(), d.is_resend())));
    assert_eq!(deliveries, [(ids[0], false), (ids[1], false), (ids[0], true)]);
}

#[tokio::test]
async fn a_send_can_be_made_to_fail_in_each_way_and_no_other_kit_notices() {
    let other = TestKit::new().await.unwrap();
    for (fault, rejected, stored) in [
        (SendFault::Rejected, true, 0),
        (SendFault::UnknownButStored, false, 1),
        (SendFault::UnknownAndLost, false, 0),
    ] {
        let kit = TestKit::new().await.unwrap();
        kit.fail_next_send(fault);
        other.client().send(TOPIC, Message::text("elsewhere")).await.unwrap();
        assert_eq!(
            kit.client().send(TOPIC, Message::text("a")).await.unwrap_err().is_rejected(),
            rejected
        );
        assert_eq!(kit.sent(TOPIC).await.unwrap().len(), stored);
        kit.client().send(TOPIC, Message::text("b")).await.unwrap();
    }
}

#[tokio::test]
async fn a_handler_can_be_called_with_no_broker() {
    async fn handler(delivery: Delivery) -> Result<Outcome, HandlerError> {
        Ok(if delivery.json::<u32>()? > delivery.attempt() { Outcome::Retry } else { Outcome::Ack })
    }
    for (attempt, expected) in [(1, Outcome::Retry), (2, Outcome::Ack)] {
        let delivery = testing::delivery(TOPIC, Message::json(&2).unwrap(), attempt).unwrap();
        assert_eq!(handler(delivery).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn no_producer_of_a_client_is_asked_about_what_another_has_in_hand() {
    let kit = TestKit::new().await.unwrap();
    let start = || kit.client().producer("shop").start(|_| async { Ok(Decision::RollBack) });
    let producers = [start().unwrap(), start().unwrap()];
    let first = producers[0].prepare(TOPIC, Message::text("a")).await.unwrap();
    let second = producers[1].prepare(TOPIC, Message::text("b")).await.unwrap();
    patiently(kit.advance(Duration::from_secs(600))).await;

    first.commit().await.unwrap();
    second.commit().await.unwrap();
    assert_eq!(kit.sent(TOPIC).await.unwrap().len(), 2);
}

#[test]
fn a_slice_made_by_hand_is_never_empty_and_knows_its_deliveries() {
    assert!(testing::slice([]).is_err());
    let [a, b] = ["a", "b"].map(|body| testing::delivery(TOPIC, Message::text(body), 1).unwrap());
    let slice = testing::slice([b.clone(), a.clone(), b]).unwrap();
    slice.fail(&a, "first");
    slice.fail(&slice[2], "second");
    let errors = Vec::from_iter(slice.iter().map(|delivery| slice.error(delivery)));
    assert_eq!(errors, [None, Some("first".into()), Some("second".into())]);
}

#[tokio::test]
async fn a_batch_counts_as_rejected_only_if_all_of_it_was() {
    let mq = TestKit::new().await.unwrap().client();
    let too_large = || Message::new(vec![0; yizhan::limits::BODY.max + 1]);
    for (other, is_rejected) in [(too_large(), true), (Message::default(), false)] {
        let partly = mq.send_batch(TOPIC, [too_large(), other]).await.unwrap_err();
        assert_eq!(yizhan::Error::from(partly).is_rejected(), is_rejected);
    }
}

#[tokio::test]
async fn idle_does_not_sit_out_a_slices_longest_wait() {
    let kit = TestKit::new().await.unwrap();
    let (sizes, seen) = std::sync::mpsc::channel();
    let handler = move |slice: Slice| {
        sizes.send(slice.len()).unwrap();
        async { Ok(Outcome::Ack) }
    };
    let pool = kit.client().consumer(GROUP).follow(TOPIC).batch(4, Duration::from_secs(600));
    let _pool = pool.start(handler).await.unwrap();
    for _ in 0..6 {
        kit.client().send(TOPIC, Message::default()).await.unwrap();
    }
    patiently(kit.idle()).await;
    let mut sizes = Vec::from_iter(seen.try_iter());
    sizes.sort();
    assert_eq!(sizes, [2, 4]);
}
