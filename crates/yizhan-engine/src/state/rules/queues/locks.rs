//! Queue locks, by which the members that keep order agree on who reads a queue. Who holds one is
//! logged, and its term is not, so it gets a fresh term after a restart.

use std::time::Duration;

use yizhan_core::{
    GroupChange, GroupName, MemberId, Result,
    operation::{Queue, Reply, Source},
};

use super::Turn;
use crate::state::ledger::SideRecord;

const TERM: Duration = Duration::from_secs(60);

impl Turn<'_> {
    pub(super) fn lock(
        &mut self,
        group: &GroupName,
        member: MemberId,
        queues: &[Queue],
    ) -> Result<Reply> {
        self.set_group(group, &GroupChange::default())?;
        let mut held = Vec::new();
        for queue in queues {
            let holder = self.holder_of_lock(group, queue);
            if self.can_read(group, queue)
                && (holder.is_none_or(|holder| holder == member) || !self.is_live(group, queue))
            {
                if holder != Some(member) {
                    self.side(group, SideRecord::Locked(queue.clone(), Some(member)));
                }
                self.live.locked_at.insert((group.clone(), queue.clone()), self.now.uptime);
                held.push(queue.clone());
            }
        }
        Ok(Reply::Locked(held))
    }

    pub(super) fn unlock(&mut self, group: &GroupName, member: MemberId, queues: &[Queue]) {
        for queue in queues {
            if self.holder_of_lock(group, queue) == Some(member) {
                self.side(group, SideRecord::Locked(queue.clone(), None));
                self.live.locked_at.remove(&(group.clone(), queue.clone()));
            }
        }
        self.live.stirred.extend(self.ledger.subscriptions_under(group));
    }

    pub(super) fn live_locks<'a>(
        &'a self,
        group: &'a GroupName,
    ) -> impl Iterator<Item = &'a Queue> {
        let locks = self.side_of(group).into_iter().flat_map(|side| side.locks.keys());
        locks.filter(|queue| self.is_live(group, queue))
    }

    fn holder_of_lock(&self, group: &GroupName, queue: &Queue) -> Option<MemberId> {
        self.side_of(group)?.locks.get(queue).copied()
    }

    fn is_live(&self, group: &GroupName, queue: &Queue) -> bool {
        let renewed = self.live.locked_at.get(&(group.clone(), queue.clone())).copied();
        self.now.uptime < renewed.unwrap_or_default().max(self.live.terms_began) + TERM
    }

    /// Only such a queue can be locked, so a lock lasts no longer than its topic or group.
    fn can_read(&self, group: &GroupName, queue: &Queue) -> bool {
        match &queue.source {
            Source::Topic(name) => {
                self.ledger.topics.named(name).is_some_and(|topic| queue.number < topic.queues)
            }
            Source::Retries(of) => queue.number == 0 && of == group,
            Source::DeadLetters(of) => queue.number == 0 && self.ledger.groups.contains_key(of),
        }
    }
}
