//! What a member holds, and what becomes of each message. It makes no call and reads no clock.
//!
//! For an orderly group, a cluster gives out a run of a queue at once, and no more until all of it
//! is finished. So a key's messages come together, and wait here in a line, of which only the first
//! is in play. It is retried here too. Any other message is a line of one, and is retried there.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;
use yizhan_core::{
    BatchBuilder, Envelope, OnDead, Receipt, Span, TopicName,
    operation::{Grant, LeaseRun, Past, Verdict},
};

use super::{lease::Ending, terms::Terms};

const GRANT_BYTES: usize = 4 << 20;

pub(super) struct Held<L> {
    pub lease: L,
    /// There is none if it can't be read, and then it dies when its turn comes.
    pub message: Option<Envelope>,
    pub past: Past,
}

pub(super) struct Line<L> {
    pub topic: TopicName,
    /// What orders it, for a person to read. A message that has no order is ordered by nothing.
    pub order: Option<String>,
    /// It is never empty.
    pub held: VecDeque<Held<L>>,
}

pub(super) struct Book<L> {
    terms: Terms,
    next_receipt: Receipt,
    /// It is said again in every answer, since the consumer may not have heard one.
    holds_from: Receipt,
    free: VecDeque<Line<L>>,
    granted: BTreeMap<Receipt, Line<L>>,
    /// Until a retry is due.
    resting: BTreeMap<(Instant, Receipt), Line<L>>,
    /// Behind a message that has died, each with why. A cluster has no other way to hold a key.
    stopped: Vec<(Line<L>, String)>,
    /// The leases to end on the cluster, each with the receipt that asked for it.
    pub endings: Vec<(Option<Receipt>, L, Ending)>,
}

impl<L> Book<L> {
    pub fn new(terms: Terms, next_receipt: Receipt) -> Self {
        let (free, granted, resting, stopped, endings) = Default::default();
        Self {
            terms,
            next_receipt,
            holds_from: Receipt(0),
            free,
            granted,
            resting,
            stopped,
            endings,
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.terms.is_ordered
    }

    pub fn add(&mut self, line: Line<L>) {
        match line.held.front() {
            Some(Held { message: None, .. }) => self.bury(None, line, "it can't be read"),
            Some(_) => self.free.push_back(line),
            None => {}
        }
    }

    /// How many messages could be granted now.
    pub fn available(&mut self, now: Instant) -> usize {
        while let Some(due) = self.resting.first_entry().filter(|first| first.key().0 <= now) {
            self.free.push_back(due.remove());
        }
        self.free.len()
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.resting.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn grant(&mut self, max: usize) -> Option<(Grant, BatchBuilder)> {
        let topic = self.free.front().filter(|_| max > 0)?.topic.clone();
        let (mut runs, mut messages) = (Vec::new(), BatchBuilder::default());
        while runs.len() < max
            && messages.size() < GRANT_BYTES
            && let Some(line) = self.free.pop_front_if(|line| line.topic == topic)
        {
            line.held[0].message.iter().for_each(|message| messages.push_envelope(message));
            runs.push(LeaseRun { receipts: Span::one(self.next_receipt), past: line.held[0].past });
            self.granted.insert(self.next_receipt, line);
            self.next_receipt = self.next_receipt + 1;
        }
        Some((Grant { topic, runs }, messages))
    }

    /// Takes back the grants whose answers were given up.
    pub fn take_back(&mut self, unseen_from: Receipt) {
        let unseen = self.granted.split_off(&unseen_from);
        unseen.into_values().rev().for_each(|line| self.free.push_front(line));
    }

    /// Says whether the receipt was good.
    pub fn settle(&mut self, receipt: Receipt, verdict: &Verdict, now: Instant) -> bool {
        let Some(mut line) = self.granted.remove(&receipt) else { return false };
        let past = &mut line.held[0].past;
        match verdict {
            Verdict::Ack | Verdict::Discard => self.finish(Some(receipt), line, Ending::Ack),
            Verdict::DeadLetter(reason) => self.bury(Some(receipt), line, reason.as_str()),
            Verdict::Retry { reason, after } => match self.terms.retry.wait_after(past.attempt - 1)
            {
                None => self.bury(Some(receipt), line, reason.as_str()),
                Some(wait) if self.terms.is_ordered => {
                    (past.attempt, past.resend) = (past.attempt + 1, true);
                    self.resting.insert((now + after.unwrap_or(wait), receipt), line);
                }
                Some(wait) => {
                    self.finish(Some(receipt), line, Ending::Retry(after.unwrap_or(wait)))
                }
            },
            Verdict::HandBack { seen: false } if self.terms.can_spare(past) => {
                self.finish(Some(receipt), line, Ending::HandBack);
            }
            // It comes again from here, where that is free and a resend is known for one.
            Verdict::HandBack { seen } => {
                past.resend |= seen;
                self.free.push_front(line);
            }
            Verdict::Extend(_) => drop(self.granted.insert(receipt, line)),
        }
        true
    }

    /// Hands back what it can of the messages that nobody has asked for.
    pub fn spare(&mut self) {
        for line in std::mem::take(&mut self.free) {
            match self.terms.can_spare(&line.held[0].past) {
                true => self.finish(None, line, Ending::HandBack),
                false => self.free.push_back(line),
            }
        }
    }

    pub fn leases(&self) -> impl Iterator<Item = &L> {
        let lines = self.free.iter().chain(self.granted.values()).chain(self.resting.values());
        let lines = lines.chain(self.stopped.iter().map(|(line, _)| line));
        lines.flat_map(|line| &line.held).map(|held| &held.lease)
    }

    /// Forgets each line that has a lease which is lost, and so lets all of it come again. A member
    /// can be told only of a receipt below which it holds nothing, so earlier grants go too.
    pub fn lose(&mut self, is_lost: impl Fn(&L) -> bool) -> Receipt {
        let is_whole = |line: &Line<L>| !line.held.iter().any(|held| is_lost(&held.lease));
        self.free.retain(is_whole);
        self.resting.retain(|_, line| is_whole(line));
        self.stopped.retain(|(line, _)| is_whole(line));
        let last_lost = self.granted.iter().rev().find(|(_, line)| !is_whole(line));
        self.holds_from = last_lost.map_or(self.holds_from, |(receipt, _)| *receipt + 1);
        self.granted = self.granted.split_off(&self.holds_from);
        self.holds_from
    }

    /// Why it has stopped each line that it has.
    pub fn stoppages(&self) -> impl Iterator<Item = String> {
        self.stopped.iter().map(|(_, why)| why.clone())
    }

    /// Gives everything back. What waits for a retry waits on.
    pub fn release(&mut self, now: Instant) {
        let resting = std::mem::take(&mut self.resting).into_iter();
        let resting =
            resting.map(|((due, _), line)| (line, Some(due.saturating_duration_since(now))));
        let others = self.free.drain(..).chain(std::mem::take(&mut self.granted).into_values());
        let others = others.chain(self.stopped.drain(..).map(|(line, _)| line));
        for (line, wait) in resting.chain(others.map(|line| (line, None))) {
            let ending = |held: &Held<L>| wait.map_or(returning(&held.past), Ending::Retry);
            self.endings.extend(
                line.held
                    .into_iter()
                    .map(|held| (ending(&held), held.lease))
                    .map(|(ending, lease)| (None, lease, ending)),
            );
        }
    }

    fn bury(&mut self, receipt: Option<Receipt>, line: Line<L>, reason: &str) {
        let (topic, id) = (&line.topic, line.held[0].message.as_ref().map(Envelope::id));
        let id = id.map_or("a message".into(), |id| format!("the message {id}"));
        let Some(order) = line.order.as_ref().filter(|_| self.terms.on_dead == OnDead::Hold) else {
            // The cluster keeps no reason.
            tracing::warn!("{id} of {topic} is a dead letter: {reason}");
            return self.finish(receipt, line, Ending::DeadLetter);
        };
        let why = format!(
            "{id} of {topic} has died, and holds {order} and all else in its queue: {reason}; start the consumer \
             again to retry it, or with on_dead set to skip to pass it"
        );
        tracing::error!("{why}");
        self.stopped.push((line, why));
    }

    /// Ends the first message's lease, and puts the next in play.
    fn finish(&mut self, receipt: Option<Receipt>, mut line: Line<L>, ending: Ending) {
        self.endings.extend(line.held.pop_front().map(|held| (receipt, held.lease, ending)));
        self.add(line);
    }
}

/// The attempt is all that the cluster keeps of a past, so one that a handler has seen must cost one.
fn returning(past: &Past) -> Ending {
    if past.resend && past.attempt == 1 { Ending::Retry(Duration::ZERO) } else { Ending::HandBack }
}

#[cfg(test)]
mod tests {
    use yizhan_core::{Message, MessageId, RetryPolicy};

    use super::*;

    /// Each line has the leases that are given, which are only numbers here.
    fn book_of(lines: &[&[u8]]) -> Book<u8> {
        let terms =
            Terms { retry: RetryPolicy::default(), on_dead: OnDead::Hold, is_ordered: true };
        let (mut book, mut batch) = (Book::new(terms, Receipt(1)), BatchBuilder::default());
        batch.push(MessageId::from_number(1), &Message::default()).unwrap();
        let message = batch.finish().into_envelopes().next();
        let past = Past { stored_at: Default::default(), attempt: 1, resend: false };
        for leases in lines {
            let held =
                leases.iter().map(|lease| Held { lease: *lease, message: message.clone(), past });
            book.add(Line {
                topic: "t".parse().unwrap(),
                order: Some("k".into()),
                held: held.collect(),
            });
        }
        book
    }

    #[test]
    fn a_lost_lease_takes_its_line_with_it_and_is_told_of_every_time() {
        let mut book = book_of(&[&[1, 2], &[3], &[4, 5]]);
        book.grant(2);
        assert_eq!(book.lose(|lease| [2, 5].contains(lease)), Receipt(2));
        assert_eq!(Vec::from_iter(book.leases()), [&3]);
        assert_eq!(book.lose(|_| false), Receipt(2));
        assert!(!book.settle(Receipt(1), &Verdict::Ack, Instant::now()));
    }
}
