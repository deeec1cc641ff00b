//! Every limit that a user can meet, and the refusal that names it.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// An upper bound on a size or a count.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The largest value allowed.
    pub max: usize,
    what: &'static str,
    stated: &'static str,
    advice: &'static str,
}

const fn limit(
    max: usize,
    what: &'static str,
    stated: &'static str,
    advice: &'static str,
) -> Limit {
    Limit { max, what, stated, advice }
}

/// Bytes in a message's body.
pub const BODY: Limit =
    limit(4 * MIB, "bytes in the body", "4 MiB", "store the data elsewhere and send a reference");

/// Properties on a message.
pub const PROPERTIES: Limit = limit(128, "properties", "128", "move some into the body");

/// Bytes in a message's tag, keys and properties together. RocketMQ allows 32,767, and needs the
/// rest for separators and for what a retry adds.
pub const METADATA: Limit =
    limit(31 * KIB, "bytes in the tag, keys and properties", "31 KiB", "move some into the body");

/// Bytes in a topic's or a group's name.
pub const NAME: Limit = limit(127, "bytes in the name", "127", "choose a shorter one");

/// Bytes in the name that a sender or a consumer shows.
pub const CLIENT_NAME: Limit =
    limit(255, "bytes in the client's name", "255", "choose a shorter one");

/// Bytes in an order key or a de-duplication key.
pub const KEY: Limit =
    limit(KIB, "bytes in the order or de-duplication key", "1 KiB", "use a hash of it");

/// Bytes in an atomic batch, which leaves room in its frame for the rest of the request.
pub const ATOMIC_BATCH: Limit = limit(
    16 * MIB - KIB,
    "bytes in the atomic batch",
    "16 MiB, less 1 KiB",
    "send smaller batches",
);

/// Bytes in one request or one answer.
pub const FRAME: Limit = limit(16 * MIB, "bytes in the frame", "16 MiB", "send smaller requests");

/// Calls since a session's oldest unanswered change. The broker has to remember what it answered to those.
pub const RESEND_WINDOW: Limit = limit(
    1 << 17,
    "calls since the oldest unanswered change",
    "131,072",
    "connect again, and send those that are unanswered",
);

/// Bytes in a filter.
pub const FILTER: Limit = limit(8 * KIB, "bytes in the filter", "8 KiB", "shorten it");

/// Levels of parentheses and `NOT` in a SQL filter.
pub const FILTER_DEPTH: usize = 64;

/// Steps in a retry ladder.
pub const LADDER: Limit =
    limit(256, "steps in the retry ladder", "256", "use fewer: the last step repeats");

/// Topics that one consumer subscribes to.
pub const SUBSCRIPTIONS: Limit =
    limit(1024, "subscriptions", "1,024", "spread them over several consumers");

/// Changes of topic within one send. The SDK starts another call at this many.
pub const TOPIC_CHANGES: Limit =
    limit(1024, "changes of topic in the send", "1,024", "use several sends");

/// Topics on a broker.
pub const TOPICS: Limit = limit(100_000, "topics", "100,000", "delete some, or use tags");

/// Groups on a broker.
pub const GROUPS: Limit = limit(100_000, "groups", "100,000", "delete some");

/// Messages, or settlements, in one request of HTTP or gRPC.
pub const REQUEST_ITEMS: Limit =
    limit(16_384, "items in the request", "16,384", "send fewer at once");

/// Consumers on one connection. All of an access key's HTTP polls share one.
pub const MEMBERS: Limit = limit(32_768, "consumers on the connection", "32,768", "use fewer");

/// Producer groups, or over gRPC topics, that one RocketMQ client is asked about.
pub const PRODUCERS: Limit =
    limit(4096, "producers in the client", "4,096", "spread them over several clients");

/// Access keys of a server.
pub const ACCESS_KEYS: Limit = limit(4096, "access keys", "4,096", "revoke some");

/// Patterns in one access key.
pub const PATTERNS: Limit = limit(256, "patterns in the key", "256", "end some with *");

/// Queues in a topic.
pub const QUEUES: Limit = limit(1024, "queues", "1,024", "use fewer");

/// The queues of a topic that is made on first use.
pub const DEFAULT_QUEUES: u16 = 8;

/// Messages that one member holds at a time.
pub const LEASES: Limit =
    limit(16_384, "messages held by one consumer", "16,384", "lower the concurrency or prefetch");

/// Consumers that a wiring file declares for one queue.
pub const CONSUMERS: Limit = limit(1024, "consumers of the queue", "1,024", "declare fewer");

/// Bookmarks that bridges keep in one topic. Each has one for each queue that it reads.
pub const BOOKMARKS: Limit =
    limit(4096, "bookmarks in the topic", "4,096", "use fewer bridges or queues");

/// Bytes in one bookmark, with its name.
pub const BOOKMARK: Limit = limit(KIB, "bytes in the bookmark", "1 KiB", "use shorter names");

/// Bytes in a wiring file.
pub const WIRING_FILE: Limit = limit(16 * MIB, "bytes in the file", "16 MiB", "split it");

/// A failure's reason is cut at this many bytes.
pub const REASON_BYTES: usize = KIB;

/// A message keeps the errors of this many attempts, the latest ones.
pub const FAILURES_KEPT: usize = 1000;

/// A search by id or key gives at most this many messages.
pub const MESSAGES_EXPLAINED: usize = 100;

/// The longest wait of any kind.
pub const DELAY: Duration = Duration::from_secs(3653 * 86_400);

/// The shortest lease. A shorter one could not be renewed in time.
pub const SHORTEST_LEASE: Duration = Duration::from_millis(100);

/// A client resends a request for no longer than this, so the broker need not remember a silent
/// session for ever.
pub const RESEND_HORIZON: Duration = Duration::from_secs(30 * 60);

impl Limit {
    /// Refuses a value past the limit.
    #[inline]
    #[doc(hidden)]
    pub fn check(&self, value: usize) -> Result<()> {
        if value <= self.max { Ok(()) } else { Err(self.refusal(value)) }
    }

    /// The refusal for an amount past the limit, such as `5000000` or `"more than 4194304"`.
    #[cold]
    #[doc(hidden)]
    pub fn refusal(&self, amount: impl std::fmt::Display) -> Error {
        let Self { what, stated, advice, .. } = self;
        let message = format!("{amount} {what}, and the limit is {stated}; {advice}");
        Error::new(ErrorKind::LimitExceeded, message)
    }
}

/// Refuses a wait longer than [`DELAY`].
pub fn check_delay(what: &str, delay: Duration) -> Result<()> {
    if delay <= DELAY {
        return Ok(());
    }
    let days = delay.as_secs() / 86_400;
    let message = format!("{what} is {days} days, and the limit is 10 years; choose a shorter one");
    Err(Error::new(ErrorKind::LimitExceeded, message))
}

/// Refuses a lease that is too short to renew, or too long.
pub fn check_lease(lease: Duration) -> Result<()> {
    if lease < SHORTEST_LEASE {
        let message = format!("a lease of {lease:?} is too short; the least is {SHORTEST_LEASE:?}");
        return Err(Error::invalid(message));
    }
    check_delay("the lease", lease)
}
