//! The standard workloads through the public SDK, and their forms with order keys, delays, many
//! topics and other kinds of consumer.

use std::{
    fmt,
    future::ready,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use yizhan::{
    Capability, Client, Delivery, Listener, Message, Outcome, RewindTo, Slice, handler::blocking,
};
use yizhan_workloads::{Plan, Queue, Traffic, Workload};

const HANDLERS: usize = 8;
const ORDER_KEYS: u32 = 10_000;
const TOPICS: usize = 10_000;
const HELD_MESSAGES: usize = 1_000_000;
const SLICE: usize = 64;
const SLICE_WORKERS: usize = 2;
const SLOW_WORKERS: usize = 50;
const SLOW_WORK: Duration = Duration::from_millis(10);

/// Short enough that timers fire for most of a run, as fast as they are set.
const DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Plain(Workload),
    /// Flow, with the messages spread over 10,000 order keys.
    Ordered,
    /// The same, beside one more key that a dead letter holds with a million messages behind it.
    HeldKey,
    /// Send-1024, with every message delayed.
    Delayed,
    /// Send-1024, to 10,000 topics in turn, each with a group of its own.
    Topics,
    /// Drain, by a batch consumer.
    Batch,
    /// Drain, by a listener whose handler is a plain function on a pool of threads.
    Blocking,
    /// Drain, by a batch consumer whose 50 workers each block for 10 ms over one message.
    Slow,
}

impl Case {
    pub fn workload(self) -> Workload {
        match self {
            Self::Plain(workload) => workload,
            Self::Ordered | Self::HeldKey => Workload::Flow,
            Self::Delayed | Self::Topics => Workload::Send(1024),
            Self::Batch | Self::Blocking | Self::Slow => Workload::Drain,
        }
    }

    /// Slow workers get no more of a backlog than they can clear in the plan's time.
    pub fn fit(self, plan: Plan) -> Plan {
        let most = SLOW_WORKERS as u64 * plan.duration.div_duration_f64(SLOW_WORK).ceil() as u64;
        if self == Self::Slow {
            Plan { backlog: plan.backlog.min(most).max(1), ..plan }
        } else {
            plan
        }
    }

    /// The names of its topics, each of which has a group of the same name.
    pub fn names(self, stem: &str) -> Vec<String> {
        match self {
            Self::Topics => (0..TOPICS).map(|number| format!("{stem}-{number}")).collect(),
            _ => vec![stem.to_owned()],
        }
    }

    /// Sends are spread over the clients, and the first does all else.
    pub async fn prepare(self, clients: Arc<[Client]>, name: Arc<str>) -> Result<Yizhan> {
        let mq = &clients[0];
        if self == Self::HeldKey {
            mq.send_batch(&name, vec![Message::default().order_key("held"); 1 + HELD_MESSAGES])
                .await?;
            let receiver = mq.consumer(&name).follow(&name).receiver().await?;
            receiver.receive().await?.1.dead_letter("held for the benchmark").await?;
            anyhow::ensure!(receiver.try_receive().await?.is_none(), "the key was not held");
            receiver.shutdown(Duration::ZERO).await?;
        }
        let (names, admin): (Arc<[String]>, _) = (self.names(&name).into(), mq.admin());
        let subscribe = |name| admin.subscribe(name, name, None, RewindTo::Start);
        if mq.can(Capability::Creation) {
            try_join_all(names.iter().map(String::as_str).map(subscribe)).await?;
        }
        Ok(Yizhan { case: self, clients, names, sent: Arc::default() })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(workload) => workload.fmt(f),
            Self::Ordered => f.write_str("flow-ordered"),
            Self::HeldKey => f.write_str("flow-held-key"),
            Self::Delayed => f.write_str("send-delayed"),
            Self::Topics => f.write_str("send-topics"),
            Self::Batch => f.write_str("drain-batch"),
            Self::Blocking => f.write_str("drain-blocking"),
            Self::Slow => f.write_str("drain-slow"),
        }
    }
}

impl FromStr for Case {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let varied = [
            Self::Ordered,
            Self::HeldKey,
            Self::Delayed,
            Self::Topics,
            Self::Batch,
            Self::Blocking,
            Self::Slow,
        ];
        let found = varied.into_iter().find(|case| case.to_string() == name);
        found.or_else(|| name.parse().ok().map(Self::Plain)).context("--help lists the workloads")
    }
}

#[derive(Clone)]
pub struct Yizhan {
    case: Case,
    clients: Arc<[Client]>,
    names: Arc<[String]>,
    sent: Arc<AtomicU32>,
}

impl Queue for Yizhan {
    async fn send(&self, lane: usize, body: Vec<u8>) -> Result<()> {
        let (number, message) = (self.sent.fetch_add(1, Ordering::Relaxed), Message::new(body));
        let message = match self.case {
            Case::Delayed => message.delay(DELAY),
            Case::Ordered | Case::HeldKey => message.order_key(number % ORDER_KEYS),
            _ => message,
        };
        let mq = &self.clients[lane % self.clients.len()];
        mq.send(&self.names[number as usize % self.names.len()], message).await?;
        Ok(())
    }

    async fn send_batch(&self, bodies: Vec<Vec<u8>>) -> Result<()> {
        self.clients[0].send_batch(&self.names[0], bodies.into_iter().map(Message::new)).await?;
        Ok(())
    }

    async fn consume(&self, window: usize, traffic: Arc<Traffic>) -> Result<()> {
        let window = window.div_ceil(self.names.len().min(HANDLERS * 2));
        let listeners = self.names.iter().map(|name| self.listen(name, window, traffic.clone()));
        let listeners = try_join_all(listeners).await?;
        traffic.all_arrived().await;
        try_join_all(listeners.into_iter().map(|one| one.shutdown(Duration::from_secs(30))))
            .await?;
        Ok(())
    }
}

impl Yizhan {
    /// What the workers hold and what is fetched ahead come to `window`.
    async fn listen(
        &self,
        name: &str,
        window: usize,
        traffic: Arc<Traffic>,
    ) -> yizhan::Result<Listener> {
        let pool = |workers: usize, each: usize| {
            let consumer = self.clients[0].consumer(name).subscribe(name, "*");
            consumer.concurrency(workers).prefetch(window - workers * each)
        };
        let check = move |deliveries: &[Delivery]| {
            deliveries.iter().for_each(|delivery| traffic.arrived(delivery.body()));
            Ok(Outcome::Ack)
        };
        match self.case {
            Case::Batch => {
                let pool = pool(SLICE_WORKERS, SLICE).batch(SLICE, Duration::ZERO);
                pool.start(move |slice: Slice| ready(check(&slice))).await
            }
            Case::Slow => {
                let work = blocking(move |slice: Slice| {
                    std::thread::sleep(SLOW_WORK);
                    check(&slice)
                });
                pool(SLOW_WORKERS, 1).batch(1, Duration::ZERO).start(work).await
            }
            Case::Blocking => pool(HANDLERS, 1).start(blocking(move |one| check(&[one]))).await,
            _ => pool(HANDLERS, 1).start(move |one| ready(check(&[one]))).await,
        }
    }
}
