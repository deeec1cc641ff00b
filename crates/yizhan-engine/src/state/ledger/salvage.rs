//! What a repair does to the ledger. It errs one way only: a message may be delivered again, and
//! none is taken for finished.

use std::ops::Range;

use rangemap::RangeSet;
use yizhan_core::{Sequence, Span, Timestamp, TopicName, limits};

use super::{
    Fate, GroupRecord, Ledger, Record, Sent, SessionRecord, Share, Subscription, SubscriptionId,
    SubscriptionRecord, TopicId, TopicRecord, Wait,
};
use crate::{
    address::Address,
    mending::Loss,
    paged::{AnyTable, Key, Table, Value},
};

/// Where some messages are, and their topic if that is known.
pub(crate) type Stray = (Option<TopicName>, Range<Address>);

impl Record {
    /// How many messages follow it.
    pub fn message_count(&self) -> usize {
        let Self::Sent(Sent { fates, .. }) = self else { return 0 };
        fates.iter().map(|(count, _)| *count as usize).sum()
    }

    /// Whether later records may name some of its messages by their addresses.
    pub fn has_waiting_messages(&self) -> bool {
        let waits = |(_, fate): &(u32, Fate)| !matches!(fate, Fate::Released | Fate::Ignored);
        matches!(self, Self::Sent(sent) if sent.fates.iter().any(waits))
    }
}

impl Ledger {
    /// Applies what is safe of a record that follows some that are missing. It tells of what
    /// that shows to be lost.
    pub fn apply_in_doubt(&mut self, record: Record, messages: &[u8], at: Address) -> Vec<Loss> {
        let mut missing = Vec::new();
        if let Some(record) = self.record_in_doubt(record, &mut missing) {
            self.apply(record, messages, at);
        }
        missing
    }

    fn record_in_doubt(&mut self, record: Record, missing: &mut Vec<Loss>) -> Option<Record> {
        Some(match record {
            Record::Sent(mut sent) => {
                for Share { topic, name, end, queue, .. } in &mut sent.shares {
                    *topic = self.topic_in_doubt(name, None);
                    let own = self.topics.get_mut(*topic)?;
                    // The record that gave it more queues may be among the lost.
                    own.queues = own.queues.max(queue.saturating_add(1));
                    let index = &mut own.index;
                    if let count @ 1.. = *end - index.end {
                        missing.push(Loss::Sequences {
                            topic: name.clone(),
                            sequence: index.end,
                            count,
                        });
                        index.jump(*end);
                    }
                }
                Record::Sent(sent)
            }
            Record::Topic(name, record) => {
                let record = self.topic_record_in_doubt(&name, record)?;
                Record::Topic(name, record)
            }
            Record::Group(name, GroupRecord::Subscribed { id, topic, filter, cursor }) => {
                let read = self.topic_in_doubt(&topic, None);
                let cursor = cursor.clamp(self.topics[read].floor, self.topics[read].index.end);
                let group = self.groups.entry(name.clone()).or_default();
                (!group.subscriptions.contains_key(&topic)).then_some(())?;
                Record::Group(name, GroupRecord::Subscribed { id, topic, filter, cursor })
            }
            Record::Subscription(id, SubscriptionRecord::Rewound(to)) => {
                let subscription = self.subscriptions.get(&id)?;
                let to = Some(to.max(self.topic_of(subscription).floor))
                    .filter(|to| *to < subscription.cursor)?;
                Record::Subscription(id, SubscriptionRecord::Rewound(to))
            }
            Record::Subscription(id, SubscriptionRecord::FilterChanged(filter)) => {
                let subscription = self.subscriptions.get(&id)?;
                let (topic, sequence) = (self.topic_of(subscription), subscription.cursor);
                let (group, count) =
                    (subscription.group.clone(), topic.index.count(sequence..topic.index.end));
                missing.extend((count > 0).then(|| Loss::Filter {
                    group,
                    topic: topic.name.clone(),
                    sequence,
                    count,
                }));
                Record::Subscription(id, SubscriptionRecord::FilterChanged(filter))
            }
            // Each of these either fits, or fails before it has changed anything.
            Record::Group(..)
            | Record::Session(_, SessionRecord::Answered { .. })
            | Record::Identified(_)
            | Record::Restored(..) => record,
            _ => return None,
        })
    }

    /// Releases a message that is stored at an address, in a topic that is made if it is missing.
    pub fn adopt(&mut self, name: &TopicName, message: &[u8], at: Address, now: Timestamp) {
        let topic = self.topic_in_doubt(name, None);
        let share = Share { topic, count: 1, queue: 0, name: name.clone(), end: Sequence(0) };
        let sender = "yizhan repair".parse().expect("it is a name");
        let sent = Sent { at: now, sender, shares: vec![share], fates: vec![(1, Fate::Released)] };
        self.apply(Record::Sent(sent), message, at);
    }

    /// Drops the pages that can't be read, and makes the rest agree again. Returns where there are
    /// messages that no table names any more.
    pub fn salvage(&mut self, losses: &mut Vec<Loss>) -> Vec<Stray> {
        self.forget_offsets(Timestamp::default());
        let mut shared = false;
        self.common.tables(&mut |table| shared |= is_damaged(table));
        losses.extend(shared.then_some(Loss::History));
        let mut any = shared;
        for id in Vec::from_iter(self.topics.iter().map(|topic| topic.id)) {
            let Some(topic) = self.topics.get_mut(id) else { continue };
            let (name, mut damaged) = (topic.name.clone(), false);
            for (of, count) in [
                ("delayed, undecided or withdrawn messages", rows_lost(&mut topic.unreleased)),
                ("old messages that were dead or unfinished", rows_lost(&mut topic.index.pinned)),
                ("de-duplication keys", rows_lost(&mut topic.dedup.claims)),
            ] {
                losses.extend((count > 0).then(|| Loss::Entries {
                    topic: name.clone(),
                    of,
                    count,
                }));
                damaged |= count > 0;
            }
            topic.tables(&mut |table| damaged |= is_damaged(table));
            let mut gaps = Vec::new();
            if shared || damaged {
                gaps = topic.index.close_gaps();
                topic.recount(&mut self.common);
                any = true;
            }
            for subscription in topic.subscriptions.clone() {
                gaps.extend(self.salvage_subscription(subscription, &gaps, losses));
            }
            let gaps = RangeSet::from_iter(gaps).into_iter().map(Span::from);
            losses.extend(gaps.map(|gap| Loss::Sequences {
                topic: name.clone(),
                sequence: gap.first,
                count: gap.count,
            }));
        }
        self.take_retries_back();
        let strays = if any { self.hold_what_is_named() } else { Vec::new() };
        let reached = self.pages_reached();
        self.pages().keep_only(reached);
        strays
    }

    /// Makes the holdings those of the messages that there are, and returns what else was held.
    fn hold_what_is_named(&mut self) -> Vec<Stray> {
        let holdings = &mut self.common.holdings;
        let entries = self.topics.iter().flat_map(|topic| topic.stored()).map(|(_, entry)| entry);
        let sound = entries.filter(|entry| !holdings.lost.contains(entry.address));
        let named = RangeSet::from_iter(sound.map(|entry| entry.address..entry.extent().end()));
        let mut strays = Vec::new();
        for (span, owner) in holdings.bytes.iter() {
            let topic = owner.and_then(|id| self.topics.get(id)).map(|topic| &topic.name);
            strays.extend(named.gaps(&span).map(|stray| (topic.cloned(), stray)));
        }
        strays.iter().for_each(|(_, span)| holdings.bytes.remove(span.clone()));
        for span in named {
            holdings.bytes.gaps(span).into_iter().for_each(|gap| holdings.bytes.insert(gap, None));
        }
        strays
    }

    /// Returns what it had pending below the index's start, and is no longer pinned.
    fn salvage_subscription(
        &mut self,
        id: SubscriptionId,
        gaps: &[Range<Sequence>],
        losses: &mut Vec<Loss>,
    ) -> Vec<Range<Sequence>> {
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return Vec::new() };
        let (mut damaged, mut untold) = (false, is_damaged(&mut subscription.failures));
        subscription.finishes.tables(&mut |table| untold |= is_damaged(table));
        subscription.tables(&mut |table| damaged |= is_damaged(table));
        losses.extend(untold.then_some(Loss::History));
        let (subscription, pages) = (&self.subscriptions[&id], self.pages().clone());
        let topic = self.topic_of(subscription);
        if damaged {
            let (group, order) =
                (&subscription.group, self.rules_of(&subscription.group).1.settings.order);
            losses.push(Loss::Progress { group: group.clone(), topic: topic.name.clone() });
            let (pair, filter) = ((group.clone(), topic.id), subscription.filter().clone());
            let mut fresh = Subscription::new(id, pair, filter, topic.floor, &pages);
            let kept = topic
                .index
                .pinned
                .range(..)
                .chain(topic.index.walk(topic.index.start..topic.floor));
            fresh.start_over(
                kept.map(|(at, entry)| (at, entry.order.or(order, entry.queue))),
                topic.index.end,
            );
            self.change(id, |subscription, leases| {
                subscription.end(leases);
                *subscription = fresh;
            });
            return Vec::new();
        }
        let pending =
            subscription.pending(Sequence(0)..topic.index.start, &self.leases).into_iter();
        let unpinned = pending
            .flat_map(|span| Span::from(span).iter())
            .filter(|at| !topic.index.pinned.contains(*at));
        let unpinned = Vec::from_iter(unpinned.map(|at| Span::one(at).range()));
        self.change(id, |subscription, leases| {
            gaps.iter().chain(&unpinned).for_each(|span| subscription.lose(span.clone(), leases));
        });
        unpinned
    }

    fn topic_record_in_doubt(
        &mut self,
        name: &TopicName,
        record: TopicRecord,
    ) -> Option<TopicRecord> {
        let queues =
            if let TopicRecord::Created { queues, .. } = record { Some(queues) } else { None };
        let id = self.topic_in_doubt(name, queues);
        let topic = self.topics.get_mut(id)?;
        let wait = |address: &Address| topic.unreleased.get(*address).map(|message| message.wait);
        let is_undecided = |address| matches!(wait(&address), Some(Wait::Decision(..)));
        let waiting = |mut addresses: Vec<Address>| {
            addresses
                .retain(|address| wait(address).is_some_and(|wait| wait.withdrawn_at().is_none()));
            addresses
        };
        Some(match record {
            // A purge would take the dead letters that are no longer known to be such.
            TopicRecord::Created { .. }
            | TopicRecord::FloorRaised(..)
            | TopicRecord::Purged
            | TopicRecord::Numbered { .. } => {
                return None;
            }
            // The subscription may be among the lost, and then no group would get the message.
            TopicRecord::Addressed(..) => return None,
            TopicRecord::Committed(_, at) | TopicRecord::RolledBack(_, at) if !is_undecided(at) => {
                return None;
            }
            TopicRecord::Released(at, addresses) => TopicRecord::Released(at, waiting(addresses)),
            TopicRecord::Cancelled(at, addresses) => TopicRecord::Cancelled(at, waiting(addresses)),
            TopicRecord::Rescheduled(due, addresses) => {
                TopicRecord::Rescheduled(due, waiting(addresses))
            }
            other => other,
        })
    }

    /// The record that made a topic may be among the missing.
    fn topic_in_doubt(&mut self, name: &TopicName, queues: Option<u16>) -> TopicId {
        if self.topics.id_of(name).is_none() {
            let created = TopicRecord::Created {
                id: self.next_topic,
                queues: queues.unwrap_or(limits::DEFAULT_QUEUES),
                at: None,
            };
            self.apply(Record::Topic(name.clone(), created), &[], Address::default());
        }
        self.topics.id_of(name).expect("it has just been made")
    }
}

fn is_damaged(table: &mut dyn AnyTable) -> bool {
    !table.salvage().is_empty()
}

fn rows_lost<K: Key, V: Value>(table: &mut Table<K, V>) -> u64 {
    let before = table.count();
    table.salvage();
    before - table.count()
}
