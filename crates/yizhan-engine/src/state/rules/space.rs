//! Whether there is space for a send, on the disk and in its topic's quota, and if not, who has it.

use std::{fmt::Display, time::Duration};

use yizhan_core::{Error, ErrorKind, notation::show_size};

use super::{Halt, Turn};
use crate::state::{
    Need, Room,
    ledger::{Topic, TopicId},
};

/// The steps of tidying that a send does for its quota, before it lets other work go first.
const STEPS_PER_SEND: usize = 8;

impl Turn<'_> {
    /// Says that the disk is full of what must be kept, or that it is no longer so.
    pub fn set_full(&mut self, full: bool) {
        self.live.full = full.then(|| {
            let topics = self.ledger.topics.iter().filter(|topic| topic.stored_bytes > 0);
            match topics.max_by_key(|topic| topic.stored_bytes) {
                Some(topic) => {
                    format!("the disk is full: {}, or free some space", self.holder_of(topic))
                }
                None => "the disk is full of other files; free some space".into(),
            }
        });
    }

    /// Says that something other than space keeps a checkpoint from being written.
    pub fn set_stuck(&mut self, cause: &dyn Display) {
        self.live.full = Some(format!("a checkpoint can't be written: {cause}; mend that"));
    }

    /// A send that finds no space waits for what can be reclaimed, and is refused only after that.
    pub(super) fn make_room(&mut self, bytes: usize) -> Result<(), Halt> {
        self.keep_pace()?;
        match (self.ledger.journal.room_for(bytes), &self.live.full) {
            (Room::Now, _) if !self.ledger.journal.is_behind() => Ok(()),
            (Room::Later, _) => Err(Halt::Wait(Need::Turn)),
            (_, None) => Err(Halt::Wait(Need::Keeper)),
            (_, Some(holder)) => {
                let holder = if self.may_see_all() { holder } else { DISCREETLY_FULL };
                let message = format!("{holder}. {RESUME}");
                Err(Error::new(ErrorKind::DiskFull, message).into())
            }
        }
    }

    /// Holds back work that fills memory while checkpoints are behind, unless they are stuck on a
    /// full disk, which such work may be the cure for.
    pub(super) fn keep_pace(&self) -> Result<(), Halt> {
        let must_wait = self.ledger.journal.is_behind() && self.live.full.is_none();
        if must_wait { Err(Halt::Wait(Need::Keeper)) } else { Ok(()) }
    }

    /// The bytes that a topic can still take, once consumed messages have made way for `wanted`.
    pub(super) fn quota_left(&mut self, id: TopicId, wanted: usize) -> Result<u64, Halt> {
        for _ in 0..STEPS_PER_SEND {
            let topic = &self.ledger.topics[id];
            let left = topic.retention.quota.unwrap_or(u64::MAX).saturating_sub(topic.stored_bytes);
            if left >= wanted as u64 || !self.tidy_topic(topic.id, Duration::ZERO) {
                return Ok(left);
            }
        }
        Err(Halt::Wait(Need::Turn))
    }

    pub(super) fn over_quota(&self, topic: &Topic) -> Error {
        let (name, quota) = (&topic.name, show_size(topic.retention.quota.unwrap_or(0)));
        let message = if topic.stored_bytes == 0 {
            format!("the message is larger than the quota of {name}, {quota}; raise the quota")
        } else {
            let holder = self.holder_of(topic);
            format!("{name} is at its quota of {quota}: {holder}, or raise the quota. {RESUME}")
        };
        Error::new(ErrorKind::QuotaExceeded, message)
    }

    /// What keeps most of a topic's bytes, and what to do about that.
    fn holder_of(&self, topic: &Topic) -> String {
        let (name, index) = (&topic.name, &topic.index);
        let has = format!("{name} holds {}", show_size(topic.stored_bytes));
        let unfinished = self.ledger.subscriptions_of(topic).map(|subscription| {
            let backlog = index.count(subscription.cursor..index.end) + subscription.taken();
            (backlog + subscription.dead.count(), backlog, &subscription.group)
        });
        let (most, backlog, group) =
            unfinished.max().map_or((0, 0, None), |(a, b, g)| (a, b, Some(g)));
        let unreleased = topic.timers.count() + topic.undecided;
        let unreceived = index.count(topic.floor..index.end).saturating_sub(most);
        match group {
            Some(group) if !self.may_see_group(group) => format!("{has}; have it consumed"),
            _ if unreleased > most.max(unreceived) => format!(
                "{has}, with {unreleased} messages that are scheduled or undecided; cancel or \
                 decide them"
            ),
            Some(group) if most > unreceived && backlog * 2 >= most => format!(
                "{has}, of which the group {group} has yet to consume {backlog} messages; consume \
                 them, purge the topic, delete the group"
            ),
            Some(group) if most > unreceived => format!(
                "{has}, with {} dead letters of the group {group}; redrive or drop them",
                most - backlog
            ),
            _ => format!(
                "{has}, behind a message that no group has received; consume or purge the topic"
            ),
        }
    }
}

/// What holds the space may be a topic or a group that the sender has no right to know of.
const DISCREETLY_FULL: &str = "the disk is full; have whoever runs the broker free some space";
const RESUME: &str = "Sends then resume by themselves";
