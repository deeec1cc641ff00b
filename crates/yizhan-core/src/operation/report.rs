//! What a broker tells of its topics, groups and stored messages.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Position;
use crate::{
    ClientName, Failure, Filter, GroupName, GroupSettings, Retention, Sequence, Timestamp,
    TopicName,
};

/// A topic, as it is now.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TopicReport {
    /// Its name.
    #[n(0)]
    pub name: TopicName,
    /// How many queues its messages are spread over.
    #[n(1)]
    pub queues: u16,
    /// How many messages it retains, consumed or not.
    #[n(2)]
    pub messages: u64,
    /// The size of those messages.
    #[n(3)]
    pub bytes: u64,
    /// The sequence that its next message will get.
    #[n(4)]
    pub next_sequence: Sequence,
    /// The groups that subscribe to it.
    #[n(5)]
    pub groups: Vec<GroupName>,
    /// Committed messages that wait for their time.
    #[n(6)]
    pub scheduled: u64,
    /// Half messages that nobody has decided.
    #[n(7)]
    pub undecided: u64,
    /// How long a de-duplication key is remembered.
    #[n(8)]
    pub dedup_window_ms: u64,
    /// The limits on what it keeps.
    #[n(9)]
    #[serde(flatten)]
    pub retention: Retention,
    /// The size of all that it keeps, with what is scheduled, undecided or dead. A quota limits this.
    #[n(10)]
    pub stored_bytes: u64,
    /// Messages that its maximum age or size dropped before every group had come to them.
    #[n(11)]
    pub expired: u64,
    /// Whether a standard wiring file has declared it, so that no custom one can take it over.
    #[n(12)]
    pub standard: bool,
    /// When the oldest message that a new or rewound group can get was released.
    #[n(13)]
    pub oldest_released_at: Option<Timestamp>,
}

/// A group, as it is now.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupReport {
    /// Its name.
    #[n(0)]
    pub name: GroupName,
    /// Its settings.
    #[n(1)]
    #[serde(flatten)]
    pub settings: GroupSettings,
    /// Whether its deliveries are stopped.
    #[n(2)]
    pub paused: bool,
    /// Its progress in each of its topics.
    #[n(3)]
    pub subscriptions: Vec<SubscriptionReport>,
    /// If this is one broadcast member's own group, the group that it joined.
    #[n(4)]
    pub broadcast_of: Option<GroupName>,
}

/// A group's progress in one topic.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SubscriptionReport {
    /// The topic.
    #[n(0)]
    pub topic: TopicName,
    /// The filter in force.
    #[n(1)]
    pub filter: Filter,
    /// Matching messages that are neither finished nor dead, the leased and retrying ones included.
    #[n(2)]
    pub backlog: u64,
    /// Messages that consumers hold now.
    #[n(3)]
    pub leased: u64,
    /// Messages waiting for a retry to fall due.
    #[n(4)]
    pub retrying: u64,
    /// Messages kept for a member whose filter differs from the group's.
    #[n(5)]
    pub held: u64,
    /// Dead letters.
    #[n(6)]
    pub dead: u64,
    /// Acks so far.
    #[n(7)]
    pub acked: u64,
    /// Discards so far.
    #[n(8)]
    pub discarded: u64,
    /// The live members.
    #[n(9)]
    pub members: Vec<MemberReport>,
    /// The backlog is only an upper bound: it has messages that the filter has yet to judge.
    #[n(10)]
    pub backlog_is_at_most: bool,
    /// Messages that wait behind another of their order key.
    #[n(11)]
    pub parked: u64,
    /// Order keys that a dead letter holds.
    #[n(12)]
    pub held_keys: u64,
    /// Messages that a maximum age or size, or the group's idle expiry, dropped from the backlog.
    #[n(13)]
    pub expired: u64,
    /// When the oldest message that the group has yet to finish, or to look at, was released. A dead
    /// letter counts.
    #[n(14)]
    pub oldest_unfinished_at: Option<Timestamp>,
}

impl SubscriptionReport {
    /// The messages that it has acked or discarded.
    pub fn finished(&self) -> u64 {
        self.acked + self.discarded
    }

    /// How long its oldest unfinished message has waited. With no backlog that is a dead letter, and does not count.
    #[doc(hidden)]
    pub fn waited(&self, now: Timestamp) -> std::time::Duration {
        now.since(self.oldest_unfinished_at.filter(|_| self.backlog > 0).unwrap_or(now))
    }
}

/// A live member of a subscription.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MemberReport {
    /// What it calls itself.
    #[n(0)]
    pub name: ClientName,
    /// Its filter, if that differs from the group's, in which case it gets nothing.
    #[n(1)]
    pub conflicting_filter: Option<Filter>,
    /// Any other reason why it, or its share of the queues, gets nothing.
    #[n(2)]
    pub hindrance: Option<String>,
}

/// A stored message in a list.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Listing {
    /// Where it is.
    #[n(0)]
    pub position: Position,
    /// The queue that it was put in.
    #[n(1)]
    pub queue: u16,
    /// When it was stored.
    #[n(2)]
    pub stored_at: Timestamp,
    /// For a dead letter, its failed attempts.
    #[n(3)]
    pub failures: Vec<Failure>,
    /// Its stored bytes are damaged or unreadable, so the answer's messages leave it out.
    #[n(4)]
    pub damaged: bool,
    /// In a list of what has failed, when it is to be retried, unless it is dead.
    #[n(5)]
    pub retry_at: Option<Timestamp>,
}
