//! What the log remembers. Only a record changes it, and no decision is made here.
//!
//! A checkpoint stores it as it is, so the `#[n(..)]` numbers in this folder are the stored format:
//! add new ones, and never change or reuse one.

mod applying;
mod dedup;
mod finishes;
mod history;
mod holdings;
mod keys;
mod leases;
mod record;
mod salvage;
mod side_queues;
mod storing;
mod subscription;
mod topic;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use dedup::DedupHash;
use dedup::{Claim, Dedup};
pub(crate) use finishes::Finish;
use finishes::Finishes;
use history::{Failures, History};
pub(crate) use holdings::Holdings;
use keys::Keys;
pub(crate) use leases::{LeaseRun, Leases};
use minicbor::{Decode, Encode};
pub(crate) use record::*;
pub(crate) use side_queues::{SideQueues, retry_member};
pub(crate) use subscription::{Footing, Subscription};
pub(crate) use topic::{Numbered, QueueView, Topic, TopicId, Unreleased, Wait};
use topics::Topics;
use yizhan_core::{
    GroupName, GroupSettings, MemberId, Result, Sequence, SessionId, Timestamp, TopicName,
    operation::Reply,
};

use crate::{
    address::Address,
    paged::{Lookup, Mention, PageSet, Pages, Table, Visit},
};

/// Names a (group, topic) pair. No number is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct SubscriptionId(#[n(0)] u64);

#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Ledger {
    #[n(0)]
    pub topics: Topics,
    #[n(1)]
    pub groups: BTreeMap<GroupName, Group>,
    /// Each broadcast member's own group.
    #[n(2)]
    pub broadcasts: BTreeMap<MemberId, GroupName>,
    #[n(3)]
    pub subscriptions: BTreeMap<SubscriptionId, Subscription>,
    #[n(4)]
    pub leases: Leases,
    #[n(5)]
    pub common: Common,
    /// The soonest timer of each topic and subscription that has one.
    #[cbor(skip)]
    pub agenda: BTreeSet<(Timestamp, Timers)>,
    /// The groups that have side queues, so that deleting a group need not look at all the others.
    #[cbor(skip)]
    with_sides: BTreeSet<GroupName>,
    #[n(6)]
    pub sessions: BTreeMap<SessionId, Session>,
    #[n(7)]
    pub next_topic: TopicId,
    #[n(8)]
    pub next_subscription: SubscriptionId,
    /// Where a new topic's sequences start.
    #[n(9)]
    first_sequence: Sequence,
    /// Where each queue's offsets start.
    #[n(10)]
    #[cbor(default)]
    pub first_offset: u64,
    /// The name by which bridges know it, once one has come.
    #[n(11)]
    pub identity: Option<String>,
}

/// What all topics share.
#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Common {
    #[n(0)]
    pub holdings: Holdings,
    #[n(1)]
    pub undecided: Table<Address, TopicId>,
    /// Finds the messages that may yet be released, by id or key. It is kept apart from `past` so
    /// that a cancel costs no more for a long backlog.
    #[n(2)]
    pub waiting: Lookup,
    /// Finds those that have been released or withdrawn.
    #[n(3)]
    pub past: Lookup,
    /// Finds the claims on de-duplication keys.
    #[n(4)]
    pub claimed: Lookup,
}

#[derive(Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Group {
    #[n(0)]
    pub settings: GroupSettings,
    #[n(1)]
    pub paused: bool,
    /// For a broadcast member's own group, the group that it joined, and the member.
    #[n(2)]
    pub broadcast: Option<(GroupName, MemberId)>,
    #[n(3)]
    pub subscriptions: BTreeMap<TopicName, SubscriptionId>,
    /// Since when it has had no member. It is kept only for a group that can idle out.
    #[n(4)]
    pub idle_since: Option<Timestamp>,
    /// The topics that its declared broadcast consumers read, each with a subscription of its own.
    #[n(5)]
    #[cbor(default)]
    pub broadcast_topics: BTreeSet<TopicName>,
    #[n(6)]
    pub side: Option<Box<SideQueues>>,
}

/// Whose timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timers {
    Retries(SubscriptionId),
    Releases(TopicId),
}

/// What is needed to answer a client's resend as its first try was answered.
#[derive(Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Session {
    #[n(0)]
    pub answered_through: u64,
    #[n(1)]
    pub answers: BTreeMap<u64, Result<Reply>>,
}

impl Ledger {
    pub fn new(pages: &Pages) -> Self {
        let [waiting, past, claimed] = [(); 3].map(|()| Lookup::new(pages));
        let (holdings, undecided) = (Holdings::new(pages), Table::new(pages));
        Self {
            topics: Topics::default(),
            groups: BTreeMap::new(),
            broadcasts: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            leases: Leases::default(),
            common: Common { holdings, undecided, waiting, past, claimed },
            agenda: BTreeSet::new(),
            with_sides: BTreeSet::new(),
            sessions: BTreeMap::new(),
            next_topic: TopicId::default(),
            next_subscription: SubscriptionId::default(),
            first_sequence: Sequence(0),
            first_offset: 0,
            identity: None,
        }
    }

    pub fn pages(&self) -> &Pages {
        self.common.undecided.pages()
    }

    pub fn tables(&mut self, visit: Visit) {
        self.topics.iter_mut().for_each(|topic| topic.tables(visit));
        self.subscriptions.values_mut().for_each(|subscription| subscription.tables(visit));
        self.common.tables(visit);
        self.side_tables(visit);
    }

    /// The pages that its tables reach.
    pub fn pages_reached(&mut self) -> PageSet {
        let mut reached = PageSet::new();
        self.tables(&mut |table| table.numbers(&mut |number| _ = reached.insert(number)));
        reached
    }

    fn side_tables(&mut self, visit: Visit) {
        self.change_sides(|side| side.tables(visit));
    }

    /// Puts all that has changed into frozen pages, after which the ledger can be encoded.
    pub fn freeze(&mut self) {
        self.topics.iter_mut().for_each(|topic| topic.index.file());
        self.common.lookups().into_iter().for_each(Lookup::file);
        self.tables(&mut |table| table.freeze());
    }

    /// Fills in what is not stored, in a ledger that has just been decoded.
    pub fn thawed(mut self) -> Self {
        let releases = self.topics.iter().map(|t| (t.timers.next_due(), Timers::Releases(t.id)));
        let retries =
            self.subscriptions.values().map(|s| (s.retries.next_due(), Timers::Retries(s.id)));
        self.agenda =
            releases.chain(retries).filter_map(|(due, timers)| Some((due?, timers))).collect();
        let with_sides = self.groups.iter().filter(|(_, group)| group.side.is_some());
        self.with_sides = with_sides.map(|(name, _)| name.clone()).collect();
        self
    }

    /// The topic of a mention, unless it has been deleted.
    pub fn topic_mentioned(&self, mention: &Mention) -> Option<&Topic> {
        living(&self.topics, mention)
    }

    /// Does one step of dropping stale mentions, and says whether there are more. It changes
    /// nothing that a search can find, so it needs no record.
    pub fn tidy_lookups(&mut self, turn: &mut usize) -> bool {
        let topic = |mention: &Mention| living(&self.topics, mention);
        let Common { waiting, past, claimed, .. } = &mut self.common;
        let has_claim = |topic: &Topic, place| topic.dedup.claims.contains(Address(place));
        let more = match turn {
            0 => waiting.tidy(|m| topic(m).is_some_and(|topic| topic.waiting_at(m).is_some())),
            1 => past.tidy(|m| topic(m).is_some_and(|topic| topic.knows(m))),
            _ => claimed.tidy(|m| topic(m).is_some_and(|topic| has_claim(topic, m.place))),
        };
        *turn = (*turn + usize::from(!more)) % 3;
        more || *turn > 0
    }

    /// A group's subscription to a topic.
    pub fn subscription_id(&self, group: &GroupName, topic: &TopicName) -> Option<SubscriptionId> {
        self.groups.get(group)?.subscriptions.get(topic).copied()
    }

    /// The topic that a subscription reads.
    pub fn topic_of(&self, subscription: &Subscription) -> &Topic {
        &self.topics[subscription.topic]
    }

    pub fn subscriptions_of(&self, topic: &Topic) -> impl Iterator<Item = &Subscription> {
        topic.subscriptions.iter().map(|id| &self.subscriptions[id])
    }

    /// The group whose settings a group follows: itself, or the one that its broadcast member joined.
    pub fn rules_of<'a>(&'a self, name: &'a GroupName) -> (&'a GroupName, &'a Group) {
        let own = &self.groups[name];
        let joined = own.broadcast.as_ref().and_then(|(name, _)| self.groups.get_key_value(name));
        joined.unwrap_or((name, own))
    }

    pub fn is_paused(&self, name: &GroupName) -> bool {
        self.groups[name].paused || self.rules_of(name).1.paused
    }

    /// A group's subscriptions, and those of its broadcast members.
    pub fn subscriptions_under(&self, name: &GroupName) -> Vec<SubscriptionId> {
        let joined_it =
            |own: &&Group| own.broadcast.as_ref().is_some_and(|(joined, _)| joined == name);
        let members = self.broadcasts.values().map(|own| &self.groups[own]).filter(joined_it);
        let groups = self.groups.get(name).into_iter().chain(members);
        groups.flat_map(|group| group.subscriptions.values().copied()).collect()
    }
}

impl Common {
    pub fn tables(&mut self, visit: Visit) {
        self.holdings.tables(visit);
        visit(&mut self.undecided);
        self.lookups().into_iter().for_each(|lookup| lookup.tables(visit));
    }

    /// A topic's undecided half messages, oldest first.
    pub fn undecided_of(&self, topic: TopicId) -> impl Iterator<Item = Address> {
        let own = self.undecided.range(..).filter(move |(_, of)| *of == topic);
        own.map(|(address, _)| address)
    }

    fn lookups(&mut self) -> [&mut Lookup; 3] {
        [&mut self.waiting, &mut self.past, &mut self.claimed]
    }
}

fn living<'a>(topics: &'a Topics, mention: &Mention) -> Option<&'a Topic> {
    topics.get(TopicId(mention.topic)).filter(|topic| !topic.deleted)
}
