//! Works out again all that follows from a topic's messages, after a repair has dropped some pages.

use yizhan_core::Sequence;

use super::{Common, Topic};
use crate::paged::AnyTable;

impl Topic {
    pub(in crate::state::ledger) fn recount(&mut self, common: &mut Common) {
        self.timers.clear();
        self.withdrawn.clear();
        let halves = Vec::from_iter(common.undecided_of(self.id));
        halves.into_iter().for_each(|address| _ = common.undecided.remove(address));
        self.undecided = 0;
        for address in Vec::from_iter(self.unreleased.keys(..).filter(|_| !self.deleted)) {
            let Some(message) = self.unreleased.get(address) else { continue };
            self.add_unreleased(message.entry, message.wait, message.terms, common);
        }
        for (address, claim) in Vec::from_iter(self.dedup.claims.range(..)) {
            // A claim on behalf of a half message that is gone would never be decided.
            match claim.since.is_some() || self.unreleased.contains(address) {
                true => self.dedup.add(address, claim, self.id, &mut common.claimed),
                false => drop(self.dedup.claims.remove(address)),
            }
        }
        self.loose.insert(Sequence(0)..self.index.start, ());

        let kept = || self.index.walk(self.floor..self.index.end).map(|(_, entry)| entry);
        self.bytes = kept().map(|entry| u64::from(entry.size)).sum();
        self.oldest = kept().next().map(|entry| entry.released_at);
        self.stored_bytes = self.stored().map(|(_, entry)| u64::from(entry.size)).sum();
    }
}
