//! The one error type, which always says whether a request was rejected or may have taken effect.

use std::fmt;

use minicbor::{Decode, Encode};

/// The result of a Yizhan call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Every kind but [`OutcomeUnknown`](Self::OutcomeUnknown) changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, serde::Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[cbor(index_only)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request may or may not have taken effect.
    #[n(0)]
    OutcomeUnknown,
    /// A name, message, filter, setting or URL is malformed.
    #[n(1)]
    Invalid,
    /// Something is past one of the [limits](crate::limits).
    #[n(2)]
    LimitExceeded,
    /// The topic, group or message does not exist.
    #[n(3)]
    NotFound,
    /// Something else is using the topic, group, address, data directory or de-duplication key.
    #[n(4)]
    InUse,
    /// The receipt is stale: its lease has ended, so the message may be with another consumer.
    #[n(5)]
    LeaseLost,
    /// The member has not joined its group on this connection.
    #[n(6)]
    NotJoined,
    /// There is no space for more messages. Sends resume once there is.
    #[n(7)]
    DiskFull,
    /// The broker can't be reached, or has stopped.
    #[n(8)]
    Unavailable,
    /// The data directory can't be read or written.
    #[n(9)]
    Storage,
    /// Stored data is damaged.
    #[n(10)]
    Corrupt,
    /// The other side does not speak this version of the protocol.
    #[n(11)]
    Protocol,
    /// The half message has already been decided the other way, or cancelled.
    #[n(12)]
    Decided,
    /// The topic holds as much as its quota allows. Sends resume once it holds less.
    #[n(13)]
    QuotaExceeded,
    /// A custom wiring file would consume or change a queue that is standard.
    #[n(14)]
    StandardQueue,
    /// The backend can't honour this, as a RocketMQ cluster can't some of what Yizhan does.
    #[n(15)]
    Unsupported,
    /// The access key is missing or wrong, or has no right to this.
    #[n(16)]
    Denied,
}

/// A failed call: its kind, its cause, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Error {
    #[n(0)]
    kind: ErrorKind,
    #[n(1)]
    message: String,
}

impl Error {
    /// Makes an error. The message names the cause and, where there is one, the remedy.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Makes an error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Makes the error for a request that left, and whose answer will never come.
    pub fn outcome_unknown(cause: impl fmt::Display) -> Self {
        let advice = "the request may have taken effect, so check, or repeat it if that is safe";
        Self::new(ErrorKind::OutcomeUnknown, format!("{cause}; {advice}"))
    }

    /// The same error, as the refusal of a whole batch on account of the message at `place`.
    #[must_use]
    #[doc(hidden)]
    pub fn of_batch(self, place: usize) -> Self {
        self.about(format_args!("message {} of the batch", place + 1))
    }

    /// The same error, with what it was about.
    #[doc(hidden)]
    #[must_use]
    pub fn about(&self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }

    /// The failure of a report that follows a change. Any other kind would say that nothing changed.
    #[doc(hidden)]
    #[must_use]
    pub fn after_change(self) -> Self {
        let cause = self.about("the change is made, but its result can't be shown");
        Self { kind: ErrorKind::OutcomeUnknown, ..cause }
    }

    /// What went wrong, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause and the remedy, without the leading "rejected" or "outcome unknown".
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the request certainly changed nothing.
    pub fn is_rejected(&self) -> bool {
        self.kind != ErrorKind::OutcomeUnknown
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.is_rejected() { "rejected" } else { "outcome unknown" };
        write!(f, "{outcome}: {}", self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
