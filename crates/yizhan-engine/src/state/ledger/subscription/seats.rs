//! A subscription that is read by offset. Each queue has a place of its own, and the cursor is the
//! lowest of them.
//!
//! So a message at or past the cursor can be taken too: by its queue's commit, or singly, as by a
//! send-back. As below the cursor, a message that is taken and is not pending is finished. Pending
//! ones keep their ordinary states, which is why the mode can change in one step.
//!
//! One that is read with leases takes a message singly too, when a bridge carries a retry in.

use std::{collections::BTreeMap, ops::Range};

use minicbor::{Decode, Encode};
use yizhan_core::{ClientName, Sequence, Span};

use super::{ALL, Subscription};
use crate::{
    paged::{AnyTable, Pages, Spans, Visit},
    state::{
        Entry,
        ledger::{Finish, History, Leases, SeatRecord, Topic},
    },
};

/// Who is said to have acked a stretch of the topic whose queues had different readers.
const SEVERAL: &str = "one of several members, by its offset";

#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Seats {
    /// Whether it is read by offset now. If not, this lasts until the cursor has passed it all.
    #[n(0)]
    pub in_force: bool,
    /// By queue. One that the topic has gained since has none yet.
    #[n(1)]
    pub queues: Vec<Seat>,
    /// The messages that are taken though their queue's commits have yet to pass them.
    #[n(2)]
    pub singly: Spans<Sequence>,
    /// The pending messages that a pull has given out. A commit finishes no other pending one.
    #[n(3)]
    pub handed: Spans<Sequence>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Seat {
    /// The committed offset is that of the queue's first message from here on.
    #[n(0)]
    pub from: Sequence,
    /// The queue's messages below this are taken. It is past `from` when some of those are pending.
    #[n(1)]
    pub taken_below: Sequence,
    #[n(2)]
    pub footing: Footing,
    /// Who committed last, unless the place was skipped to.
    #[n(3)]
    pub by: Option<ClientName>,
}

/// How a queue's reader stands to its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub(crate) enum Footing {
    #[n(0)]
    Settled,
    /// It may hold an offset from before the place was moved. Until it pulls from the place, its
    /// pulls are turned back and its commits count for nothing.
    #[n(1)]
    Moved,
    /// Its first pull or commit chooses the place.
    #[n(2)]
    Open,
}

impl Seats {
    pub fn tables(&mut self, visit: Visit) {
        self.singly.tables(visit);
        self.handed.tables(visit);
    }

    fn reach(&self) -> Sequence {
        let singly = self.singly.last_before(ALL.end).map(|(span, ())| span.end);
        self.queues.iter().map(|seat| seat.taken_below).chain(singly).max().unwrap_or_default()
    }
}

impl Subscription {
    pub fn is_read_by_offset(&self) -> bool {
        self.seats.as_ref().is_some_and(|seats| seats.in_force)
    }

    /// Nothing is taken from here on.
    pub fn reach(&self) -> Sequence {
        self.seats.iter().map(|seats| seats.reach()).fold(self.cursor, Sequence::max)
    }

    /// Whether a message has been taken, and so is pending or finished.
    pub fn has_taken(&self, sequence: Sequence, entry: &Entry) -> bool {
        let is_ahead = |seats: &Seats| {
            let seat = seats.queues.get(usize::from(entry.queue));
            seat.is_some_and(|seat| sequence < seat.taken_below) || seats.singly.contains(sequence)
        };
        sequence < self.cursor || self.seats.as_deref().is_some_and(is_ahead)
    }

    /// The same, for a message whose entry is not in hand.
    pub fn has_taken_in(&self, topic: &Topic, sequence: Sequence) -> bool {
        sequence < self.cursor
            || topic.index.entry(sequence).is_some_and(|entry| self.has_taken(sequence, &entry))
    }

    /// How many dead letters a rewind has left for the cursor to come to.
    pub fn dead_untaken(&self, topic: &Topic) -> u64 {
        match &self.seats {
            None => self.dead.count() - self.dead.count_below(self.cursor),
            Some(seats) if seats.in_force => 0,
            Some(_) => {
                let replayed = self.dead.keys(self.cursor..self.replaying_below.max(self.cursor));
                replayed.filter(|at| !self.has_taken_in(topic, *at)).count() as u64
            }
        }
    }

    /// A queue's place, or what it would be.
    pub fn seat(&self, queue: u16) -> Seat {
        let seats = self.seats.as_ref().filter(|seats| seats.in_force);
        let seat = seats.and_then(|seats| seats.queues.get(usize::from(queue)));
        seat.cloned().unwrap_or(Seat::at(self.cursor, Footing::Settled))
    }

    /// No pull from a committed offset starts below this.
    pub fn lowest_place(&self) -> Sequence {
        let seats =
            self.seats.iter().filter(|seats| seats.in_force).flat_map(|seats| &seats.queues);
        seats.map(|seat| seat.from).fold(self.cursor, Sequence::min)
    }

    /// Whether a pull has given out a pending message, so that a commit will finish it.
    pub fn was_handed(&self, sequence: Sequence) -> bool {
        self.seats.as_ref().is_some_and(|seats| seats.handed.contains(sequence))
    }

    /// Whether a pending message waits only for a consumer, or for its turn in its key's line.
    pub fn is_on_offer(&self, sequence: Sequence) -> bool {
        self.returned.contains(sequence)
            || self.due.contains(sequence)
            || self.keys.parked.key_of(sequence).is_some()
    }

    pub(in crate::state::ledger) fn apply_to_seats(
        &mut self,
        record: SeatRecord,
        topic: &Topic,
        leases: &mut Leases,
    ) -> Option<()> {
        let newcomer = Seat::at(self.cursor, Footing::Settled);
        if let Some(seats) = &mut self.seats {
            seats.queues.resize(topic.queues.into(), newcomer);
        }
        match record {
            SeatRecord::Entered(footing) => self.enter_offsets(footing, topic),
            SeatRecord::Left => self.leave_offsets(topic, leases)?,
            SeatRecord::Footed(queue, footing) => self.seat_mut(queue)?.footing = footing,
            SeatRecord::Committed(queue, to, by) => self.commit(queue, to, by, topic, leases)?,
            SeatRecord::WentBack(queue, to) => self.seek_back(queue, to, topic, leases)?,
            SeatRecord::Pulled { taken, handed, unwanted } => {
                let seats = self.seats.as_mut()?;
                taken.into_iter().for_each(|span| seats.singly.insert(span.range(), ()));
                handed.into_iter().for_each(|span| seats.handed.insert(span.range(), ()));
                for sequence in unwanted.into_iter().flat_map(Span::iter) {
                    self.withdraw(Span::one(sequence).range(), leases);
                    self.filter_out(Span::one(sequence));
                }
            }
            SeatRecord::TakenOut(sequence) => {
                let one = Span::one(sequence).range();
                if !self.has_taken(sequence, &topic.index.entry(sequence)?) {
                    self.seats_of(topic).singly.insert(one.clone(), ());
                    if !self.is_read_by_offset() {
                        // Or the acks of its neighbours would come to speak for it.
                        self.finishes.add(one.clone(), Finish::Skipped);
                    }
                } else if !self.histories.contains(sequence)
                    && let Some(last) = self.failures.of(sequence).pop()
                {
                    // Its retry was committed before it was sent back, so its ladder goes on.
                    let (failed, retries) = (last.attempt, last.attempt);
                    self.histories
                        .insert(sequence, History { failed, retries, ..History::default() });
                }
                self.withdraw(one, leases);
            }
        }
        Some(())
    }

    /// Its seats. Any that it has to be given for this are not in force.
    fn seats_of(&mut self, topic: &Topic) -> &mut Seats {
        let (seat, pages) = (Seat::at(self.cursor, Footing::Settled), self.dead.pages());
        self.seats.get_or_insert_with(|| {
            let (queues, [singly, handed]) =
                (vec![seat; topic.queues.into()], [(); 2].map(|()| Spans::new(pages)));
            Box::new(Seats { in_force: false, queues, singly, handed })
        })
    }

    fn enter_offsets(&mut self, footing: Footing, topic: &Topic) {
        let (cursor, seats) = (self.cursor, self.seats_of(topic));
        seats.in_force = true;
        for seat in &mut seats.queues {
            (seat.from, seat.footing) = (seat.taken_below.max(cursor), footing);
        }
        // A reader by offset fetches many at once, whatever they may do to it.
        for (sequence, history) in
            Vec::from_iter(self.histories.range(..).filter(|(_, history)| history.suspect))
        {
            self.histories.insert(sequence, History { suspect: false, ..history });
            if self.suspects.remove(sequence).is_some() {
                self.make_ready(Span::one(sequence));
            }
        }
        self.take_the_dead(topic);
        self.reseat();
    }

    fn leave_offsets(&mut self, topic: &Topic, leases: &mut Leases) -> Option<()> {
        // These go back, so that they join their lines after the earlier messages that are untaken.
        let singles =
            self.seats.as_ref()?.singly.iter().flat_map(|(span, ())| Span::from(span).iter());
        let in_line =
            |at: &Sequence| self.keys.heads.key_of(*at).or(self.keys.parked.key_of(*at)).is_some();
        for sequence in Vec::from_iter(singles.filter(|at| in_line(at) || self.is_held(*at))) {
            self.withdraw(Span::one(sequence).range(), leases);
            self.seats.as_mut()?.singly.remove(Span::one(sequence).range());
        }
        let seats = self.seats.as_mut()?;
        seats.in_force = false;
        seats.handed.remove(ALL);
        let (reach, finish) = (seats.reach(), seats.finish());
        self.record_commits(self.cursor..reach, finish);
        // Any message may have been pulled.
        self.replaying_below = topic.index.end;
        self.doubt_all_taken();
        Some(())
    }

    fn commit(
        &mut self,
        queue: u16,
        to: Sequence,
        by: Option<ClientName>,
        topic: &Topic,
        leases: &mut Leases,
    ) -> Option<()> {
        let (view, Seat { taken_below, .. }) = (topic.queue(queue)?, self.seat(queue));
        let start = taken_below.max(self.cursor);
        let ahead = start..to.max(start);
        let passed: BTreeMap<Sequence, Entry> = if by.is_some() {
            let messages = view.at_sequence(start).take_while(|next| next.sequence < to);
            messages.map(|message| (message.sequence, message.entry)).collect()
        } else {
            // What is skipped is not counted, so only the messages with a state need be read.
            let singles = self.seats.as_ref()?.singly.within(ahead.clone());
            let noted = singles.flat_map(|(span, ())| Span::from(span).iter());
            let noted = noted.chain(self.histories.keys(ahead));
            let entries = noted.filter_map(|at| Some((at, topic.index.entry(at)?)));
            entries.filter(|(_, entry)| entry.queue == queue).collect()
        };
        for (sequence, entry) in passed {
            let (one, singly) = (Span::one(sequence).range(), &mut self.seats.as_mut()?.singly);
            if singly.contains(one.start) {
                singly.remove(one);
            } else if self.histories.contains(one.start) {
                self.acked += u64::from(by.is_some());
                self.retire(one);
            } else {
                let is_own =
                    self.matcher.may_match(&entry) && !topic.is_for_another(sequence, self.id);
                self.acked += u64::from(by.is_some() && is_own);
            }
        }

        let finish = by.clone().map_or(Finish::Skipped, Finish::Acked);
        let handed = self
            .seats
            .as_ref()?
            .handed
            .within(ALL.start..to)
            .flat_map(|(span, ())| Span::from(span).iter());
        let is_own = |sequence: &Sequence| {
            topic.index.entry(*sequence).is_none_or(|entry| entry.queue == queue)
        };
        for sequence in Vec::from_iter(handed.filter(is_own)) {
            let one = Span::one(sequence).range();
            self.seats.as_mut()?.handed.remove(one.clone());
            // One that has fallen below the floor may have been given to a reader that is gone.
            if self.is_on_offer(sequence) && sequence >= topic.floor {
                self.withdraw(one.clone(), leases);
                self.acked += u64::from(by.is_some());
                self.finish(one, finish.clone());
            }
        }
        let seat = self.seat_mut(queue)?;
        (seat.from, seat.taken_below, seat.by) = (to, taken_below.max(to), by);
        self.follow_seats(topic, finish)
    }

    /// Moves the cursor up to the first message that some queue's commits have yet to pass.
    fn follow_seats(&mut self, topic: &Topic, last: Finish) -> Option<()> {
        let (seats, mut lowest) = (self.seats.as_mut()?, topic.index.end);
        for (seat, queue) in
            seats.queues.iter_mut().zip(0..).filter(|(seat, _)| seat.from < topic.index.end)
        {
            seat.from = topic.queue(queue)?.next(seat.from);
            seat.taken_below = seat.taken_below.max(seat.from);
            lowest = lowest.min(seat.taken_below);
        }
        if self.cursor < lowest {
            let finish = if last == Finish::Skipped { last } else { seats.finish() };
            let passed = std::mem::replace(&mut self.cursor, lowest)..lowest;
            self.record_commits(passed, finish);
        }
        Some(())
    }

    /// Makes a queue's messages untaken again from one on. Those that are pending carry on.
    fn seek_back(
        &mut self,
        queue: u16,
        to: Sequence,
        topic: &Topic,
        leases: &Leases,
    ) -> Option<()> {
        let (cursor, taken_below) = (self.cursor, self.seat(queue).taken_below.max(self.cursor));
        let pending = self
            .pending(to..taken_below, leases)
            .into_iter()
            .flat_map(|span| Span::from(span).iter());
        let is_own = |sequence: &Sequence| {
            topic.index.entry(*sequence).is_some_and(|entry| entry.queue == queue)
        };
        let pending =
            Vec::from_iter(pending.filter(|at| is_own(at) && self.is_in_play(*at, leases)));
        let seats = self.seats.as_mut()?;
        pending
            .into_iter()
            .for_each(|sequence| seats.singly.insert(Span::one(sequence).range(), ()));
        seats.queues.iter_mut().for_each(|seat| seat.taken_below = seat.taken_below.max(cursor));
        let seat = self.seat_mut(queue)?;
        (seat.from, seat.taken_below) = (to, to);
        (self.cursor, self.replaying_below) =
            (cursor.min(to), self.replaying_below.max(taken_below));
        Some(())
    }

    /// Moves every queue's place, back or ahead.
    pub(in crate::state::ledger) fn rewind_seats(
        &mut self,
        to: Sequence,
        topic: &Topic,
        leases: &mut Leases,
    ) -> Option<()> {
        self.replaying_below = self.replaying_below.max(self.reach());
        if self.cursor < to || to == topic.index.end {
            self.pass_over(to, &Finish::Skipped, leases);
        }
        self.go_back(to, leases);
        let seats = self.seats.as_mut()?;
        seats.tables(&mut |table| table.clear());
        seats.queues.fill(Seat::at(to, Footing::Moved));
        if seats.in_force {
            self.take_the_dead(topic);
            self.reseat();
        }
        Some(())
    }

    /// Lowers the places to the pending messages that should come in their queues' order, if any.
    pub(super) fn reseat(&mut self) {
        let Some(seats) = self.seats.as_mut().filter(|seats| seats.in_force) else { return };
        let firsts =
            [self.returned.first_point(), self.keys.heads.first(), self.keys.parked.first()];
        let Some(first) = firsts.into_iter().flatten().min() else { return };
        seats.handed.remove(ALL);
        for seat in &mut seats.queues {
            (seat.from, seat.footing) = (seat.from.min(first), Footing::Moved);
        }
    }

    /// Keeps the places from holding on to what has been given up.
    pub(super) fn raise_seats(&mut self, to: Sequence) {
        let Some(seats) = &mut self.seats else { return };
        seats.handed.remove(ALL.start..to);
        for seat in &mut seats.queues {
            (seat.from, seat.taken_below) = (seat.from.max(to), seat.taken_below.max(to));
        }
    }

    /// Tells every reader its place anew, since the offsets have changed.
    pub(in crate::state::ledger) fn unseat(&mut self) {
        let queues = self.seats.iter_mut().flat_map(|seats| &mut seats.queues);
        queues.for_each(|seat| seat.footing = Footing::Moved);
    }

    /// Forgets what the cursor has passed, after any change.
    pub(in crate::state::ledger) fn trim_seats(&mut self) {
        let Some(seats) = &mut self.seats else { return };
        seats.singly.remove(ALL.start..self.cursor);
        if !seats.in_force && seats.reach() <= self.cursor {
            seats.tables(&mut |table: &mut dyn AnyTable| table.clear());
            self.seats = None;
        }
    }

    /// Whether a message is in one of the pending states, and not only remembered from before a rewind.
    pub(super) fn is_in_play(&self, sequence: Sequence, leases: &Leases) -> bool {
        self.is_on_offer(sequence)
            || self.is_held(sequence)
            || self.waiting.contains(sequence)
            || self.dead.contains(sequence)
            || self.suspects.contains(sequence)
            || (self.leased > 0 && leases.holder_of(self.id, sequence).is_some())
    }

    /// So that a dead letter which a rewind has left ahead of the cursor can be redriven at once.
    fn take_the_dead(&mut self, topic: &Topic) {
        let is_untaken = |at: &Sequence| {
            topic.index.entry(*at).is_some_and(|entry| !self.has_taken(*at, &entry))
        };
        let untaken = Vec::from_iter(self.dead.keys(self.cursor..).filter(is_untaken));
        if let Some(seats) = &mut self.seats {
            untaken
                .into_iter()
                .for_each(|sequence| seats.singly.insert(Span::one(sequence).range(), ()));
        }
    }

    fn record_commits(&mut self, sequences: Range<Sequence>, finish: Finish) {
        let is_dropped = |(_, (finish, _)): &(_, (Finish, _))| *finish == Finish::Dropped;
        let dropped = Vec::from_iter(
            self.finishes
                .within(sequences.start..sequences.end.max(sequences.start))
                .filter(is_dropped),
        );
        let provided =
            Some(self.filter().clone()).filter(|filter| filter.is_sql() || self.matcher.has_tags());
        self.finishes.insert(sequences, (finish, provided));
        dropped.into_iter().for_each(|(span, value)| self.finishes.insert(span, value));
    }

    fn seat_mut(&mut self, queue: u16) -> Option<&mut Seat> {
        self.seats.as_mut()?.queues.get_mut(usize::from(queue))
    }
}

impl Seats {
    /// How the messages that the commits have passed ended, taken together.
    fn finish(&self) -> Finish {
        let mut names = self.queues.iter().filter_map(|seat| seat.by.as_ref());
        match names.next() {
            None => Finish::Skipped,
            Some(first) if names.all(|name| name == first) => Finish::Acked(first.clone()),
            Some(_) => Finish::Acked(SEVERAL.parse().expect("it is a name")),
        }
    }
}

impl Seat {
    fn at(sequence: Sequence, footing: Footing) -> Self {
        Self { from: sequence, taken_below: sequence, footing, by: None }
    }
}
