//! Receiving by hand.

use std::time::Duration;

use futures_util::FutureExt;
use yizhan::ErrorKind;

use crate::broker::{Broker, GROUP, PATIENCE, take};

on_every_backend!(
    async fn a_waiting_receive_gets_a_later_send_and_its_acker_can_move_to_another_thread(
        broker: &Broker,
    ) {
        let receiver = broker.receiver().await;
        let (received, ()) = tokio::join!(biased; receiver.receive(), broker.send(["a"]));
        let (delivery, acker) = received.unwrap();

        assert_eq!(delivery.body(), b"a");
        std::thread::spawn(|| acker.ack()).join().unwrap().await.unwrap();
        broker.reports(|progress| progress.acked, 1).await;
    }

    async fn a_receive_that_is_given_up_loses_nothing(broker: &Broker) {
        let receiver = broker.receiver().await;
        assert!(tokio::time::timeout(Duration::from_millis(5), receiver.receive()).await.is_err());
        broker.send(["a"]).await;

        let (delivery, _acker) = receiver.receive().await.unwrap();
        assert_eq!((delivery.attempt(), delivery.is_resend()), (1, false));
    }

    async fn an_acker_that_is_dropped_means_retry(broker: &Broker) {
        broker.send(["a"]).await;
        let receiver = broker.consumer().max_retries(0).receiver().await.unwrap();
        drop(take(&receiver).await);
        broker.expect_death(&["the delivery was dropped without being settled"]).await;
    }

    async fn handing_back_costs_no_attempt_and_keeps_the_order(broker: &Broker) {
        broker.send(["a", "b"]).await;
        let receiver = broker.receiver().await;
        take(&receiver).await.1.hand_back().await.unwrap();

        let (again, _acker) = take(&receiver).await;
        assert_eq!((again.body(), again.attempt(), again.is_resend()), (&b"a"[..], 1, true));
    }

    #[needs(ExactTiming)]
    async fn an_ack_after_the_lease_has_ended_is_rejected_and_takes_nothing_from_its_new_holder(
        broker: &Broker,
    ) {
        broker.send(["a"]).await;
        let (slow, other) = (broker.receiver().await, broker.receiver().await);
        let (_, late) = take(&slow).await;
        broker.clock.advance(Duration::from_secs(30));
        let (again, acker) = take(&other).await;

        assert_eq!(late.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
        assert_eq!((again.attempt(), broker.progress().await.leased), (2, 1));
        acker.ack().await.unwrap();
    }

    #[needs(ExactTiming)]
    async fn the_holder_of_a_lease_that_has_ended_is_told(broker: &Broker) {
        broker.send(["a"]).await;
        let receiver = broker.receiver().await;
        let (_, acker) = take(&receiver).await;
        assert!(acker.cancelled().now_or_never().is_none());

        broker.clock.advance(Duration::from_secs(30));
        assert_eq!(take(&receiver).await.0.attempt(), 2);
        acker.cancelled().await;
    }

    async fn an_acker_that_is_kept_past_the_time_out_is_settled_for_its_holder(broker: &Broker) {
        broker.send(["a"]).await;
        let consumer = broker.consumer().timeout(Duration::from_millis(50)).max_retries(0);
        let receiver = consumer.receiver().await.unwrap();
        let (_, kept) = take(&receiver).await;

        broker.expect_death(&["the handler timed out after 50ms"]).await;
        assert_eq!(kept.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
    }

    async fn what_was_fetched_ahead_and_not_started_goes_back_for_others(broker: &Broker) {
        broker.send_numbers(100).await;
        let hoarder = broker.consumer().prefetch(50).receiver().await.unwrap();
        for _ in 0..20 {
            hoarder.receive().await.unwrap().1.ack();
        }
        let other = broker.receiver().await;
        for _ in 20..100 {
            let (delivery, acker) = other.receive().await.unwrap();
            assert_eq!((delivery.attempt(), delivery.is_resend()), (1, false));
            acker.ack();
        }
        broker.will_report(|progress| progress.acked == 100).await;
    }

    async fn a_shutdown_waits_for_the_ackers_that_are_out(broker: &Broker) {
        broker.send(["a"]).await;
        let receiver = broker.receiver().await;
        let (_, acker) = take(&receiver).await;
        let ack_later = async {
            broker.reports(|progress| progress.leased, 1).await;
            acker.ack();
        };
        tokio::join!(biased; receiver.shutdown(PATIENCE), ack_later).0.unwrap();

        broker.reports(|progress| (progress.acked, progress.members.len()), (1, 0)).await;
        broker.expect(&broker.receiver().await, &[]).await;
    }

    #[needs(ExactTiming)]
    async fn a_late_ack_is_counted_and_fails_a_shutdown_that_was_waiting_for_it(broker: &Broker) {
        broker.send(["a", "b"]).await;
        let receiver = broker.receiver().await;
        let (first, second) = (take(&receiver).await.1, take(&receiver).await.1);
        broker.clock.advance(Duration::from_secs(30));
        first.ack().await.unwrap_err();
        assert_eq!(receiver.status().late_settlements, 1);

        let (left, _) =
            tokio::join!(biased; receiver.shutdown(PATIENCE), async { drop(second.ack()) });
        assert_eq!(left.unwrap_err().kind(), ErrorKind::LeaseLost);
    }

    #[needs(Administration)]
    async fn a_join_that_is_given_up_leaves_no_member_behind(broker: &Broker) {
        drop(broker.consumer().receiver().now_or_never());
        while broker.mq.admin().group(GROUP).await.is_err() {}
        broker.until(|progress| progress.members.is_empty()).await;
    }

    async fn closing_the_client_ends_a_waiting_receive(broker: &Broker) {
        let receiver = broker.receiver().await;
        let (received, _) = tokio::join!(biased; receiver.receive(), broker.mq.close());
        assert_eq!(received.unwrap_err().kind(), ErrorKind::Unavailable);
    }
);
