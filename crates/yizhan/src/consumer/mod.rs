//! Consuming: a [`Listener`] that calls a handler with each delivery or with slices of them, or a
//! [`Receiver`] that is asked.
//!
//! All stand on one member. Its task (`member`) talks to the broker, and leaves deliveries on a
//! `desk` from which the program takes them.

mod acker;
mod batch;
mod delivery;
mod desk;
pub mod handler;
mod listener;
mod member;
mod membership;
mod receiver;
mod supervise;
mod unconfirmed;

use std::{sync::Arc, time::Duration};

pub use acker::{Acker, Confirmation};
pub use batch::{BatchConsumer, ErrorStrategy, OnError, Slice};
pub(crate) use delivery::Origin;
pub use delivery::{Delivery, Outcome};
pub use handler::HandlerError;
pub use listener::Listener;
use member::Pacing;
use membership::Membership;
pub use membership::Status;
pub use receiver::Receiver;
#[cfg(feature = "wiring")]
pub(crate) use supervise::with_causes;
use yizhan_core::{
    Error, Filter, GroupChange, Ladder, MemberId, OnDead, OrderBy, Result, limits,
    operation::{Join, RewindTo},
};

use crate::{Capability, link::Link};

const DEFAULT_CONCURRENCY: usize = 20;
const DEFAULT_PREFETCH: usize = 1024;
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A consumer being described. [`start`](Self::start) or [`receiver`](Self::receiver) makes it a
/// member of its group, and reports any mistake in the description.
///
/// Each group gets every matching message, and the members of one group share them out.
#[must_use]
pub struct Consumer {
    link: Link,
    group: String,
    name: Option<String>,
    topics: Vec<(String, Option<Result<Filter>>)>,
    ladder: Option<Result<Ladder>>,
    settings: GroupChange,
    start: Option<RewindTo>,
    broadcast: bool,
    custom: bool,
    concurrency: usize,
    lease: Duration,
    pacing: Pacing,
}

impl Consumer {
    pub(crate) fn new(link: Link, group: &str) -> Self {
        Self {
            link,
            group: group.to_owned(),
            name: None,
            topics: Vec::new(),
            ladder: None,
            settings: GroupChange::default(),
            start: None,
            broadcast: false,
            custom: false,
            concurrency: DEFAULT_CONCURRENCY,
            lease: DEFAULT_LEASE,
            pacing: Pacing {
                prefetch: DEFAULT_PREFETCH,
                pull_interval: Duration::ZERO,
                timeout: DEFAULT_TIMEOUT,
            },
        }
    }

    /// Adds a topic, with the filter `*` or `TagA||TagB`.
    ///
    /// A group has one filter for a topic. While other members have a different one, this member
    /// gets nothing from the topic, and its [`Status`] shows both.
    pub fn subscribe(mut self, topic: impl AsRef<str>, filter: impl AsRef<str>) -> Self {
        self.topics.push((topic.as_ref().to_owned(), Some(filter.as_ref().parse())));
        self
    }

    /// Adds a topic, with a SQL92 condition on its messages' properties and on `TAGS`.
    pub fn subscribe_sql(mut self, topic: impl AsRef<str>, condition: impl AsRef<str>) -> Self {
        self.topics.push((topic.as_ref().to_owned(), Some(Filter::sql(condition.as_ref()))));
        self
    }

    /// Adds a topic, with whatever filter the group has for it. A new group has `*`.
    pub fn follow(mut self, topic: impl AsRef<str>) -> Self {
        self.topics.push((topic.as_ref().to_owned(), None));
        self
    }

    /// What reports and failed attempts call this consumer. The default is its client's name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How many handlers a listener runs at once. The default is 20.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// The most messages to fetch ahead of need. The default is 1,024.
    ///
    /// A consumer fetches ahead only as many as it finished in the last tenth of a second, so slow
    /// handlers leave the backlog to the other members whatever this is.
    pub fn prefetch(mut self, prefetch: usize) -> Self {
        self.pacing.prefetch = prefetch;
        self
    }

    /// Sets the group's waits between attempts. The last one repeats.
    pub fn retry(self, waits: impl IntoIterator<Item = Duration>) -> Self {
        Self { ladder: Some(Ladder::new(waits)), ..self }
    }

    /// Sets the group's number of retries after the first delivery. A new group has 16.
    pub fn max_retries(mut self, max_retries: u32) -> Self {
        self.settings.max_retries = Some(max_retries);
        self
    }

    /// Has the group order the messages that have no order key too, by their queue or their topic.
    pub fn order_by(mut self, order: OrderBy) -> Self {
        self.settings.order = Some(order);
        self
    }

    /// Sets whether the group's dead letters hold their order keys, as they do in a new group.
    pub fn on_dead(mut self, on_dead: OnDead) -> Self {
        self.settings.on_dead = Some(on_dead);
        self
    }

    /// Sets the group's most deliveries a second, which all its members share. 0 is no limit.
    pub fn rate(mut self, per_second: u32) -> Self {
        self.settings.rate = Some(per_second);
        self
    }

    /// Where to start in a topic that the group has not read before. The default is the oldest
    /// message, or for a broadcast consumer, the next to come.
    pub fn start_at(self, place: RewindTo) -> Self {
        Self { start: Some(place), ..self }
    }

    /// Gets every matching message itself, in place of a share of them, under the group's settings.
    /// Its place is its own: that outlives a reconnect or a server restart, and ends at shutdown.
    pub fn broadcast(self) -> Self {
        Self { broadcast: true, ..self }
    }

    /// How long the broker waits for a consumer that has fallen silent before it gives that
    /// consumer's messages to another. The default is 30 s. Leases are renewed automatically.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long one delivery may take before it is cancelled and retried. The default is 15 min.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.pacing.timeout = timeout;
        self
    }

    /// Pulls at most once in this time, and then only what the idle workers can take. With zero,
    /// which is the default, a message is fetched as soon as it can be used.
    pub fn pull_interval(mut self, interval: Duration) -> Self {
        self.pacing.pull_interval = interval;
        self
    }

    /// Has one worker, and fetches nothing ahead for it.
    pub fn single_threaded(self) -> Self {
        self.concurrency(1).prefetch(0)
    }

    /// Has the handler take slices of up to `size` messages. One that is not full goes to a worker
    /// `longest_wait` after its first message came.
    pub fn batch(self, size: usize, longest_wait: Duration) -> BatchConsumer {
        BatchConsumer::new(self, size, longest_wait)
    }

    /// Reads a topic as a wiring file declares, whose settings the broker has already.
    #[cfg(feature = "wiring")]
    pub(crate) fn declared(mut self, topic: &str, filter: Option<Filter>, custom: bool) -> Self {
        self.topics.push((topic.to_owned(), filter.map(Ok)));
        Self { custom, ..self }
    }

    /// Joins the group and calls `handler` for each delivery. An error or a panic means retry, and
    /// is kept as the attempt's reason.
    pub async fn start<H, F>(self, handler: H) -> Result<Listener>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        Listener::start(self, |desk| listener::work(desk, handler.clone())).await
    }

    /// Joins the group, to take deliveries by hand.
    pub async fn receiver(self) -> Result<Receiver> {
        self.join().await.map(Receiver::new)
    }

    async fn join(self) -> Result<Membership> {
        limits::LEASES.check(self.pacing.prefetch)?;
        limits::check_lease(self.lease)?;
        limits::check_delay("the pull interval", self.pacing.pull_interval)?;
        check_timeout(self.pacing.timeout)?;
        self.start.map_or(Ok(()), |_| self.link.require(Capability::StartPosition))?;
        let topics = self
            .topics
            .into_iter()
            .map(|(topic, filter)| Ok((topic.parse()?, filter.transpose()?)));
        let member = MemberId(crate::random_identity()?);
        let name = self.name.map_or_else(|| Ok(self.link.name().clone()), |name| name.parse())?;
        let (group, topics) = (self.group.parse()?, topics.collect::<Result<_>>()?);
        let usual_start = if self.broadcast { RewindTo::End } else { RewindTo::Start };
        let join = Join {
            settings: GroupChange { ladder: self.ladder.transpose()?, ..self.settings },
            start: self.start.unwrap_or(usual_start),
            broadcast: self.broadcast,
            custom: self.custom,
            ..Join::new(member, name, group, topics, self.lease)
        };
        Membership::join(self.link, join, self.pacing).await
    }
}

pub(crate) fn check_timeout(timeout: Duration) -> Result<()> {
    if timeout.is_zero() {
        return Err(Error::invalid("the time-out is 0, so no handler could ever finish"));
    }
    limits::check_delay("the time-out", timeout)
}

/// Checks the number of workers, or of messages in a slice.
pub(crate) fn check_count(what: &str, count: usize) -> Result<()> {
    if count == 0 {
        return Err(Error::invalid(format!("{what} is 0; make it at least 1")));
    }
    limits::LEASES.check(count)
}

pub(crate) fn check_wait(longest_wait: Duration, timeout: Duration) -> Result<()> {
    if longest_wait < timeout {
        return Ok(());
    }
    Err(Error::invalid(
        "the time-out includes a slice's longest wait, so it must be the longer of the two",
    ))
}
