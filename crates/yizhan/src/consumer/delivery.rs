//! What a consumer is given, and what it can answer.

use std::{fmt, ops::Deref, sync::Arc, time::Duration};

use tokio::sync::watch;
use yizhan_core::{
    Envelope, Error, GroupName, Reason, Receipt, Timestamp, TopicName,
    operation::{Past, Verdict},
};

use crate::{Capability, capability::CLUSTER_LONGEST_WAIT, link::Link};

/// One attempt at one message. It dereferences to the message's [`Envelope`], which has the id,
/// body, tag, keys and properties.
#[derive(Clone)]
pub struct Delivery {
    pub(crate) envelope: Envelope,
    pub(crate) topic: TopicName,
    pub(crate) past: Past,
    pub(crate) receipt: Receipt,
    pub(crate) origin: Arc<Origin>,
}

/// What all the deliveries of one consumer share.
pub(crate) struct Origin {
    pub group: GroupName,
    pub cancelled_below: watch::Sender<Receipt>,
}

impl Origin {
    pub fn new(group: GroupName) -> Arc<Self> {
        Arc::new(Self { group, cancelled_below: watch::Sender::default() })
    }
}

impl Delivery {
    /// The topic that it came from.
    pub fn topic(&self) -> &str {
        self.topic.as_str()
    }

    /// The group that it was delivered to.
    pub fn group(&self) -> &str {
        self.origin.group.as_str()
    }

    /// Which attempt this is. The first delivery is 1.
    pub fn attempt(&self) -> u32 {
        self.past.attempt
    }

    /// Whether a handler of this group may have seen the message before. It can be true on the
    /// first attempt, as after a crash.
    pub fn is_resend(&self) -> bool {
        self.past.resend
    }

    /// When the broker stored the message.
    pub fn stored_at(&self) -> Timestamp {
        self.past.stored_at
    }

    /// It, as the command line and HTTP write it.
    #[doc(hidden)]
    pub fn as_json(&self) -> yizhan_core::json::Delivered<'_> {
        yizhan_core::json::Delivered::new(&self.envelope, self.topic(), self.past)
    }

    /// Whether work on it should stop: its time-out has passed, its lease could not be renewed, or
    /// its consumer's shutdown has run out of time. A [blocking](crate::handler::blocking) handler
    /// can't be cancelled, so it asks this between long steps.
    pub fn is_cancelled(&self) -> bool {
        self.receipt < *self.origin.cancelled_below.borrow()
    }

    /// The outcome to return when it has been handled: [`Outcome::Ack`].
    pub fn ack(&self) -> Outcome {
        Outcome::Ack
    }

    /// The outcome to return so that it is delivered again: [`Outcome::Retry`].
    pub fn deny(&self) -> Outcome {
        Outcome::Retry
    }

    /// The outcome to return when it is not wanted: [`Outcome::Discard`].
    pub fn discard(&self) -> Outcome {
        Outcome::Discard
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { envelope, topic, past, .. } = self;
        f.debug_struct("Delivery")
            .field("topic", topic)
            .field("past", past)
            .field("message", envelope)
            .finish()
    }
}

impl Deref for Delivery {
    type Target = Envelope;

    fn deref(&self) -> &Envelope {
        &self.envelope
    }
}

/// What is to become of a delivered message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "an outcome takes effect when the handler returns it"]
#[non_exhaustive]
pub enum Outcome {
    /// It was handled, and this group never gets it again.
    Ack,
    /// Deliver it again after the ladder's next wait. To give a reason, return an error instead.
    Retry,
    /// Deliver it again after this wait. That uses up a retry, as any other does.
    RetryAfter(Duration),
    /// It is not wanted. This ends it as an ack does, and is counted apart.
    Discard,
    /// It can never succeed, for this reason, so make it a dead letter now.
    DeadLetter(String),
}

impl Outcome {
    pub(super) fn verdict(self) -> Verdict {
        const ASKED: &str = "the consumer asked for a retry";
        match self {
            Self::Ack => Verdict::Ack,
            Self::Retry => retry(ASKED, None),
            Self::RetryAfter(wait) => retry(ASKED, Some(wait)),
            Self::Discard => Verdict::Discard,
            Self::DeadLetter(reason) => Verdict::DeadLetter(Reason::new(&reason)),
        }
    }
}

pub(super) fn retry(reason: &str, after: Option<Duration>) -> Verdict {
    Verdict::Retry { reason: Reason::new(reason), after }
}

/// A verdict that the broker would refuse must not take the others in its call with it, so it
/// becomes a retry. The refusal comes with that.
pub(super) fn admissible(verdict: Verdict, link: &Link) -> (Verdict, Option<Error>) {
    let is_long =
        matches!(verdict, Verdict::Retry { after, .. } if after > Some(CLUSTER_LONGEST_WAIT));
    match verdict
        .check()
        .and_then(|()| if is_long { link.require(Capability::LongWaits) } else { Ok(()) })
    {
        Ok(()) => (verdict, None),
        Err(refusal) => (retry(refusal.message(), None), Some(refusal)),
    }
}
