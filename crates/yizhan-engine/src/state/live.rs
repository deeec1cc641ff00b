//! What is true only while the engine runs: who is connected, and what they wait for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use yizhan_core::{
    ClientName, Filter, GroupName, MemberId, Receipt, SessionId, Timestamp,
    operation::{OwnTerm, Pull, Queue, Reading},
    rights::Pass,
};

use super::{
    ConnectionId,
    alarms::Alarms,
    ledger::{KeptAnswer, SubscriptionId, TopicId},
    tally::Tally,
    verdicts::Verdicts,
};
use crate::{Durations, address::Address, paged::Mention};

#[derive(Default)]
pub(super) struct Live {
    pub clients: BTreeMap<ConnectionId, Client>,
    /// Refusals that changed nothing. They reach the log with the session's next change, so that
    /// refusing sends takes no space from a full disk.
    pub unlogged: BTreeMap<SessionId, Vec<KeptAnswer>>,
    pub members: BTreeMap<MemberId, Member>,
    /// The same, by group. A broadcast member is under its own, and under the one that it joined.
    pub rosters: BTreeSet<(GroupName, MemberId)>,
    pub audiences: BTreeMap<SubscriptionId, Audience>,
    pub alarms: Alarms,
    /// Subscriptions that may now have both a message and a poll for it.
    pub stirred: BTreeSet<SubscriptionId>,
    pub on_trial: BTreeSet<SubscriptionId>,
    /// For each group with a rate limit, until when its deliveries so far have used the rate up.
    pub paid_until: BTreeMap<GroupName, Duration>,
    pub producers: BTreeMap<ProducersId, Producers>,
    pub checks: BTreeMap<Address, Check>,
    /// Members with a poll that is out of time, but must first see the end of a search.
    pub overdue: BTreeSet<MemberId>,
    /// The pulls that wait, each numbered in the order that they came.
    pub pulls: BTreeMap<(Awaited, u64), WaitingPull>,
    pub pulls_made: u64,
    /// When each queue lock was last renewed.
    pub locked_at: BTreeMap<(GroupName, Queue), Duration>,
    /// When all leases and locks last got a fresh term.
    pub terms_began: Duration,
    /// Counts grants, to tell which subscription has waited longest.
    pub grants: u64,
    /// No receipt below this is given out.
    pub least_receipt: Receipt,
    /// The uptime at which the engine opened.
    pub started: Duration,
    pub tidying: Tidied,
    pub timer_lateness: Durations,
    /// While the disk is full of what must be kept, what a send is told.
    pub full: Option<String>,
    /// How far each call that is taking several turns has come.
    pub progress: BTreeMap<ConnectionId, Progress>,
}

impl Live {
    /// Any one of a group's members.
    pub fn member_of(&self, group: &GroupName) -> Option<&Member> {
        let (first, id) = self.rosters.range((group.clone(), MemberId([0; 16]))..).next()?;
        self.members.get(id).filter(|_| first == group)
    }

    pub fn has_members(&self, id: SubscriptionId) -> bool {
        self.audiences.get(&id).is_some_and(|audience| !audience.members.is_empty())
    }
}

/// How far a round of tidying has come.
#[derive(Default)]
pub(super) struct Tidied {
    pub topic: TopicId,
    pub lookup: usize,
    /// Whether any topic has more to do.
    pub any: bool,
}

#[derive(Default)]
pub(super) struct Progress {
    pub stage: usize,
    pub from: u64,
    /// What a search has found so far.
    pub found: Vec<Mention>,
    /// What a change by id or key has still to do, the oldest last, or `None` before it has begun.
    pub left: Option<Vec<Mention>>,
    pub count: u64,
    pub last: Option<Address>,
    pub began: Option<Timestamp>,
    /// The last timer that a list has looked at.
    pub timer: Option<(Timestamp, Address)>,
}

pub(super) struct Client {
    /// `None` for a client that never resends.
    pub session: Option<SessionId>,
    pub pass: Option<Arc<Pass>>,
    pub members: BTreeSet<MemberId>,
}

pub(super) struct Member {
    pub connection: ConnectionId,
    pub name: ClientName,
    pub group: GroupName,
    pub lease: Duration,
    /// Whether a custom wiring file declares it.
    pub custom: bool,
    /// How it reads by offset, if it does.
    pub reading: Option<Reading>,
    /// Why a filter that it asked for could not be stated.
    pub fault: Option<String>,
    /// The filter that it stated for each subscription, or `None` to go with the group's.
    pub filters: BTreeMap<SubscriptionId, Option<Filter>>,
    pub polls: VecDeque<Poll>,
    /// The last suspect that it was leased with a term of its own, which is renewed.
    pub suspect: Option<Receipt>,
}

impl Member {
    /// The member's filter for a subscription, if it is not the one in force.
    pub fn conflict(&self, subscription: SubscriptionId, in_force: &Filter) -> Option<&Filter> {
        self.filters.get(&subscription)?.as_ref().filter(|stated| *stated != in_force)
    }
}

pub(super) struct Poll {
    pub number: u64,
    pub max: usize,
    pub deadline: Duration,
    /// That of the leases which answer it, if it is not their member's.
    pub term: Option<OwnTerm>,
    /// It asks only whether there is anything now.
    pub is_probe: bool,
}

/// What a pull waits for a change in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    Subscription(SubscriptionId),
    /// Any of a group's subscriptions.
    Group(u64),
}

impl Awaited {
    pub fn group(name: &GroupName) -> Self {
        Self::Group(xxhash_rust::xxh3::xxh3_64(name.as_str().as_bytes()))
    }
}

pub(super) struct WaitingPull {
    pub connection: ConnectionId,
    pub number: u64,
    pub member: MemberId,
    /// Its offset moves on over what it has no use for.
    pub pull: Pull,
    pub deadline: Duration,
}

/// The live side of one subscription.
#[derive(Default)]
pub(super) struct Audience {
    /// The member at the front is served next.
    pub members: VecDeque<MemberId>,
    /// How many of them read by offset.
    pub by_offset: usize,
    /// How many members state each filter.
    pub filters: BTreeMap<Option<Filter>, usize>,
    /// Until when a filter that has no member still counts as having one.
    pub grace: BTreeMap<Filter, Duration>,
    pub last_grant: u64,
    /// Retries and fresh messages take turns to go first, so that neither starves the other.
    pub fresh_first: bool,
    pub tally: Tally,
    /// For each queue, of what its commits have passed ahead of the cursor.
    pub committed: Vec<Tally>,
    pub verdicts: Verdicts,
}

/// A producer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProducersId(u128);

impl ProducersId {
    pub fn of(name: &GroupName) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(name.as_str().as_bytes()))
    }
}

/// A producer group's members that wait to be asked, and what is to be asked when.
#[derive(Default)]
pub(super) struct Producers {
    pub polls: VecDeque<(ConnectionId, Poll)>,
    pub agenda: BTreeSet<(Duration, Address)>,
}

/// The asking about one half message.
pub(super) struct Check {
    pub next_at: Duration,
    pub count: u32,
}
