//! Deadlines on the monotonic clock, at most one for each thing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use yizhan_core::{MemberId, SessionId};

use super::{
    ledger::SubscriptionId,
    live::{Awaited, ProducersId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// The member has not renewed for a whole term.
    Silence(MemberId),
    /// One of the member's polls runs out of time.
    Poll(MemberId),
    /// A filter of the subscription has been without members for long enough.
    Filter(SubscriptionId),
    /// The session has been away for too long to resend anything.
    Session(SessionId),
    /// The group's rate limit lets the subscription go on.
    Rate(SubscriptionId),
    /// A question to the producer group is due, or one of its polls is out of time.
    Checks(ProducersId),
    /// The broadcast member has been away for too long to keep its place.
    Broadcast(MemberId),
    /// The pull runs out of time.
    Pull((Awaited, u64)),
}

#[derive(Default)]
pub(super) struct Alarms {
    times: BTreeMap<Alarm, Duration>,
    queue: BTreeSet<(Duration, Alarm)>,
}

impl Alarms {
    /// Sets, moves or clears an alarm.
    pub fn set(&mut self, alarm: Alarm, at: impl Into<Option<Duration>>) {
        if let Some(previous) = self.times.remove(&alarm) {
            self.queue.remove(&(previous, alarm));
        }
        if let Some(at) = at.into() {
            self.times.insert(alarm, at);
            self.queue.insert((at, alarm));
        }
    }

    /// Makes sure that an alarm goes off by this time.
    pub fn bring_forward(&mut self, alarm: Alarm, at: Duration) {
        if self.times.get(&alarm).is_none_or(|set| at < *set) {
            self.set(alarm, at);
        }
    }

    pub fn time_of(&self, alarm: Alarm) -> Option<Duration> {
        self.times.get(&alarm).copied()
    }

    pub fn next(&self) -> Option<Duration> {
        self.queue.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, uptime: Duration) -> Option<Alarm> {
        let (_, alarm) = *self.queue.first().filter(|(at, _)| *at <= uptime)?;
        self.set(alarm, None);
        Some(alarm)
    }
}
