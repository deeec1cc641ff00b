//! Killing the cluster's servers. These disturb every other test, so they run by themselves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::sleep;
use yizhan::{Client, Consumer, Delivery, Listener, Message, Outcome};

use super::{shell, stored};
use crate::broker::{Broker, PATIENCE, TOPIC};

const SENDERS: u64 = 16;
/// How many messages show that a load is flowing.
const STRETCH: usize = 400;
const LEASE: Duration = Duration::from_secs(10);

/// Senders that each count upwards, and what a consumer has made of their messages.
#[derive(Default)]
struct Load {
    has_ended: AtomicBool,
    confirmed: Mutex<BTreeSet<(u64, u64)>>,
    failures: AtomicU64,
    handled: Mutex<Vec<(u64, u64)>>,
}

impl Load {
    /// One that fails is sent again, as a program that keeps order must do.
    async fn send(&self, mq: &Client, topic: &str, is_keyed: bool) {
        let sender = async |sender: u64| {
            for number in (0..20_000).take_while(|_| !self.has_ended.load(Ordering::Relaxed)) {
                let message = Message::json(&(sender, number)).unwrap();
                let message = if is_keyed { message.order_key(sender) } else { message };
                while mq.send(topic, message.clone()).await.is_err() {
                    self.failures.fetch_add(1, Ordering::Relaxed);
                    sleep(Duration::from_millis(100)).await;
                }
                self.confirmed.lock().unwrap().insert((sender, number));
                sleep(Duration::from_millis(20)).await;
            }
        };
        join_all((0..SENDERS).map(sender)).await;
    }

    async fn listen(self: &Arc<Self>, consumer: Consumer) -> Listener {
        let load = self.clone();
        let handler = move |delivery: Delivery| {
            load.handled.lock().unwrap().push(delivery.json().unwrap());
            async { Ok(Outcome::Ack) }
        };
        consumer.lease(LEASE).start(handler).await.unwrap()
    }

    /// Waits until so many more have been sent, and as many handled.
    async fn goes_on(&self, count: usize) {
        let counts = || [self.confirmed.lock().unwrap().len(), self.handled.lock().unwrap().len()];
        let before = counts();
        while counts().iter().zip(before).any(|(now, before)| *now < before + count) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn expect_nothing_lost(&self, what: &str) {
        let handled = || BTreeSet::from_iter(self.handled.lock().unwrap().iter().copied());
        while !self.confirmed.lock().unwrap().is_subset(&handled()) {
            sleep(Duration::from_millis(500)).await;
        }
        let (distinct, all) = (handled().len(), self.handled.lock().unwrap().len());
        println!(
            "{what}: {distinct} messages, {} repeats, {:?} failed sends",
            all - distinct,
            self.failures
        );
    }

    /// A repeat may go back, but no key may skip ahead.
    fn expect_order(&self) {
        let mut next = BTreeMap::new();
        for (sender, number) in self.handled.lock().unwrap().iter() {
            let next = next.entry(sender).or_insert(0);
            assert!(number <= next, "{number} of {sender} came before {next}");
            *next += u64::from(number == next);
        }
    }
}

async fn kill(server: &str) {
    shell(&format!("kill -KILL $(cat $ROCKETMQ_HOME/{server}.pid)")).await;
}

on_the_cluster!(
    #[topic(Fifo)]
    async fn killing_a_broker_and_then_the_proxy_under_load_loses_nothing_and_keeps_order(
        broker: &Broker,
    ) {
        let (mq, namespace) = (&broker.mq, broker.namespace.as_ref().unwrap());
        shell(&format!(
            "mqadmin updateTopic -c DefaultCluster -t {} -r 4 -w 4 -o true",
            namespace.name(TOPIC)
        ))
        .await;
        namespace.make_topic("stock", "NORMAL", 2, 4).await;
        let (keyed, plain) = (Arc::new(Load::default()), Arc::new(Load::default()));
        let listeners = [
            keyed.listen(broker.consumer()).await,
            plain.listen(mq.consumer("audit").follow("stock")).await,
        ];

        let faults = async {
            keyed.goes_on(STRETCH).await;
            kill("broker-b").await;
            // It outlasts the proxy's memory of the route.
            sleep(Duration::from_secs(25)).await;
            plain.goes_on(STRETCH).await;
            shell("start broker-b").await;
            while tokio::net::TcpStream::connect("127.0.0.1:10921").await.is_err() {
                sleep(Duration::from_millis(500)).await;
            }
            let on_b = async || stored(&namespace.name("stock"), 4).await[1];
            let before = on_b().await;
            while on_b().await == before {
                sleep(Duration::from_millis(500)).await;
            }

            kill("proxy").await;
            while mq.is_connected() {
                sleep(Duration::from_millis(10)).await;
            }
            shell("start proxy").await;
            tokio::join!(keyed.goes_on(STRETCH), plain.goes_on(STRETCH));
            [&keyed, &plain].iter().for_each(|load| load.has_ended.store(true, Ordering::Relaxed));
        };
        tokio::join!(faults, keyed.send(mq, TOPIC, true), plain.send(mq, "stock", false));

        keyed.expect_nothing_lost("with order keys").await;
        plain.expect_nothing_lost("without").await;
        keyed.expect_order();
        assert!(mq.is_connected());
        for listener in listeners {
            listener.shutdown(PATIENCE).await.unwrap();
        }
    }
);
