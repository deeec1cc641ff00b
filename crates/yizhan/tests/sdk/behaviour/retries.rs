//! The ladder and dead letters.

use std::time::Duration;

use yizhan::{Capability, ErrorKind, Outcome, Receiver};

use crate::broker::{Broker, GROUP, INSTANT, TOPIC, drain, take};

/// The seconds after the first delivery at which each of the 17 is due, from the contract.
const DEFAULT_TIMES: [u64; 17] =
    [0, 10, 40, 100, 220, 400, 640, 940, 1300, 1720, 2200, 2740, 3340, 4540, 6340, 9940, 17_140];

/// Fails a message each time. It must come at exactly these times, never sooner, and then die.
async fn expect_deliveries(
    broker: &Broker,
    receiver: &Receiver,
    times: &[u64],
    first_attempt: u32,
) {
    let start = broker.clock.now();
    for (&seconds, attempt) in times.iter().zip(first_attempt..) {
        if seconds > 0 {
            let due = start + Duration::from_secs(seconds);
            broker.clock.advance(due.since(broker.clock.now()) - INSTANT);
            assert!(receiver.try_receive().await.unwrap().is_none(), "attempt {attempt} is early");
            broker.clock.advance(INSTANT);
        }
        let (delivery, acker) = take(receiver).await;
        assert_eq!((delivery.attempt(), delivery.is_resend()), (attempt, attempt > 1));
        acker.retry(format!("failure {attempt}")).await.unwrap();
    }
    broker.clock.advance(Duration::from_secs(365 * 86_400));
    assert!(receiver.try_receive().await.unwrap().is_none());
    let attempts = 1..first_attempt + times.len() as u32;
    assert_eq!(
        broker.reasons_of_death().await,
        Vec::from_iter(attempts.map(|n| format!("failure {n}")))
    );
}

on_every_backend!(
    #[needs(ExactTiming)]
    async fn a_failing_message_is_delivered_17_times_at_the_ladders_exact_times(broker: &Broker) {
        broker.send(["a"]).await;
        expect_deliveries(broker, &broker.receiver().await, &DEFAULT_TIMES, 1).await;
    }

    #[needs(ExactTiming)]
    async fn with_20_retries_it_is_delivered_21_times_and_the_last_wait_repeats(broker: &Broker) {
        broker.send(["a"]).await;
        let receiver = broker.consumer().max_retries(20).receiver().await.unwrap();
        let times = [&DEFAULT_TIMES[..], &[24_340, 31_540, 38_740, 45_940]].concat();
        expect_deliveries(broker, &receiver, &times, 1).await;
    }

    #[needs(GroupSettings)]
    async fn a_groups_own_ladder_serves_members_that_state_none_and_restarts_at_a_redrive(
        broker: &Broker,
    ) {
        broker.send(["a"]).await;
        let first = broker.consumer().retry([1, 5].map(Duration::from_secs)).max_retries(3);
        first.receiver().await.unwrap().shutdown(Duration::ZERO).await.unwrap();
        let receiver = broker.receiver().await;
        expect_deliveries(broker, &receiver, &[0, 1, 6, 11], 1).await;

        let letter = broker.dead_letters().await.remove(0);
        assert_eq!(broker.mq.admin().redrive(GROUP, [&letter.position]).await.unwrap(), [Ok(())]);
        expect_deliveries(broker, &receiver, &[0, 1, 6, 11], 5).await;
        assert_eq!(broker.dead_letters().await[0].message, letter.message);
    }

    async fn a_stated_ladder_is_climbed_never_early_and_ends_in_a_dead_letter(broker: &Broker) {
        broker.send(["a"]).await;
        let waits = [2, 6].map(Duration::from_secs);
        let receiver = broker.consumer().retry(waits).max_retries(2).receiver().await.unwrap();
        let (first, mut acker) = take(&receiver).await;
        for (wait, attempt) in waits.into_iter().zip(2..) {
            let due = broker.now() + wait;
            acker.retry("no").await.unwrap();
            broker.clock.advance(wait);
            let (again, next) = take(&receiver).await;
            assert!(broker.now() >= due);
            assert_eq!((again.id(), again.to_message()), (first.id(), first.to_message()));
            assert_eq!((again.attempt(), again.is_resend()), (attempt, true));
            acker = next;
        }
        acker.retry("no").await.unwrap();
        broker.expect_death(&["no"; 3]).await;
    }

    async fn retry_after_replaces_the_wait_and_uses_up_a_retry(broker: &Broker) {
        broker.send(["a"]).await;
        let receiver = broker.consumer().max_retries(1).receiver().await.unwrap();
        let wait = Duration::from_millis(12_345);
        let (acker, due) = (take(&receiver).await.1, broker.now() + wait);
        acker.retry_after(wait, "busy").await.unwrap();

        if broker.is_exact() {
            broker.clock.advance(wait - INSTANT);
            assert!(receiver.try_receive().await.unwrap().is_none());
            broker.clock.advance(INSTANT);
        }
        let (_, acker) = take(&receiver).await;
        assert!(broker.now() >= due);
        acker.retry_after(wait, "still busy").await.unwrap();
        broker.expect_death(&["busy", "still busy"]).await;
    }

    async fn a_wait_past_the_limit_is_refused_and_the_message_goes_on_the_ladder(broker: &Broker) {
        broker.send(["a", "b"]).await;
        let receiver = broker.receiver().await;
        let (first, second) = (take(&receiver).await.1, take(&receiver).await.1);
        let (refused, acked) = (first.settle(Outcome::RetryAfter(Duration::MAX)), second.ack());

        assert_eq!(refused.await.unwrap_err().kind(), ErrorKind::LimitExceeded);
        acked.await.unwrap();
        broker.pass(Duration::from_secs(10)).await;
        broker.expect(&receiver, &["a"]).await;
    }

    async fn a_discard_ends_a_message_and_a_dead_letter_skips_the_ladder(broker: &Broker) {
        broker.send(["unwanted", "hopeless"]).await;
        let receiver = broker.consumer().name("worker-1").receiver().await.unwrap();
        take(&receiver).await.1.discard().await.unwrap();
        take(&receiver).await.1.dead_letter("错".repeat(1000)).await.unwrap();
        broker.deaths(1).await;
        broker.expect(&receiver, &[]).await;
        if !broker.mq.can(Capability::Administration) {
            return;
        }
        let progress = broker.progress().await;
        assert_eq!(
            (progress.backlog, progress.discarded, progress.acked, progress.dead),
            (0, 1, 0, 1)
        );
        let failure = broker.dead_letters().await.remove(0).failures.remove(0);
        assert_eq!(
            (failure.attempt, failure.at, failure.consumer.as_str()),
            (1, broker.clock.now(), "worker-1")
        );
        assert_eq!(failure.reason.as_str(), "错".repeat(341));
    }

    #[needs(Administration)]
    async fn one_groups_failures_are_nothing_to_another(broker: &Broker) {
        broker.send(["a"]).await;
        take(&broker.receiver().await).await.1.dead_letter("no").await.unwrap();
        let audit = broker.mq.consumer("audit").follow(TOPIC).receiver().await.unwrap();
        assert_eq!(drain(&audit).await, ["a"]);

        let letter = broker.dead_letters().await.remove(0);
        broker.mq.admin().redrive(GROUP, [&letter.position]).await.unwrap();
        assert!(drain(&audit).await.is_empty());
    }

    #[needs(Administration)]
    async fn redrive_and_drop_give_a_result_for_each_of_many_dead_letters(broker: &Broker) {
        broker.send_numbers(5000).await;
        let receiver = broker.receiver().await;
        let mut died = 0;
        while died < 5000 {
            for (_, acker) in receiver.receive_many(5000 - died).await.unwrap() {
                acker.dead_letter("no");
                died += 1;
            }
        }
        let (admin, letters) = (broker.mq.admin(), broker.dead_letters().await);
        let positions = Vec::from_iter(letters.iter().map(|letter| &letter.position));
        assert_eq!(admin.drop_dead(GROUP, [positions[4500]]).await.unwrap(), [Ok(())]);

        let results = admin.redrive(GROUP, positions).await.unwrap();
        let failed =
            results.iter().enumerate().filter_map(|(at, r)| Some((at, r.as_ref().err()?.kind())));
        assert_eq!(
            (results.len(), Vec::from_iter(failed)),
            (5000, vec![(4500, ErrorKind::NotFound)])
        );
        let progress = broker.progress().await;
        assert_eq!((progress.backlog, progress.dead), (4999, 0));
    }
);
