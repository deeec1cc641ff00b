//! What a member says to its broker, and hears back.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{Reading, RewindTo};
use crate::{
    ClientName, Filter, GroupChange, GroupName, MemberId, Reason, Receipt, Result, Span, Timestamp,
    TopicName, limits,
};

/// A consumer's request to be a live member of a group. It is repeated on each new connection.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Join {
    /// Who joins.
    #[n(0)]
    pub member: MemberId,
    /// What people see it called.
    #[n(1)]
    pub name: ClientName,
    /// The group, which is made if it is missing.
    #[n(2)]
    pub group: GroupName,
    /// The topics, each with the filter that the member states, or `None` for the group's.
    #[n(3)]
    pub topics: Vec<(TopicName, Option<Filter>)>,
    /// The settings that the member states for its group.
    #[n(4)]
    pub settings: GroupChange,
    /// How long the member's leases last without a renewal.
    #[n(5)]
    pub lease: Duration,
    /// The member has seen no receipt from this one on. Such leases were granted in an answer
    /// that got lost, and are handed back.
    #[n(6)]
    pub unseen_from: Receipt,
    /// Where a subscription starts if this makes it.
    #[n(7)]
    pub start: RewindTo,
    /// Whether the member gets every message itself, under the group's settings, and shares none.
    #[n(8)]
    pub broadcast: bool,
    /// Whether a custom wiring file declares it, so that it can't read a standard topic.
    #[n(9)]
    pub custom: bool,
    /// How it reads by offset, if it does that and takes no leases. Its beginning replaces `start`.
    #[n(10)]
    pub reading: Option<Reading>,
    /// Why a filter that it asked for is not stated. Reports show it, for a client that would not.
    #[n(11)]
    pub fault: Option<String>,
    /// Whether it starts as [`Beginning::Newest`](super::Beginning::Newest) does, in place of `start`.
    #[n(12)]
    pub skips_old: bool,
    /// Whether its filters only make subscriptions. It is then refused if one is not the group's.
    #[n(13)]
    pub defers: bool,
}

impl Join {
    /// A member that shares a group's messages by leases, states no settings, and starts at the oldest.
    pub fn new(
        member: MemberId,
        name: ClientName,
        group: GroupName,
        topics: Vec<(TopicName, Option<Filter>)>,
        lease: Duration,
    ) -> Self {
        Self {
            member,
            name,
            group,
            topics,
            settings: GroupChange::default(),
            lease,
            unseen_from: Receipt(0),
            start: RewindTo::Start,
            broadcast: false,
            custom: false,
            reading: None,
            fault: None,
            skips_old: false,
            defers: false,
        }
    }
}

/// The term of one poll's leases. Their member's renewals and its leaving do not touch it, and when
/// it runs out, it is as if a member that held only them had fallen silent.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct OwnTerm {
    /// How long it is.
    #[n(0)]
    pub length: Duration,
    /// Whether it is extended while the consumer lives. Its end then means a crash, so the member
    /// gets one suspect at a time. For any other it is an everyday way to fail.
    #[n(1)]
    pub is_renewed: bool,
}

/// Where a member stands.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Standing {
    /// The member holds no lease below this receipt.
    #[n(0)]
    pub holds_from: Receipt,
    /// The topics that it gets nothing from.
    #[n(1)]
    pub conflicts: Vec<FilterConflict>,
    /// Why it gets nothing from any others.
    #[n(2)]
    pub hindrances: Vec<String>,
}

impl Standing {
    /// Each reason why the member gets nothing from some topic, for a log.
    pub fn reasons<'a>(&'a self, group: &'a GroupName) -> impl Iterator<Item = String> + 'a {
        let conflicts = self.conflicts.iter().map(move |FilterConflict { topic, group_filter, member_filter }| {
            format!(
                "this consumer's filter on {topic} is {member_filter}, and that of its group {group} is \
                 {group_filter}; it gets nothing until no member has had the group's for 30 s, or \
                 `yizhan group set` changes that"
            )
        });
        conflicts.chain(self.hindrances.iter().cloned())
    }
}

/// A member's filter differs from its group's, so the member gets nothing from the topic.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FilterConflict {
    /// The topic.
    #[n(0)]
    pub topic: TopicName,
    /// The filter in force.
    #[n(1)]
    pub group_filter: Filter,
    /// The filter that the member stated.
    #[n(2)]
    pub member_filter: Filter,
}

/// Messages of one topic, newly leased to a member.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Grant {
    /// Their topic.
    #[n(0)]
    pub topic: TopicName,
    /// One receipt for each of the answer's messages, in order.
    #[n(1)]
    pub runs: Vec<LeaseRun>,
}

impl Grant {
    /// Each message's receipt and past, in the order of the messages.
    pub fn leases(&self) -> impl Iterator<Item = (Receipt, Past)> {
        self.runs.iter().flat_map(|run| run.receipts.iter().map(|receipt| (receipt, run.past)))
    }
}

/// Consecutive leases whose messages have the same past.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct LeaseRun {
    /// The receipts.
    #[n(0)]
    pub receipts: Span<Receipt>,
    /// What the messages have in common.
    #[n(1)]
    pub past: Past,
}

/// What happened to a message before a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Past {
    /// When it was stored.
    #[n(0)]
    pub stored_at: Timestamp,
    /// Which attempt this delivery is, from 1.
    #[n(1)]
    pub attempt: u32,
    /// Whether a handler may have seen it.
    #[n(2)]
    pub resend: bool,
}

/// The end of some leases.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Settlement {
    /// Which leases.
    #[n(0)]
    pub receipts: Span<Receipt>,
    /// What becomes of their messages.
    #[n(1)]
    pub verdict: Verdict,
}

impl Settlement {
    /// Adds it to a list, as part of the last one if it follows on from that.
    #[inline]
    pub fn append_to(self, settlements: &mut Vec<Self>) {
        let last = settlements.last_mut().filter(|last| last.verdict == self.verdict);
        if !last.is_some_and(|last| last.receipts.absorb(self.receipts)) {
            settlements.push(self);
        }
    }
}

/// What a consumer wants done with a message.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Verdict {
    /// It was handled.
    #[n(0)]
    Ack,
    /// It is not wanted.
    #[n(1)]
    Discard,
    /// The attempt failed.
    #[n(2)]
    Retry {
        /// Why.
        #[n(0)]
        reason: Reason,
        /// A wait to use in place of the ladder's.
        #[n(1)]
        after: Option<Duration>,
    },
    /// It can never succeed.
    #[n(3)]
    DeadLetter(#[n(0)] Reason),
    /// It was not attempted.
    #[n(4)]
    HandBack {
        /// Whether the consumer's own code had it, so that its next delivery is a resend.
        #[n(0)]
        seen: bool,
    },
    /// The leases go on under the same receipts, with a term of their own from now.
    #[n(5)]
    Extend(#[n(0)] Duration),
}

impl Verdict {
    /// Refuses a wait that is past the limit.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Retry { after: Some(wait), .. } => limits::check_delay("a retry's wait", *wait),
            Self::Extend(term) => limits::check_delay("a lease", *term),
            _ => Ok(()),
        }
    }
}
