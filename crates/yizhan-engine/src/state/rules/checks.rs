//! Check-back: asking a producer group's live members about half messages that stay undecided.
//!
//! The asking never gives up and never decides. None of it is logged, so it starts again after a
//! restart.

use std::time::Duration;

use yizhan_core::{
    GroupName,
    operation::{CheckBack, Reply},
};

use super::{Turn, list::List};
use crate::{
    address::Address,
    state::{
        ConnectionId,
        alarms::Alarm,
        ledger::Wait,
        live::{Check, Poll, ProducersId},
    },
};

/// The wait between two questions doubles up to this, unless it started longer.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 60);

impl Turn<'_> {
    pub(super) fn await_checks(
        &mut self,
        connection: ConnectionId,
        producers: &GroupName,
        poll: Poll,
    ) {
        let id = ProducersId::of(producers);
        let polls = &mut self.live.producers.entry(id).or_default().polls;
        for (_, earlier) in polls.iter_mut().filter(|(other, _)| *other == connection) {
            earlier.deadline = earlier.deadline.min(poll.deadline);
            earlier.max = earlier.max.min(poll.max);
        }
        polls.push_back((connection, poll));
        self.live.alarms.set(Alarm::Checks(id), self.now.uptime);
    }

    /// Plans the first question about each half message from an address on.
    pub(super) fn plan_checks(&mut self, from: Address) {
        for address in Vec::from_iter(self.ledger.common.undecided.keys(from..)) {
            self.plan_check(address, 0);
        }
    }

    /// Stops asking about a message, if it is undecided.
    pub(super) fn drop_checks(&mut self, address: Address) {
        if let Some(check) = self.live.checks.remove(&address)
            && let Some(id) = self.check_back(address).map(|back| ProducersId::of(&back.producers))
            && let Some(producers) = self.live.producers.get_mut(&id)
        {
            producers.agenda.remove(&(check.next_at, address));
            self.live.alarms.bring_forward(Alarm::Checks(id), self.now.uptime);
        }
    }

    /// Gives the questions that are due to the producers that wait, and ends polls out of time.
    pub(super) fn run_checks(&mut self, id: ProducersId) {
        let Some(mut producers) = self.live.producers.remove(&id) else { return };
        let now = self.now.uptime;
        let (mut asked, mut waiting) = (Vec::new(), std::mem::take(&mut producers.polls));
        waiting.retain(|(connection, _)| self.live.clients.contains_key(connection));
        for (connection, poll) in waiting {
            let mut list = List::default();
            let (mut taken, mut rest) = (Vec::new(), producers.agenda.iter());
            while let Some(&entry @ (_, address)) = rest.next().filter(|(at, _)| *at <= now)
                && list.items.len() < poll.max
                && let Some(topic) = self.ledger.common.undecided.get(address)
            {
                let topic = &self.ledger.topics[topic];
                if self.may_be_asked(connection, &topic.name) {
                    if !self.list_waiting(topic, address, &mut list) {
                        break;
                    }
                    taken.push(entry);
                }
            }
            taken.iter().for_each(|entry| _ = producers.agenda.remove(entry));
            asked.extend(taken.into_iter().map(|(_, address)| address));
            if list.items.is_empty() && now < poll.deadline {
                producers.polls.push_back((connection, poll));
            } else {
                self.respond(connection, poll.number, Ok(Reply::Waiting(list.items)), list.extents);
            }
        }
        // What is due and was not taken is for no poll that waits. A new poll brings another look.
        let next_question =
            producers.agenda.range((now, Address(u64::MAX))..).next().map(|(at, _)| *at);
        let deadlines = producers.polls.iter().map(|(_, poll)| poll.deadline);
        self.live.alarms.set(Alarm::Checks(id), deadlines.chain(next_question).min());
        if !producers.polls.is_empty() || !producers.agenda.is_empty() {
            self.live.producers.insert(id, producers);
        }
        for address in asked {
            let count = self.live.checks.get(&address).map_or(0, |check| check.count);
            self.plan_check(address, count.saturating_add(1));
        }
    }

    fn plan_check(&mut self, address: Address, count: u32) {
        let Some(CheckBack { producers, after }) = self.check_back(address) else { return };
        let wait = after.saturating_mul(2_u32.saturating_pow(count)).min(LONGEST_WAIT.max(after));
        let (id, next_at) = (ProducersId::of(&producers), self.now.uptime + wait);
        self.live.checks.insert(address, Check { next_at, count });
        self.live.producers.entry(id).or_default().agenda.insert((next_at, address));
        self.live.alarms.bring_forward(Alarm::Checks(id), next_at);
    }

    fn check_back(&self, address: Address) -> Option<CheckBack> {
        let topic = self.ledger.topics.get(self.ledger.common.undecided.get(address)?)?;
        match topic.unreleased.get(address)?.wait {
            Wait::Decision(check_back, _) => Some(*check_back),
            _ => None,
        }
    }
}
