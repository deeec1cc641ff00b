//! Half messages: stored first, and released only if the sender's own transaction commits.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::{
    sync::{mpsc, oneshot},
    time,
};
use yizhan_core::{
    Envelope, GroupName, Message, MessageId, Result, TopicName,
    operation::{CheckBack, Command, Manner, Reply, Request},
};

use crate::{
    Capability, HandlerError,
    link::{Idlers, Link, Ticket},
};

const DEFAULT_CHECK_AFTER: Duration = Duration::from_secs(10);
const CHECKS_AT_ONCE: u32 = 32;
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_WAIT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// What a checker finds has become of a half message's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// It committed, so release the message.
    Commit,
    /// It did not and never will, so withdraw the message.
    RollBack,
    /// It may still be running, or there is no telling now. The broker will ask again.
    Unknown,
}

/// A half message that the broker wants decided.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HalfMessage {
    /// The topic that it was sent to.
    pub topic: TopicName,
    /// The message.
    pub message: Envelope,
    /// How often a producer has been asked before, since the broker started. A RocketMQ cluster
    /// does not say, so there it is 0.
    pub checks: u32,
}

/// A producer being described.
#[must_use]
pub struct ProducerBuilder {
    link: Link,
    group: String,
    topics: Vec<String>,
    check_after: Duration,
}

/// A live member of a producer group: it prepares half messages, and answers the broker's questions
/// about any of the group's that stay undecided. It stops answering when its last clone is dropped.
///
/// ```
/// # #[tokio::main] async fn main() -> yizhan::Result<()> {
/// # use yizhan::{Client, Decision, Message};
/// # let mq = Client::connect("memory:").await?;
/// # async fn order_exists(_: &str) -> bool { true }
/// let orders = mq.producer("PID_orders").topic("orders").start(|half| async move {
///     let exists = order_exists(half.message.text()?).await;
///     Ok(if exists { Decision::Commit } else { Decision::RollBack })
/// })?;
///
/// let half = orders.prepare("orders", Message::text("123")).await?;
/// // ...commit the database transaction...
/// half.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Shared>);

struct Shared {
    link: Link,
    check_back: CheckBack,
    topics: Vec<TopicName>,
    /// Dropping it ends the task that answers the broker.
    _idlers: Arc<Idlers>,
}

/// A stored half message. Dropping it undecided leaves it to the check-back.
#[must_use = "commit it or roll it back"]
pub struct Prepared {
    producer: Producer,
    topic: TopicName,
    id: MessageId,
    first: Option<MessageId>,
}

impl ProducerBuilder {
    pub(crate) fn new(link: Link, group: &str) -> Self {
        Self { link, group: group.to_owned(), topics: Vec::new(), check_after: DEFAULT_CHECK_AFTER }
    }

    /// Names a topic that it sends half messages to. A RocketMQ cluster needs each one, since it asks
    /// only a topic's producers about what a crashed one has left. Yizhan needs none.
    pub fn topic(mut self, topic: impl AsRef<str>) -> Self {
        self.topics.push(topic.as_ref().to_owned());
        self
    }

    /// How long a half message stays undecided before the broker first asks. The default is 10 s.
    /// Each later wait is twice as long, up to 10 min, and the asking never ends. A RocketMQ
    /// cluster asks at its own pace, and [gives up](Capability::EndlessCheckBack).
    pub fn check_after(self, check_after: Duration) -> Self {
        Self { check_after, ..self }
    }

    /// Starts answering the broker with `checker`. An error, a panic or 30 s without an answer
    /// means [`Decision::Unknown`].
    pub fn start<C, F>(self, checker: C) -> Result<Producer>
    where
        C: Fn(HalfMessage) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Decision, HandlerError>> + Send + 'static,
    {
        let check_back = CheckBack { producers: self.group.parse()?, after: self.check_after };
        check_back.check()?;
        let topics = self.topics.iter().map(|topic| topic.parse()).collect::<Result<Vec<_>>>()?;
        let (link, group) = (self.link.clone(), check_back.producers.clone());
        let (_idlers, waiting) = link.register_task();
        let answering = Answering { link, group, topics: topics.clone(), checker, asked: 0 };
        self.link.runtime().spawn(answering.run(waiting));
        Ok(Producer(Arc::new(Shared { link: self.link, check_back, topics, _idlers })))
    }
}

impl Producer {
    /// Stores a half message, which no group sees until it is committed. It can have any of a
    /// message's options, and a delay counts from now.
    pub async fn prepare(&self, topic: impl AsRef<str>, message: Message) -> Result<Prepared> {
        let (topic, manner): (TopicName, _) =
            (topic.as_ref().parse()?, Manner::Prepare(self.0.check_back.clone()));
        if !self.0.topics.contains(&topic) {
            self.0.link.require(Capability::CheckBackByGroup)?;
        }
        let (ids, ticket) = self.0.link.send_together(topic.clone(), manner, [message])?;
        let mut prepared = Prepared { producer: self.clone(), topic, id: ids[0], first: None };
        self.0.link.in_hand().lock().insert(prepared.id);
        prepared.first =
            Some(ticket.stored(0, prepared.id).await?).filter(|first| *first != prepared.id);
        Ok(prepared)
    }
}

impl Prepared {
    /// The message's id, or for a duplicate, that of the first message with its key.
    pub fn id(&self) -> MessageId {
        self.first.unwrap_or(self.id)
    }

    /// Whether a committed message already has its de-duplication key. Then nothing was stored,
    /// and committing or rolling back does nothing.
    pub fn is_duplicate(&self) -> bool {
        self.first.is_some()
    }

    /// Releases the message, now or when it is due. If this fails with its outcome unknown, the
    /// check-back will settle it.
    pub async fn commit(self) -> Result<MessageId> {
        self.decide(Command::Commit).await.map(|()| self.id())
    }

    /// Withdraws the message, and frees its de-duplication key.
    pub async fn roll_back(self) -> Result<()> {
        self.decide(Command::RollBack).await
    }

    async fn decide(&self, decision: fn(TopicName, MessageId) -> Command) -> Result<()> {
        if !self.is_duplicate() {
            self.producer
                .0
                .link
                .ask(Request::Command(decision(self.topic.clone(), self.id)))
                .await?;
        }
        Ok(())
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        self.producer.0.link.in_hand().lock().remove(&self.id);
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").field("topic", &self.topic).field("id", &self.id()).finish()
    }
}

/// The task that answers the broker.
struct Answering<C> {
    link: Link,
    group: GroupName,
    topics: Vec<TopicName>,
    checker: C,
    asked: u64,
}

impl<C, F> Answering<C>
where
    C: Fn(HalfMessage) -> F,
    F: Future<Output = Result<Decision, HandlerError>>,
{
    async fn run(mut self, mut idlers: mpsc::UnboundedReceiver<oneshot::Sender<u64>>) {
        while self.link.closed().is_none() {
            let poll = self.poll(CHECKS_AT_ONCE, POLL_WAIT);
            tokio::select! {
                _ = poll.wait() => self.answer(poll).await,
                idler = idlers.recv() => {
                    // Either poll ends the one that is waiting.
                    let Some(idler) = idler else { return drop(self.poll(0, Duration::ZERO)) };
                    let last = self.poll(CHECKS_AT_ONCE, Duration::ZERO);
                    self.answer(poll).await;
                    self.answer(last).await;
                    let _ = idler.send(self.asked);
                }
            }
        }
    }

    fn poll(&self, max: u32, wait: Duration) -> Ticket {
        let (producers, topics) = (self.group.clone(), self.topics.clone());
        self.link.call(Request::AwaitChecks { producers, topics, max, wait })
    }

    async fn answer(&mut self, poll: Ticket) {
        let Ok((Reply::Waiting(list), messages)) = poll.wait().await.cloned() else {
            return time::sleep(PAUSE_AFTER_ERROR).await;
        };
        self.asked += list.len() as u64;
        let paired = messages.pair_with(list, |waiting| waiting.damaged);
        let halves = paired.filter_map(|(waiting, message)| {
            Some(HalfMessage { topic: waiting.topic, message: message?, checks: waiting.checks })
        });
        join_all(halves.map(|half| self.check(half))).await;
    }

    async fn check(&self, half: HalfMessage) {
        let (topic, id) = (half.topic.clone(), half.message.id());
        if self.link.in_hand().lock().contains(&id) {
            return;
        }
        let checking = AssertUnwindSafe(async { (self.checker)(half).await }).catch_unwind();
        let decision = match time::timeout(CHECK_TIMEOUT, checking).await {
            Ok(Ok(Ok(Decision::Commit))) => Command::Commit(topic, id),
            Ok(Ok(Ok(Decision::RollBack))) => Command::RollBack(topic, id),
            Ok(Ok(Ok(Decision::Unknown))) => return,
            Ok(Ok(Err(error))) => {
                return tracing::warn!("checking the half message {id} failed: {error}");
            }
            _ => return tracing::warn!("checking the half message {id} panicked or timed out"),
        };
        if let Err(error) = self.link.ask(Request::Command(decision)).await {
            tracing::warn!("deciding the half message {id}: {error}");
        }
    }
}
