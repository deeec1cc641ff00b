//! Order keys.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use yizhan::{Delivery, Message, OnDead, OrderBy, Outcome, Receiver, RewindTo, admin::GroupChange};

use crate::broker::{Broker, GROUP, TOPIC, drain, take};

/// Sends messages such as `a1`, whose order key is their letter.
async fn send(broker: &Broker, bodies: &[&str]) {
    broker.send_all(bodies.iter().map(|body| Message::text(*body).order_key(&body[..1]))).await;
}

async fn nothing(receiver: &Receiver) -> bool {
    receiver.try_receive().await.unwrap().is_none()
}

async fn redrive_all(broker: &Broker) {
    let letters = broker.dead_letters().await;
    broker.mq.admin().redrive(GROUP, letters.iter().map(|letter| &letter.position)).await.unwrap();
}

on_every_backend!(
    #[topic(OneLine)]
    async fn a_sequential_group_takes_one_at_a_time_whatever_the_keys(broker: &Broker) {
        send(broker, &["a1", "b1"]).await;
        broker.send(["free"]).await;
        send(broker, &["a2"]).await;
        let receiver = broker.consumer().order_by(OrderBy::Sequential).receiver().await.unwrap();
        for expected in ["a1", "b1", "free", "a2"] {
            let (delivery, acker) = take(&receiver).await;
            assert!(delivery.text().unwrap() == expected && nothing(&receiver).await);
            acker.ack().await.unwrap();
        }
    }

    #[topic(Fifo)]
    async fn a_keys_next_message_waits_through_a_retry_and_behind_a_death(broker: &Broker) {
        send(broker, &["a1", "a2", "a3"]).await;
        let wait = Duration::from_secs(6);
        let receiver = broker.consumer().retry([wait]).max_retries(1).receiver().await.unwrap();
        let (first, acker) = take(&receiver).await;
        assert_eq!((first.text(), first.order_key()), (Ok("a1"), Some("a")));
        assert!(nothing(&receiver).await);
        acker.retry("later").await.unwrap();
        assert!(nothing(&receiver).await);

        broker.pass(wait).await;
        let (again, acker) = take(&receiver).await;
        assert_eq!((again.text(), again.attempt(), again.is_resend()), (Ok("a1"), 2, true));
        acker.ack().await.unwrap();
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        broker.pass(wait).await;
        assert!(nothing(&receiver).await);
    }

    #[topic(Fifo)]
    async fn a_group_that_skips_goes_on_past_a_death(broker: &Broker) {
        send(broker, &["a1", "a2"]).await;
        let receiver = broker.consumer().on_dead(OnDead::Skip).receiver().await.unwrap();
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        broker.expect(&receiver, &["a2"]).await;
        broker.expect_death(&["no"]).await;
    }

    #[needs(GroupSettings)]
    async fn a_key_keeps_its_order_when_its_group_starts_or_stops_being_sequential(
        broker: &Broker,
    ) {
        let (receiver, admin) = (broker.receiver().await, broker.mq.admin());
        for order in [OrderBy::Sequential, OrderBy::Key] {
            send(broker, &["a1"]).await;
            let (_, first) = take(&receiver).await;
            let change = GroupChange { order: Some(order), ..Default::default() };
            admin.set_group(GROUP, change).await.unwrap();
            send(broker, &["a2"]).await;
            assert!(nothing(&receiver).await);
            first.ack().await.unwrap();
            assert_eq!(drain(&receiver).await, ["a2"]);
        }
        send(broker, &["a3", "b1"]).await;
        let _side_by_side = (take(&receiver).await, take(&receiver).await);
    }

    #[needs(IndependentKeys)]
    async fn a_key_has_one_message_in_flight_and_keys_go_side_by_side(broker: &Broker) {
        send(broker, &["a1", "a2", "b1", "b2"]).await;
        broker.send(["free"]).await;
        let (one, other) = (broker.receiver().await, broker.receiver().await);
        let (a1, acker) = take(&one).await;

        assert_eq!((a1.body(), a1.order_key()), (&b"a1"[..], Some("a")));
        assert_eq!(drain(&other).await, ["b1", "b2", "free"]);
        acker.ack().await.unwrap();
        assert_eq!(drain(&other).await, ["a2"]);
    }

    #[needs(IndependentKeys)]
    async fn a_retry_or_an_expired_lease_keeps_its_place_and_blocks_only_its_key(broker: &Broker) {
        send(broker, &["a1", "a2", "b1"]).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.retry("later").await.unwrap();
        assert_eq!(drain(&receiver).await, ["b1"]);

        broker.clock.advance(Duration::from_secs(10));
        let _abandoned = take(&receiver).await;
        broker.clock.advance(Duration::from_secs(30));
        assert_eq!(drain(&broker.receiver().await).await, ["a1", "a2"]);
    }

    #[needs(Administration)]
    async fn a_dead_letter_holds_its_key_until_it_is_redriven_or_dropped(broker: &Broker) {
        send(broker, &["a1", "b1", "a2", "b2"]).await;
        let receiver = broker.receiver().await;
        for _ in 0..2 {
            take(&receiver).await.1.dead_letter("no").await.unwrap();
        }
        assert!(nothing(&receiver).await);
        let progress = broker.progress().await;
        assert_eq!((progress.held_keys, progress.parked, progress.backlog), (2, 2, 2));

        broker
            .mq
            .admin()
            .drop_dead(GROUP, [&broker.dead_letters().await[1].position])
            .await
            .unwrap();
        assert_eq!(drain(&receiver).await, ["b2"]);
        redrive_all(broker).await;
        assert_eq!(drain(&receiver).await, ["a1", "a2"]);
    }

    #[needs(Administration)]
    async fn a_group_that_skips_its_dead_goes_on_and_a_redrive_goes_before_what_still_waits(
        broker: &Broker,
    ) {
        send(broker, &["a1", "a2", "a3", "a4"]).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        let skip = GroupChange { on_dead: Some(OnDead::Skip), ..GroupChange::default() };
        broker.mq.admin().set_group(GROUP, skip).await.unwrap();
        take(&receiver).await.1.dead_letter("no").await.unwrap();

        let (_, a3) = take(&receiver).await;
        redrive_all(broker).await;
        assert!(nothing(&receiver).await);
        a3.ack().await.unwrap();
        assert_eq!(drain(&receiver).await, ["a1", "a2", "a4"]);
    }

    #[needs(Administration)]
    async fn rewinding_neither_drops_what_is_parked_nor_frees_a_held_key(broker: &Broker) {
        let (admin, receiver, second) =
            (broker.mq.admin(), broker.receiver().await, Duration::from_secs(1));
        send(broker, &["a1"]).await;
        broker.clock.advance(second);
        let between = broker.clock.now();
        send(broker, &["a2"]).await;
        take(&receiver).await.1.dead_letter("no").await.unwrap();
        assert!(nothing(&receiver).await);

        for place in [RewindTo::Time(between + second), RewindTo::Start, RewindTo::Time(between)] {
            admin.rewind(GROUP, TOPIC, place).await.unwrap();
            assert_eq!(broker.progress().await.backlog, 1);
        }
        assert!(nothing(&receiver).await);
        redrive_all(broker).await;
        assert_eq!(drain(&receiver).await, ["a1", "a2"]);
    }

    #[needs(IndependentKeys)]
    async fn a_long_line_on_one_key_does_not_starve_anothers_retry(broker: &Broker) {
        send(broker, &["a1"]).await;
        send(broker, &["b"; 50]).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.retry("later").await.unwrap();
        let (_, first_b) = take(&receiver).await;
        assert!(nothing(&receiver).await);
        broker.clock.advance(Duration::from_secs(10));
        first_b.ack().await.unwrap();
        assert!(drain(&receiver).await[..2].contains(&"a1".to_owned()));
    }

    #[needs(CombinedKinds)]
    async fn a_delayed_message_blocks_nothing_and_takes_its_place_when_it_is_released(
        broker: &Broker,
    ) {
        broker
            .send_all([Message::text("a-late").order_key("a").delay(Duration::from_secs(1))])
            .await;
        send(broker, &["a1", "a2"]).await;
        let receiver = broker.receiver().await;
        let (_, a1) = take(&receiver).await;
        broker.clock.advance(Duration::from_secs(1));
        send(broker, &["a3"]).await;

        a1.ack().await.unwrap();
        assert_eq!(drain(&receiver).await, ["a2", "a-late", "a3"]);
    }

    #[needs(AtomicBatches, IndependentKeys)]
    async fn a_group_can_order_keyless_messages_by_queue_or_by_topic(broker: &Broker) {
        broker.mq.send_atomic(TOPIC, ["queue 0", "queue 0 too"].map(Message::text)).await.unwrap();
        broker.send(["queue 1"]).await;
        for (order, side_by_side) in [(OrderBy::Key, 3), (OrderBy::Queue, 2), (OrderBy::Topic, 1)] {
            let consumer = broker.mq.consumer(format!("{order:?}")).follow(TOPIC).order_by(order);
            let (receiver, mut held) = (consumer.receiver().await.unwrap(), Vec::new());
            while let Some(delivery) = receiver.try_receive().await.unwrap() {
                held.push(delivery);
            }
            assert_eq!(held.len(), side_by_side);
        }
    }

    #[topic(Fifo)]
    async fn concurrent_handlers_that_fail_at_random_see_each_key_in_order(broker: &Broker) {
        broker.send_all((0..2000).map(|n| Message::text(n.to_string()).order_key(n % 20))).await;
        let handled = Arc::new(Mutex::new(BTreeMap::<u32, Vec<u32>>::new()));
        let log = handled.clone();
        let handler = move |delivery: Delivery| {
            let log = log.clone();
            async move {
                let number: u32 = delivery.text()?.parse()?;
                tokio::task::yield_now().await;
                if fastrand::Rng::with_seed((number * 100 + delivery.attempt()).into()).u8(..4) == 0
                {
                    return Ok(Outcome::RetryAfter(Duration::ZERO));
                }
                log.lock().unwrap().entry(number % 20).or_default().push(number);
                Ok(Outcome::Ack)
            }
        };
        let _listener =
            broker.consumer().concurrency(30).prefetch(100).start(handler).await.unwrap();
        while handled.lock().unwrap().values().map(Vec::len).sum::<usize>() < 2000 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        broker.will_report(|progress| progress.acked == 2000).await;
        assert!(
            handled
                .lock()
                .unwrap()
                .values()
                .all(|numbers| numbers.len() == 100 && numbers.is_sorted())
        );
    }
);
