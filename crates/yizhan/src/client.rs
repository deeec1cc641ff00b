//! The client, and sending.

use std::fmt;

use tracing::Instrument;
use yizhan_core::{
    BatchBuilder, Due, Error, ErrorKind, Message, MessageId, Result,
    operation::{Command, Manner, Reply, Request, Which},
};

use crate::{
    Capability, Consumer, ProducerBuilder,
    admin::{Admin, Explanation},
    link::Link,
    trace,
};

/// A batch is drawn from its iterator this much at a time.
const BATCH_WINDOW_BYTES: usize = 16 << 20;
/// On RocketMQ, no more than this many, so that none runs out of time waiting.
const SINGLES_WINDOW: usize = 1024;

/// A connection to a broker. Clone it freely: clones share the connection, and their concurrent
/// sends share syncs.
#[derive(Clone)]
pub struct Client {
    pub(crate) link: Link,
}

impl Client {
    /// Sends a message, making the topic if it is missing, and returns once it is durable. A
    /// [duplicate](Message::dedup_key) gives the id of the first message with its key.
    ///
    /// If the connection is lost the message is sent again, and is still stored only once. After an
    /// error, [`Error::is_rejected`] says whether it was certainly not stored. Dropping the future
    /// does not take the message back. Concurrent sends are stored in the order they were first
    /// polled.
    pub async fn send(&self, topic: impl AsRef<str>, message: Message) -> Result<MessageId> {
        let (topic, span) = (topic.as_ref(), trace::sending(topic.as_ref()));
        let (id, place, ticket) =
            span.in_scope(|| self.link.send(topic, &trace::carrying(message)))?;
        ticket.stored(place, id).instrument(span).await
    }

    /// Sends any number of messages in order, and returns their ids once all are durable.
    ///
    /// Each succeeds or fails by itself. If any fails, the error has a result for every one. Other
    /// sends can come between those of a batch that is over 16 MiB.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use yizhan::{Client, Message};
    /// # let mq = Client::connect("memory:").await?;
    /// let ids = mq.send_batch("orders", ["a", "b", "c"].map(Message::text)).await?;
    /// assert_eq!(ids.len(), 3);
    /// # Ok(()) }
    /// ```
    pub async fn send_batch(
        &self,
        topic: impl AsRef<str>,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<MessageId>, PartlySent> {
        let topic = topic.as_ref();
        self.send_in_windows(topic, messages).instrument(trace::sending(topic)).await
    }

    async fn send_in_windows(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<MessageId>, PartlySent> {
        let mut messages = messages.into_iter().map(trace::carrying).peekable();
        let (mut queued, mut results) = (Vec::new(), Vec::new());
        let most = if self.can(Capability::AtomicBatches) { usize::MAX } else { SINGLES_WINDOW };
        while messages.peek().is_some() {
            let mut bytes = 0;
            while let Some(message) =
                messages.next_if(|_| bytes < BATCH_WINDOW_BYTES && queued.len() < most)
            {
                bytes += BatchBuilder::size_of(&message);
                queued.push(self.link.send(topic, &message));
            }
            results.reserve(queued.len());
            for sent in queued.drain(..) {
                results.push(match sent {
                    Ok((id, place, ticket)) => ticket.stored(place, id).await,
                    Err(refusal) => Err(refusal),
                });
            }
        }
        if results.iter().all(Result::is_ok) {
            return Ok(results.into_iter().flatten().collect());
        }
        Err(PartlySent { results })
    }

    /// Sends messages so that all are stored or none is, even through a crash. Together they must
    /// fit in 16 MiB. A duplicate among them counts as stored.
    pub async fn send_atomic(
        &self,
        topic: impl AsRef<str>,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<MessageId>> {
        let (span, topic) = (trace::sending(topic.as_ref()), topic.as_ref().parse()?);
        let (mut ids, ticket) =
            span.in_scope(|| self.link.send_together(topic, Manner::Atomic, messages))?;
        ticket.wait().instrument(span).await?;
        for (id, place) in ids.iter_mut().zip(0..) {
            *id = ticket.stored(place, *id).await?;
        }
        Ok(ids)
    }

    /// Withdraws messages that are delayed or undecided, and says how many. An id or a key that
    /// names none, as after their release, is rejected as [`NotFound`](crate::ErrorKind::NotFound).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> yizhan::Result<()> {
    /// # use {std::time::Duration, yizhan::{Client, Message, Which}};
    /// # let mq = Client::connect("memory:").await?;
    /// mq.send("timeouts", Message::text("close").key(123).delay(Duration::from_secs(1800))).await?;
    /// assert_eq!(mq.cancel("timeouts", Which::key(123)).await?, 1);
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self, topic: impl AsRef<str>, which: Which) -> Result<u64> {
        self.change(Command::Cancel(topic.as_ref().parse()?, which)).await
    }

    /// Gives such messages another time, on the same terms as [`cancel`](Self::cancel).
    pub async fn reschedule(&self, topic: impl AsRef<str>, which: Which, due: Due) -> Result<u64> {
        self.change(Command::Reschedule(topic.as_ref().parse()?, which, due)).await
    }

    /// Tells what has become of the messages that have this id, business key or order key: the
    /// latest 100 at most, oldest first.
    pub async fn explain(&self, id_or_key: impl AsRef<str>) -> Result<Vec<Explanation>> {
        self.admin().explain(id_or_key.as_ref()).await
    }

    /// Starts describing a producer of transactional messages, in a producer group.
    pub fn producer(&self, group: impl AsRef<str>) -> ProducerBuilder {
        ProducerBuilder::new(self.link.clone(), group.as_ref())
    }

    /// Starts describing a consumer in a group.
    pub fn consumer(&self, group: impl AsRef<str>) -> Consumer {
        Consumer::new(self.link.clone(), group.as_ref())
    }

    /// Inspects and changes topics, groups and dead letters.
    pub fn admin(&self) -> Admin {
        Admin::new(self.link.clone())
    }

    /// Whether the backend has a capability. All but RocketMQ have every one. That is apart from
    /// what a URL is for: `ezviz://` takes no sends, and `rocketmq4://` nothing else.
    pub fn can(&self, capability: Capability) -> bool {
        self.link.can(capability)
    }

    /// Whether the broker is connected right now. While it is not, calls wait for it to come back.
    pub fn is_connected(&self) -> bool {
        *self.link.connected().borrow()
    }

    /// The engine in this process, to serve it with the crate `yizhan-server`. Only `file:`, `memory:`
    /// and `ezviz://` have one.
    #[cfg(feature = "embedded")]
    pub fn engine(&self) -> Result<crate::Engine> {
        self.link.engine().ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "this client has no engine of its own; use file: or memory:",
            )
        })
    }

    /// Says what is wrong, if it has [failed](Self::failed), is closed or has no connection, or if its own
    /// engine's disk has hung. It suits a program's health check.
    ///
    /// `rocketmq4://` dials as each send needs, so there it always counts as connected.
    pub async fn health(&self) -> Result<()> {
        self.link.failure().get().cloned().or_else(|| self.link.closed()).map_or(Ok(()), Err)?;
        #[cfg(feature = "embedded")]
        if let Some(engine) = self.link.engine() {
            tokio::task::spawn_blocking(move || engine.vitals())
                .await
                .map_err(Error::outcome_unknown)??;
        }
        let away = || Error::new(ErrorKind::Unavailable, "the broker is not connected");
        self.is_connected().then_some(()).ok_or_else(away)
    }

    /// Waits for what no reconnect would mend, and says what it was: its own engine has stopped on an
    /// error, or one of its consumers has died. A program can then exit, for its supervisor to restart it.
    pub async fn failed(&self) -> Error {
        self.link.failure().wait().await.clone()
    }

    /// Waits for the sends and acks under way, and then closes this client and its clones. On
    /// `file:` it seals the log and unlocks the directory. Shut consumers down first. It is an
    /// error if an ack had to be given up.
    ///
    /// Dropping the last clone does the same in the background.
    pub async fn close(&self) -> Result<()> {
        self.link.close().await
    }

    async fn change(&self, command: Command) -> Result<u64> {
        match self.link.ask(Request::Command(command)).await? {
            (Reply::Changed(count), _) => Ok(count),
            _ => Err(Reply::unexpected()),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("connected", &self.is_connected()).finish()
    }
}

/// At least one message of a batch failed.
///
/// As an [`Error`], it is a rejection only if every message was rejected.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartlySent {
    /// What became of each message, in order.
    pub results: Vec<Result<MessageId>>,
}

impl fmt::Display for PartlySent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failures =
            || self.results.iter().zip(1..).filter_map(|(r, n)| Some((n, r.as_ref().err()?)));
        write!(f, "{} of {} messages failed", failures().count(), self.results.len())?;
        failures().next().map_or(Ok(()), |(number, error)| write!(f, "; number {number}: {error}"))
    }
}

impl std::error::Error for PartlySent {}

impl From<PartlySent> for Error {
    fn from(batch: PartlySent) -> Self {
        let is_rejected = |result: &Result<_>| result.as_ref().is_err_and(Self::is_rejected);
        match batch.results.first() {
            Some(Err(first)) if batch.results.iter().all(is_rejected) => {
                first.about("no message of the batch was stored; the first")
            }
            _ => Self::outcome_unknown(batch),
        }
    }
}
