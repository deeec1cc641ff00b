//! What the passing of time brings: timers, retries and alarms.

use yizhan_core::Span;

use super::Turn;
use crate::state::{
    Trial,
    alarms::Alarm,
    ledger::{SubscriptionRecord, Timers},
};

impl Turn<'_> {
    /// Does what time has brought, and serves the polls that wait. Returns the trials that
    /// they need.
    ///
    /// The runner ticks just before it closes each frame, so a waiting consumer's lease is synced
    /// together with the send that it waited for.
    pub fn tick(&mut self) -> Vec<Trial> {
        self.fire_timers();
        while let Some(alarm) = self.live.alarms.take_due(self.now.uptime) {
            match alarm {
                Alarm::Silence(member) => self.lose_member(member),
                Alarm::Poll(member) => drop(self.live.overdue.insert(member)),
                Alarm::Filter(subscription) => self.review_filter(subscription),
                Alarm::Session(session) => self.end_session(session),
                Alarm::Rate(subscription) => drop(self.live.stirred.insert(subscription)),
                Alarm::Checks(producers) => self.run_checks(producers),
                Alarm::Broadcast(member) => self.end_broadcast(member),
                Alarm::Pull(key) => self.end_pull(key),
            }
        }
        let trials = self.dispatch();
        self.end_overdue_polls();
        trials
    }

    /// Fires one step's worth, so that a million due together do not hold up other work.
    fn fire_timers(&mut self) {
        let (now, mut left) = (self.now.wall, self.ledger.pages().rows_per_step());
        while left > 0
            && let Some(&(_, timers)) = self.ledger.agenda.first().filter(|(due, _)| *due <= now)
        {
            match timers {
                Timers::Retries(id) => {
                    let mut spans = Vec::new();
                    let due = self.ledger.subscriptions[&id].retries.between(None, now).take(left);
                    due.for_each(|(_, sequence)| Span::one(sequence).append_to(&mut spans));
                    left -= spans.iter().map(|span| span.count as usize).sum::<usize>();
                    self.ledger.commit_to(id, SubscriptionRecord::RetriesFellDue(spans));
                    self.live.stirred.insert(id);
                }
                Timers::Releases(id) => {
                    let topic = &self.ledger.topics[id];
                    let due = topic.timers.between(None, now).take(left);
                    let due = due.inspect(|(at, _)| self.live.timer_lateness.add(now.since(*at)));
                    let addresses = Vec::from_iter(due.map(|(_, address)| address));
                    left -= addresses.len();
                    self.release(topic.name.clone(), addresses);
                }
            }
        }
    }
}
