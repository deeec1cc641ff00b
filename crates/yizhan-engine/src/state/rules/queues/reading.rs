//! Which of a queue's messages go into the answer to a member's pull.

use yizhan_core::{
    MemberId, Sequence, Span,
    operation::{Pull, Pulled, Queued},
};

use super::{Turn, pulls::Attempt, queued};
use crate::state::{
    OrderHash, Trial,
    ledger::{Footing, Numbered, SeatRecord, Sequences, SubscriptionId},
    rules::{
        list::List,
        scan::Scan,
        selection::{ENTRIES_PER_SEARCH, Source, Wanted},
    },
};

/// What a pull does with one message.
enum Step {
    Give,
    Pass,
    /// It must come before the queue's later messages, and can't yet.
    Stop,
}

/// What a pull has found out, beside what it gives.
struct Notes {
    taken: Sequences,
    handed: Sequences,
    unwanted: Sequences,
    scan: Scan,
}

struct Reader<'a> {
    source: Source<'a>,
    /// The queue's messages below this are committed, or out of its reach.
    from: Sequence,
    notes: Notes,
}

impl Turn<'_> {
    pub(super) fn read_queue(
        &mut self,
        id: SubscriptionId,
        member: MemberId,
        pull: &Pull,
    ) -> Attempt {
        let (subscription, member) = (&self.ledger.subscriptions[&id], &self.live.members[&member]);
        let (topic, seat) =
            (self.ledger.topic_of(subscription), subscription.seat(pull.queue.number));
        let queue = topic.queue(pull.queue.number).expect("a pull numbers its topic first");
        let (first, end, seeks) =
            (queue.first(), queue.end(), member.reading.is_some_and(|reading| reading.seeks));
        let mut pulled = Pulled { next: pull.offset, first, end, ..Pulled::default() };
        if !subscription.is_read_by_offset()
            || member.conflict(id, subscription.filter()).is_some()
            || self.ledger.is_paused(&subscription.group)
        {
            return Attempt { pulled, ..Attempt::default() };
        }
        if pull.offset > end
            || (seat.footing != Footing::Settled && pull.offset != queue.offset_of(seat.from))
        {
            (pulled.next, pulled.moved) = (queue.offset_of(seat.from), true);
            return Attempt { pulled, ..Attempt::default() };
        }
        if seat.footing != Footing::Settled {
            self.seat(id, SeatRecord::Footed(pull.queue.number, Footing::Settled));
        }
        let max = if pull.offset < end { (pull.max as usize).min(self.allowance(id)) } else { 0 };

        let source = self.source_of(id);
        let (subscription, topic) =
            (source.subscription, self.ledger.topic_of(source.subscription));
        let (taken, handed, unwanted) = Default::default();
        let notes = Notes { taken, handed, unwanted, scan: Scan::of(subscription) };
        let mut reader = Reader { source, from: seat.from.max(topic.floor), notes };
        let (mut list, mut searching) = (List::<Queued>::default(), None);
        let messages = topic
            .queue(pull.queue.number)
            .into_iter()
            .flat_map(|queue| queue.at_offset(pull.offset));
        for (message, met) in messages.zip(0..).take_while(|_| max > 0) {
            let Numbered { offset, sequence, entry } = message;
            let step = match met {
                ENTRIES_PER_SEARCH.. => Err(None),
                _ => reader.meet(&message, seeks).map_err(Some),
            };
            match step {
                Ok(Step::Give) => {
                    let failed =
                        subscription.histories.get(sequence).map_or(0, |history| history.failed);
                    if !list.add(queued(topic, offset, sequence, &entry, failed), &entry, 0) {
                        break;
                    }
                    reader.note_given(&message);
                }
                Ok(Step::Pass) => {}
                Ok(Step::Stop) => break,
                Err(trial) => {
                    searching = Some((id, trial));
                    break;
                }
            }
            pulled.next = offset + 1;
            if list.items.len() == max {
                break;
            }
        }
        pulled.next = pulled.next.max(first);
        (pulled.items, pulled.owed_by) = (list.items, Some(subscription.group.clone()));
        self.note_pull(id, reader.notes);
        self.charge(id, list.extents.len());
        Attempt { pulled, extents: list.extents, searching }
    }

    fn note_pull(&mut self, id: SubscriptionId, notes: Notes) {
        let Notes { taken, handed, unwanted, scan } = notes;
        if !taken.is_empty() || scan.has_passed_any() {
            let cursor = self.ledger.subscriptions[&id].cursor;
            self.ledger.commit_to(id, scan.into_record(cursor));
        }
        if !taken.is_empty() || !handed.is_empty() || !unwanted.is_empty() {
            self.seat(id, SeatRecord::Pulled { taken, handed, unwanted });
        }
    }
}

impl Reader<'_> {
    fn meet(&mut self, message: &Numbered, seeks: bool) -> Result<Step, Trial> {
        let (Numbered { sequence, entry, .. }, subscription) = (message, self.source.subscription);
        if *sequence < self.from {
            let is_replayed =
                seeks && matches!(self.source.judge(*sequence, entry)?, Wanted::ByGroup);
            return Ok(if is_replayed { Step::Give } else { Step::Pass });
        }
        let key = Some(entry.order).filter(|key| *key != OrderHash::default());
        let head = key.and_then(|key| subscription.keys.head(key));
        // While filters are in dispute a key can be held for long, so the rest of the queue goes on.
        let must_wait = head.is_some_and(|head| head < self.from) && subscription.rivals.is_empty();
        let step = match subscription.has_taken(*sequence, entry) {
            true => self.meet_taken(message)?,
            false => self.meet_fresh(message, key, head)?,
        };
        Ok(if must_wait && matches!(step, Step::Give) { Step::Stop } else { step })
    }

    fn meet_fresh(
        &mut self,
        message: &Numbered,
        key: Option<OrderHash>,
        head: Option<Sequence>,
    ) -> Result<Step, Trial> {
        let (Numbered { sequence, entry, .. }, subscription) = (*message, self.source.subscription);
        let is_replay = sequence < subscription.replaying_below;
        if is_replay && subscription.finishes.was_dropped(sequence) {
            return Ok(Step::Pass);
        }
        let is_begun = is_replay && subscription.histories.contains(sequence);
        let is_busy = head.is_some() || key.is_some_and(|key| self.notes.scan.has_entered(key));
        let is_parked = is_busy && !subscription.rivals.is_empty();
        match if is_begun { Wanted::ByGroup } else { self.source.judge(sequence, &entry)? } {
            Wanted::ByGroup if !is_parked || head > Some(sequence) => return Ok(Step::Give),
            Wanted::ByRivals(rivals) if rivals.is_empty() => return Ok(Step::Pass),
            Wanted::ByRivals(rivals) if !is_parked => self.notes.scan.hold(sequence, &rivals),
            _ => {}
        }
        Span::one(sequence).append_to(&mut self.notes.taken);
        if let Some(key) = key {
            self.notes.scan.enter_line(sequence, key);
        }
        Ok(Step::Pass)
    }

    fn meet_taken(&mut self, message: &Numbered) -> Result<Step, Trial> {
        let (Numbered { sequence, entry, .. }, subscription) = (*message, self.source.subscription);
        let is_head = subscription.keys.heads.key_of(sequence).is_some();
        let is_parked = subscription.keys.parked.key_of(sequence).is_some();
        let is_away = !subscription.is_on_offer(sequence)
            && !subscription.is_held(sequence)
            && !subscription.dead.contains(sequence);
        if is_head && is_away {
            return Ok(Step::Stop);
        } else if !subscription.is_on_offer(sequence)
            || (subscription.due.contains(sequence) && !is_head)
            || (is_parked && !subscription.rivals.is_empty() && !subscription.was_handed(sequence))
        {
            return Ok(Step::Pass);
        } else if !subscription.is_doubtful(sequence) {
            return Ok(Step::Give);
        }
        match self.source.judge(sequence, &entry)? {
            Wanted::ByGroup => return Ok(Step::Give),
            Wanted::ByRivals(rivals) if rivals.is_empty() => {
                Span::one(sequence).append_to(&mut self.notes.unwanted)
            }
            Wanted::ByRivals(rivals) => self.notes.scan.pass(sequence, &rivals),
        }
        Ok(Step::Pass)
    }

    fn note_given(&mut self, Numbered { sequence, entry, .. }: &Numbered) {
        if *sequence >= self.from && self.source.subscription.has_taken(*sequence, entry) {
            Span::one(*sequence).append_to(&mut self.notes.handed);
        }
    }
}
