//! Delayed messages.

use std::time::Duration;

use futures_util::TryStreamExt;
use yizhan::{Due, ErrorKind, Message, RewindTo, Timestamp, Which, limits};

use super::retaining::kept;
use crate::broker::{Broker, GROUP, INSTANT, TOPIC, drain, take};

const MINUTE: Duration = Duration::from_secs(60);

async fn scheduled(broker: &Broker, which: Which) -> Vec<String> {
    let list = broker.mq.admin().scheduled(TOPIC, which);
    list.map_ok(|waiting| waiting.message.unwrap().text().unwrap().to_owned())
        .try_collect()
        .await
        .unwrap()
}

on_every_backend!(
    #[needs(ExactTiming, LongWaits)]
    async fn a_delayed_message_comes_at_its_exact_time_and_a_past_time_is_now(broker: &Broker) {
        let (receiver, start) = (broker.receiver().await, broker.clock.now());
        let waits = [Duration::from_millis(1), Duration::from_millis(1501), limits::DELAY];
        broker
            .send_all([
                Message::text("2").delay(waits[2]),
                Message::text("1").at(start + waits[1]),
                Message::text("0").delay(waits[0]),
                Message::text("past").at(Timestamp::default()),
            ])
            .await;
        assert_eq!(drain(&receiver).await, ["past"]);
        assert_eq!(scheduled(broker, Which::All).await, ["0", "1", "2"]);

        for (number, wait) in waits.into_iter().enumerate() {
            broker.clock.advance((start + wait).since(broker.clock.now()) - INSTANT);
            assert!(drain(&receiver).await.is_empty());
            broker.clock.advance(INSTANT);
            assert_eq!(drain(&receiver).await, [number.to_string()]);
        }
    }

    async fn a_delayed_message_is_never_early_and_its_sender_can_cancel_it_by_id(broker: &Broker) {
        // A cluster's time is real, and one that has just started can take many seconds over the sends.
        let (receiver, wait) = (broker.receiver().await, Duration::from_millis(30_500));
        let due = broker.now() + wait;
        let messages = [
            Message::text("after").delay(wait),
            Message::text("at").at(due),
            Message::text("no").at(due),
        ];
        let ids = broker.send_all(messages).await;
        assert_eq!(broker.mq.cancel(TOPIC, Which::Id(ids[2])).await, Ok(1));

        broker.clock.advance(wait);
        for _ in 0..2 {
            let (delivery, acker) = take(&receiver).await;
            assert!(broker.now() >= due && delivery.id() != ids[2]);
            acker.ack().await.unwrap();
        }
        broker.pass(Duration::from_secs(2)).await;
        broker.expect(&receiver, &[]).await;
        assert!(broker.mq.cancel(TOPIC, Which::Id(ids[0])).await.unwrap_err().is_rejected());
    }

    #[needs(Rescheduling)]
    async fn a_message_is_cancelled_or_rescheduled_by_id_or_key_until_it_is_released(
        broker: &Broker,
    ) {
        let (mq, receiver) = (&broker.mq, broker.receiver().await);
        let message =
            |body: &str, key: &str| Message::text(body).key(key).order_key("other").delay(MINUTE);
        let ids = broker
            .send_all([message("a", "1"), message("b", "1"), message("c", "2"), message("d", "3")])
            .await;
        assert_eq!(scheduled(broker, Which::key(1)).await, ["a", "b"]);

        assert_eq!(mq.cancel(TOPIC, Which::key(1)).await, Ok(2));
        assert_eq!(mq.reschedule(TOPIC, Which::key(2), Due::After(MINUTE * 2)).await, Ok(1));
        assert_eq!(
            mq.reschedule(TOPIC, Which::Id(ids[3]), Due::At(Timestamp::default())).await,
            Ok(1)
        );
        assert_eq!(drain(&receiver).await, ["d"]);
        for gone in [Which::key(1), Which::Id(ids[3]), Which::key("other")] {
            assert_eq!(mq.cancel(TOPIC, gone).await.unwrap_err().kind(), ErrorKind::NotFound);
        }
        broker.clock.advance(MINUTE);
        assert!(drain(&receiver).await.is_empty());
        broker.clock.advance(MINUTE);
        assert_eq!(drain(&receiver).await, ["c"]);
    }

    #[needs(ExactTiming)]
    async fn a_clock_that_jumps_either_way_loses_nothing_and_fires_nothing_early(broker: &Broker) {
        let (receiver, start, year) =
            (broker.receiver().await, broker.clock.now(), MINUTE * 525_600);
        broker.clock.set_wall_time(start + year);
        broker
            .send_all(
                [MINUTE, year * 2]
                    .map(|wait| Message::text(wait.as_secs().to_string()).delay(wait)),
            )
            .await;

        for (wall, expected) in
            [(start, 0), (start + year * 2, 1), (start, 0), (start + year * 3, 1)]
        {
            broker.clock.set_wall_time(wall);
            assert_eq!(drain(&receiver).await.len(), expected);
        }
    }

    #[needs(ExactTiming)]
    async fn many_timers_that_fall_due_together_are_listed_and_released_in_order(broker: &Broker) {
        broker.send_all((0..20_000).map(|n| Message::text(n.to_string()).delay(MINUTE))).await;
        let expected = Vec::from_iter((0..20_000).map(|n| n.to_string()));
        assert!(scheduled(broker, Which::All).await == expected);

        broker.clock.advance(MINUTE);
        let (receiver, mut got) = (broker.receiver().await, Vec::new());
        while got.len() < expected.len() {
            for (delivery, acker) in receiver.receive_many(1000).await.unwrap() {
                got.push(delivery.text().unwrap().to_owned());
                acker.ack();
            }
        }
        assert!(got == expected);
    }

    #[needs(Administration)]
    async fn a_rewind_goes_by_the_time_of_release_and_a_purge_cancels_what_is_scheduled(
        broker: &Broker,
    ) {
        let (admin, receiver) = (broker.mq.admin(), broker.receiver().await);
        broker
            .send_all([
                Message::text("now"),
                Message::text("soon").delay(MINUTE),
                Message::text("late").delay(MINUTE * 2),
            ])
            .await;
        broker.clock.advance(MINUTE);
        drain(&receiver).await;
        admin.rewind(GROUP, TOPIC, RewindTo::Time(broker.clock.now())).await.unwrap();
        assert_eq!(drain(&receiver).await, ["soon"]);

        admin.purge_topic(TOPIC).await.unwrap();
        broker.clock.advance(MINUTE);
        assert!(drain(&receiver).await.is_empty());
    }

    #[needs(Rescheduling)]
    async fn rescheduling_more_timers_than_one_step_keeps_their_order(broker: &Broker) {
        let timers = (0..20_000).map(|n: u32| Message::text(n.to_string()).delay(MINUTE * 2));
        broker.send_all(timers).await;
        let soon = Due::After(MINUTE);
        assert_eq!(broker.mq.reschedule(TOPIC, Which::All, soon).await, Ok(20_000));
        broker.clock.advance(MINUTE);
        while broker.mq.admin().topic(TOPIC).await.unwrap().scheduled > 0 {}
        assert!(kept(broker).await.into_iter().eq((0..20_000).map(|number| number.to_string())));
    }
);
