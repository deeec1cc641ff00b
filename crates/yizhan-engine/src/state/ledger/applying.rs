//! How each record changes the ledger.

use std::collections::BTreeSet;

use yizhan_core::{GroupName, Receipt, Sequence, Span, Timestamp, TopicName, operation::Source};

use super::{
    AfterFailure, Ending, GroupRecord, Leases, Ledger, Record, SessionRecord, Subscription,
    SubscriptionId, SubscriptionRecord, Timers, Topic, TopicId, TopicRecord,
};
use crate::address::Address;

/// How far sequences at least jump when a backup is restored.
const SEQUENCE_JUMP: u64 = 1 << 40;

impl Ledger {
    /// Applies a record. `None` means that it contradicts the ledger, which is then unusable.
    pub fn apply(&mut self, record: Record, messages: &[u8], at: Address) -> Option<()> {
        match record {
            Record::Sent(sent) => self.store(&sent, messages, at)?,
            Record::Topic(name, record) => self.apply_to_topic(name, record)?,
            Record::Group(name, record) => self.apply_to_group(name, record)?,
            Record::Subscription(id, record) => self.apply_to_subscription(id, record)?,
            Record::Seats(id, record) => {
                self.change_in(id, |own, topic, leases| {
                    own.apply_to_seats(record, topic, leases)
                })??;
            }
            Record::Side(name, record) => self.apply_to_side(&name, record)?,
            Record::Extended(receipts, to) => self.leases.pass_on(receipts, to)?,
            Record::Identified(name) => self.identity = Some(name),
            Record::Settled(receipts, ending) => self.settle(receipts, &ending)?,
            Record::Session(id, SessionRecord::Answered { through, answers, forget_below }) => {
                let session = self.sessions.entry(id).or_default();
                session.answered_through = through;
                session.answers.extend(answers);
                session.answers = session.answers.split_off(&forget_below);
            }
            Record::Session(id, SessionRecord::Ended) => drop(self.sessions.remove(&id)?),
            Record::Tidied(id, tidying) => {
                let groups = (&mut self.subscriptions, &self.leases);
                self.topics.get_mut(id)?.tidy(tidying, groups, &mut self.common)?;
            }
            Record::Buried(id) => self.topics.remove(id)?.tables(&mut |table| table.clear()),
            Record::Restored(at, next_receipt) => {
                // The clock keeps two restores of one backup apart.
                let jump = |counter: u64| (counter + SEQUENCE_JUMP).max(at.as_micros());
                self.first_sequence = Sequence(jump(self.first_sequence.0));
                self.leases.next_receipt = next_receipt;
                for topic in self.topics.iter_mut() {
                    topic.index.jump(Sequence(jump(topic.index.end.0)));
                    topic
                        .numbering
                        .iter_mut()
                        .for_each(|own| own.tables(&mut |table| table.clear()));
                }
                self.side_tables(&mut |table| table.clear());
                self.take_retries_back()?;
                self.forget_offsets(at);
            }
        }
        Some(())
    }

    fn apply_to_subscription(
        &mut self,
        id: SubscriptionId,
        record: SubscriptionRecord,
    ) -> Option<()> {
        if let SubscriptionRecord::Redriven(spans) | SubscriptionRecord::DeadDropped(spans) =
            &record
            && let Some(dead) = self.dead_queue_of(id)
        {
            spans.iter().for_each(|span| dead.remove(id, span.range()));
        }
        self.change_in(id, |subscription, topic, leases| match record {
            SubscriptionRecord::Rewound(to) if subscription.seats.is_some() => {
                subscription.rewind_seats(to, topic, leases)
            }
            record => subscription.apply(record, topic, leases),
        })?
    }

    fn apply_to_topic(&mut self, name: TopicName, record: TopicRecord) -> Option<()> {
        if let TopicRecord::Created { id, queues, at } = record {
            let mut topic =
                Topic::new((id, name.clone()), queues, self.first_sequence, self.pages());
            topic.made_at = at;
            self.pages().note_change(size_of::<Topic>());
            self.next_topic = TopicId(id.0 + 1);
            self.topics.id_of(&name).is_none().then(|| self.topics.add(topic.into()))?;
            return Some(());
        }
        let id = self.topics.id_of(&name)?;
        let topic = self.topics.get_mut(id)?;
        let soonest = topic.timers.next_due();
        match record {
            TopicRecord::Purged => {
                topic.purge();
                let end = topic.floor;
                for id in topic.subscriptions.clone() {
                    self.change(id, |subscription, leases| subscription.purge(end, leases))?;
                }
            }
            TopicRecord::Deleted => {
                topic.delete(&mut self.common);
                topic.subscriptions.clone().into_iter().try_for_each(|id| self.unsubscribe(id))?;
                self.topics.free_name(&name);
                self.forget_locks_on(&Source::Topic(name));
                reschedule(&mut self.agenda, Timers::Releases(id), soonest, None);
            }
            own => {
                topic.apply(own, &mut self.common)?;
                reschedule(
                    &mut self.agenda,
                    Timers::Releases(id),
                    soonest,
                    topic.timers.next_due(),
                );
            }
        }
        Some(())
    }

    fn apply_to_group(&mut self, name: GroupName, record: GroupRecord) -> Option<()> {
        match record {
            GroupRecord::Set(settings) => self.groups.entry(name).or_default().settings = settings,
            GroupRecord::Broadcast(joined, member) => {
                self.broadcasts.insert(member, name.clone());
                self.groups.entry(name).or_default().broadcast = Some((joined, member));
            }
            GroupRecord::Paused(paused) => self.groups.get_mut(&name)?.paused = paused,
            GroupRecord::IdleSince(since) => self.groups.get_mut(&name)?.idle_since = since,
            GroupRecord::BroadcastDeclared(topic) => {
                self.groups.get_mut(&name)?.broadcast_topics.insert(topic);
            }
            GroupRecord::Subscribed { id, topic, filter, cursor } => {
                let group = self.groups.get_mut(&name)?;
                let read = self.topics.get_mut(self.topics.id_of(&topic)?)?;
                self.next_subscription = SubscriptionId(id.0 + 1);
                read.subscriptions.insert(id);
                read.read_by_broadcast = group.broadcast.is_some();
                group.subscriptions.insert(topic, id);
                let pair = (name, read.id);
                self.pages().note_change(size_of::<Subscription>());
                self.subscriptions
                    .insert(id, Subscription::new(id, pair, filter, cursor, self.pages()));
            }
            GroupRecord::Deleted => {
                for id in self.groups.get(&name)?.subscriptions.clone().into_values() {
                    self.unsubscribe(id)?;
                }
                let group = self.groups.remove(&name)?;
                self.with_sides.remove(&name);
                group.side.into_iter().for_each(|mut side| side.tables(&mut |table| table.clear()));
                if let Some((_, member)) = group.broadcast {
                    self.broadcasts.remove(&member);
                }
                self.forget_reader(&name);
                self.forget_locks_on(&Source::DeadLetters(name));
            }
        }
        Some(())
    }

    fn unsubscribe(&mut self, id: SubscriptionId) -> Option<()> {
        self.change(id, Subscription::end)?;
        self.dead_queue_of(id)
            .into_iter()
            .for_each(|dead| dead.remove(id, Sequence(0)..Sequence(u64::MAX)));
        let subscription = self.subscriptions.remove(&id)?;
        let topic = self.topics.get_mut(subscription.topic)?;
        topic.subscriptions.remove(&id);
        self.groups.get_mut(&subscription.group)?.subscriptions.remove(&topic.name);
        Some(())
    }

    pub(super) fn settle(&mut self, receipts: Span<Receipt>, ending: &Ending) -> Option<()> {
        let run = self.leases.first_within(receipts.range()).filter(|r| r.receipts == receipts)?;
        if let Ending::Failed { next: AfterFailure::Dead | AfterFailure::DeadGivingUpKey, .. } =
            ending
            && let Some(dead) = self.dead_queue_of(run.subscription)
        {
            run.sequences.iter().for_each(|sequence| dead.add((run.subscription, sequence)));
        }
        self.change(run.subscription, |subscription, leases| {
            let consumer = &leases.holders.get(&run.member)?.grantee.name;
            subscription.end_leases(run.sequences, ending, consumer);
            leases.end(run);
            Some(())
        })?
    }

    pub(super) fn change<R>(
        &mut self,
        id: SubscriptionId,
        change: impl FnOnce(&mut Subscription, &mut Leases) -> R,
    ) -> Option<R> {
        self.change_in(id, |subscription, _, leases| change(subscription, leases))
    }

    /// Changes a subscription, and keeps the agenda and its topic's pins in step.
    fn change_in<R>(
        &mut self,
        id: SubscriptionId,
        change: impl FnOnce(&mut Subscription, &Topic, &mut Leases) -> R,
    ) -> Option<R> {
        let subscription = self.subscriptions.get_mut(&id)?;
        let soonest = subscription.retries.next_due();
        let result = change(subscription, self.topics.get(subscription.topic)?, &mut self.leases);
        subscription.trim_seats();
        reschedule(&mut self.agenda, Timers::Retries(id), soonest, subscription.retries.next_due());
        for span in std::mem::take(&mut subscription.unpinned) {
            let pinned = span.start..span.end.min(subscription.pins_below);
            self.topics.get_mut(subscription.topic)?.loose.insert(pinned, ());
        }
        Some(result)
    }
}

/// Moves the soonest of some timers on the agenda.
pub(super) fn reschedule(
    agenda: &mut BTreeSet<(Timestamp, Timers)>,
    timers: Timers,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
) {
    if from != to {
        from.into_iter().for_each(|due| _ = agenda.remove(&(due, timers)));
        agenda.extend(to.map(|due| (due, timers)));
    }
}
