//! Idle expiry: noticing that a group has had no member for as long as a person allows it.

use std::time::Duration;

use yizhan_core::GroupName;

use super::Turn;
use crate::state::{
    KEPT,
    ledger::{GroupRecord, Record},
};

/// The time that the broker was down counts as idle, so consumers get this long to come back.
const GRACE_AFTER_START: Duration = Duration::from_secs(5 * 60);

impl Turn<'_> {
    /// A broadcast member's own group always has one, since it may never come back.
    fn idle_expiry(&self, name: &GroupName) -> Option<Duration> {
        let linger = self.ledger.groups[name].broadcast.as_ref().map(|_| KEPT);
        self.ledger.rules_of(name).1.settings.idle_expiry.into_iter().chain(linger).min()
    }

    /// How long from now until a group will have been idle for some time.
    pub(super) fn until_idle_for(&self, name: &GroupName, time: Duration) -> Option<Duration> {
        let grace =
            (self.live.started + time.min(GRACE_AFTER_START)).saturating_sub(self.now.uptime);
        Some((self.ledger.groups[name].idle_since? + time).since(self.now.wall).max(grace))
    }

    /// Starts or stops a group's idle time, after a change to its members or settings.
    pub(super) fn review_idleness(&mut self, name: &GroupName) {
        let Some(group) = self.ledger.groups.get(name) else { return };
        let has_member = |id: &_| self.live.has_members(*id);
        let idle =
            self.idle_expiry(name).is_some() && !group.subscriptions.values().any(has_member);
        if idle != group.idle_since.is_some() {
            let since = idle.then_some(self.now.wall);
            self.ledger.commit(Record::Group(name.clone(), GroupRecord::IdleSince(since)));
        }
    }

    pub(super) fn has_idled_out(&self, name: &GroupName) -> bool {
        let is_idle = self.ledger.groups[name].idle_since.is_some();
        let left = is_idle
            .then(|| self.idle_expiry(name))
            .flatten()
            .and_then(|expiry| self.until_idle_for(name, expiry));
        left.is_some_and(|left| left.is_zero())
    }
}
