//! The answers to queries.

use std::ops::Bound;

use yizhan_core::{
    GroupName, Result, Sequence,
    operation::{
        GroupReport, Listing, MemberReport, Position, Query, Reply, SubscriptionReport, TopicReport,
    },
};

use super::{
    Halt, Turn,
    list::{List, PAGE_ITEMS},
};
use crate::{
    address::Extent,
    state::{
        Need,
        hashes::Term,
        ledger::{SubscriptionId, Topic},
        live::Audience,
        tally::Tally,
    },
};

/// Groups come with all their subscriptions and members, so fewer fit.
const PAGE_GROUPS: usize = 50;

/// The steps that counting a backlog takes in one turn. A frame brings fewer messages than that,
/// so the count catches up.
const COUNTING_STEPS: usize = 16;

const BYSTANDER: &str = "it does not subscribe to this topic, yet takes a share of its queues, whose \
                         messages wait; give every member the same topics, or use two groups";

impl Turn<'_> {
    pub(super) fn query(
        &mut self,
        query: &Query,
        extents: &mut Vec<Extent>,
    ) -> Result<Reply, Halt> {
        Ok(match query {
            Query::Topics(after) => {
                let names = self.ledger.topics.names.range(beyond(after.as_ref()));
                let names = names.filter(|name| self.may_list(name)).take(PAGE_ITEMS);
                let topics = names.filter_map(|name| self.ledger.topics.named(name));
                Reply::Topics(topics.map(|topic| self.topic_report(topic)).collect())
            }
            Query::Topic(name) => Reply::Topics(vec![self.topic_report(self.topic(name)?)]),
            Query::Groups(after) => {
                let names = self.ledger.groups.range(beyond(after.as_ref())).map(|(name, _)| name);
                let names = Vec::from_iter(
                    names.filter(|name| self.may_see_group(name)).take(PAGE_GROUPS).cloned(),
                );
                let reports = names.iter().map(|name| self.group_report(name));
                Reply::Groups(reports.collect::<Result<_, _>>()?)
            }
            Query::Group(name) => Reply::Groups(vec![self.group_report(name)?]),
            Query::Peek(from) => Reply::Listed(List::of(extents, |list| self.peek(from, list))?),
            Query::DeadLetters(group, after) => Reply::Listed(List::of(extents, |list| {
                self.list_dead(group, after.as_ref(), list)
            })?),
            Query::Scheduled(topic, which, after) => Reply::Waiting(List::of(extents, |list| {
                self.list_scheduled(topic, which, *after, list)
            })?),
            Query::Undecided(after) => {
                let mut list = List::default();
                self.list_undecided(*after, &mut list);
                *extents = list.extents;
                Reply::Waiting(list.items)
            }
            Query::Find(text) => {
                let terms = [Term::id(text.as_bytes()), Term::key(text), Term::order_key(text)];
                Reply::Found(self.search(&terms, |turn, topic, _| turn.may_inspect(&topic.name))?)
            }
            Query::CountFrom(name, from) => {
                let topic = self.topic(name)?;
                Reply::Changed(
                    topic.index.count(super::admin::place(topic, *from)..topic.index.end),
                )
            }
            Query::May(..) => Reply::Done,
            Query::Explain(place) => {
                let (story, extent) = self.explain(place)?;
                extents.extend(extent);
                Reply::Story(Box::new(story))
            }
        })
    }

    fn topic_report(&self, topic: &Topic) -> TopicReport {
        let groups = self.ledger.subscriptions_of(topic).map(|own| &own.group);
        TopicReport {
            name: topic.name.clone(),
            queues: topic.queues,
            messages: topic.index.count(topic.floor..topic.index.end),
            bytes: topic.bytes,
            next_sequence: topic.index.end,
            groups: groups.filter(|group| self.may_see_group(group)).cloned().collect(),
            scheduled: topic.timers.count(),
            undecided: topic.undecided,
            dedup_window_ms: topic.dedup.window.as_millis() as u64,
            retention: topic.retention,
            stored_bytes: topic.stored_bytes,
            expired: topic.expired,
            standard: topic.standard,
            oldest_released_at: topic.oldest,
        }
    }

    fn group_report(&mut self, name: &GroupName) -> Result<GroupReport, Halt> {
        let group = self.group(name)?;
        let broadcast_of = group.broadcast.as_ref().map(|(joined, _)| joined.clone());
        let settings = self.ledger.rules_of(name).1.settings.clone();
        let paused = self.ledger.is_paused(name);
        let ids = Vec::from_iter(group.subscriptions.values().copied());
        let reports = ids.into_iter().map(|id| self.subscription_report(id));
        let subscriptions = reports.collect::<Result<_, _>>()?;
        Ok(GroupReport { name: name.clone(), settings, paused, subscriptions, broadcast_of })
    }

    fn subscription_report(&mut self, id: SubscriptionId) -> Result<SubscriptionReport, Halt> {
        let untaken = self.count_untaken(id)?;
        let subscription = &self.ledger.subscriptions[&id];
        let (topic, cursor) = (self.ledger.topic_of(subscription), subscription.cursor);
        let members = self.live.audiences.get(&id).into_iter().flat_map(|a| &a.members);
        let members = members.map(|member| &self.live.members[member]).map(|member| MemberReport {
            name: member.name.clone(),
            conflicting_filter: member.conflict(id, subscription.filter()).cloned(),
            hindrance: self.hindrance(member, subscription),
        });
        let members =
            members.chain(self.bystanders(&subscription.group, id).into_iter().map(|member| {
                MemberReport {
                    name: member.name.clone(),
                    conflicting_filter: None,
                    hindrance: Some(BYSTANDER.into()),
                }
            }));
        let (dead, keys) = (&subscription.dead, &subscription.keys);
        let oldest_parked = keys.parked.first().filter(|_| subscription.parked() > 0);
        let oldest_unjudged =
            subscription.returned.first_point().into_iter().chain(oldest_parked).min();
        let unfinished = topic.index.next(subscription.first_unfinished(&self.ledger.leases));
        Ok(SubscriptionReport {
            topic: topic.name.clone(),
            filter: subscription.filter().clone(),
            backlog: untaken.saturating_sub(subscription.dead_untaken(topic))
                + subscription.taken(),
            backlog_is_at_most: (subscription.filter().is_sql() && untaken > 0)
                || (subscription.dropped > 0 && cursor < subscription.replaying_below)
                || oldest_unjudged.is_some_and(|oldest| {
                    oldest < subscription.doubtful_below || !subscription.rivals.is_empty()
                }),
            parked: subscription.parked(),
            held_keys: keys.heads.dead,
            leased: subscription.leased,
            retrying: subscription.waiting.count(),
            held: subscription.held(),
            dead: dead.count(),
            acked: subscription.acked,
            discarded: subscription.discarded,
            expired: subscription.expired,
            oldest_unfinished_at: topic.index.entry(unfinished).map(|entry| entry.released_at),
            members: members.collect(),
        })
    }

    /// How many messages are yet to be taken that the filter may match.
    fn count_untaken(&mut self, id: SubscriptionId) -> Result<u64, Halt> {
        let subscription = &self.ledger.subscriptions[&id];
        let topic = self.ledger.topic_of(subscription);
        let (index, cursor, matcher) = (&topic.index, subscription.cursor, &subscription.matcher);
        let Audience { tally, committed, .. } = self.live.audiences.entry(id).or_default();
        let count = |tally: &mut Tally, end: Sequence| {
            let count = (0..COUNTING_STEPS)
                .find_map(|_| tally.count(cursor..end.max(cursor), matcher, index));
            count.ok_or(Halt::Wait(Need::Turn))
        };
        let mut untaken = count(tally, index.end)?;
        if let Some(seats) = &subscription.seats {
            committed.extend(
                (committed.len()..seats.queues.len()).map(|queue| Tally::of_queue(queue as u16)),
            );
            for (tally, seat) in committed.iter_mut().zip(&seats.queues) {
                untaken -= count(tally, seat.taken_below)?;
            }
            untaken -=
                seats.singly.iter().map(|(span, ())| matcher.count(span, index)).sum::<u64>();
        }
        Ok(untaken - topic.count_for_others(cursor..index.end, subscription))
    }

    fn peek(&self, from: &Position, list: &mut List<Listing>) -> Result<()> {
        let topic = self.topic(&from.topic)?;
        let mut entries = topic.index.walk(from.sequence.max(topic.floor)..topic.index.end);
        entries.all(|(at, entry)| list.add_released(&from.topic, at, &entry, Vec::new()));
        Ok(())
    }

    fn list_dead(
        &self,
        name: &GroupName,
        after: Option<&Position>,
        list: &mut List<Listing>,
    ) -> Result<()> {
        let from_topic = after.map_or(Bound::Unbounded, |after| Bound::Included(&after.topic));
        for (topic, id) in self.group(name)?.subscriptions.range((from_topic, Bound::Unbounded)) {
            let subscription = &self.ledger.subscriptions[id];
            let index = &self.ledger.topic_of(subscription).index;
            let after = after.filter(|after| after.topic == *topic).map(|after| &after.sequence);
            for sequence in subscription.dead.keys(beyond(after)) {
                let entry = index.entry(sequence).expect("a topic keeps its dead letters");
                if !list.add_released(topic, sequence, &entry, subscription.failures.of(sequence)) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// The keys after one, or all of them.
fn beyond<T>(after: Option<&T>) -> (Bound<&T>, Bound<&T>) {
    (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}
