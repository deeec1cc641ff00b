//! What a topic keeps: when its floor rises, and what its limits and quota do.
//!
//! Consumed messages go once they are [`KEPT`] old, or sooner if space is short. Nothing else goes
//! unless a person has set a limit. All of it is done in short steps, so that it holds nothing up.

use std::time::Duration;

use rangemap::RangeSet;
use yizhan_core::{Sequence, Span, Timestamp, operation::Removal};

use super::Turn;
use crate::state::{
    Entry, KEPT,
    ledger::{
        Finish, Record, Subscription, SubscriptionId, SubscriptionRecord, Tidying, Topic, TopicId,
        TopicRecord,
    },
    live::Tidied,
};

/// What has been kept long enough stays up to this much longer, so that a steady trickle of
/// messages is not followed by a steady trickle of records.
const SLACK: Duration = Duration::from_secs(60);

const TOPICS_PER_STEP: usize = 256;
const STEPS_PER_TURN: usize = 6;
const LOOKUP_PAGES_PER_STEP: usize = 8;

impl Turn<'_> {
    /// Does one step of letting go, keeping consumed messages for `keep`. Topics take turns. It
    /// says whether to go on, which it does until it has come round with nothing to do.
    pub fn tidy(&mut self, keep: Duration) -> bool {
        for _ in 0..TOPICS_PER_STEP {
            let Some(id) = self.ledger.topics.first_from(self.live.tidying.topic) else {
                let Tidied { lookup, any, .. } = &mut self.live.tidying;
                let more = (0..LOOKUP_PAGES_PER_STEP).all(|_| self.ledger.tidy_lookups(lookup));
                let again = std::mem::take(any);
                if again || !more {
                    self.live.tidying.topic = TopicId::default();
                }
                return again || more;
            };
            self.live.tidying.topic = TopicId(id.0 + 1);
            // A little work is finished here, so that a busy topic does not keep the round going.
            let steps = (0..STEPS_PER_TURN).take_while(|_| self.tidy_topic(id, keep)).count();
            self.live.tidying.any |= steps == STEPS_PER_TURN;
            if steps > 0 {
                break;
            }
        }
        true
    }

    /// Does one step for a topic, and says whether there was one to do.
    pub(super) fn tidy_topic(&mut self, id: TopicId, keep: Duration) -> bool {
        let Some(topic) = self.ledger.topics.get(id) else { return false };
        if let Some(tidying) = self.next_tidying(topic, keep) {
            if let Tidying::Swept(to) = tidying {
                for subscription in self.ledger.subscriptions_of(topic) {
                    let audience = self.live.audiences.get_mut(&subscription.id);
                    let tallies = audience
                        .into_iter()
                        .flat_map(|a| a.committed.iter_mut().chain([&mut a.tally]));
                    tallies.for_each(|tally| {
                        tally.drop_below(to, &subscription.matcher, &topic.index)
                    });
                }
            }
            self.ledger.commit(Record::Tidied(id, tidying));
        } else if topic.deleted {
            self.ledger.commit(Record::Buried(id));
        } else if let Some((to, cause)) = self.past_limits(topic) {
            self.expire(id, to, cause);
        } else if let Some(idle) = self.idle_with_backlog(topic) {
            let to = topic.index.step(idle.first_unattempted()..topic.index.end).end;
            self.give_up(idle.id, to, Removal::IdleExpiry);
        } else if let Some(to) = self.consumed_until(topic, keep) {
            self.ledger
                .commit(Record::Topic(topic.name.clone(), TopicRecord::FloorRaised(to, None)));
        } else {
            return false;
        }
        true
    }

    fn next_tidying(&self, topic: &Topic, keep: Duration) -> Option<Tidying> {
        let (index, step) = (&topic.index, self.ledger.pages().rows_per_step());
        if index.start < topic.floor {
            return Some(Tidying::Swept(index.step(index.start..topic.floor).end));
        }
        if let Some(start) = topic.loose.first_point() {
            let end =
                topic.loose.last_before(index.start).map_or(index.start, |(last, ())| last.end);
            let loose = |sequence: &Sequence| topic.loose.contains(*sequence);
            let mut pinned = index.pinned.keys(start..end).enumerate();
            let stop = pinned.find(|(count, sequence)| *count == step || !loose(sequence));
            return Some(Tidying::Unpinned(Span::from(start..stop.map_or(end, |(_, at)| at))));
        }
        let forgotten = if topic.deleted {
            Vec::from_iter(topic.unreleased.keys(..).take(step))
        } else if topic
            .withdrawn
            .first_key()
            .is_some_and(|(at, _)| self.is_old(at, with_slack(keep)))
        {
            let old = topic.withdrawn.keys(..).take_while(|(at, _)| self.is_old(*at, keep));
            old.map(|(_, address)| address).take(step).collect()
        } else {
            Vec::new()
        };
        if !forgotten.is_empty() {
            return Some(Tidying::Forgotten(forgotten));
        }
        let decided =
            topic.dedup.claims.range(..).filter_map(|(at, claim)| Some((at, claim.since?)));
        let mut expired =
            decided.take_while(|(_, since)| *since + topic.dedup.window <= self.now.wall);
        let first =
            expired.next().filter(|(_, since)| self.is_old(*since, topic.dedup.window + SLACK))?;
        Some(Tidying::ClaimsExpired(expired.take(step).last().unwrap_or(first).0))
    }

    /// How far the floor must rise in one step for the topic's maximum age or size.
    fn past_limits(&self, topic: &Topic) -> Option<(Sequence, Removal)> {
        let (now, oldest) = (self.now.wall, topic.oldest?);
        if let Some(age) = topic.retention.max_age
            && oldest + age + SLACK.min(age / 16) <= now
        {
            let to = rise(topic, topic.index.end, |_, entry| entry.released_at + age <= now);
            return Some((to?, Removal::MaxAge));
        }
        let mut excess = topic.bytes.checked_sub(topic.retention.max_bytes?)?;
        let goes = |_, entry: &Entry| {
            let before = excess;
            excess = excess.saturating_sub(entry.size.into());
            before > 0
        };
        Some((rise(topic, topic.index.end, goes)?, Removal::MaxBytes))
    }

    /// Raises the floor over messages whether or not they are consumed. Those that have been
    /// attempted are pinned, and carry on.
    fn expire(&mut self, id: TopicId, to: Sequence, cause: Removal) {
        let topic = &self.ledger.topics[id];
        let readers = self.ledger.subscriptions_of(topic);
        let mut unread = RangeSet::from_iter(readers.flat_map(|s| s.unattempted(topic.floor..to)));
        if topic.subscriptions.is_empty() && !topic.read_by_broadcast {
            unread.insert(topic.floor..to);
        }
        let raised = TopicRecord::FloorRaised(
            to,
            Some((cause, unread.into_iter().map(Span::from).collect())),
        );
        let behind = self.ledger.subscriptions_of(topic).filter(|s| s.first_unattempted() < to);
        let name = topic.name.clone();
        for subscription in Vec::from_iter(behind.map(|subscription| subscription.id)) {
            self.give_up(subscription, to, cause);
        }
        self.ledger.commit(Record::Topic(name, raised));
    }

    fn give_up(&mut self, id: SubscriptionId, to: Sequence, cause: Removal) {
        let subscription = &self.ledger.subscriptions[&id];
        let (untaken, topic) =
            (subscription.cursor.min(to)..to, self.ledger.topic_of(subscription));
        let untaken = subscription.matcher.count(untaken.clone(), &topic.index)
            - topic.count_for_others(untaken, subscription);
        self.ledger.commit_to(id, SubscriptionRecord::Expired { to, untaken, cause });
        self.live.stirred.insert(id);
    }

    fn idle_with_backlog(&self, topic: &Topic) -> Option<&Subscription> {
        let mut idle = self.ledger.subscriptions_of(topic).filter(|s| self.has_idled_out(&s.group));
        idle.find(|subscription| subscription.first_unattempted() < topic.index.end)
    }

    /// How far the floor can rise in one step over messages that are consumed or will be pinned.
    fn consumed_until(&self, topic: &Topic, keep: Duration) -> Option<Sequence> {
        self.is_old(topic.oldest?, with_slack(keep)).then_some(())?;
        // A pinned message would be out of the reach of the topic's limits.
        let has_limits = topic.retention.max_age.is_some() || topic.retention.max_bytes.is_some();
        let end = match has_limits {
            true => self.read_until(topic, |own| own.first_unattempted().min(own.lowest_place())),
            false => self.read_until(topic, Subscription::lowest_place),
        };
        rise(topic, end, |sequence, entry| {
            let received =
                || self.ledger.subscriptions_of(topic).any(|s| self.got(s, sequence, entry));
            self.is_old(entry.released_at, KEPT)
                || (self.is_old(entry.released_at, keep) && received())
        })
    }

    fn is_old(&self, since: Timestamp, age: Duration) -> bool {
        since + age <= self.now.wall || age.is_zero()
    }

    /// The least `place` of the topic's readers. A topic that nobody reads has not been read at all.
    fn read_until(&self, topic: &Topic, place: impl Fn(&Subscription) -> Sequence) -> Sequence {
        let nobody = if topic.read_by_broadcast { topic.index.end } else { topic.floor };
        self.ledger.subscriptions_of(topic).map(place).min().unwrap_or(nobody)
    }

    /// Whether a group has received a message that its cursor has passed, or is still to.
    fn got(&self, subscription: &Subscription, sequence: Sequence, entry: &Entry) -> bool {
        match subscription.finishes.get(sequence) {
            Some((Finish::Acked(_) | Finish::Discarded(_) | Finish::Dropped, provided)) => {
                provided.is_none_or(|filter| entry.tag.is_in(&filter))
            }
            _ => subscription.is_pending(sequence, &self.ledger.leases),
        }
    }
}

/// Where the floor would be after one step towards `end`, over the entries that pass a test.
fn rise(
    topic: &Topic,
    end: Sequence,
    mut passes: impl FnMut(Sequence, &Entry) -> bool,
) -> Option<Sequence> {
    let entries = topic.index.walk(topic.index.step(topic.floor..end));
    let (last, _) = entries.take_while(|(sequence, entry)| passes(*sequence, entry)).last()?;
    Some(last + 1)
}

fn with_slack(keep: Duration) -> Duration {
    if keep == KEPT { keep + SLACK } else { keep }
}
