//! Handlers that are called.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use tokio::sync::{Semaphore, mpsc};
use yizhan::{Capability, Consumer, Delivery, Listener, Message, Outcome};

use crate::broker::{Broker, PATIENCE, TOPIC, take};

/// A listener whose handlers each report their delivery, and ack once they are let through a gate.
struct Gated {
    listener: Listener,
    started: mpsc::UnboundedReceiver<Delivery>,
    gate: Arc<Semaphore>,
}

async fn gated(consumer: Consumer) -> Gated {
    let ((report, started), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let shared_gate = gate.clone();
    let handler = move |delivery| {
        let (report, gate) = (report.clone(), shared_gate.clone());
        async move {
            report.send(delivery)?;
            gate.acquire().await?.forget();
            Ok(Outcome::Ack)
        }
    };
    Gated { listener: consumer.start(handler).await.unwrap(), started, gate }
}

on_every_backend!(
    async fn a_listener_runs_as_many_handlers_as_its_concurrency_and_a_slow_one_takes_no_more(
        broker: &Broker,
    ) {
        broker.send_numbers(500).await;
        let mut gated = gated(broker.consumer().concurrency(5).prefetch(1024)).await;
        for _ in 0..5 {
            gated.started.recv().await.unwrap();
        }
        broker.pass(Duration::from_secs(1)).await;
        broker.reports(|progress| progress.leased, 5).await;
        assert_eq!(gated.started.len(), 0);

        gated.gate.add_permits(500);
        for _ in 5..500 {
            assert_eq!(gated.started.recv().await.unwrap().attempt(), 1);
        }
        broker.will_report(|progress| progress.acked == 500).await;
        assert_eq!(gated.started.len(), 0);
    }

    #[topic(Several)]
    async fn one_listener_serves_several_subscriptions(broker: &Broker) {
        let mut gated = gated(broker.consumer().subscribe("stock", "TagA||TagB")).await;
        for (topic, tag) in [("stock", "TagC"), ("stock", "TagB"), (TOPIC, "TagC")] {
            broker.mq.send(topic, Message::text(format!("{topic} {tag}")).tag(tag)).await.unwrap();
        }
        let both = [gated.started.recv().await.unwrap(), gated.started.recv().await.unwrap()];
        let mut bodies = both.each_ref().map(|delivery| delivery.text().unwrap());
        bodies.sort();
        assert_eq!(bodies, ["orders TagC", "stock TagB"]);
    }

    async fn an_error_a_panic_and_a_time_out_each_mean_retry_and_are_kept_as_reasons(
        broker: &Broker,
    ) {
        broker.send(["not a number"]).await;
        let consumer = broker.consumer().concurrency(1).retry([Duration::ZERO]).max_retries(4);
        let handler = |delivery: Delivery| async move {
            match delivery.attempt() {
                1 => Ok(delivery.text()?.parse::<u8>().map(|_| Outcome::Ack)?),
                2 => panic!("at attempt {}", delivery.attempt()),
                3 => pending().await,
                4 => Ok(Outcome::Retry),
                _ => Ok(Outcome::DeadLetter("giving up".into())),
            }
        };
        let _listener = consumer.timeout(Duration::from_secs(2)).start(handler).await.unwrap();

        let expected = [
            "invalid digit found in string",
            "the handler panicked: at attempt 2",
            "the handler timed out after 2s",
            "the consumer asked for a retry",
            "giving up",
        ];
        broker.expect_death(&expected).await;
    }

    async fn a_shutdown_lets_running_handlers_finish_and_hands_back_the_rest_for_free(
        broker: &Broker,
    ) {
        broker.send_numbers(100).await;
        let Gated { listener, mut started, gate } =
            gated(broker.consumer().concurrency(1).prefetch(50)).await;
        gate.add_permits(20);
        let mut seen = BTreeSet::new();
        for _ in 0..21 {
            seen.insert(started.recv().await.unwrap().text().unwrap().to_owned());
        }
        let finish_last = async {
            broker.will_report(|progress| progress.leased == 1).await;
            gate.add_permits(100);
        };
        tokio::join!(biased; listener.shutdown(PATIENCE), finish_last).0.unwrap();

        broker.reports(|p| (p.acked, p.leased, p.backlog), (21, 0, 79)).await;
        let receiver = broker.receiver().await;
        for number in 21..100 {
            let (next, acker) = take(&receiver).await;
            assert_eq!((next.attempt(), next.is_resend()), (1, false));
            assert!(next.text() == Ok(&number.to_string()) || !broker.is_exact());
            assert!(seen.insert(next.text().unwrap().to_owned()));
            acker.ack();
        }
    }

    async fn a_handler_that_outlasts_the_shutdown_is_cancelled_and_its_message_comes_at_once(
        broker: &Broker,
    ) {
        broker.send(["a"]).await;
        let mut gated = gated(broker.consumer()).await;
        gated.started.recv().await.unwrap();
        gated.listener.shutdown(Duration::ZERO).await.unwrap();

        assert!(gated.started.recv().await.is_none(), "the handler has not been dropped");
        let (again, _acker) = take(&broker.receiver().await).await;
        assert_eq!((again.attempt(), again.is_resend()), (2, true));
    }

    #[needs(Administration)]
    async fn dropping_a_listener_stops_it(broker: &Broker) {
        broker.send(["a"]).await;
        let mut gated = gated(broker.consumer()).await;
        gated.started.recv().await.unwrap();
        drop(gated.listener);
        broker.until(|progress| progress.members.is_empty() && progress.leased == 0).await;
    }

    async fn a_lease_is_renewed_for_as_long_as_its_handler_runs(broker: &Broker) {
        broker.send(["a"]).await;
        let lease =
            Duration::from_secs(if broker.mq.can(Capability::ShortLeases) { 3 } else { 10 });
        let mut gated = gated(broker.consumer().lease(lease)).await;
        gated.started.recv().await.unwrap();

        // Renewals come by the real clock, so the broker's has to keep step with it.
        let mut steps = tokio::time::interval(lease / 30);
        for _ in 0..if broker.is_exact() { 40 } else { 75 } {
            steps.tick().await;
            broker.clock.advance(lease / 30);
        }
        gated.gate.add_permits(1);
        gated.listener.shutdown(PATIENCE).await.unwrap();
        broker.reports(|progress| progress.acked, 1).await;
        assert_eq!(gated.started.len(), 0);
    }
);
