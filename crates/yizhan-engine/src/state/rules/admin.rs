//! The commands that change topics and groups.

use std::collections::{BTreeMap, BTreeSet};

use yizhan_core::{
    Error, ErrorKind, Filter, GroupChange, GroupName, OnDead, Result, Sequence, Span, TopicChange,
    TopicName,
    operation::{Command, Position, Reply, RewindTo, Source},
};

use super::{Halt, Turn};
use crate::state::{
    ledger::{
        Group, GroupRecord, Record, Sequences, Subscription, SubscriptionId, SubscriptionRecord,
        Topic, TopicRecord,
    },
    live::Member,
};

impl Turn<'_> {
    pub(super) fn command(&mut self, command: &Command) -> Result<Reply, Halt> {
        match command {
            Command::SetTopic(name, change) => {
                self.set_topic(name, change)?;
                if change.standard == Some(true) {
                    self.evict_custom_members();
                }
            }
            Command::LimitTopic(name, change) => {
                let is_claimed = self.ledger.topics.named(name).is_some_and(|topic| {
                    let is_limited =
                        topic.retention.max_age.is_some() || topic.retention.max_bytes.is_some();
                    is_limited || !topic.subscriptions.is_empty()
                });
                if !is_claimed {
                    self.set_topic(name, change)?;
                }
            }
            Command::Declare(declaration) => self.declare(declaration)?,
            Command::PurgeTopic(name) => {
                let subscriptions = self.topic(name)?.subscriptions.clone();
                self.cancel_scheduled(name)?;
                self.ledger.commit(Record::Topic(name.clone(), TopicRecord::Purged));
                self.live.stirred.extend(subscriptions);
            }
            Command::DeleteTopic(name) => {
                let topic = self.topic(name)?;
                let halves = self.ledger.common.undecided_of(topic.id);
                let halves = Vec::from_iter(halves.take(topic.undecided as usize));
                self.vacate(topic.subscriptions.iter().copied().collect())?;
                halves.into_iter().for_each(|address| self.drop_checks(address));
                let gone = Source::Topic(name.clone());
                self.live.locked_at.retain(|(_, queue), _| queue.source != gone);
                self.ledger.commit(Record::Topic(name.clone(), TopicRecord::Deleted));
            }
            Command::SetGroup(name, change) => self.set_group(name, change)?,
            Command::Subscribe(group, topic, filter, start) => {
                self.set_group(group, &GroupChange::default())?;
                let subscription = self.ensure_subscription(group, topic, filter.as_ref(), *start);
                if let Some(filter) = filter {
                    self.impose_filter(subscription, filter);
                }
            }
            Command::PauseGroup(name, paused) => {
                self.group(name)?;
                self.live.stirred.extend(self.ledger.subscriptions_under(name));
                self.ledger.commit(Record::Group(name.clone(), GroupRecord::Paused(*paused)));
            }
            Command::Rewind(group, topic, to) => self.rewind(group, topic, *to)?,
            Command::DeleteGroup(name) => self.delete_group(name)?,
            Command::Cancel(topic, which) => return self.cancel(topic, which),
            Command::Reschedule(topic, which, due) => return self.reschedule(topic, which, *due),
            Command::Commit(topic, id) => self.decide_half(topic, *id, true)?,
            Command::RollBack(topic, id) => self.decide_half(topic, *id, false)?,
            Command::Redrive(group, positions) => {
                return Ok(self.decide_dead(group, positions, SubscriptionRecord::Redriven)?);
            }
            Command::DropDead(group, positions) => {
                return Ok(self.decide_dead(group, positions, SubscriptionRecord::DeadDropped)?);
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn topic(&self, name: &TopicName) -> Result<&Topic> {
        self.ledger.topics.named(name).ok_or_else(|| not_found("topic", name.as_str()))
    }

    pub(super) fn group(&self, name: &GroupName) -> Result<&Group> {
        self.ledger.groups.get(name).ok_or_else(|| not_found("group", name.as_str()))
    }

    pub(super) fn subscription(
        &self,
        group: &GroupName,
        topic: &TopicName,
    ) -> Result<&Subscription> {
        let id = self.group(group)?.subscriptions.get(topic).ok_or_else(|| {
            let message = format!("{group} does not subscribe to {topic}; see `yizhan group show`");
            Error::new(ErrorKind::NotFound, message)
        })?;
        Ok(&self.ledger.subscriptions[id])
    }

    /// Makes a group on first use, and changes the settings that are stated.
    pub(super) fn set_group(&mut self, name: &GroupName, change: &GroupChange) -> Result<()> {
        change.check()?;
        let present = self.ledger.groups.get(name).map(|group| group.settings.clone());
        let settings = present.clone().unwrap_or_default().changed(change);
        if present.as_ref() != Some(&settings) {
            self.ledger.commit(Record::Group(name.clone(), GroupRecord::Set(settings)));
            self.review_idleness(name);
            for id in self.ledger.subscriptions_under(name) {
                self.review_idleness(&self.ledger.subscriptions[&id].group.clone());
                self.review_dead_keys(id);
            }
        }
        Ok(())
    }

    /// Frees the keys that dead letters hold if the group skips its dead, and serves it afresh.
    fn review_dead_keys(&mut self, id: SubscriptionId) {
        let subscription = &self.ledger.subscriptions[&id];
        let on_dead = self.ledger.rules_of(&subscription.group).1.settings.on_dead;
        if on_dead == OnDead::Skip && !subscription.holds_no_key_dead() {
            self.ledger.commit_to(id, SubscriptionRecord::DeadGaveUpKeys);
        }
        self.live.stirred.insert(id);
    }

    pub(super) fn delete_group(&mut self, name: &GroupName) -> Result<()> {
        let own = self.group(name)?.subscriptions.values().copied().collect();
        // A member that reads by offset may have no subscription, so the audiences can't tell.
        self.live.member_of(name).map_or(Ok(()), |member| Err(in_use(member)))?;
        self.vacate(own)?;
        self.live.paid_until.remove(name);
        let gone = Source::DeadLetters(name.clone());
        self.live.locked_at.retain(|(group, queue), _| group != name && queue.source != gone);
        self.ledger.commit(Record::Group(name.clone(), GroupRecord::Deleted));
        Ok(())
    }

    /// Makes a subscription of a group on first use.
    pub(super) fn ensure_subscription(
        &mut self,
        group: &GroupName,
        topic: &TopicName,
        filter: Option<&Filter>,
        start: RewindTo,
    ) -> SubscriptionId {
        if let Some(id) = self.ledger.subscription_id(group, topic) {
            return id;
        }
        let read = self.ensure_topic(topic, None);
        let (id, cursor) = (self.ledger.next_subscription, place(&self.ledger.topics[read], start));
        let filter = filter.cloned().unwrap_or_else(Filter::everything);
        let subscribed = GroupRecord::Subscribed { id, topic: topic.clone(), filter, cursor };
        self.ledger.commit(Record::Group(group.clone(), subscribed));
        id
    }

    pub(super) fn set_topic(&mut self, name: &TopicName, change: &TopicChange) -> Result<()> {
        let least = self.ledger.topics.named(name).map_or(1, |topic| topic.queues);
        change.check()?;
        if change.queues.is_some_and(|queues| queues < least) {
            return Err(Error::invalid(format!(
                "{name} can't have fewer than {least} queues: their number can only grow"
            )));
        }
        let id = self.ensure_topic(name, change.queues);
        for record in self.ledger.topics[id].records_for(change) {
            self.ledger.commit(Record::Topic(name.clone(), record));
        }
        Ok(())
    }

    /// Forgets the live side of subscriptions that are about to be deleted.
    fn vacate(&mut self, subscriptions: Vec<SubscriptionId>) -> Result<()> {
        let audiences = subscriptions.iter().filter_map(|id| self.live.audiences.get(id));
        if let Some(member) = audiences.flat_map(|audience| &audience.members).next() {
            return Err(in_use(&self.live.members[member]));
        }
        subscriptions.iter().for_each(|id| drop(self.live.audiences.remove(id)));
        Ok(())
    }

    fn rewind(&mut self, group: &GroupName, name: &TopicName, to: RewindTo) -> Result<()> {
        let id = self.subscription(group, name)?.id;
        let sequence = place(self.topic(name)?, to);
        let subscription = &self.ledger.subscriptions[&id];
        // A replay that finds nothing to replay must not become a skip of what is pending.
        if to != RewindTo::End
            && (subscription.cursor, subscription.reach()) == (sequence, sequence)
        {
            self.turn_readers_back(id);
            return Ok(());
        }
        self.ledger.commit_to(id, SubscriptionRecord::Rewound(sequence));
        self.review_dead_keys(id);
        Ok(())
    }

    /// Writes `decision` for the dead letters at some positions, and answers with the others.
    fn decide_dead(
        &mut self,
        name: &GroupName,
        positions: &[Position],
        decision: fn(Sequences) -> SubscriptionRecord,
    ) -> Result<Reply> {
        let group = self.group(name)?;
        let mut found = BTreeMap::<SubscriptionId, BTreeSet<Sequence>>::new();
        let mut not_dead = Vec::new();
        for position in positions {
            let id = group.subscriptions.get(&position.topic);
            match id.filter(|id| self.ledger.subscriptions[id].dead.contains(position.sequence)) {
                Some(id) => drop(found.entry(*id).or_default().insert(position.sequence)),
                None => not_dead.push(position.clone()),
            }
        }
        for (id, sequences) in found {
            let mut spans = Vec::new();
            sequences.into_iter().for_each(|sequence| Span::one(sequence).append_to(&mut spans));
            self.ledger.commit_to(id, decision(spans));
            self.live.stirred.insert(id);
        }
        Ok(if not_dead.is_empty() { Reply::Done } else { Reply::NotDead(not_dead) })
    }
}

pub(super) fn place(topic: &Topic, place: RewindTo) -> Sequence {
    match place {
        RewindTo::Start => topic.floor,
        RewindTo::End => topic.index.end,
        RewindTo::Time(time) => topic.index.first_at(time).max(topic.floor),
    }
}

/// A member would make what is deleted again at once, and consume from the start.
fn in_use(Member { name, group, .. }: &Member) -> Error {
    let message = format!("the consumer {name} of {group} is connected; stop it first");
    Error::new(ErrorKind::InUse, message)
}

fn not_found(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no {what} {name}; see `yizhan {what} list`"))
}

impl Topic {
    /// What a change makes different.
    pub(super) fn records_for(
        &self,
        change: &TopicChange,
    ) -> impl Iterator<Item = TopicRecord> + use<> {
        let retention = Some(self.retention.changed(change)).filter(|new| *new != self.retention);
        let records = [
            change.queues.filter(|queues| *queues > self.queues).map(TopicRecord::QueuesGrown),
            change
                .dedup_window
                .filter(|new| *new != self.dedup.window)
                .map(TopicRecord::DedupWindowSet),
            change.standard.filter(|new| *new != self.standard).map(TopicRecord::StandardSet),
            retention.map(TopicRecord::RetentionSet),
        ];
        records.into_iter().flatten()
    }
}
