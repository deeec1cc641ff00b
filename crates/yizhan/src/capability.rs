//! What Yizhan does and a RocketMQ cluster does not.

use std::time::Duration;

use yizhan_core::{Error, ErrorKind};

/// The longest that a cluster hides a message for, as a lease or until a retry.
pub(crate) const CLUSTER_LONGEST_WAIT: Duration = Duration::from_secs(12 * 3600);

/// Something that a backend may lack. `file:`, `memory:` and `yizhan://` have all of these, and
/// RocketMQ has none. [`Client::can`](crate::Client::can) tells.
///
/// A call that needs a missing one is rejected as [`ErrorKind::Unsupported`], unless it says here
/// what happens instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// [`Admin`](crate::admin::Admin) and `explain`.
    Administration,
    /// Making topics and groups on first use. Without it, a missing one is `NotFound`.
    Creation,
    /// Cancelling by key, and rescheduling.
    Rescheduling,
    /// De-duplication keys. Without it, a resend after a fault can also store a message twice.
    Deduplication,
    /// Atomic batches.
    AtomicBatches,
    /// A message that is more than one of ordered, delayed and transactional.
    CombinedKinds,
    /// Every message within Yizhan's limits, such as one with an empty body.
    AnyContent,
    /// A retry's wait or a lease of over 12 h, and a delay of over a day.
    LongWaits,
    /// A lease of under 10 s.
    ShortLeases,
    /// Broadcast consumers.
    Broadcast,
    /// A group's rate limit.
    RateLimit,
    /// Choosing where a new group starts.
    StartPosition,
    /// A topic's maximum age, size and quota, and a group's idle expiry.
    Retention,
    /// Asking a producer about its group's half messages, whatever their topics.
    CheckBackByGroup,
    /// Without it, a half message that stays undecided is given up after some checks.
    EndlessCheckBack,
    /// Without it, a message can come again after a confirmed ack.
    FinalAcks,
    /// Without it, a custom wiring file can consume another process's standard queues.
    StandardQueues,
    /// Without it, a member's filter and settings are its own, and what it filters out, its whole
    /// group skips.
    GroupSettings,
    /// Without it, an order key that waits also holds up the keys that share its queue.
    IndependentKeys,
    /// Without it, timers and retries come a few seconds late, and a message that was handed back
    /// or has no order key may be overtaken.
    ExactTiming,
}

impl Capability {
    pub(crate) fn refusal(self) -> Error {
        let (cause, fix) = match self {
            Self::Administration => ("is not administered through its proxy", "use mqadmin"),
            Self::Rescheduling => (
                "can't find a timer by its key, or move one",
                "cancel it by its id, or have the handler check that it is still wanted",
            ),
            Self::Deduplication => {
                ("does not de-duplicate", "leave the key out, and consume through an inbox")
            }
            Self::AtomicBatches => {
                ("stores each message by itself", "use send_batch, one message, or the outbox")
            }
            Self::CombinedKinds => (
                "takes a message that is only one of ordered, delayed and transactional",
                "leave the others out",
            ),
            Self::LongWaits => ("hides a message for at most 12 h", "choose a shorter time"),
            Self::ShortLeases => ("gives no lease of under 10 s", "choose a longer one"),
            Self::Broadcast => ("does not broadcast over gRPC", "give each copy a group"),
            Self::RateLimit => ("has no rate limit for a group", "lower the concurrency instead"),
            Self::StartPosition => (
                "decides by itself where a new group starts",
                "leave start_at out, and use mqadmin resetOffsetByTime",
            ),
            Self::Retention => (
                "keeps messages for as long as its brokers' fileReservedTime says",
                "leave out max_age, max_size, quota and idle_expiry",
            ),
            Self::CheckBackByGroup => (
                "asks a producer only about the topics that it named when it started",
                "name this one with ProducerBuilder::topic",
            ),
            _ => ("can't do this", "use a Yizhan server"),
        };
        unsupported(format_args!("{cause}; {fix}"))
    }
}

/// Finishes a sentence about a cluster.
pub(crate) fn unsupported(rest: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("a RocketMQ cluster {rest}"))
}
