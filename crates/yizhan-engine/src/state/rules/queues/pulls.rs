//! Pulls: answering them, and keeping those that find nothing until they do or their time is up.

use std::time::Duration;

use yizhan_core::{
    Error, ErrorKind, GroupName, MemberId, limits,
    operation::{Movement, Pull, Pulled, Reply, Source},
};

use super::{Halt, Turn, queue_of};
use crate::{
    address::Extent,
    state::{
        ConnectionId, Trial,
        alarms::Alarm,
        ledger::{Footing, SubscriptionId},
        live::{Awaited, WaitingPull},
    },
};

/// A pull that does not wait stays this long for a search, so that "nothing" means that.
const SEARCH_PATIENCE: Duration = Duration::from_secs(2);

/// A member's oldest pull from a queue is answered with nothing once this many wait.
const WAITING_PULLS: usize = 8;

/// What came of trying a pull.
#[derive(Default)]
pub(super) struct Attempt {
    pub pulled: Pulled,
    pub extents: Vec<Extent>,
    /// The subscription that has more to search, and the trial that it must wait for, if any.
    pub searching: Option<(SubscriptionId, Option<Trial>)>,
}

impl Attempt {
    fn has_answer(&self) -> bool {
        self.pulled.moved || !self.pulled.items.is_empty()
    }
}

impl Turn<'_> {
    pub(in crate::state::rules) fn pull(
        &mut self,
        (connection, number): (ConnectionId, u64),
        member: MemberId,
        pull: &Pull,
    ) -> Result<(), Halt> {
        limits::check_delay("the wait", pull.wait)?;
        let awaited = self.prepare_pull(connection, member, pull)?;
        let attempt = self.attempt(awaited, member, pull);
        // A reader that is told how far it has come can commit that.
        let has_passed_some = attempt.pulled.next > pull.offset;
        if attempt.has_answer()
            || has_passed_some
            || (pull.wait.is_zero() && attempt.searching.is_none())
        {
            self.respond(connection, number, Ok(Reply::Pulled(attempt.pulled)), attempt.extents);
            return Ok(());
        }
        self.live.stirred.extend(attempt.searching.as_ref().map(|(id, _)| *id));
        let waiting = self.live.pulls.range((awaited, 0)..(awaited, u64::MAX));
        let own =
            waiting.rev().filter(|(_, own)| own.member == member && own.pull.queue == pull.queue);
        if let Some(oldest) = own.map(|(key, _)| *key).nth(WAITING_PULLS - 1) {
            self.end_pull(oldest);
        }
        self.live.pulls_made += 1;
        let (key, deadline) = ((awaited, self.live.pulls_made), self.now.uptime + pull.wait);
        let patience = if attempt.searching.is_some() { SEARCH_PATIENCE } else { Duration::ZERO };
        self.live.alarms.set(Alarm::Pull(key), deadline.max(self.now.uptime + patience));
        self.live
            .pulls
            .insert(key, WaitingPull { connection, number, member, pull: pull.clone(), deadline });
        Ok(())
    }

    /// Tries the pulls that a change to a subscription may have brought something for.
    pub(in crate::state::rules) fn serve_pulls(
        &mut self,
        id: SubscriptionId,
        trials: &mut Vec<Trial>,
    ) {
        let Some(subscription) =
            self.ledger.subscriptions.get(&id).filter(|_| !self.live.pulls.is_empty())
        else {
            return;
        };
        let awaited = [Awaited::Subscription(id), Awaited::group(&subscription.group)];
        let waiting =
            awaited.into_iter().flat_map(|own| self.live.pulls.range((own, 0)..(own, u64::MAX)));
        for key in Vec::from_iter(waiting.map(|(key, _)| *key)) {
            match self.retry_pull(key, false) {
                Some((id, Some(trial))) => {
                    trials.extend(self.live.on_trial.insert(id).then_some(trial))
                }
                Some((id, None)) => drop(self.live.stirred.insert(id)),
                None => {}
            }
        }
    }

    pub(in crate::state::rules) fn end_pull(&mut self, key: (Awaited, u64)) {
        self.retry_pull(key, true);
    }

    /// Answers the pulls of a member that is going, or joining anew, with nothing.
    pub(in crate::state::rules) fn end_pulls_of(&mut self, member: MemberId) {
        let own =
            Vec::from_iter(self.live.pulls.extract_if(.., |_, waiting| waiting.member == member));
        for (key, WaitingPull { connection, number, pull, .. }) in own {
            let pulled = Pulled { next: pull.offset, end: pull.offset, ..Pulled::default() };
            self.live.alarms.set(Alarm::Pull(key), None);
            self.respond(connection, number, Ok(Reply::Pulled(pulled)), Vec::new());
        }
    }

    fn retry_pull(
        &mut self,
        key: (Awaited, u64),
        is_last: bool,
    ) -> Option<(SubscriptionId, Option<Trial>)> {
        let mut waiting = self.live.pulls.remove(&key)?;
        let attempt = self.attempt(key.0, waiting.member, &waiting.pull);
        if attempt.has_answer()
            || is_last
            || (waiting.deadline <= self.now.uptime && attempt.searching.is_none())
        {
            self.live.alarms.set(Alarm::Pull(key), None);
            self.respond(
                waiting.connection,
                waiting.number,
                Ok(Reply::Pulled(attempt.pulled)),
                attempt.extents,
            );
            return None;
        }
        waiting.pull.offset = attempt.pulled.next;
        self.live.pulls.insert(key, waiting);
        attempt.searching
    }

    /// Checks a pull, and does what it needs done only once.
    fn prepare_pull(
        &mut self,
        connection: ConnectionId,
        id: MemberId,
        pull: &Pull,
    ) -> Result<Awaited, Halt> {
        let member = self.joined(connection, id)?;
        let not_joined = |what: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::NotJoined,
                format!("the member has not joined to read {what} by offset; join"),
            )
        };
        member.reading.ok_or_else(|| not_joined(&"anything"))?;
        let (group, name) = (&self.ledger.groups.get(&member.group), member.name.clone());
        let topic = match &pull.queue.source {
            Source::Topic(topic) => topic,
            Source::Retries(own) if *own == member.group => return Ok(Awaited::group(own)),
            Source::Retries(other) => return Err(not_own_retries(other).into()),
            Source::DeadLetters(of) => return Ok(Awaited::group(of)),
        };
        let subscription = self.ledger.subscription_id(&member.group, topic);
        let subscription = subscription.filter(|own| member.filters.contains_key(own));
        let subscription = subscription.ok_or_else(|| not_joined(topic))?;
        let is_broadcast = group.is_some_and(|group| group.broadcast.is_some());

        self.number(self.ledger.subscriptions[&subscription].topic)?;
        let own = &self.ledger.subscriptions[&subscription];
        queue_of(self.ledger.topic_of(own), pull.queue.number)?;
        // A broadcast member keeps its offsets itself, so its pulls are all that tell how far it is.
        if own.is_read_by_offset()
            && (is_broadcast || own.seat(pull.queue.number).footing == Footing::Open)
        {
            self.move_seat(
                subscription,
                (pull.queue.number, pull.offset),
                &name,
                Movement::Either,
            )?;
        }
        Ok(Awaited::Subscription(subscription))
    }

    fn attempt(&mut self, awaited: Awaited, member: MemberId, pull: &Pull) -> Attempt {
        match (awaited, &pull.queue.source) {
            (Awaited::Subscription(id), _) => self.read_queue(id, member, pull),
            (_, Source::Retries(group)) => self.read_retries(group, member, pull),
            (_, Source::DeadLetters(group)) => self.read_dead(group, pull),
            (_, Source::Topic(_)) => Attempt::default(),
        }
    }
}

pub(super) fn not_own_retries(group: &GroupName) -> Error {
    Error::invalid(format!(
        "only a member of {group} can read its retries; `yizhan group show` counts them"
    ))
}
