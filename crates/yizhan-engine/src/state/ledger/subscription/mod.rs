//! One group's progress through one topic: a cursor, and the few messages behind it that are not
//! finished. A message below the cursor that is in none of the sets here, nor leased, is finished.

mod applying;
mod rewinding;
mod seats;

use std::ops::Range;

use itertools::Itertools;
use minicbor::{Decode, Encode};
use rangemap::RangeSet;
pub(crate) use seats::Footing;
use seats::Seats;
use yizhan_core::{Filter, GroupName, Sequence, Span, Timestamp};

use super::{Failures, Finish, Finishes, History, Keys, Leases, SubscriptionId, TopicId};
use crate::{
    paged::{Pages, Run, Schedule, Spans, Table, Value, Visit},
    state::verdicts::Matcher,
};

const ALL: Range<Sequence> = Sequence(0)..Sequence(u64::MAX);

#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Subscription {
    #[n(0)]
    pub id: SubscriptionId,
    #[n(1)]
    pub group: GroupName,
    #[n(2)]
    pub topic: TopicId,
    #[n(3)]
    pub matcher: Matcher,
    /// Other filters that members have stated lately, with what is held for each.
    #[n(4)]
    pub rivals: Vec<Rival>,
    /// The first sequence not yet taken.
    #[n(5)]
    pub cursor: Sequence,
    /// The furthest that the cursor had been before a rewind. Handlers may have seen all below it.
    #[n(6)]
    pub replaying_below: Sequence,
    /// Below this, a message may have been taken under filters that no longer count.
    #[n(7)]
    pub doubtful_below: Sequence,
    /// Ready, and never attempted: handed back, or next in a key's line. These go before fresh ones.
    #[n(8)]
    pub returned: Spans<Sequence>,
    /// Retries that have fallen due, and redriven dead letters.
    #[n(9)]
    pub due: Table<Sequence>,
    /// Held by a member when it was lost. A member gets one of these at a time.
    #[n(10)]
    pub suspects: Table<Sequence>,
    #[n(11)]
    pub waiting: Table<Sequence, (Timestamp, Run)>,
    /// The same, by when they fall due.
    #[n(12)]
    pub retries: Schedule<Sequence>,
    #[n(13)]
    pub dead: Table<Sequence>,
    #[n(14)]
    pub keys: Keys,
    /// Every message that is due, suspect, waiting or dead has one.
    #[n(15)]
    pub histories: Table<Sequence, History>,
    #[n(16)]
    pub failures: Failures,
    #[n(17)]
    pub finishes: Finishes,
    #[n(18)]
    pub leased: u64,
    #[n(19)]
    pub acked: u64,
    #[n(20)]
    pub discarded: u64,
    #[n(21)]
    pub dropped: u64,
    #[n(22)]
    pub expired: u64,
    /// It pins no message from here on.
    #[n(23)]
    pub(super) pins_below: Sequence,
    /// Its queues' places, if it is read by offset or lately was.
    #[n(24)]
    pub seats: Option<Box<Seats>>,
    /// What the record in hand has finished below that, for the topic to look at again.
    #[cbor(skip)]
    pub(super) unpinned: Vec<Range<Sequence>>,
}

#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Rival {
    #[n(0)]
    pub matcher: Matcher,
    #[n(1)]
    pub held: Spans<Sequence>,
}

impl Value for (Timestamp, Run) {}

impl Subscription {
    pub(super) fn new(
        id: SubscriptionId,
        (group, topic): (GroupName, TopicId),
        filter: Filter,
        cursor: Sequence,
        pages: &Pages,
    ) -> Self {
        let mut finishes = Finishes::new(pages);
        finishes.add(Sequence(0)..cursor, Finish::Skipped);
        Self {
            id,
            group,
            topic,
            matcher: Matcher::new(filter),
            rivals: Vec::new(),
            cursor,
            replaying_below: Sequence(0),
            doubtful_below: Sequence(0),
            returned: Spans::new(pages),
            due: Table::new(pages),
            suspects: Table::new(pages),
            waiting: Table::new(pages),
            retries: Schedule::new(pages),
            dead: Table::new(pages),
            keys: Keys::new(pages),
            histories: Table::new(pages),
            failures: Table::new(pages),
            finishes,
            leased: 0,
            acked: 0,
            discarded: 0,
            dropped: 0,
            expired: 0,
            pins_below: Sequence(0),
            seats: None,
            unpinned: Vec::new(),
        }
    }

    pub fn tables(&mut self, visit: Visit) {
        self.rivals.iter_mut().for_each(|rival| rival.held.tables(visit));
        self.returned.tables(visit);
        visit(&mut self.due);
        visit(&mut self.suspects);
        visit(&mut self.waiting);
        self.retries.tables(visit);
        visit(&mut self.dead);
        self.keys.tables(visit);
        visit(&mut self.histories);
        visit(&mut self.failures);
        self.finishes.tables(visit);
        self.seats.iter_mut().for_each(|seats| seats.tables(visit));
    }

    /// The filter in force.
    pub fn filter(&self) -> &Filter {
        &self.matcher.filter
    }

    /// Whether a pending message that no handler has seen must be judged by the filter again.
    pub fn is_doubtful(&self, sequence: Sequence) -> bool {
        (sequence < self.doubtful_below || !self.rivals.is_empty())
            && !self.histories.contains(sequence)
    }

    pub fn is_held(&self, sequence: Sequence) -> bool {
        self.rivals.iter().any(|rival| rival.held.contains(sequence))
    }

    /// How many messages below the cursor are to be delivered or settled.
    pub fn taken(&self) -> u64 {
        let ready = self.returned.count() + self.due.count() + self.suspects.count();
        ready + self.parked() + self.leased + self.waiting.count()
    }

    /// How many living messages wait behind another of their order key.
    pub fn parked(&self) -> u64 {
        self.keys.parked.count() - self.keys.parked.dead
    }

    /// How many messages are held for rivals.
    pub fn held(&self) -> u64 {
        let spans = self.rivals.iter().map(|rival| rival.held.iter().map(|(span, ())| span));
        let (mut count, mut counted_below) = (0, Sequence(0));
        for span in spans.kmerge_by(|a, b| a.start < b.start) {
            count += span.end - span.start.max(counted_below);
            counted_below = counted_below.max(span.end);
        }
        count
    }

    /// The first message that waits for its first attempt, or might.
    pub fn first_unattempted(&self) -> Sequence {
        let sets = self.unattempted_sets().filter_map(Spans::first_point);
        sets.chain(self.parked_unattempted(ALL).next()).fold(self.cursor, Sequence::min)
    }

    /// The first message that is pending, or else the cursor.
    pub fn first_unfinished(&self, leases: &Leases) -> Sequence {
        self.dead.first_key().into_iter().fold(self.first_living(leases), Sequence::min)
    }

    /// The same, leaving the dead letters out.
    pub fn first_living(&self, leases: &Leases) -> Sequence {
        let leased = (self.leased > 0).then(|| leases.of_subscription(self.id));
        let leased = leased.into_iter().flatten().map(|run| run.sequences.first);
        let begun = [
            self.due.first_key(),
            self.suspects.first_key(),
            self.waiting.first_key(),
            self.keys.parked.first(),
        ];
        leased.chain(begun.into_iter().flatten()).fold(self.first_unattempted(), Sequence::min)
    }

    /// The first pending message that another broker would have to deliver in its turn, and not as a
    /// retry. A reader by offset holds only retries under a lease.
    pub fn first_in_place(&self, leases: &Leases) -> Option<Sequence> {
        let leased =
            (self.leased > 0 && !self.is_read_by_offset()).then(|| leases.of_subscription(self.id));
        let leased = leased.into_iter().flatten().map(|run| run.sequences.first);
        let others = [self.suspects.first_key(), self.keys.heads.first(), self.keys.parked.first()];
        self.unattempted_sets()
            .filter_map(Spans::first_point)
            .chain(leased)
            .chain(others.into_iter().flatten())
            .min()
    }

    /// Those in a range that wait for their first attempt, or might.
    pub fn unattempted(&self, range: Range<Sequence>) -> impl Iterator<Item = Range<Sequence>> {
        let untaken = self.cursor.max(range.start)..range.end;
        let parked = self.parked_unattempted(range.clone()).map(|at| Span::one(at).range());
        let ready = self.unattempted_sets().flat_map(move |set| set.within(range.clone()));
        ready.map(|(span, ())| span).chain(parked).chain([untaken]).filter(|span| !span.is_empty())
    }

    fn parked_unattempted(&self, range: Range<Sequence>) -> impl Iterator<Item = Sequence> {
        let has_failed = |at| self.histories.get(at).is_some_and(|history| history.failed > 0);
        self.keys.parked.within(range).filter(move |at| !has_failed(*at))
    }

    /// The unfinished messages in a range below the cursor. Their topic must keep them.
    pub fn pending(&self, range: Range<Sequence>, leases: &Leases) -> RangeSet<Sequence> {
        let singly =
            self.histories.keys(range.clone()).chain(self.keys.parked.within(range.clone()));
        let mut pending = RangeSet::from_iter(singly.map(|sequence| Span::one(sequence).range()));
        for set in self.unattempted_sets() {
            pending.extend(set.within(range.clone()).map(|(span, ())| span));
        }
        if self.leased > 0 {
            let runs =
                leases.of_subscription(self.id).into_iter().filter_map(|run| run.within(&range));
            pending.extend(runs.map(|run| run.sequences.range()));
        }
        pending
    }

    pub fn is_pending(&self, sequence: Sequence, leases: &Leases) -> bool {
        !self.pending(Span::one(sequence).range(), leases).is_empty()
    }

    /// Forgets how messages ended, as their topic lets them go.
    pub(super) fn forget(&mut self, sequences: Range<Sequence>) {
        self.failures.remove_range((sequences.start, 0)..(sequences.end, 0));
        self.finishes.remove(sequences);
    }

    pub fn holds_no_key_dead(&self) -> bool {
        self.keys.heads.dead + self.keys.parked.dead == 0
    }

    fn unattempted_sets(&self) -> impl Iterator<Item = &Spans<Sequence>> {
        self.rivals.iter().map(|rival| &rival.held).chain([&self.returned])
    }
}
