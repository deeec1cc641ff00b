//! What a cluster can't honour is refused, with the reason and the fix.

use std::{fmt::Debug, time::Duration};

use yizhan::{
    Capability, Client, Decision, Due, ErrorKind, Message, OrderBy, Outcome, Result, RewindTo,
    Which,
    wiring::{Source, Wiring},
};

use super::shell;
use crate::broker::{Broker, GROUP, TOPIC, take};

const HOUR: Duration = Duration::from_secs(3600);

fn refused(outcome: Result<impl Debug>, kind: ErrorKind, words: &str) -> String {
    let error = outcome.expect_err(words);
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
    error.message().to_owned()
}

fn unsupported(outcome: Result<impl Debug>, words: &str) -> String {
    refused(outcome, ErrorKind::Unsupported, words)
}

async fn apply_fix(message: &str) {
    shell(message.split_once("run: ").unwrap().1).await;
}

/// A proxy remembers what it has learnt for 20 s.
async fn until_ok<T>(attempt: impl AsyncFn() -> Result<T>) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) => assert!(error.is_rejected(), "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn start(mq: &Client, toml: &str) -> Result<impl Debug> {
    let wiring = Wiring::files().custom([Source::text("w.toml", toml)]).load()?;
    wiring.handler("h", |_| async { Ok(Outcome::Ack) }).start(mq).await
}

on_the_cluster!(
    #[topic(Plain)]
    async fn a_message_that_it_would_change_or_weaken_is_not_sent(broker: &Broker) {
        let (mq, text) = (&broker.mq, || Message::text("a"));
        for (message, words) in [
            (text().dedup_key(1), "through an inbox"),
            (text().order_key(1), "an order key needs FIFO"),
            (text().order_key(1).delay(HOUR), "only one of"),
            (text().delay(HOUR * 25), "maxDelayTimeMills"),
            (text().key("two words"), "spaces"),
            (text().property("a", ""), "empty"),
            (text().tag("a|b"), "tag cannot contain"),
            (Message::default(), "body cannot be empty"),
        ] {
            unsupported(mq.send(TOPIC, message).await, words);
        }
        let large = text().property("a", "b".repeat(17_000));
        refused(mq.send(TOPIC, large).await, ErrorKind::LimitExceeded, "16384");
        unsupported(mq.send_atomic(TOPIC, [text(), text()]).await, "send_batch");
        unsupported(mq.cancel(TOPIC, Which::key(1)).await, "by its id");
        unsupported(mq.reschedule(TOPIC, Which::All, Due::After(HOUR)).await, "move one");
        unsupported(mq.explain("1").await, "mqadmin");
        unsupported(mq.admin().purge_topic(TOPIC).await, "mqadmin");
        assert!(!mq.can(Capability::Administration));

        let checker = |_| async { Ok(Decision::Unknown) };
        let unnamed = mq.producer("shop").start(checker).unwrap();
        unsupported(unnamed.prepare(TOPIC, text()).await, "ProducerBuilder::topic");
        let named = mq.producer("shop").topic(TOPIC).start(checker).unwrap();
        unsupported(named.prepare(TOPIC, text()).await, "+message.type=TRANSACTION");
        broker.expect(&broker.receiver().await, &[]).await;
    }

    #[topic(Plain)]
    async fn a_consumer_that_it_would_weaken_does_not_start(broker: &Broker) {
        let usual = || broker.consumer();
        for (consumer, words) in [
            (usual().broadcast(), "a group"),
            (broker.mq.consumer(GROUP).subscribe_sql(TOPIC, "NOT n = 1"), "parentheses"),
            (broker.mq.consumer(GROUP).subscribe_sql(TOPIC, "金额 = 1"), "ASCII"),
            (usual().rate(5), "rate limit"),
            (usual().start_at(RewindTo::End), "resetOffsetByTime"),
            (usual().lease(Duration::from_secs(9)), "10 s"),
            (usual().lease(HOUR * 13), "12 h"),
            (usual().retry([HOUR * 13]), "12 h"),
            (usual().order_by(OrderBy::Queue), "-o true"),
            (usual().order_by(OrderBy::Sequential), "-r 1 -w 1"),
            (usual().max_retries(17), "-r 17"),
        ] {
            unsupported(consumer.receiver().await, words);
        }
        let queue = |setting| format!("[[queue]]\nname = '{TOPIC}'\n{setting}");
        unsupported(start(&broker.mq, &queue("quota = '1GB'")).await, "w.toml");
        unsupported(start(&broker.mq, &queue("dedup_window = '1h'")).await, "de-duplicate");
        let idle = queue("[[queue.consumer]]\nhandler = 'h'\nidle_expiry = '1h'");
        unsupported(start(&broker.mq, &idle).await, "idle_expiry");

        broker.send(["a"]).await;
        let receiver = broker.consumer().retry([Duration::ZERO]).receiver().await.unwrap();
        unsupported(take(&receiver).await.1.retry_after(HOUR * 13, "busy").await, "12 h");
        broker.expect(&receiver, &["a"]).await;
    }

    #[topic(Plain)]
    async fn the_fix_for_a_missing_topic_or_group_works(broker: &Broker) {
        let send = async || broker.mq.send("new.topic", Message::text("a")).await;
        let join = async || {
            broker.mq.consumer("new.group").follow("new.topic").max_retries(20).receiver().await
        };
        refused(
            start(&broker.mq, "[[queue]]\nname = 'absent'").await,
            ErrorKind::NotFound,
            "updateTopic",
        );
        apply_fix(&refused(send().await, ErrorKind::NotFound, "new|topic")).await;
        until_ok(send).await;
        apply_fix(&refused(join().await, ErrorKind::NotFound, "new|group")).await;
        broker.expect(&until_ok(join).await, &["a"]).await;
    }

    #[topic(Spread)]
    async fn the_fix_for_a_topic_and_a_group_that_keep_no_order_works(broker: &Broker) {
        let send = async || broker.mq.send(TOPIC, Message::text("a").order_key(1)).await;
        let join = async || broker.mq.consumer(GROUP).follow(TOPIC).receiver().await;
        unsupported(
            broker.mq.send(TOPIC, Message::text("a").delay(HOUR)).await,
            "of the type NORMAL",
        );
        apply_fix(&unsupported(send().await, "FIFO")).await;
        until_ok(send).await;
        apply_fix(&unsupported(join().await, "orderly")).await;
        broker.expect(&until_ok(join).await, &["a"]).await;
    }
);
