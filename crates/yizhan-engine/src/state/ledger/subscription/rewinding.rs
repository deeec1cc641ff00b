//! Moving a subscription's cursor other than by consuming: back, ahead, or past a purge.

use std::ops::Range;

use rangemap::RangeSet;
use yizhan_core::{Sequence, Span, operation::Removal};

use super::{ALL, Finish, Leases, Subscription};
use crate::state::OrderHash;

impl Subscription {
    /// Forgets every unfinished message but the dead letters, and moves the cursor. The dead give
    /// their keys up, since what they came before is gone.
    pub(in crate::state::ledger) fn purge(&mut self, end: Sequence, leases: &mut Leases) {
        let finish = Finish::Removed(Removal::Purge);
        for span in self.withdraw(ALL, leases) {
            self.finishes.add(span, finish.clone());
        }
        self.finishes.fill(self.cursor..end, &finish);
        let living = self.histories.keys(..).filter(|sequence| !self.dead.contains(*sequence));
        Vec::from_iter(living).into_iter().for_each(|sequence| _ = self.histories.remove(sequence));
        self.unpinned.push(ALL);
        self.cursor = end;
        self.raise_seats(end);
        self.doubt_all_taken();
    }

    /// Ends its leases and gives its pages up, before it is dropped.
    pub(in crate::state::ledger) fn end(&mut self, leases: &mut Leases) {
        if self.leased > 0 {
            leases.of_subscription(self.id).into_iter().for_each(|run| leases.end(run));
        }
        self.retries.clear();
        self.tables(&mut |table| table.clear());
        self.unpinned.push(ALL);
    }

    pub(super) fn go_back(&mut self, to: Sequence, leases: &mut Leases) {
        self.replaying_below = self.replaying_below.max(self.cursor);
        // A span of finished messages can reach over these, and must not come to speak for them.
        self.withdraw(to..ALL.end, leases).into_iter().for_each(|span| self.finishes.remove(span));
        self.cursor = to;
    }

    /// Gives up what was never attempted below a sequence, and returns how much of that the cursor
    /// had passed. A message that has failed carries on.
    pub(super) fn pass_over(&mut self, to: Sequence, finish: &Finish, leases: &Leases) -> u64 {
        let parked = self.parked_unattempted(ALL.start..to);
        let given_up = self.take_unattempted(ALL.start..to, parked.collect());
        let count = given_up.iter().map(|span| span.end - span.start).sum();
        for span in given_up {
            self.finishes.add(span.clone(), finish.clone());
            self.retire(span);
        }
        if self.cursor < to {
            let ahead = std::mem::replace(&mut self.cursor, to)..to;
            self.finishes.fill(ahead.clone(), finish);
            let is_untaken = |at: &Sequence| self.seats.is_none() || !self.is_in_play(*at, leases);
            let begun = Vec::from_iter(self.histories.keys(ahead).filter(is_untaken));
            begun.into_iter().for_each(|at| self.resume(at));
        }
        self.raise_seats(to);
        count
    }

    /// Finishes messages that a repair could not save, whatever state they were in.
    pub(in crate::state::ledger) fn lose(
        &mut self,
        sequences: Range<Sequence>,
        leases: &mut Leases,
    ) {
        self.withdraw(sequences.clone(), leases);
        self.dead.remove_range(sequences.clone());
        self.retire(sequences);
    }

    /// Makes a new subscription get these messages below its cursor too, each with its order key,
    /// as one that may have had any message below `end` before.
    pub(in crate::state::ledger) fn start_over(
        &mut self,
        earlier: impl Iterator<Item = (Sequence, Option<OrderHash>)>,
        end: Sequence,
    ) {
        self.finishes.remove(ALL);
        (self.replaying_below, self.pins_below) = (end, self.cursor);
        self.doubt_all_taken();
        for (sequence, key) in earlier {
            if key.is_none_or(|key| self.keys.enter(key, sequence, false)) {
                self.make_ready(Span::one(sequence));
            }
        }
    }

    /// Takes the messages in a range out of play, and returns them. They keep their histories.
    pub(super) fn withdraw(
        &mut self,
        range: Range<Sequence>,
        leases: &mut Leases,
    ) -> RangeSet<Sequence> {
        let parked = self.keys.parked.within(range.clone()).collect();
        let mut withdrawn = self.take_unattempted(range.clone(), parked);
        let runs = if self.leased > 0 { leases.of_subscription(self.id) } else { Vec::new() };
        for run in runs.into_iter().filter_map(|run| run.within(&range)) {
            self.leased -= run.receipts.count;
            withdrawn.insert(run.sequences.range());
            leases.end(run);
        }
        let mut withdraw = |sequence: Sequence| withdrawn.insert(Span::one(sequence).range());
        let mut timers = Vec::new();
        self.waiting.drain(range.clone(), |sequence, (due, run)| {
            timers.push((run, due, sequence));
            withdraw(sequence);
        });
        self.retries.remove(timers);
        self.due.drain(range.clone(), |sequence, ()| withdraw(sequence));
        self.suspects.drain(range.clone(), |sequence, ()| withdraw(sequence));
        self.pass_keys_on(range);
        withdrawn
    }

    /// Takes out these parked messages, and the returned and held ones in a range.
    fn take_unattempted(
        &mut self,
        range: Range<Sequence>,
        parked: Vec<Sequence>,
    ) -> RangeSet<Sequence> {
        let sets = self.rivals.iter_mut().map(|rival| &mut rival.held).chain([&mut self.returned]);
        let mut taken = RangeSet::from_iter(sets.flat_map(|set| set.take(range.clone())));
        for sequence in parked {
            self.keys.unpark(sequence);
            taken.insert(Span::one(sequence).range());
        }
        taken
    }
}
