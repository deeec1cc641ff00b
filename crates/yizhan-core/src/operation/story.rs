//! What has become of one message, and why.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Handle, Position};
use crate::{ClientName, Envelope, Failure, Filter, GroupName, Sequence, Timestamp, TopicName};

/// Where a message was found.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Place {
    /// In its topic's index.
    #[n(0)]
    Released(#[n(0)] Position),
    /// Not yet, or never.
    #[n(1)]
    Unreleased(#[n(0)] TopicName, #[n(1)] Handle),
}

/// All that the broker knows of a message but its content.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Story {
    /// Its topic.
    #[n(0)]
    pub topic: TopicName,
    /// Who sent it, unless it has been [removed](Stage::Removed).
    #[n(1)]
    pub sender: Option<ClientName>,
    /// When it was stored, unless it has been removed.
    #[n(2)]
    pub stored_at: Option<Timestamp>,
    /// How far it has come.
    #[n(3)]
    #[serde(flatten)]
    pub stage: Stage,
    /// What each of the topic's groups has made of it, once it is released.
    #[n(4)]
    pub groups: Vec<GroupStory>,
}

/// How far a message has come towards its groups.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "state", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// It is a half message that nobody has decided.
    #[n(0)]
    Undecided {
        /// The producer group that is asked about it.
        #[n(0)]
        producers: GroupName,
        /// When it is due, if it is also delayed.
        #[n(1)]
        due: Option<Timestamp>,
    },
    /// It waits for its timer.
    #[n(1)]
    Scheduled {
        /// When it is due.
        #[n(0)]
        due: Timestamp,
    },
    /// It was cancelled.
    #[n(2)]
    Cancelled {
        /// When.
        #[n(0)]
        at: Timestamp,
    },
    /// It was rolled back.
    #[n(3)]
    RolledBack {
        /// When.
        #[n(0)]
        at: Timestamp,
    },
    /// It has its place in the topic.
    #[n(4)]
    Released {
        /// Since when.
        #[n(0)]
        at: Timestamp,
        /// That place.
        #[n(1)]
        sequence: Sequence,
    },
    /// It was dropped from its topic, consumed or not, and is no longer stored.
    #[n(5)]
    Removed {
        /// Why.
        #[n(0)]
        cause: Removal,
        /// The place that it had.
        #[n(1)]
        sequence: Sequence,
    },
}

/// Why a message was dropped though it may not have been consumed. A person asked for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cbor(index_only)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Removal {
    /// The topic was purged.
    #[n(0)]
    Purge,
    /// It reached the topic's maximum age.
    #[n(1)]
    MaxAge,
    /// The topic passed its maximum size.
    #[n(2)]
    MaxBytes,
    /// The group passed its idle expiry.
    #[n(3)]
    IdleExpiry,
}

/// What one group has made of a message.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupStory {
    /// The group.
    #[n(0)]
    pub group: GroupName,
    /// Where the message stands with it.
    #[n(1)]
    #[serde(flatten)]
    pub state: GroupState,
    /// Its failed attempts, oldest first.
    #[n(2)]
    pub failures: Vec<Failure>,
    /// A filter that the message must match for `state` to hold. The state machine reads no
    /// message, so the engine [applies](Story::apply_filters) it on the way out.
    #[cbor(skip)]
    #[serde(skip)]
    #[doc(hidden)]
    pub provided: Option<Filter>,
}

/// Where a released message stands with one group.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "state", rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupState {
    /// It waits its turn.
    #[n(0)]
    Ready,
    /// It waits, because no member that could get it is connected.
    #[n(1)]
    NoConsumer,
    /// It waits, because the group is paused.
    #[n(2)]
    Paused,
    /// It waits for another message of its order key.
    #[n(3)]
    Behind {
        /// That message.
        #[n(0)]
        sequence: Sequence,
    },
    /// It waits for a retry.
    #[n(4)]
    Retrying {
        /// When that is due.
        #[n(0)]
        due: Timestamp,
    },
    /// It is kept for a member whose filter is not the group's.
    #[n(5)]
    Held,
    /// A consumer has it.
    #[n(6)]
    Leased {
        /// Which.
        #[n(0)]
        consumer: ClientName,
        /// When the lease ends unless it is renewed, as a dead consumer's will not be.
        #[n(1)]
        until: Option<Timestamp>,
    },
    /// It is a dead letter.
    #[n(7)]
    Dead,
    /// It was handled.
    #[n(8)]
    Acked {
        /// By whom.
        #[n(0)]
        consumer: ClientName,
    },
    /// It was not wanted.
    #[n(9)]
    Discarded {
        /// By whom.
        #[n(0)]
        consumer: ClientName,
    },
    /// It was a dead letter, and a person dropped it.
    #[n(10)]
    Dropped,
    /// The group's filter does not, or did not, match it.
    #[n(11)]
    FilteredOut,
    /// The group started after it, or was moved past it.
    #[n(12)]
    Skipped,
    /// It was dropped from the group's backlog.
    #[n(13)]
    Removed {
        /// Why.
        #[n(0)]
        cause: Removal,
    },
}

impl Story {
    /// Marks the message as filtered out for each group whose state depended on a match.
    #[doc(hidden)]
    pub fn apply_filters(&mut self, message: &Envelope<&[u8]>) {
        for group in &mut self.groups {
            if group.provided.take().is_some_and(|filter| !filter.matches(message)) {
                group.state = GroupState::FilteredOut;
            }
        }
    }
}
