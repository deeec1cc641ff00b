//! Which of a subscription's messages go into one grant. It reads, and changes nothing.

use yizhan_core::{
    GroupSettings, OnDead, OrderBy, Receipt, Sequence, Span,
    operation::{LeaseRun, Past},
};

use super::scan::Scan;
use crate::{
    address::Extent,
    state::{
        Entry, OrderHash, Trial,
        ledger::{Sequences, Subscription, SubscriptionRecord, Topic},
        verdicts::{Matcher, Verdicts},
    },
};

/// An answer holds at most this much, or else a single message.
pub(super) const ANSWER_BYTES: usize = 1 << 20;

/// One trial of a SQL filter reads about this much.
const TRIAL_BYTES: usize = 2 << 20;

/// The entries that one search may pass over or park, so that it stalls no other group.
pub(super) const ENTRIES_PER_SEARCH: usize = 16_384;

/// What a poll can take.
#[derive(Clone, Copy)]
pub(super) struct Appetite {
    pub max: usize,
    pub takes_suspect: bool,
    pub fresh_first: bool,
    /// For the retry queue: it takes only what has failed and is in no line, or is below this.
    pub only_below: Option<Sequence>,
}

/// What a search reads.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub subscription: &'a Subscription,
    pub settings: &'a GroupSettings,
    pub topic: &'a Topic,
    pub verdicts: &'a Verdicts,
}

#[derive(Default)]
pub(super) struct Selection {
    pub sequences: Sequences,
    pub runs: Vec<LeaseRun>,
    pub extents: Vec<Extent>,
    /// What the search went past, if anything.
    pub scanned: Option<SubscriptionRecord>,
    /// The trial that it had to stop for.
    pub lacks: Option<Trial>,
}

/// Why a search ended early.
enum Stop {
    Full,
    Lacks(Trial),
}

/// Whose filter matches a message.
pub(super) enum Wanted {
    ByGroup,
    /// The places of the rivals that want it, which may be none.
    ByRivals(Vec<usize>),
}

struct Search<'a> {
    source: Source<'a>,
    found: Selection,
    next_receipt: Receipt,
    max: usize,
    bytes: usize,
    budget: usize,
    cursor: Sequence,
    scan: Scan,
    /// Whether the group is sequential, or still has messages in line from when it was.
    sequential: bool,
}

impl Selection {
    pub fn make(source: Source, appetite: Appetite, first_receipt: Receipt) -> Self {
        let mut search = Search {
            source,
            found: Self::default(),
            next_receipt: first_receipt,
            max: appetite.max,
            bytes: 0,
            budget: ENTRIES_PER_SEARCH,
            cursor: source.subscription.cursor,
            scan: Scan::of(source.subscription),
            sequential: source.settings.order == OrderBy::Sequential
                || source.subscription.keys.head(OrderHash::SEQUENTIAL).is_some(),
        };
        if let Err(Stop::Lacks(lack)) = search.run(appetite) {
            search.found.lacks = Some(lack);
        }
        let Search { mut found, cursor, scan, .. } = search;
        if cursor > source.subscription.cursor || scan.has_passed_any() {
            found.scanned = Some(scan.into_record(cursor));
        }
        found
    }
}

impl From<Trial> for Stop {
    fn from(trial: Trial) -> Self {
        Self::Lacks(trial)
    }
}

impl Source<'_> {
    /// Every message comes here before a group first gets it, by lease or by offset. One that a
    /// bridge has carried in for another group matches no filter.
    pub fn judge(&self, sequence: Sequence, entry: &Entry) -> Result<Wanted, Trial> {
        let subscription = self.subscription;
        if self.topic.is_for_another(sequence, subscription.id) {
            return Ok(Wanted::ByRivals(Vec::new()));
        } else if self.matches(&subscription.matcher, sequence, entry)? {
            return Ok(Wanted::ByGroup);
        }
        let mut places = Vec::new();
        for (place, rival) in subscription.rivals.iter().enumerate() {
            places.extend(self.matches(&rival.matcher, sequence, entry)?.then_some(place));
        }
        Ok(Wanted::ByRivals(places))
    }

    fn matches(&self, matcher: &Matcher, first: Sequence, entry: &Entry) -> Result<bool, Trial> {
        if let Some(matches) = matcher.matches(first, entry, self.verdicts) {
            return Ok(matches);
        }
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            bytes += entry.size as usize;
            bytes - entry.size as usize <= TRIAL_BYTES
        };
        let entries = self.topic.index.entries(first);
        let extents = entries.iter().take_while(fits).map(Entry::extent).collect();
        let (subscription, filter) = (self.subscription.id, matcher.filter.clone());
        Err(Trial { subscription, first, filter, extents })
    }
}

impl Search<'_> {
    fn run(&mut self, appetite: Appetite) -> Result<(), Stop> {
        let subscription = self.source.subscription;
        if let Some(below) = appetite.only_below {
            let is_out_of_line =
                |at: &Sequence| *at < below || subscription.keys.heads.key_of(*at).is_none();
            self.take_each(subscription.due.keys(..).filter(is_out_of_line))?;
            return self.take_returned(below);
        }
        let end = self.source.topic.index.end;
        self.take_each(subscription.suspects.first_key().filter(|_| appetite.takes_suspect))?;
        if appetite.fresh_first {
            self.take_returned(end)?;
            self.take_fresh()?;
            self.take_each(subscription.due.keys(..))
        } else {
            self.take_each(subscription.due.keys(..))?;
            self.take_returned(end)?;
            self.take_fresh()
        }
    }

    fn take_each(&mut self, sequences: impl IntoIterator<Item = Sequence>) -> Result<(), Stop> {
        sequences.into_iter().try_for_each(|next| self.take(next, &self.pending_entry(next)))
    }

    /// If the filters have changed since one of these was taken, it is judged again.
    fn take_returned(&mut self, below: Sequence) -> Result<(), Stop> {
        let subscription = self.source.subscription;
        let returned = subscription.returned.within(Sequence(0)..below);
        for sequence in returned.flat_map(|(span, ())| Span::from(span).iter()) {
            let entry = &self.pending_entry(sequence);
            let doubtful = subscription.is_doubtful(sequence);
            match if doubtful { self.source.judge(sequence, entry)? } else { Wanted::ByGroup } {
                Wanted::ByGroup => self.take(sequence, entry)?,
                Wanted::ByRivals(rivals) => {
                    self.budget = self.budget.checked_sub(1).ok_or(Stop::Full)?;
                    self.scan.pass(sequence, &rivals);
                }
            }
        }
        Ok(())
    }

    fn take_fresh(&mut self) -> Result<(), Stop> {
        let index = &self.source.topic.index;
        while self.cursor < index.end && self.found.extents.len() < self.max {
            self.cursor = index.next(self.cursor);
            for entry in index.entries(self.cursor).iter() {
                if self.budget == 0 || self.found.extents.len() == self.max {
                    return Ok(());
                }
                let taken = self.meet(self.cursor, entry)?;
                self.budget -= usize::from(!taken);
                self.cursor = self.cursor + 1;
            }
        }
        Ok(())
    }

    /// Deals with the message at the cursor, and says whether it went into the grant.
    fn meet(&mut self, sequence: Sequence, entry: &Entry) -> Result<bool, Stop> {
        let Source { subscription, settings, .. } = self.source;
        let replaying = sequence < subscription.replaying_below;
        if subscription.has_taken(sequence, entry)
            || (replaying && subscription.finishes.was_dropped(sequence))
        {
            return Ok(false);
        }
        // After a rewind the cursor meets messages that were begun. They carry on whatever the
        // filter is now, except the dead letters, which only a redrive revives.
        let begun = replaying && subscription.histories.contains(sequence);
        let dead = begun && subscription.dead.contains(sequence);
        let wanted = if begun { Wanted::ByGroup } else { self.source.judge(sequence, entry)? };
        let in_line = match &wanted {
            Wanted::ByGroup => !dead || settings.on_dead == OnDead::Hold,
            Wanted::ByRivals(rivals) => !rivals.is_empty(),
        };
        let key = self.line_of(entry).filter(|_| in_line);
        let parked = key.is_some_and(|key| self.is_busy(key));

        let taken = matches!(wanted, Wanted::ByGroup) && !parked && !dead;
        match wanted {
            Wanted::ByGroup if taken => self.take(sequence, entry)?,
            Wanted::ByRivals(rivals) if !parked => self.scan.hold(sequence, &rivals),
            _ => {}
        }
        if let Some(key) = key {
            self.scan.enter_line(sequence, key);
        }
        Ok(taken)
    }

    /// All the unfinished messages of an order key are in one line, so that none overtakes another
    /// when the group starts or stops being sequential.
    fn line_of(&self, entry: &Entry) -> Option<OrderHash> {
        let key = entry.order.or(self.source.settings.order, entry.queue);
        let joins_the_rest = self.sequential && key == Some(entry.order);
        if joins_the_rest && !self.is_busy(entry.order) { Some(OrderHash::SEQUENTIAL) } else { key }
    }

    fn is_busy(&self, key: OrderHash) -> bool {
        self.source.subscription.keys.head(key).is_some() || self.scan.has_entered(key)
    }

    fn pending_entry(&self, sequence: Sequence) -> Entry {
        self.source
            .topic
            .index
            .entry(sequence)
            .expect("a topic keeps what a group has yet to finish")
    }

    fn take(&mut self, sequence: Sequence, entry: &Entry) -> Result<(), Stop> {
        let (found, subscription) = (&mut self.found, self.source.subscription);
        self.bytes += entry.size as usize;
        if found.extents.len() == self.max || (self.bytes > ANSWER_BYTES && !found.runs.is_empty())
        {
            return Err(Stop::Full);
        }
        let history = subscription.histories.get(sequence);
        let past = Past {
            stored_at: entry.stored_at,
            attempt: history.map_or(1, |history| history.failed.saturating_add(1)),
            resend: history.is_some() || sequence < subscription.replaying_below,
        };
        match found.runs.last_mut() {
            Some(run) if run.past == past => run.receipts.count += 1,
            _ => found.runs.push(LeaseRun { receipts: Span::one(self.next_receipt), past }),
        }
        self.next_receipt = self.next_receipt + 1;
        Span::one(sequence).append_to(&mut found.sequences);
        found.extents.push(entry.extent());
        Ok(())
    }
}
