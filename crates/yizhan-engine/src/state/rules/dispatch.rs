//! Long polls, and matching them with messages.

use std::{collections::VecDeque, time::Duration};

use yizhan_core::{
    MemberId, Result, Span, limits,
    operation::{Grant, Reply},
};

use super::{
    Turn,
    selection::{Appetite, Selection, Source},
};
use crate::state::{
    ConnectionId, Trial,
    alarms::Alarm,
    ledger::{Grantee, SubscriptionId, SubscriptionRecord},
    live::Poll,
};

/// A member that parks more polls than this has its oldest answered empty.
const POLLS_PER_MEMBER: usize = 64;

/// Well within a client's time-out.
const SEARCH_PATIENCE: Duration = Duration::from_secs(10);

/// What came of trying to serve a subscription.
enum Served {
    Granted,
    /// It has no poll, or nothing for its polls.
    Idle,
    /// It found nothing in as many entries as one search may read, and has more to read.
    Unfinished,
    Lacks(Trial),
}

impl Turn<'_> {
    pub(super) fn receive(
        &mut self,
        connection: ConnectionId,
        id: MemberId,
        poll: Poll,
    ) -> Result<()> {
        self.joined(connection, id)?;
        poll.term.map(|term| limits::check_lease(term.length)).transpose()?;
        let Some(member) = self.live.members.get_mut(&id) else { return Ok(()) };
        let max = poll.max;
        member.polls.push_back(poll);
        self.live.stirred.extend(member.filters.keys());
        let excess = member.polls.len().saturating_sub(POLLS_PER_MEMBER);
        // A poll for no messages is how a member calls off its earlier ones.
        self.end_polls(id, if max == 0 { usize::MAX } else { excess });
        Ok(())
    }

    /// Answers a member's first polls with nothing, and sets the alarm for the others.
    pub(super) fn end_polls(&mut self, id: MemberId, count: usize) {
        let Some(member) = self.live.members.get_mut(&id) else { return };
        let ended = Vec::from_iter(member.polls.drain(..count.min(member.polls.len())));
        self.live.alarms.set(Alarm::Poll(id), member.polls.iter().map(|poll| poll.deadline).min());
        let connection = member.connection;
        for poll in ended {
            self.respond(connection, poll.number, Ok(Reply::Done), Vec::new());
        }
    }

    /// Ends the polls that are out of time. For one that does not wait, "nothing" should mean that
    /// there was nothing, so it stays on for a while if a search that might serve it is under way.
    pub(super) fn end_overdue_polls(&mut self) {
        for id in std::mem::take(&mut self.live.overdue) {
            let Some(member) = self.live.members.get(&id) else { continue };
            let searching = |subscription| {
                self.live.stirred.contains(subscription)
                    || self.live.on_trial.contains(subscription)
            };
            let patient =
                |poll: &Poll| poll.is_probe && self.now.uptime < poll.deadline + SEARCH_PATIENCE;
            if member.polls.iter().any(patient) && member.filters.keys().any(searching) {
                self.live.overdue.insert(id);
            } else {
                let last = member.polls.iter().rposition(|poll| poll.deadline <= self.now.uptime);
                self.end_polls(id, last.map_or(0, |last| last + 1));
            }
        }
    }

    /// Serves the stirred subscriptions one grant at a time, the longest unserved first, so that
    /// none of a member's topics starves another. Returns the trials that they need.
    pub(super) fn dispatch(&mut self) -> Vec<Trial> {
        let mut queue = VecDeque::from_iter(std::mem::take(&mut self.live.stirred));
        let last_grant = |id: &_| self.live.audiences.get(id).map(|audience| audience.last_grant);
        queue.make_contiguous().sort_by_cached_key(last_grant);
        let mut trials = Vec::new();
        for id in &queue {
            self.review_mode(*id);
            self.serve_pulls(*id, &mut trials);
        }
        while let Some(id) = queue.pop_front() {
            match self.serve(id) {
                Served::Granted => queue.push_back(id),
                Served::Idle => {}
                Served::Unfinished => drop(self.live.stirred.insert(id)),
                Served::Lacks(trial) => {
                    trials.extend(self.live.on_trial.insert(id).then_some(trial))
                }
            }
        }
        trials
    }

    fn serve(&mut self, id: SubscriptionId) -> Served {
        let Some((place, member, mut appetite)) = self.next_in_line(id) else {
            return Served::Idle;
        };
        appetite.max = appetite.max.min(self.allowance(id));
        if appetite.max == 0 {
            return Served::Idle;
        }
        let source = self.source_of(id);
        let first_receipt = self.next_receipt();
        let Selection { sequences, runs, extents, scanned, lacks } =
            Selection::make(source, appetite, first_receipt);
        let topic = self.ledger.topic_of(source.subscription).name.clone();

        if let Some(scanned) = scanned {
            self.ledger.commit_to(id, scanned);
            // Fresh messages have had their turn even if none matched, or a long search would
            // keep the retries waiting.
            self.live.audiences.entry(id).or_default().fresh_first = false;
        }
        if sequences.is_empty() {
            let more = || self.next_in_line(id).map_or(Served::Idle, |_| Served::Unfinished);
            return lacks.map_or_else(more, Served::Lacks);
        }
        let Some(live) = self.live.members.get_mut(&member) else { return Served::Idle };
        let Some(poll) = live.polls.pop_front() else { return Served::Idle };
        let (name, connection) = (live.name.clone(), live.connection);
        let to = match poll.term {
            Some(term) => Grantee::of_own_term(
                Span { first: first_receipt, count: extents.len() as u64 },
                name,
                term.length,
            ),
            None => Grantee { member, name, lease: live.lease },
        };
        // Only the first lease starts a term, or the polls of a frozen member would renew for it.
        let (holder, is_first) = (to.member, !self.ledger.leases.holders.contains_key(&to.member));
        self.ledger.commit_to(id, SubscriptionRecord::Granted { to, first_receipt, sequences });
        if is_first {
            self.start_term(holder);
        }
        if poll.term.is_some_and(|term| term.is_renewed)
            && let suspect @ Some(_) = self.ledger.leases.holders[&holder].suspect
        {
            self.live.members.entry(member).and_modify(|live| live.suspect = suspect);
        }
        self.charge(id, extents.len());
        self.respond(connection, poll.number, Ok(Reply::Granted(Grant { topic, runs })), extents);

        self.live.grants += 1;
        let audience = self.live.audiences.entry(id).or_default();
        audience.members.rotate_left(place + 1);
        audience.last_grant = self.live.grants;
        audience.fresh_first = !appetite.fresh_first;
        Served::Granted
    }

    pub(super) fn source_of(&self, id: SubscriptionId) -> Source<'_> {
        let subscription = &self.ledger.subscriptions[&id];
        Source {
            subscription,
            settings: &self.ledger.rules_of(&subscription.group).1.settings,
            topic: self.ledger.topic_of(subscription),
            verdicts: &self.live.audiences[&id].verdicts,
        }
    }

    /// The first member that has a poll and may get one of the subscription's messages.
    fn next_in_line(&self, id: SubscriptionId) -> Option<(usize, MemberId, Appetite)> {
        let audience = self.live.audiences.get(&id)?;
        let subscription = self.ledger.subscriptions.get(&id)?;
        let ordinary = subscription.cursor < self.ledger.topic_of(subscription).index.end
            || !subscription.returned.is_empty()
            || !subscription.due.is_empty();
        if (!ordinary && subscription.suspects.is_empty())
            || subscription.is_read_by_offset()
            || self.ledger.is_paused(&subscription.group)
        {
            return None;
        }
        audience.members.iter().enumerate().find_map(|(place, member_id)| {
            let member = &self.live.members[member_id];
            let poll = member.polls.front()?;
            let holder = self.ledger.leases.holders.get(member_id);
            // Leases with terms of their own count against no member, so the group has the limit.
            let held =
                poll.term.map_or(holder.map_or(0, |holder| holder.count), |_| subscription.leased)
                    as usize;
            let is_open = |receipt| self.ledger.leases.first_within(receipt..receipt + 1).is_some();
            let appetite = Appetite {
                max: poll.max.min(limits::LEASES.max.saturating_sub(held)),
                takes_suspect: holder.is_none_or(|holder| holder.suspect.is_none())
                    && !member.suspect.is_some_and(is_open),
                fresh_first: audience.fresh_first,
                only_below: None,
            };
            let eligible = appetite.max > 0
                && (ordinary || appetite.takes_suspect)
                && member.conflict(id, subscription.filter()).is_none();
            eligible.then_some((place, *member_id, appetite))
        })
    }
}
