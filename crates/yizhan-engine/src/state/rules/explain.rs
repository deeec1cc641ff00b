//! Telling what has become of a message.

use yizhan_core::{
    Error, ErrorKind, Filter, Result, Sequence,
    operation::{GroupState, GroupStory, Place, Position, Stage, Story},
};

use super::Turn;
use crate::{
    address::{Address, Extent},
    state::{
        Entry,
        alarms::Alarm,
        ledger::{Finish, Subscription, Topic, Wait},
    },
};

impl Turn<'_> {
    /// A message's story, and where it is if it is still stored.
    pub(super) fn explain(&self, place: &Place) -> Result<(Story, Option<Extent>)> {
        let (Place::Unreleased(name, _) | Place::Released(Position { topic: name, .. })) = place;
        let topic = self.topic(name)?;
        let told = match place {
            Place::Unreleased(_, handle) => {
                let message = topic.unreleased.get(Address(handle.0));
                message.map(|message| (Some(message.entry), stage(&message.wait), Vec::new()))
            }
            Place::Released(at) => self.released_story(topic, at.sequence),
        };
        let (entry, stage, mut groups) = told.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, "the message is not there; find it again")
        })?;
        groups.retain(|own| self.may_see_group(&own.group));
        let sender = entry.and_then(|entry| self.ledger.common.holdings.sender(entry.sender));
        let stored_at = entry.map(|entry| entry.stored_at);
        let story = Story { topic: name.clone(), sender, stored_at, stage, groups };
        Ok((story, entry.as_ref().map(Entry::extent)))
    }

    fn released_story(
        &self,
        topic: &Topic,
        sequence: Sequence,
    ) -> Option<(Option<Entry>, Stage, Vec<GroupStory>)> {
        let mut subscriptions = self.ledger.subscriptions_of(topic);
        // So that the answer does not depend on how soon the message is swept.
        if let Some(cause) = topic.removals.get(sequence)
            && !subscriptions.any(|s| s.is_pending(sequence, &self.ledger.leases))
        {
            return Some((None, Stage::Removed { cause, sequence }, Vec::new()));
        }
        let entry = topic.index.entry(sequence)?;
        let groups =
            self.ledger.subscriptions_of(topic).map(|s| self.group_story(s, sequence, &entry));
        Some((Some(entry), Stage::Released { at: entry.released_at, sequence }, groups.collect()))
    }

    fn group_story(
        &self,
        subscription: &Subscription,
        sequence: Sequence,
        entry: &Entry,
    ) -> GroupStory {
        let topic = self.ledger.topic_of(subscription);
        let (state, provided) = if topic.is_for_another(sequence, subscription.id) {
            (GroupState::Skipped, None)
        } else {
            self.unfinished_state(subscription, sequence, entry)
                .unwrap_or_else(|| self.finished_state(subscription, sequence, entry))
        };
        let failures = subscription.failures.of(sequence);
        GroupStory { group: subscription.group.clone(), state, failures, provided }
    }

    fn unfinished_state(
        &self,
        subscription: &Subscription,
        sequence: Sequence,
        entry: &Entry,
    ) -> Option<(GroupState, Option<Filter>)> {
        let certain = |state| Some((state, None));
        if subscription.dead.contains(sequence) {
            return certain(GroupState::Dead);
        } else if let Some((member, name)) = self.ledger.leases.holder_of(subscription.id, sequence)
        {
            let end = self.live.alarms.time_of(Alarm::Silence(member));
            let until = end.map(|end| self.now.wall + end.saturating_sub(self.now.uptime));
            return certain(GroupState::Leased { consumer: name.clone(), until });
        } else if let Some((due, _)) = subscription.waiting.get(sequence) {
            return certain(GroupState::Retrying { due });
        } else if subscription.is_held(sequence) {
            return certain(GroupState::Held);
        }
        let (_, group) = self.ledger.rules_of(&subscription.group);
        let untaken = !subscription.has_taken(sequence, entry)
            && !subscription.finishes.was_dropped(sequence);
        let key = match untaken {
            true => entry.order.or(group.settings.order, entry.queue),
            false => subscription.keys.parked.key_of(sequence),
        };
        let ready = subscription.returned.contains(sequence)
            || subscription.due.contains(sequence)
            || subscription.suspects.contains(sequence);
        let state = match key.and_then(|key| subscription.keys.head(key)) {
            Some(head) => GroupState::Behind { sequence: head },
            None if !untaken && !ready => return None,
            None if self.ledger.is_paused(&subscription.group) => GroupState::Paused,
            None if self.has_consumer(subscription) => GroupState::Ready,
            None => GroupState::NoConsumer,
        };
        let begun = subscription.histories.contains(sequence);
        Some((state, (!begun).then(|| subscription.filter().clone())))
    }

    fn finished_state(
        &self,
        subscription: &Subscription,
        sequence: Sequence,
        entry: &Entry,
    ) -> (GroupState, Option<Filter>) {
        // How a commit ended messages is written down only as the cursor passes them.
        let is_ahead = sequence >= subscription.cursor && subscription.is_read_by_offset();
        let committed = (is_ahead && subscription.failures.of(sequence).is_empty()).then(|| {
            (
                subscription.seat(entry.queue).by.map_or(Finish::Skipped, Finish::Acked),
                Some(subscription.filter().clone()),
            )
        });
        let Some((finish, provided)) = committed.or_else(|| subscription.finishes.get(sequence))
        else {
            return (GroupState::FilteredOut, None);
        };
        let state = match finish {
            Finish::Acked(consumer) => GroupState::Acked { consumer },
            Finish::Discarded(consumer) => GroupState::Discarded { consumer },
            Finish::Dropped => GroupState::Dropped,
            Finish::Skipped => GroupState::Skipped,
            Finish::Removed(cause) => GroupState::Removed { cause },
        };
        (state, provided)
    }

    fn has_consumer(&self, subscription: &Subscription) -> bool {
        let mut members =
            self.live.audiences.get(&subscription.id).into_iter().flat_map(|a| &a.members);
        members.any(|id| {
            let member = &self.live.members[id];
            member.conflict(subscription.id, subscription.filter()).is_none()
                && self.wrong_mode(member, subscription).is_none()
        })
    }
}

fn stage(wait: &Wait) -> Stage {
    match *wait {
        Wait::Decision(ref back, due) => {
            Stage::Undecided { producers: back.producers.clone(), due }
        }
        Wait::Timer(due) => Stage::Scheduled { due },
        Wait::Cancelled(at) => Stage::Cancelled { at },
        Wait::RolledBack(at) => Stage::RolledBack { at },
    }
}
