//! How each record moves a subscription's messages from one state to the next.

use std::ops::Range;

use yizhan_core::{ClientName, Failure, Sequence, Span};

use super::{ALL, Rival, Subscription};
use crate::{
    paged::Spans,
    state::{
        ledger::{AfterFailure, Ending, Finish, History, Leases, SubscriptionRecord, Topic},
        verdicts::Matcher,
    },
};

impl Subscription {
    pub(in crate::state::ledger) fn apply(
        &mut self,
        record: SubscriptionRecord,
        topic: &Topic,
        leases: &mut Leases,
    ) -> Option<()> {
        match record {
            SubscriptionRecord::Scanned { cursor, passed, held, ordered } => {
                self.cursor = cursor;
                for (rival, spans) in self.rivals.iter_mut().zip(held) {
                    spans.into_iter().for_each(|span| rival.held.insert(span.range(), ()));
                }
                for (sequence, key) in ordered {
                    self.keys.enter(key, sequence, self.dead.contains(sequence));
                    if let Some(history) = self.histories.get(sequence) {
                        self.histories.insert(sequence, History { key: Some(key), ..history });
                    }
                }
                passed.iter().for_each(|span| self.returned.remove(span.range()));
                passed.into_iter().for_each(|span| self.filter_out(span));
            }
            SubscriptionRecord::Granted { to, first_receipt, sequences } => {
                let suspect = self.suspects.remove(sequences.first()?.first).is_some();
                for span in &sequences {
                    self.returned.remove(span.range());
                    self.due.remove_range(span.range());
                    self.leased += span.count;
                    self.seats.iter_mut().for_each(|seats| seats.handed.remove(span.range()));
                }
                leases.grant(to, self.id, first_receipt, &sequences, suspect);
            }
            SubscriptionRecord::RetriesFellDue(spans) => {
                let mut timers = Vec::new();
                for sequence in spans.into_iter().flat_map(Span::iter) {
                    let (due, run) = self.waiting.remove(sequence)?;
                    timers.push((run, due, sequence));
                    self.due.insert(sequence, ());
                }
                self.retries.remove(timers);
            }
            SubscriptionRecord::Redriven(spans) => {
                for sequence in spans.into_iter().flat_map(Span::iter) {
                    self.dead.remove(sequence)?;
                    self.keys.set_dead(sequence, false);
                    let history = self.histories.get(sequence)?;
                    // A reader by offset has gone on without it.
                    let key = history.key.filter(|_| !self.is_read_by_offset());
                    self.histories.insert(sequence, History { retries: 0, key, ..history });
                    // After a rewind the cursor has still to come to it, and delivers it then.
                    if self.has_taken_in(topic, sequence) {
                        self.resume(sequence);
                    }
                }
            }
            SubscriptionRecord::DeadDropped(spans) => {
                for sequence in spans.into_iter().flat_map(Span::iter) {
                    self.dead.remove(sequence)?;
                    self.keys.unpark(sequence);
                    self.finishes.add(Span::one(sequence).range(), Finish::Dropped);
                    self.retire(Span::one(sequence).range());
                    self.dropped += 1;
                }
            }
            SubscriptionRecord::DeadGaveUpKeys => {
                Vec::from_iter(self.dead.keys(..)).into_iter().for_each(|at| self.give_up_key(at));
            }
            SubscriptionRecord::Rewound(to) if to < self.cursor => self.go_back(to, leases),
            SubscriptionRecord::Rewound(to) => drop(self.pass_over(to, &Finish::Skipped, leases)),
            SubscriptionRecord::Expired { to, untaken, cause } => {
                self.expired += untaken + self.pass_over(to, &Finish::Removed(cause), leases);
            }
            SubscriptionRecord::FilterChanged(filter) => {
                for span in self.rivals.iter_mut().flat_map(|rival| rival.held.take(ALL)) {
                    self.returned.insert(span, ());
                }
                self.rivals.retain(|rival| rival.matcher.filter != filter);
                self.matcher = Matcher::new(filter);
                self.doubt_all_taken();
                self.reseat();
            }
            SubscriptionRecord::RivalAdded(filter) => {
                let held = Spans::new(self.dead.pages());
                self.rivals.push(Rival { matcher: Matcher::new(filter), held });
            }
            SubscriptionRecord::RivalDropped(filter) => {
                let place = self.rivals.iter().position(|rival| rival.matcher.filter == filter)?;
                self.doubt_all_taken();
                let held = self.rivals.remove(place).held.take(ALL);
                held.into_iter().for_each(|span| self.filter_out(span.into()));
                self.reseat();
            }
        }
        Some(())
    }

    pub(in crate::state::ledger) fn end_leases(
        &mut self,
        sequences: Span<Sequence>,
        ending: &Ending,
        consumer: &ClientName,
    ) {
        self.leased -= sequences.count;
        match ending {
            Ending::Acked => {
                self.acked += sequences.count;
                self.finish(sequences.range(), Finish::Acked(consumer.clone()));
            }
            Ending::Discarded => {
                self.discarded += sequences.count;
                self.finish(sequences.range(), Finish::Discarded(consumer.clone()));
            }
            Ending::HandedBack { seen } => {
                sequences.iter().filter(|_| *seen).for_each(|at| _ = self.note(at, |_| ()));
                self.make_ready(sequences);
            }
            Ending::Suspected => sequences.iter().for_each(|sequence| self.suspect(sequence)),
            Ending::Failed { at, reason, next } => {
                for sequence in sequences.iter() {
                    let history = self.note(sequence, |history| {
                        history.failed = history.failed.saturating_add(1);
                        history.retries = history.retries.saturating_add(1);
                        history.suspect = false;
                    });
                    let (consumer, reason) = (consumer.clone(), reason.clone());
                    let failure = Failure { attempt: history.failed, at: *at, consumer, reason };
                    self.failures.add(sequence, failure);
                    self.follow_failure(sequence, *next);
                }
            }
        }
    }

    fn follow_failure(&mut self, sequence: Sequence, next: AfterFailure) {
        match next {
            AfterFailure::RetryAt(due) => {
                self.waiting.insert(sequence, (due, self.retries.insert(due, sequence)));
            }
            AfterFailure::RetryNowAsSuspect => self.suspect(sequence),
            AfterFailure::Dead => {
                self.dead.insert(sequence, ());
                self.keys.set_dead(sequence, true);
            }
            AfterFailure::DeadGivingUpKey => {
                self.dead.insert(sequence, ());
                self.give_up_key(sequence);
            }
        }
    }

    /// Only a span that speaks for the matches of tags may reach over other messages, since the
    /// index can tell which those are.
    pub(super) fn finish(&mut self, sequences: Range<Sequence>, finish: Finish) {
        if sequences.start < self.doubtful_below || !self.matcher.has_tags() {
            self.finishes.add(sequences.clone(), finish);
        } else {
            let (filter, since) = (&self.matcher.filter, self.doubtful_below);
            self.finishes.add_matches(sequences.clone(), finish, filter, since);
        }
        self.retire(sequences);
    }

    /// Finishes messages that were pending, unless they are held for a rival.
    pub(super) fn filter_out(&mut self, sequences: Span<Sequence>) {
        for sequence in sequences.iter() {
            if !self.is_held(sequence) {
                self.finishes.remove(Span::one(sequence).range());
                self.retire(Span::one(sequence).range());
            }
        }
    }

    /// What every way of finishing ends with.
    pub(super) fn retire(&mut self, sequences: Range<Sequence>) {
        self.histories.remove_range(sequences.clone());
        if sequences.start < self.pins_below {
            self.unpinned.push(sequences.clone());
        }
        self.pass_keys_on(sequences);
    }

    pub(super) fn pass_keys_on(&mut self, sequences: Range<Sequence>) {
        self.keys.finish(sequences).into_iter().for_each(|next| self.make_ready(Span::one(next)));
    }

    fn give_up_key(&mut self, dead: Sequence) {
        self.keys.unpark(dead);
        self.pass_keys_on(Span::one(dead).range());
    }

    /// Puts a message that was begun back in its key's order, and into play unless it is dead.
    pub(super) fn resume(&mut self, sequence: Sequence) {
        let key = self.histories.get(sequence).and_then(|history| history.key);
        let dead = self.dead.contains(sequence);
        if key.is_none_or(|key| self.keys.enter(key, sequence, dead)) && !dead {
            self.make_ready(Span::one(sequence));
        }
    }

    pub(super) fn make_ready(&mut self, sequences: Span<Sequence>) {
        self.returned.insert(sequences.range(), ());
        for (sequence, history) in self.histories.range(sequences.range()) {
            let set = match history {
                History { suspect: true, .. } => &mut self.suspects,
                History { failed: 1.., .. } => &mut self.due,
                History { .. } => continue,
            };
            set.insert(sequence, ());
            self.returned.remove(Span::one(sequence).range());
        }
    }

    fn suspect(&mut self, sequence: Sequence) {
        self.note(sequence, |history| history.suspect = true);
        self.suspects.insert(sequence, ());
    }

    /// Changes the history of a message that is in play.
    fn note(&mut self, sequence: Sequence, change: impl FnOnce(&mut History)) -> History {
        let key = self.keys.heads.key_of(sequence);
        let mut history = History { key, ..self.histories.get(sequence).unwrap_or_default() };
        change(&mut history);
        self.histories.insert(sequence, history);
        history
    }

    pub(super) fn doubt_all_taken(&mut self) {
        self.doubtful_below = self.reach().max(self.replaying_below);
    }
}
