//! Checks that the ledger's tables agree with each other. It reads every page.

use std::ops::Range;

use yizhan_core::Sequence;

use super::{
    Entry,
    ledger::{Ledger, Subscription, Topic, TopicId},
};
use crate::address::Address;

impl Topic {
    /// Every message that it holds, with its sequence if it is released.
    pub fn stored(&self) -> impl Iterator<Item = (Option<Sequence>, Entry)> {
        let released =
            self.index.pinned.range(..).chain(self.index.walk(self.index.start..self.index.end));
        let unreleased = self.unreleased.range(..).map(|(_, message)| (None, message.entry));
        released.map(|(sequence, entry)| (Some(sequence), entry)).chain(unreleased)
    }
}

impl Ledger {
    /// Says how the ledger contradicts itself, which only a fault in the engine can make it do.
    pub fn audit(&mut self) -> Result<(), String> {
        let reached = self.pages_reached();
        ensure(reached == self.pages().in_use(), "the pages in use are not those of its tables")?;
        let mut held = 0;
        for topic in self.topics.iter() {
            held += self
                .audit_topic(topic)
                .map_err(|problem| format!("in {}, {problem}", topic.name))?;
        }
        ensure(held == self.common.holdings.bytes.count(), "bytes are held for no message")
    }

    /// Returns the bytes that are held for it.
    fn audit_topic(&self, topic: &Topic) -> Result<u64, String> {
        let holdings = &self.common.holdings;
        let (mut stored, mut held, mut span) = (0, 0, None);
        for (_, entry) in topic.stored() {
            stored += u64::from(entry.size);
            let covers = |(at, of): &(Range<Address>, Option<TopicId>)| {
                of.is_none_or(|of| of == topic.id)
                    && at.start <= entry.address
                    && entry.extent().end() <= at.end
            };
            span = span
                .filter(covers)
                .or_else(|| holdings.bytes.last_before(entry.extent().end()).filter(covers));
            held += span.as_ref().map_or(0, |_| u64::from(entry.size));
            ensure(
                span.is_some() || holdings.lost.contains(entry.address),
                "a message is not held",
            )?;
        }
        ensure(stored == topic.stored_bytes, "the stored bytes are miscounted")?;
        for subscription in self.subscriptions_of(topic) {
            self.audit_subscription(topic, subscription)?;
        }
        Ok(held)
    }

    fn audit_subscription(&self, topic: &Topic, subscription: &Subscription) -> Result<(), String> {
        let index = &topic.index;
        ensure((topic.floor..=index.end).contains(&subscription.cursor), "a cursor is astray")?;
        let sets = [&subscription.dead, &subscription.due, &subscription.suspects];
        let mut begun =
            sets.into_iter().flat_map(|set| set.keys(..)).chain(subscription.waiting.keys(..));
        ensure(begun.all(|at| subscription.histories.contains(at)), "a message lacks its history")?;
        ensure(
            subscription.waiting.count() == subscription.retries.count(),
            "a retry has no timer",
        )?;
        let mut pending = subscription.pending(Sequence(0)..index.start, &self.leases).into_iter();
        let is_pinned = |span: Range<Sequence>| {
            index.pinned.keys(span.clone()).count() as u64 == span.end - span.start
        };
        ensure(pending.all(is_pinned), "an unfinished message is not pinned")
    }
}

fn ensure(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}
