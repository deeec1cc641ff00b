//! Reading a group's retry queue and its dead letters.

use std::time::Duration;

use yizhan_core::{
    GroupChange, GroupName, MemberId, Receipt, Result, Sequence, Span, limits,
    operation::{Mark, Offsets, Pull, Pulled, Queued},
};

use super::{Turn, pulls::Attempt, queued};
use crate::state::{
    ledger::{
        Ending, Grantee, Record, SideQueues, SideRecord, SubscriptionId, SubscriptionRecord,
        retry_member,
    },
    rules::{
        list::List,
        selection::{Appetite, Selection},
    },
};

/// A retry that has an offset keeps it until that is committed, whoever comes and goes.
const FOR_EVER: Duration = Duration::from_secs(1000 * 365 * 86_400);
const READER: &str = "a reader of the retry queue";

impl Turn<'_> {
    pub(super) fn side_of(&self, group: &GroupName) -> Option<&SideQueues> {
        self.ledger.groups.get(group)?.side.as_deref()
    }

    pub(super) fn side(&mut self, group: &GroupName, record: SideRecord) {
        self.ledger.commit(Record::Side(group.clone(), record));
    }

    /// The offsets that retries have been given. Those that are due get theirs as they are pulled.
    pub(super) fn retry_offsets(&self, group: &GroupName) -> Offsets {
        let side = self.side_of(group);
        let first = self.ledger.first_offset + side.map_or(0, |side| side.retries_committed);
        let end = first + side.map_or(0, |side| side.offered.len() as u64);
        Offsets { first, end, committed: Some(first), at_time: first, ..Offsets::default() }
    }

    pub(super) fn read_retries(
        &mut self,
        group: &GroupName,
        member: MemberId,
        pull: &Pull,
    ) -> Attempt {
        let Offsets { first, end, .. } = self.retry_offsets(group);
        let mut pulled = Pulled { next: pull.offset.max(first), first, end, ..Pulled::default() };
        if pull.offset > end {
            (pulled.next, pulled.moved) = (first, true);
        }
        if pulled.moved || !self.ledger.groups.contains_key(group) || self.ledger.is_paused(group) {
            return Attempt { pulled, ..Attempt::default() };
        }
        let mut attempt = Attempt::default();
        let resent = self.ledger.groups[group].subscriptions.get(&group.resent_topic());
        for id in Vec::from_iter(self.live.members[&member].filters.keys().chain(resent).copied()) {
            let wanted =
                (pull.max as u64).saturating_sub(self.retry_offsets(group).end - pulled.next);
            attempt.searching =
                self.offer_retries(id, member, wanted as usize).or(attempt.searching);
        }

        let mut list = List::<Queued>::default();
        let skipped = (pulled.next - first) as usize;
        let offered =
            self.side_of(group).into_iter().flat_map(|side| side.offered.range(skipped..));
        for receipt in offered {
            if let Some(run) = self.ledger.leases.first_within(Span::one(*receipt).range()) {
                let Some((item, entry)) =
                    self.pending_item(run.subscription, run.sequences.first, pulled.next)
                else {
                    break;
                };
                let item = Queued { mark: Mark::retry(*receipt), ..item };
                if list.items.len() == pull.max as usize || !list.add(item, &entry, 0) {
                    break;
                }
            }
            pulled.next += 1;
        }
        (pulled.items, pulled.end, pulled.owed_by) =
            (list.items, self.retry_offsets(group).end, Some(group.clone()));
        Attempt { pulled, extents: list.extents, ..attempt }
    }

    /// Gives offsets to what a subscription has for the retry queue. Says whether it must search on.
    fn offer_retries(
        &mut self,
        id: SubscriptionId,
        member: MemberId,
        max: usize,
    ) -> Option<(SubscriptionId, Option<crate::state::Trial>)> {
        let (subscription, member) = (&self.ledger.subscriptions[&id], &self.live.members[&member]);
        let (group, topic) = (subscription.group.clone(), self.ledger.topic_of(subscription));
        let only_below =
            member.filters.contains_key(&id).then(|| subscription.lowest_place().max(topic.floor));
        let has_some = !subscription.due.is_empty() || !subscription.returned.is_empty();
        let is_served = subscription.is_read_by_offset()
            && member.conflict(id, subscription.filter()).is_none();
        if only_below.is_some() && !(has_some && is_served) {
            return None;
        }
        let room = limits::LEASES
            .max
            .saturating_sub(self.side_of(&group).map_or(0, |side| side.offered.len()));
        let appetite = Appetite {
            max: max.min(room).min(self.allowance(id)),
            takes_suspect: false,
            fresh_first: false,
            only_below,
        };
        self.live.audiences.entry(id).or_default();
        let first_receipt = self.next_receipt();
        let Selection { sequences, extents, scanned, lacks, .. } =
            Selection::make(self.source_of(id), appetite, first_receipt);
        let is_unfinished = scanned.is_some();
        scanned.into_iter().for_each(|scanned| self.ledger.commit_to(id, scanned));
        if !sequences.is_empty() {
            let to = Grantee {
                member: retry_member(&group),
                name: READER.parse().ok()?,
                lease: FOR_EVER,
            };
            self.ledger.commit_to(id, SubscriptionRecord::Granted { to, first_receipt, sequences });
            self.side(
                &group,
                SideRecord::Offered(Span { first: first_receipt, count: extents.len() as u64 }),
            );
            self.charge(id, extents.len());
        }
        (is_unfinished || lacks.is_some()).then_some((id, lacks))
    }

    pub(super) fn commit_retries(&mut self, group: &GroupName, offset: u64) {
        let Offsets { first, end, .. } = self.retry_offsets(group);
        let Some(side) = self.side_of(group).filter(|_| first < offset && offset <= end) else {
            return;
        };
        let mut spans = Vec::<Span<Receipt>>::new();
        side.offered
            .range(..(offset - first) as usize)
            .for_each(|receipt| Span::one(*receipt).append_to(&mut spans));
        spans
            .into_iter()
            .for_each(|receipts| drop(self.end_leases(receipts, |_, run| (run, Ending::Acked))));
        self.side(group, SideRecord::RetriesCommitted(offset - first));
    }

    pub(super) fn dead_offsets(
        &mut self,
        group: &GroupName,
        reader: Option<&GroupName>,
    ) -> Offsets {
        if self.ledger.groups.contains_key(group)
            && self.side_of(group).is_none_or(|side| side.dead.is_none())
        {
            self.side(group, SideRecord::DeadListed);
        }
        let dead = self.side_of(group).and_then(|side| side.dead.as_ref());
        let end = dead.map_or(self.ledger.first_offset, |dead| dead.end);
        let first = dead.and_then(|dead| dead.letters.first_key()).unwrap_or(end);
        let committed = dead.zip(reader).and_then(|(dead, reader)| dead.readers.get(reader));
        let committed = Some(committed.map_or(first, |offset| first.max(*offset)));
        Offsets { first, end, committed, at_time: first, ..Offsets::default() }
    }

    pub(super) fn read_dead(&mut self, group: &GroupName, pull: &Pull) -> Attempt {
        let Offsets { first, end, .. } = self.dead_offsets(group, None);
        if pull.offset > end {
            let pulled = Pulled { next: first, moved: true, first, end, ..Pulled::default() };
            return Attempt { pulled, ..Attempt::default() };
        }
        let (mut list, mut next) = (List::<Queued>::default(), end);
        let dead = self.side_of(group).and_then(|side| side.dead.as_ref());
        for (offset, (id, sequence)) in
            dead.into_iter().flat_map(|dead| dead.letters.range(pull.offset..))
        {
            let Some((item, entry)) = self.pending_item(id, sequence, offset) else { continue };
            if list.items.len() == pull.max as usize || !list.add(item, &entry, 0) {
                next = offset;
                break;
            }
        }
        let pulled = Pulled { items: list.items, next, first, end, ..Pulled::default() };
        Attempt { pulled, extents: list.extents, searching: None }
    }

    /// The reader is made on first use, so that deleting it ends its place.
    pub(super) fn commit_dead(
        &mut self,
        group: &GroupName,
        reader: &GroupName,
        offset: u64,
    ) -> Result<()> {
        let Offsets { end, committed, .. } = self.dead_offsets(group, Some(reader));
        if self.ledger.groups.contains_key(group) && committed != Some(offset) && offset <= end {
            self.set_group(reader, &GroupChange::default())?;
            self.side(group, SideRecord::DeadRead(reader.clone(), offset));
        }
        Ok(())
    }

    fn pending_item(
        &self,
        id: SubscriptionId,
        sequence: Sequence,
        offset: u64,
    ) -> Option<(Queued, crate::state::Entry)> {
        let subscription = self.ledger.subscriptions.get(&id)?;
        let (topic, history) =
            (self.ledger.topic_of(subscription), subscription.histories.get(sequence));
        let entry = topic.index.entry(sequence)?;
        let item =
            queued(topic, offset, sequence, &entry, history.map_or(0, |history| history.failed));
        Some((Queued { queue: 0, ..item }, entry))
    }
}
