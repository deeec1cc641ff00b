//! The workloads, written once for any queue, so that `yizhan bench` and the peers in
//! `bench/` do the same work and are held to the same checks.

mod traffic;
mod usage;

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::task::JoinSet;
pub use traffic::Traffic;
pub use usage::{Meter, Usage};

const DRAIN_WINDOW: usize = 1024;
const FLOW_WINDOW: usize = 256;
const BATCH: usize = 128;

/// A timed workload also ends after this much, which bounds the disk that it uses.
const MOST_BYTES: u64 = 2 << 30;
const MOST_MESSAGES: u64 = 10_000_000;
const MOST_IN_A_NAME: u32 = 1_000_000;

/// A topic with one group, on the system under test.
pub trait Queue: Clone + Send + Sync + 'static {
    /// Sends one message and waits for its confirmation. `lane` says which concurrent sender asks.
    fn send(&self, lane: usize, body: Vec<u8>) -> impl Future<Output = Result<()>> + Send;

    /// The same for several in one call, where the system has such a call.
    fn send_batch(&self, _bodies: Vec<Vec<u8>>) -> impl Future<Output = Result<()>> + Send {
        async { bail!("this system has no batches") }
    }

    /// Reports each message to [`Traffic::arrived`] and acks it, with at most `window` unacked.
    /// It returns once [all have arrived](Traffic::all_arrived) and the acks are confirmed.
    fn consume(&self, window: usize, traffic: Arc<Traffic>) -> impl Future<Output = Result<()>>;
}

/// What to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Workload {
    /// Sends only, one message a call, with this many unconfirmed. Latency is call to confirmation.
    Send(usize),
    /// Sends only, 128 messages a call, with 1,024 unconfirmed.
    Batches,
    /// Consuming and acking a backlog, with up to 1,024 unacked. Latency is the time in which that
    /// window turns over.
    Drain,
    /// All of it together, with at most 256 unconfirmed and 256 unconsumed. Latency is send to
    /// delivery.
    Flow,
    /// All of it together, at this many messages a second. Latency is from the time at which a
    /// message should have been sent to its delivery, so a stall counts against all that it holds up.
    Paced(u32),
}

/// The size of a run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The size of each body.
    pub body_bytes: usize,
    /// The longest that sends and flow go on for.
    pub duration: Duration,
    /// How many messages a drain starts with.
    pub backlog: u64,
}

/// What one run measured.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct Measurement {
    /// The workload's name.
    pub workload: String,
    /// Messages in the timed part. Every one was checked to have arrived once, unchanged.
    pub messages: u64,
    /// Messages a second.
    pub rate: f64,
    /// The median latency, in microseconds.
    pub p50_us: u64,
    /// The 99th percentile of latency, in microseconds.
    pub p99_us: u64,
    /// Its 99.9th percentile.
    pub p999_us: u64,
    /// The longest latency.
    pub max_us: u64,
    /// The client's process, which includes an embedded engine.
    pub client: Usage,
    /// The broker's process, if there is one and it is known.
    pub broker: Option<Usage>,
}

impl Workload {
    /// The five that are run unless others are asked for.
    pub const STANDARD: [Self; 5] =
        [Self::Send(1), Self::Send(64), Self::Send(1024), Self::Drain, Self::Flow];

    /// Runs on an empty queue, and fails unless every message arrives once, unchanged.
    pub async fn run(
        self,
        queue: impl Queue,
        plan: Plan,
        broker_pid: Option<u32>,
    ) -> Result<Measurement> {
        ensure!(plan.body_bytes >= Traffic::SMALLEST_BODY, "a body needs at least 16 bytes");
        let (most, duration) = match self {
            Self::Drain => (plan.backlog, Duration::MAX),
            Self::Paced(rate) => {
                ((plan.duration.as_secs_f64() * f64::from(rate)).ceil() as u64, Duration::MAX)
            }
            _ => (MOST_MESSAGES.min(MOST_BYTES / plan.body_bytes as u64), plan.duration),
        };
        let traffic = Arc::new(Traffic::new(self, plan.body_bytes, most, duration));
        let send = |lanes| send_all(&queue, lanes, &traffic);
        let consume = |window| traffic.unless_stuck(queue.consume(window, traffic.clone()));

        if self == Self::Drain {
            send(DRAIN_WINDOW).await?;
        }
        let meter = Meter::start(std::process::id(), broker_pid);
        match self {
            Self::Send(window) => send(window).await?,
            Self::Batches => send(DRAIN_WINDOW / BATCH).await?,
            Self::Drain => consume(DRAIN_WINDOW).await?,
            Self::Flow | Self::Paced(_) => {
                tokio::try_join!(send(FLOW_WINDOW), consume(FLOW_WINDOW))?;
            }
        }
        let messages = traffic.sent();
        let (elapsed, client, broker) = meter.stop(messages)?;
        if self.only_sends() {
            consume(DRAIN_WINDOW).await?;
        }
        let latencies_us = traffic.verify().with_context(|| format!("in {self}"))?;
        let lead = if let Self::Paced(_) = self { traffic::LEAD } else { Duration::ZERO };
        Ok(self.measured(messages, (elapsed.saturating_sub(lead), client, broker), latencies_us))
    }

    /// A run's figures, from what its [`Meter`] gave and its latencies, from the median to the longest.
    pub fn measured(
        self,
        messages: u64,
        (elapsed, client, broker): (Duration, Usage, Option<Usage>),
        [p50_us, p99_us, p999_us, max_us]: [u64; 4],
    ) -> Measurement {
        let (workload, rate) = (self.to_string(), messages as f64 / elapsed.as_secs_f64());
        Measurement { workload, messages, rate, p50_us, p99_us, p999_us, max_us, client, broker }
    }

    fn only_sends(self) -> bool {
        matches!(self, Self::Send(_) | Self::Batches)
    }
}

/// Keeps one send unconfirmed in each of that many tasks, until the traffic ends.
async fn send_all(queue: &impl Queue, lanes: usize, traffic: &Arc<Traffic>) -> Result<()> {
    let mut senders = JoinSet::<Result<()>>::new();
    for lane in 0..lanes {
        let (queue, traffic) = (queue.clone(), traffic.clone());
        senders.spawn(async move {
            if traffic.workload == Workload::Batches {
                while let Some((bodies, sent_at)) = traffic.next_bodies(BATCH) {
                    queue.send_batch(bodies).await?;
                    traffic.confirmed(sent_at);
                }
            } else {
                while let Some((body, sent_at)) = traffic.next_body().await {
                    queue.send(lane, body).await?;
                    traffic.confirmed(sent_at);
                }
            }
            Ok(())
        });
    }
    traffic.start_pacing();
    while let Some(ended) = senders.join_next().await {
        ended??;
    }
    traffic.sending_ended();
    Ok(())
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send(window) => write!(f, "send-{window}"),
            Self::Batches => f.write_str("send-batch"),
            Self::Paced(rate) => write!(f, "paced-{rate}"),
            Self::Drain => f.write_str("drain"),
            Self::Flow => f.write_str("flow"),
        }
    }
}

impl FromStr for Workload {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let number = name.rsplit('-').next().and_then(|last| last.parse().ok());
        let number: u32 = number.filter(|own| (1..=MOST_IN_A_NAME).contains(own)).unwrap_or(1);
        let numbered = [Self::Send(number as usize), Self::Paced(number)];
        let mut all = [Self::Batches, Self::Drain, Self::Flow].into_iter().chain(numbered);
        all.find(|workload| workload.to_string() == name).context(
            "the workloads are send-N, send-batch, drain, flow and paced-N, with N up to a million",
        )
    }
}
