//! A fresh broker on any backend, with a clock that the test moves unless it is a cluster.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use futures_util::TryStreamExt;
use tempfile::TempDir;
use yizhan::{
    Acker, Capability, Client, Delivery, ManualClock, Message, MessageId, Receiver, Timestamp,
    admin::{StoredMessage, SubscriptionReport},
};
use yizhan_engine::{Engine, Opening, Options, disk::FileDisk};
use yizhan_server::{Access, Server};

use crate::cluster::{self, Namespace};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";

/// Far longer than anything takes. It turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// The smallest step of the clock.
pub const INSTANT: Duration = Duration::from_micros(1);

pub struct Broker {
    pub mq: Client,
    pub clock: ManualClock,
    pub address: Option<SocketAddr>,
    /// Its part of the cluster, if it is that.
    pub namespace: Option<Namespace>,
    _directory: Option<TempDir>,
}

impl Broker {
    pub async fn memory() -> Self {
        Self::embedded(|_| "memory:".into()).await
    }

    pub async fn file() -> Self {
        Self::embedded(|directory| format!("file:{}", directory.path().display())).await
    }

    pub async fn tcp() -> Self {
        let (directory, clock) = (TempDir::new().unwrap(), ManualClock::new());
        let options = Options { clock: clock.clone().into(), ..Opening::Server.into() };
        let engine = Engine::open(FileDisk::open(directory.path()).unwrap(), options).unwrap();
        let server = Server::bind("127.0.0.1:0", Access::LoopbackOnly).await.unwrap();
        let address = server.address();
        tokio::spawn(server.serve(engine, std::future::pending()));
        let mq = Client::connect(format!("yizhan://{address}")).await.unwrap();
        Self { mq, clock, address: Some(address), namespace: None, _directory: Some(directory) }
    }

    pub async fn cluster(namespace: Namespace) -> Self {
        let mq = Client::connect(namespace.url()).await.unwrap();
        Self {
            mq,
            clock: ManualClock::new(),
            address: None,
            namespace: Some(namespace),
            _directory: None,
        }
    }

    async fn embedded(url: fn(&TempDir) -> String) -> Self {
        let (directory, clock) = (TempDir::new().unwrap(), ManualClock::new());
        let mq = Client::builder().clock(clock.clone()).connect(url(&directory)).await.unwrap();
        Self { mq, clock, address: None, namespace: None, _directory: Some(directory) }
    }

    pub fn now(&self) -> Timestamp {
        if self.is_exact() { self.clock.now() } else { SystemTime::now().into() }
    }

    pub fn is_exact(&self) -> bool {
        self.mq.can(Capability::ExactTiming)
    }

    /// Moves the clock, or waits.
    pub async fn pass(&self, time: Duration) {
        if self.is_exact() { self.clock.advance(time) } else { tokio::time::sleep(time).await }
    }

    /// Sends the numbers below `count` at once, which a cluster stores in any order.
    pub async fn send_numbers(&self, count: u32) {
        self.send_all((0..count).map(|number| Message::text(number.to_string()))).await;
    }

    /// Sends these so that every backend stores them in this order.
    pub async fn send<T: ToString>(&self, bodies: impl IntoIterator<Item = T>) {
        let messages = bodies.into_iter().map(|body| Message::text(body.to_string()));
        if self.is_exact() {
            return drop(self.send_all(messages).await);
        }
        for message in messages {
            self.send_all([message]).await;
        }
    }

    /// A member of the usual group that holds only what it is asked for.
    pub fn consumer(&self) -> yizhan::Consumer {
        self.mq.consumer(GROUP).subscribe(TOPIC, "*").prefetch(0)
    }

    pub async fn receiver(&self) -> Receiver {
        self.consumer().receiver().await.unwrap()
    }

    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) -> Vec<MessageId> {
        self.mq.send_batch(TOPIC, messages).await.unwrap()
    }

    pub async fn progress(&self) -> SubscriptionReport {
        self.mq.admin().group(GROUP).await.unwrap().subscriptions.remove(0)
    }

    /// Asks the broker again and again until its report is as wanted.
    pub async fn until(&self, wanted: impl Fn(&SubscriptionReport) -> bool) {
        while !wanted(&self.progress().await) {}
    }

    /// What a report must show now, on a backend that has reports.
    pub async fn reports<T: PartialEq + std::fmt::Debug>(
        &self,
        figures: impl Fn(SubscriptionReport) -> T,
        expected: T,
    ) {
        if self.mq.can(Capability::Administration) {
            assert_eq!(figures(self.progress().await), expected);
        }
    }

    /// What a report must come to show, on a backend that has reports.
    pub async fn will_report(&self, wanted: impl Fn(&SubscriptionReport) -> bool) {
        if self.mq.can(Capability::Administration) {
            self.until(wanted).await;
        }
    }

    /// Waits until there are so many dead letters.
    pub async fn deaths(&self, count: u64) {
        match &self.namespace {
            Some(namespace) => namespace.await_deaths(count).await,
            None => self.until(|progress| progress.dead == count).await,
        }
    }

    /// Waits for the only dead letter, which has these reasons on a backend that keeps any.
    pub async fn expect_death(&self, reasons: &[&str]) {
        self.deaths(1).await;
        if self.mq.can(Capability::Administration) {
            assert_eq!(self.reasons_of_death().await, reasons);
        }
    }

    /// Acks these and finds no more. They must come in this order, if the timing is exact.
    pub async fn expect(&self, receiver: &Receiver, expected: &[&str]) {
        let (mut bodies, mut expected) = (Vec::new(), expected.to_vec());
        for _ in &expected {
            let (delivery, acker) = take(receiver).await;
            bodies.push(delivery.text().unwrap().to_owned());
            acker.ack().await.unwrap();
        }
        bodies.extend(drain(receiver).await);
        if !self.is_exact() {
            bodies.sort();
            expected.sort();
        }
        assert_eq!(bodies, expected);
    }

    pub async fn dead_letters(&self) -> Vec<StoredMessage> {
        self.mq.admin().dead_letters(GROUP).try_collect().await.unwrap()
    }

    /// The reasons of the only dead letter, once there is one.
    pub async fn reasons_of_death(&self) -> Vec<String> {
        self.until(|progress| progress.dead == 1).await;
        self.dead_letters().await[0].failures.iter().map(|f| f.reason.to_string()).collect()
    }
}

/// A delivery that must be there now, or on a cluster, must come.
pub async fn take(receiver: &Receiver) -> (Delivery, Acker) {
    if cluster::is_under_test() {
        return receiver.receive().await.unwrap();
    }
    receiver.try_receive().await.unwrap().expect("nothing was delivered")
}

/// Acks all that is there now, and returns the bodies.
pub async fn drain(receiver: &Receiver) -> Vec<String> {
    let mut bodies = Vec::new();
    while let Some((delivery, acker)) = receiver.try_receive().await.unwrap() {
        bodies.push(delivery.text().unwrap().to_owned());
        acker.ack().await.unwrap();
    }
    bodies
}

pub async fn patiently<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, test).await.expect("the test hung")
}
