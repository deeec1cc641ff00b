//! The two queues that a group has of its own for readers by offset, and its queue locks.
//! Neither queue holds a copy of a message.

use std::collections::{BTreeMap, VecDeque};

use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_128;
use yizhan_core::{
    GroupName, MemberId, Receipt, Sequence, Span, Timestamp,
    operation::{Queue, Source},
};

use super::{Ending, Ledger, SideRecord, SubscriptionId};
use crate::paged::{Pages, Table, Value, Visit};

/// How far offsets at least jump when they are given out afresh.
const OFFSET_JUMP: u64 = 1 << 40;

type Letter = (SubscriptionId, Sequence);

#[derive(Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct SideQueues {
    /// The retries that have been pulled and not committed. Each is a lease, and a commit acks it.
    #[n(0)]
    pub offered: VecDeque<Receipt>,
    /// How many have been committed before those.
    #[n(1)]
    pub retries_committed: u64,
    /// There is none until someone reads it.
    #[n(2)]
    pub dead: Option<DeadQueue>,
    #[n(3)]
    pub locks: BTreeMap<Queue, MemberId>,
}

/// The dead letters, in the order that they died.
#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct DeadQueue {
    #[n(0)]
    pub letters: Table<u64, Letter>,
    #[n(1)]
    offsets: Table<Letter, u64>,
    #[n(2)]
    pub end: u64,
    /// The offset that each group that reads it has committed.
    #[n(3)]
    pub readers: BTreeMap<GroupName, u64>,
}

impl Value for Letter {}
impl Value for u64 {}

/// Who holds the leases of a group's retry queue.
pub(crate) fn retry_member(group: &GroupName) -> MemberId {
    MemberId(xxh3_128(group.as_str().as_bytes()).to_le_bytes())
}

impl SideQueues {
    pub fn tables(&mut self, visit: Visit) {
        if let Some(dead) = &mut self.dead {
            visit(&mut dead.letters);
            visit(&mut dead.offsets);
        }
    }
}

impl DeadQueue {
    pub(super) fn add(&mut self, letter: Letter) {
        self.letters.insert(self.end, letter);
        self.offsets.insert(letter, self.end);
        self.end += 1;
    }

    pub(super) fn remove(&mut self, id: SubscriptionId, sequences: std::ops::Range<Sequence>) {
        self.offsets.drain((id, sequences.start)..(id, sequences.end), |_, offset| {
            _ = self.letters.remove(offset)
        });
    }
}

impl Ledger {
    pub(super) fn apply_to_side(&mut self, name: &GroupName, record: SideRecord) -> Option<()> {
        let (pages, group) = (self.pages().clone(), self.groups.get_mut(name)?);
        if group.side.is_none() {
            self.with_sides.insert(name.clone());
        }
        let side = group.side.get_or_insert_default();
        match record {
            SideRecord::Offered(receipts) => side.offered.extend(receipts.iter()),
            SideRecord::RetriesCommitted(count) => {
                side.offered
                    .drain(..Some(count as usize).filter(|count| *count <= side.offered.len())?);
                side.retries_committed += count;
            }
            SideRecord::DeadListed => {
                let (letters, offsets) = (Table::new(&pages), Table::new(&pages));
                let mut dead = DeadQueue {
                    letters,
                    offsets,
                    end: self.first_offset,
                    readers: BTreeMap::new(),
                };
                for id in group.subscriptions.values() {
                    self.subscriptions
                        .get(id)?
                        .dead
                        .keys(..)
                        .for_each(|sequence| dead.add((*id, sequence)));
                }
                side.dead = Some(dead);
            }
            SideRecord::DeadRead(reader, offset) => {
                _ = side.dead.as_mut()?.readers.insert(reader, offset)
            }
            SideRecord::Locked(queue, Some(member)) => _ = side.locks.insert(queue, member),
            SideRecord::Locked(queue, None) => _ = side.locks.remove(&queue),
        }
        Some(())
    }

    /// Drops every group's locks on queues that are gone.
    pub(super) fn forget_locks_on(&mut self, source: &Source) {
        self.change_sides(|side| side.locks.retain(|queue, _| queue.source != *source));
    }

    /// Drops a deleted group's places in the dead letters of others.
    pub(super) fn forget_reader(&mut self, reader: &GroupName) {
        self.change_sides(|side| {
            side.dead.iter_mut().for_each(|dead| _ = dead.readers.remove(reader))
        });
    }

    pub(super) fn change_sides(&mut self, mut change: impl FnMut(&mut SideQueues)) {
        for name in &self.with_sides {
            if let Some(side) = self.groups.get_mut(name).and_then(|group| group.side.as_mut()) {
                change(side);
            }
        }
    }

    /// The queue that lists a subscription's dead letters, if anyone has read it.
    pub(super) fn dead_queue_of(&mut self, id: SubscriptionId) -> Option<&mut DeadQueue> {
        self.groups.get_mut(&self.subscriptions.get(&id)?.group)?.side.as_mut()?.dead.as_mut()
    }

    /// After a restore or a repair, clients hold offsets from a past that this ledger did not have.
    /// So no old offset names anything any more, and each reader is told its place again.
    /// The pages of what it drops are the caller's to give up.
    pub(super) fn forget_offsets(&mut self, now: Timestamp) {
        self.first_offset = (self.first_offset + OFFSET_JUMP).max(now.as_micros());
        self.topics.iter_mut().for_each(|topic| topic.numbering = None);
        self.subscriptions.values_mut().for_each(|subscription| subscription.unseat());
        self.change_sides(|side| {
            *side = SideQueues { locks: std::mem::take(&mut side.locks), ..SideQueues::default() };
        });
    }

    /// Makes the retries that had offsets due again.
    pub(super) fn take_retries_back(&mut self) -> Option<()> {
        let members = self
            .groups
            .iter()
            .filter(|(_, group)| group.side.is_some())
            .map(|(name, _)| retry_member(name));
        let held: Vec<Span<Receipt>> =
            members.flat_map(|member| self.leases.held_by(member, Receipt(0))).collect();
        for receipts in held {
            while let Some(run) = self.leases.first_within(receipts.range()) {
                self.settle(run.receipts, &Ending::HandedBack { seen: true })?;
            }
        }
        Some(())
    }
}
