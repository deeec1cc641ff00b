//! How a topic lets messages go. The floor rises over them, and then a sweep frees each one, or
//! pins it if some group has yet to finish it. A pinned message is freed when none has.

use std::{collections::BTreeMap, ops::Range};

use rangemap::RangeSet;
use yizhan_core::{Sequence, operation::Removal};

use super::{Common, Topic};
use crate::state::ledger::{Leases, Sequences, Subscription, SubscriptionId, Tidying};

/// How many of a topic's removed messages can still be explained, at about 12 bytes each.
const REMOVALS_KEPT: u64 = 100_000;

type Subscriptions = BTreeMap<SubscriptionId, Subscription>;

impl Topic {
    pub(super) fn raise_floor(
        &mut self,
        to: Sequence,
        removal: Option<(Removal, Sequences)>,
    ) -> Option<()> {
        (self.floor..=self.index.end).contains(&to).then_some(())?;
        let passed = self.index.walk(self.floor..to).map(|(_, entry)| u64::from(entry.size));
        self.bytes -= passed.sum::<u64>();
        self.floor = to;
        self.oldest = self.index.entry(self.index.next(to)).map(|entry| entry.released_at);
        if let Some((cause, spans)) = removal {
            for span in spans {
                self.expired += self.index.count(span.range());
                self.note_removal(span.range(), cause);
            }
        }
        Some(())
    }

    pub(in crate::state::ledger) fn purge(&mut self) {
        let from = std::mem::replace(&mut self.floor, self.index.end);
        (self.bytes, self.oldest) = (0, None);
        self.note_removal(from..self.floor, Removal::Purge);
    }

    /// Leaves nothing that would be released or asked about. The messages go as it is tidied.
    pub(in crate::state::ledger) fn delete(&mut self, common: &mut Common) {
        self.purge();
        self.timers.clear();
        let own = Vec::from_iter(common.undecided_of(self.id).take(self.undecided as usize));
        own.into_iter().for_each(|address| _ = common.undecided.remove(address));
        self.deleted = true;
    }

    pub(in crate::state::ledger) fn tidy(
        &mut self,
        tidying: Tidying,
        (subscriptions, leases): (&mut Subscriptions, &Leases),
        common: &mut Common,
    ) -> Option<()> {
        let gone = match tidying {
            Tidying::Swept(to) => {
                (self.index.start..=self.floor).contains(&to).then_some(())?;
                let pending = self.pin_pending(self.index.start..to, subscriptions, leases)?;
                self.numbering.iter_mut().for_each(|numbering| numbering.sweep(to, &self.index));
                self.index.sweep(to, &pending)
            }
            Tidying::Unpinned(span) => {
                let pending = self.pin_pending(span.range(), subscriptions, leases)?;
                self.loose.remove(span.range());
                let mut gone = Vec::new();
                for finished in pending.gaps(&span.range()) {
                    self.index.pinned.drain(finished, |_, entry| gone.push(entry));
                }
                gone
            }
            Tidying::Forgotten(addresses) => {
                let messages = self.take_unreleased(&addresses, common)?;
                messages.into_iter().map(|message| message.entry).collect()
            }
            Tidying::ClaimsExpired(through) => {
                self.dedup.forget(through);
                Vec::new()
            }
        };
        self.stored_bytes -= common.holdings.free(&gone);
        Some(())
    }

    /// The messages in a range that some group has yet to finish. The others are forgotten.
    fn pin_pending(
        &mut self,
        range: Range<Sequence>,
        subscriptions: &mut Subscriptions,
        leases: &Leases,
    ) -> Option<RangeSet<Sequence>> {
        let mut all = RangeSet::new();
        for id in &self.subscriptions {
            let subscription = subscriptions.get_mut(id)?;
            let pending = subscription.pending(range.clone(), leases);
            let end = pending.last().map(|last| last.end).unwrap_or_default();
            subscription.pins_below = subscription.pins_below.max(end);
            all.extend(pending);
        }
        for id in &self.subscriptions {
            let subscription = subscriptions.get_mut(id)?;
            all.gaps(&range).for_each(|finished| subscription.forget(finished));
        }
        all.gaps(&range).for_each(|finished| self.forget_addressees(finished));
        Some(all)
    }

    fn note_removal(&mut self, sequences: Range<Sequence>, cause: Removal) {
        self.removals.insert(sequences, cause);
        self.removals.remove(Sequence(0)..Sequence(self.floor - Sequence(REMOVALS_KEPT)));
    }
}
