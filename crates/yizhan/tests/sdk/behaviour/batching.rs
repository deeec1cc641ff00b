//! Slices, and what becomes of those that fail.

use std::{future::pending, time::Duration};

use tokio::sync::{mpsc, oneshot};
use yizhan::{
    Capability, ErrorKind, ErrorStrategy, HandlerError, Message, OnError, Outcome, Slice,
};

use crate::broker::{Broker, GROUP, PATIENCE, TOPIC, take};

const NO_WAIT: Duration = Duration::ZERO;
const LONG: Duration = Duration::from_secs(600);

type Handled = Result<Outcome, HandlerError>;

/// A call of a handler, which goes on until the test ends it.
struct Call {
    slice: Slice,
    ending: oneshot::Sender<Handled>,
}

impl Call {
    fn bodies(&self) -> Vec<&str> {
        self.slice.iter().map(|delivery| delivery.text().unwrap()).collect()
    }

    fn end(self, handled: Handled) {
        self.ending.send(handled).unwrap();
    }
}

/// A handler that hands each call to the test. It panics if the test drops the call.
fn remote_controlled() -> (
    impl Fn(Slice) -> futures_util::future::BoxFuture<'static, Handled> + Send + Sync,
    mpsc::UnboundedReceiver<Call>,
) {
    let (report, calls) = mpsc::unbounded_channel();
    let handler = move |slice| {
        let (ending, ended) = oneshot::channel();
        let _ = report.send(Call { slice, ending });
        Box::pin(async { ended.await.unwrap_or_else(|_| panic!("dropped")) }) as _
    };
    (handler, calls)
}

async fn fail(_: Slice) -> Handled {
    Err("the bank is down".into())
}

on_every_backend!(
    async fn a_backlog_is_cut_into_slices_for_as_many_workers_as_there_are(broker: &Broker) {
        broker.send_numbers(100).await;
        let (handler, mut calls) = remote_controlled();
        let _pool = broker.consumer().concurrency(3).batch(10, LONG).start(handler).await.unwrap();
        let mut running = Vec::new();
        for _ in 0..3 {
            running.push(calls.recv().await.unwrap());
        }
        broker.reports(|progress| progress.leased, 30).await;
        assert!(calls.is_empty() && running.iter().all(|call| call.slice.len() == 10));
        running.sort_by_key(|call| call.bodies()[0].parse::<u32>().unwrap());
        let second = Vec::from_iter((10..20).map(|n| n.to_string()));
        assert!(running[1].bodies() == second || !broker.is_exact());

        // They succeed and fail separately.
        running.remove(0).end(Err("no".into()));
        running.into_iter().for_each(|call| call.end(Ok(Outcome::Ack)));
        for _ in 3..10 {
            calls.recv().await.unwrap().end(Ok(Outcome::Ack));
        }
        broker.will_report(|progress| (progress.acked, progress.retrying) == (90, 10)).await;
    }

    async fn a_slice_can_be_larger_than_what_one_fetch_brings(broker: &Broker) {
        broker.send_numbers(900).await;
        let (handler, mut calls) = remote_controlled();
        let _pool = broker.consumer().concurrency(1).batch(300, LONG).start(handler).await.unwrap();
        for _ in 0..3 {
            let call = calls.recv().await.unwrap();
            assert_eq!(call.slice.len(), 300);
            call.end(Ok(Outcome::Ack));
        }
    }

    async fn a_trickle_fills_one_slice_and_a_short_one_goes_after_the_longest_wait(
        broker: &Broker,
    ) {
        let (handler, mut calls) = remote_controlled();
        let pool = broker.consumer().batch(3, LONG).start(handler).await.unwrap();
        for body in ["a", "b", "c", "d"] {
            broker.send([body]).await;
        }
        let full = calls.recv().await.unwrap();
        assert_eq!(full.bodies(), ["a", "b", "c"]);
        full.end(Ok(Outcome::Ack));
        broker.will_report(|progress| (progress.acked, progress.leased) == (3, 1)).await;
        pool.shutdown(PATIENCE).await.unwrap();

        let (handler, mut calls) = remote_controlled();
        let hasty = broker.consumer().batch(3, Duration::from_millis(20));
        let _pool = hasty.start(handler).await.unwrap();
        let short = calls.recv().await.unwrap();
        let handed_back = (short.bodies(), short.slice[0].attempt(), short.slice[0].is_resend());
        assert_eq!(handed_back, (vec!["d"], 1, false));
    }

    async fn a_handler_decides_single_deliveries_and_its_outcome_goes_for_the_rest(
        broker: &Broker,
    ) {
        broker.send(["1", "2", "3", "4", "five"]).await;
        let handler = |slice: Slice| async move {
            for (number, delivery) in slice.json::<u32>() {
                match number {
                    1 => slice.fail(delivery, "one is too few"),
                    2 => slice.settle(delivery, Outcome::Discard),
                    _ => {}
                }
            }
            Ok(Outcome::Ack)
        };
        let _pool = broker.consumer().batch(5, LONG).start(handler).await.unwrap();
        broker.will_report(|p| [p.retrying, p.discarded, p.acked, p.dead] == [1, 1, 2, 1]).await;
        broker
            .expect_death(&["the body is not the expected JSON: expected ident at line 1 column 2"])
            .await;
    }

    async fn the_dead_letter_strategy_keeps_each_messages_own_error(broker: &Broker) {
        broker.send(["a", "b", "c"]).await;
        let handler = |slice: Slice| async move {
            slice.fail(&slice[0], "a is wrong");
            slice.settle(&slice[2], Outcome::Ack);
            panic!("b is worse");
        };
        let pool = broker.consumer().batch(3, LONG).on_error(OnError::dead_letter());
        let _pool = pool.start(handler).await.unwrap();
        broker.deaths(2).await;
        broker.will_report(|progress| progress.acked == 1).await;
        if broker.mq.can(Capability::Administration) {
            let letters = broker.dead_letters().await;
            let reasons =
                Vec::from_iter(letters.iter().map(|dead| dead.failures[0].reason.as_str()));
            assert_eq!(reasons, ["a is wrong", "the handler panicked: b is worse"]);
        }
    }

    async fn a_programs_own_strategy_sees_the_errors_and_decides(broker: &Broker) {
        struct Patient;
        impl ErrorStrategy for Patient {
            async fn handle(&self, failed: Slice) -> Handled {
                assert_eq!(failed.error(&failed[0]).unwrap(), "the bank is down");
                match failed[0].attempt() {
                    1 => Ok(Outcome::RetryAfter(Duration::ZERO)),
                    _ => Ok(Outcome::DeadLetter("that will do".into())),
                }
            }
        }
        broker.send(["a"]).await;
        let pool = broker.consumer().batch(9, NO_WAIT).on_error(OnError::custom(Patient));
        let _pool = pool.start(fail).await.unwrap();
        let reasons = ["the bank is down", "the bank is down; then: that will do"];
        broker.expect_death(&reasons).await;
    }

    async fn a_full_local_queue_stops_the_fetcher_and_all_in_it_stays_unacked(broker: &Broker) {
        broker.send_numbers(100).await;
        let (review, mut reviews) = remote_controlled();
        let pool = broker.consumer().single_threaded().batch(10, LONG);
        let _pool = pool.on_error(OnError::local_queue(3, review)).start(fail).await.unwrap();
        let first = reviews.recv().await.unwrap();
        // Three are in the queue, and the worker waits with the fourth.
        broker.will_report(|progress| progress.leased == 40).await;
        for _ in 0..20 {
            broker.reports(|progress| (progress.leased, progress.acked), (40, 0)).await;
            assert_eq!(reviews.len(), 0);
        }

        // A panic and an error each put their slice on the ladder, and the draining goes on.
        drop(first);
        reviews.recv().await.unwrap().end(Err("no".into()));
        for _ in 2..10 {
            reviews.recv().await.unwrap().end(Ok(Outcome::Ack));
        }
        broker.will_report(|progress| (progress.acked, progress.retrying) == (80, 20)).await;
    }

    #[needs(Administration)]
    async fn a_slice_that_outstays_its_time_out_in_the_local_queue_goes_on_the_ladder(
        broker: &Broker,
    ) {
        broker.send_numbers(3).await;
        let pool = broker.consumer().single_threaded().timeout(Duration::from_secs(1));
        let stuck = OnError::local_queue(2, |_| pending());
        let _pool = pool.batch(1, NO_WAIT).on_error(stuck).start(fail).await.unwrap();
        broker.until(|progress| progress.retrying == 3).await;

        broker
            .mq
            .admin()
            .set_group(
                GROUP,
                yizhan::admin::GroupChange { max_retries: Some(0), ..Default::default() },
            )
            .await
            .unwrap();
        broker.send(["last"]).await;
        let reason = "the bank is down; then: the handler timed out after 1s";
        assert_eq!(broker.reasons_of_death().await, [reason]);
    }

    #[needs(IndependentKeys)]
    async fn a_message_in_the_local_queue_holds_its_order_key(broker: &Broker) {
        let keyed = |(body, key): (&str, &str)| Message::text(body).order_key(key);
        broker.send_all([("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b")].map(keyed)).await;
        let ((handler, mut calls), (review, mut reviews)) =
            (remote_controlled(), remote_controlled());
        let pool = broker.consumer().batch(10, NO_WAIT).on_error(OnError::local_queue(9, review));
        let _pool = pool.start(handler).await.unwrap();

        let heads = calls.recv().await.unwrap();
        assert_eq!(heads.bodies(), ["a1", "b1"]);
        heads.slice.fail(&heads.slice[0], "not yet");
        heads.end(Ok(Outcome::Ack));
        let (next, review) = (calls.recv().await.unwrap(), reviews.recv().await.unwrap());
        assert_eq!((next.bodies(), review.bodies()), (vec!["b2"], vec!["a1"]));
        assert_eq!((broker.progress().await.parked, calls.len()), (1, 0));
        review.end(Ok(Outcome::Ack));
        assert_eq!(calls.recv().await.unwrap().bodies(), ["a2"]);
    }

    async fn a_time_out_cancels_the_whole_slice_but_what_was_settled_stands(broker: &Broker) {
        broker.send(["a", "b"]).await;
        let handler = |slice: Slice| async move {
            slice.settle(&slice[0], Outcome::Ack);
            pending().await
        };
        let pool = broker.consumer().max_retries(0).timeout(Duration::from_secs(1));
        let _pool = pool.batch(2, NO_WAIT).start(handler).await.unwrap();
        broker.expect_death(&["the handler timed out after 1s"]).await;
        broker.reports(|progress| progress.acked, 1).await;
    }

    async fn a_shutdown_drains_the_local_queue_and_gives_back_what_outlasts_it(broker: &Broker) {
        broker.send(["a", "b"]).await;
        let (review, mut reviews) = remote_controlled();
        let pool = broker.consumer().single_threaded().batch(1, NO_WAIT);
        let pool = pool.on_error(OnError::local_queue(9, review)).start(fail).await.unwrap();
        reviews.recv().await.unwrap().end(Ok(Outcome::Ack));
        let _unanswered = reviews.recv().await.unwrap();
        pool.shutdown(Duration::from_millis(50)).await.unwrap();

        let receiver = broker.receiver().await;
        let (again, _acker) = take(&receiver).await;
        assert_eq!((again.text().unwrap(), again.attempt()), ("b", 2));
    }

    async fn with_a_pull_interval_one_pull_feeds_the_idle_workers_and_no_other_follows(
        broker: &Broker,
    ) {
        broker.send_numbers(100).await;
        let ((handler, mut calls), pool) =
            (remote_controlled(), broker.mq.consumer(GROUP).follow(TOPIC));
        let _pool =
            pool.concurrency(1).pull_interval(LONG).batch(7, NO_WAIT).start(handler).await.unwrap();
        let only = calls.recv().await.unwrap();
        assert_eq!(only.slice.len(), 7);
        only.end(Ok(Outcome::Ack));
        broker.will_report(|progress| progress.acked == 7).await;
        for _ in 0..20 {
            broker.pass(Duration::from_millis(50)).await;
            broker.reports(|progress| (progress.acked, progress.leased), (7, 0)).await;
        }
        assert!(calls.is_empty());

        let (handler, mut calls) = remote_controlled();
        let often = broker.consumer().pull_interval(Duration::from_millis(5)).concurrency(2);
        let (_other, mut left) = (often.batch(7, NO_WAIT).start(handler).await.unwrap(), 93);
        while left > 0 {
            let call = calls.recv().await.unwrap();
            left -= call.slice.len();
            call.end(Ok(Outcome::Ack));
        }
        broker.will_report(|progress| progress.acked == 100).await;
    }

    async fn a_batch_that_could_never_work_is_refused(broker: &Broker) {
        for (pool, kind) in [
            (broker.consumer().batch(0, NO_WAIT), ErrorKind::Invalid),
            (broker.consumer().batch(16_385, NO_WAIT), ErrorKind::LimitExceeded),
            (broker.consumer().timeout(LONG).batch(9, LONG), ErrorKind::Invalid),
            (
                broker.consumer().batch(9, LONG).on_error(OnError::local_queue(0, fail)),
                ErrorKind::Invalid,
            ),
        ] {
            assert_eq!(pool.start(fail).await.unwrap_err().kind(), kind);
        }
    }
);
