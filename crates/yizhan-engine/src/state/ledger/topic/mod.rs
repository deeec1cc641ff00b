//! A topic: its released messages, and those that have an address and no sequence yet.
//!
//! A message is released once it is committed and due. Until then it blocks nothing.

mod addressees;
mod numbering;
mod recounting;
mod tidying;
mod unreleased;

use std::collections::{BTreeMap, BTreeSet};

use addressees::Addressees;
use minicbor::{Decode, Encode};
use numbering::Numbering;
pub(crate) use numbering::{Numbered, QueueView};
pub(crate) use unreleased::{Unreleased, Wait};
use yizhan_core::{
    Retention, Sequence, Timestamp, TopicName,
    operation::{Mark, Removal},
};

use super::{Common, Dedup, SubscriptionId, TopicRecord};
use crate::{
    address::Address,
    paged::{Mention, Pages, Schedule, Spans, Table, Value, Visit},
    state::{Entry, hashes::Term, index::Index},
};

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct TopicId(#[n(0)] pub u64);

#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Topic {
    #[n(0)]
    pub id: TopicId,
    #[n(1)]
    pub name: TopicName,
    #[n(2)]
    pub index: Index,
    /// The oldest message that a new or rewound group can get. It only rises, and is never above
    /// a cursor. The index's start follows it.
    #[n(3)]
    pub floor: Sequence,
    /// When the message at the floor was released, if there is one.
    #[n(4)]
    pub oldest: Option<Timestamp>,
    /// The size of the messages from the floor on.
    #[n(5)]
    pub bytes: u64,
    /// The size of all the messages that it holds.
    #[n(6)]
    pub stored_bytes: u64,
    #[n(7)]
    pub queues: u16,
    /// Order keys are spread over the queues that the topic was made with, so that none moves.
    #[n(8)]
    pub(super) keyed_queues: u16,
    #[n(9)]
    pub last_queue: Option<u16>,
    #[n(10)]
    pub subscriptions: BTreeSet<SubscriptionId>,
    /// Whether its latest subscription was a broadcast member's, which goes when the member does.
    #[n(11)]
    pub read_by_broadcast: bool,
    #[n(12)]
    pub unreleased: Table<Address, Unreleased>,
    #[n(13)]
    pub timers: Schedule<Address>,
    /// They stay for a while, so that they can be explained and a late commit can be refused.
    #[n(14)]
    pub withdrawn: Table<(Timestamp, Address)>,
    #[n(15)]
    pub undecided: u64,
    #[n(16)]
    pub dedup: Dedup,
    #[n(17)]
    pub retention: Retention,
    /// The latest messages that went though they may not have been consumed, and why.
    #[n(18)]
    pub removals: Spans<Sequence, Removal>,
    /// How many went by the limits of its retention.
    #[n(19)]
    pub expired: u64,
    /// Where there are pinned entries that may no longer be needed.
    #[n(20)]
    pub loose: Spans<Sequence>,
    #[n(21)]
    pub deleted: bool,
    /// Whether it is a product's own, which no custom wiring file can take over.
    #[n(22)]
    #[cbor(default)]
    pub standard: bool,
    #[n(23)]
    pub made_at: Option<Timestamp>,
    #[n(24)]
    pub numbering: Option<Box<Numbering>>,
    /// How far bridges have come with it.
    #[n(25)]
    #[cbor(default)]
    pub bookmarks: BTreeMap<String, String>,
    #[n(26)]
    addressees: Option<Box<Addressees>>,
}

impl Value for TopicId {}
impl Value for Option<TopicId> {}
impl Value for Removal {}

impl Topic {
    pub(super) fn new(
        (id, name): (TopicId, TopicName),
        queues: u16,
        first: Sequence,
        pages: &Pages,
    ) -> Self {
        Self {
            id,
            name,
            index: Index::new(first, pages),
            floor: first,
            oldest: None,
            bytes: 0,
            stored_bytes: 0,
            queues,
            keyed_queues: queues,
            last_queue: None,
            subscriptions: BTreeSet::new(),
            read_by_broadcast: false,
            unreleased: Table::new(pages),
            timers: Schedule::new(pages),
            withdrawn: Table::new(pages),
            undecided: 0,
            dedup: Dedup::new(pages),
            retention: Retention::default(),
            removals: Spans::new(pages),
            expired: 0,
            loose: Spans::new(pages),
            deleted: false,
            standard: false,
            made_at: None,
            numbering: None,
            bookmarks: BTreeMap::new(),
            addressees: None,
        }
    }

    pub fn tables(&mut self, visit: Visit) {
        self.index.tables(visit);
        visit(&mut self.unreleased);
        self.timers.tables(visit);
        visit(&mut self.withdrawn);
        visit(&mut self.dedup.claims);
        self.removals.tables(visit);
        self.loose.tables(visit);
        self.numbering.iter_mut().for_each(|numbering| numbering.tables(visit));
        self.addressees.iter_mut().for_each(|addressees| addressees.tables(visit));
    }

    /// One of its queues, once its messages have offsets.
    pub fn queue(&self, queue: u16) -> Option<QueueView<'_>> {
        let numbering = self.numbering.as_deref().filter(|numbering| numbering.behind.is_none())?;
        Some(QueueView { numbering, index: &self.index, floor: self.floor, queue })
    }

    /// Its released message that has a mark.
    pub fn marked(&self, mark: Mark) -> Option<Sequence> {
        let mut sequences =
            self.index.stretches().filter_map(|start| mark.sequence_in(self.id.0, start));
        sequences.find(|sequence| self.index.entry(*sequence).is_some())
    }

    /// Applies the records that concern the topic alone.
    pub(super) fn apply(&mut self, record: TopicRecord, common: &mut Common) -> Option<()> {
        match record {
            TopicRecord::QueuesGrown(queues) => self.queues = queues,
            TopicRecord::DedupWindowSet(window) => self.dedup.window = window,
            TopicRecord::RetentionSet(retention) => self.retention = retention,
            TopicRecord::StandardSet(standard) => self.standard = standard,
            TopicRecord::Bookmarked(name, text) => drop(self.bookmarks.insert(name, text)),
            TopicRecord::Addressed(sequence, id) => self.address(sequence, id),
            TopicRecord::Numbered { to, first, stride } => {
                let new =
                    || Numbering::new(first, stride, &self.index, self.unreleased.pages()).into();
                self.numbering.get_or_insert_with(new).catch_up(to, &self.index)?;
            }
            TopicRecord::Released(at, addresses) => {
                for Unreleased { entry, terms, .. } in self.take_unreleased(&addresses, common)? {
                    self.release(Entry { released_at: at, ..entry }, terms.into_iter(), common);
                }
            }
            TopicRecord::Committed(at, address) => {
                let timer = |wait: &Wait| Wait::Timer(wait.due().map_or(at, |due| due.max(at)));
                self.set_waits(&[address], timer, common)?;
                self.dedup.decide(address, at, false);
            }
            TopicRecord::RolledBack(at, address) => {
                self.set_waits(&[address], |_| Wait::RolledBack(at), common)?;
            }
            TopicRecord::Cancelled(at, addresses) => {
                self.set_waits(&addresses, |_| Wait::Cancelled(at), common)?;
            }
            TopicRecord::Rescheduled(due, addresses) => {
                let moved = |wait: &Wait| match wait {
                    Wait::Decision(check_back, _) => Wait::Decision(check_back.clone(), Some(due)),
                    _ => Wait::Timer(due),
                };
                self.set_waits(&addresses, moved, common)?;
            }
            TopicRecord::FloorRaised(to, removal) => self.raise_floor(to, removal)?,
            TopicRecord::Created { .. } | TopicRecord::Purged | TopicRecord::Deleted => {
                return None;
            }
        }
        Some(())
    }

    pub(super) fn release(
        &mut self,
        entry: Entry,
        terms: impl Iterator<Item = Term>,
        common: &mut Common,
    ) {
        self.bytes += u64::from(entry.size);
        self.oldest.get_or_insert(entry.released_at);
        let place = self.index.release(entry).0;
        if let Some(numbering) =
            self.numbering.as_mut().filter(|numbering| numbering.behind.is_none())
        {
            numbering.add(Sequence(place), entry.queue);
        }
        terms.for_each(|term| common.past.add(Mention { hash: term.0, topic: self.id.0, place }));
    }
}
