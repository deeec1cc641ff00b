//! Members joining, renewing and leaving.
//!
//! A lease's term belongs to its member, not to the message: one renewal covers all that a member
//! holds, and a member that falls silent loses them all together, and its place in the group.
//! Leases that are given a term of their own have a holder of their own, under the same rule.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use yizhan_core::{
    Error, ErrorKind, GroupName, MemberId, Receipt, Result, limits,
    operation::{FilterConflict, Join, Reply, RewindTo, Standing},
};

use super::{Halt, Turn};
use crate::state::{ConnectionId, alarms::Alarm, ledger::Ending, live::Member};

impl Turn<'_> {
    pub(super) fn join(&mut self, connection: ConnectionId, join: &Join) -> Result<Reply, Halt> {
        check(join)?;
        let others =
            self.live.clients.get(&connection).filter(|own| !own.members.contains(&join.member));
        limits::MEMBERS.check(others.map_or(0, |own| own.members.len() + 1))?;
        if join.custom {
            self.check_custom([&join.group], join.topics.iter().map(|(topic, _)| topic))?;
        }
        if join.defers {
            self.check_filters(join)?;
        }
        self.set_group(&join.group, &join.settings)?;
        let group = if join.broadcast {
            self.ensure_broadcast(&join.group, join.member)?
        } else {
            join.group.clone()
        };
        let mut filters = BTreeMap::new();
        for (topic, filter) in &join.topics {
            let is_new = !self.ledger.groups[&group].subscriptions.contains_key(topic);
            let beginning =
                join.reading.filter(|_| is_new).map(|reading| self.beginning(topic, reading));
            let start = match beginning {
                Some((start, _)) => start,
                None if join.skips_old && !self.starts_at_oldest(topic) => RewindTo::End,
                None => join.start,
            };
            let subscription = self.ensure_subscription(&group, topic, filter.as_ref(), start);
            if let Some((_, footing)) = beginning {
                self.enter_offsets(subscription, footing);
            }
            filters.insert(subscription, filter.clone().filter(|_| !join.defers));
        }

        self.remove_member(join.member);
        self.hand_back_unseen(join.member, join.unseen_from);
        self.live.alarms.set(Alarm::Broadcast(join.member), None);
        for (subscription, filter) in &filters {
            self.enter_audience(*subscription, join.member, filter.clone());
            self.live.audiences.entry(*subscription).or_default().by_offset +=
                usize::from(join.reading.is_some());
        }
        self.review_idleness(&group);
        self.live.rosters.extend(self.roster_places(&group, join.member));
        let (name, lease, custom, polls) =
            (join.name.clone(), join.lease, join.custom, VecDeque::new());
        let member = Member {
            connection,
            name,
            group,
            lease,
            custom,
            reading: join.reading,
            fault: join.fault.clone(),
            filters,
            polls,
            suspect: None,
        };
        self.live.members.insert(join.member, member);
        if let Some(client) = self.live.clients.get_mut(&connection) {
            client.members.insert(join.member);
        }
        self.renew(connection, join.member)
    }

    fn check_filters(&self, Join { group, topics, .. }: &Join) -> Result<()> {
        for (topic, stated) in topics {
            let id = self.ledger.subscription_id(group, topic);
            if let Some((stated, own)) =
                stated.as_ref().zip(id.map(|id| self.ledger.subscriptions[&id].filter()))
                && stated != own
            {
                let message = format!(
                    "the filter of {group} on {topic} is {own}, and not {stated}; leave it out, or change it \
                     with `yizhan group set`"
                );
                return Err(Error::new(ErrorKind::InUse, message));
            }
        }
        Ok(())
    }

    pub(super) fn renew(&mut self, connection: ConnectionId, id: MemberId) -> Result<Reply, Halt> {
        for subscription in Vec::from_iter(self.joined(connection, id)?.filters.keys().copied()) {
            self.review_mode(subscription);
        }
        let member = &self.live.members[&id];
        let subscriptions = member.filters.keys().map(|id| &self.ledger.subscriptions[id]);
        let hindrances = subscriptions.filter_map(|own| self.wrong_mode(member, own)).collect();
        let conflicts = member.filters.keys().filter_map(|subscription_id| {
            let subscription = &self.ledger.subscriptions[subscription_id];
            Some(FilterConflict {
                member_filter: member.conflict(*subscription_id, subscription.filter())?.clone(),
                group_filter: subscription.filter().clone(),
                topic: self.ledger.topic_of(subscription).name.clone(),
            })
        });
        let lowest = self.ledger.leases.holders.get(&id).and_then(|holder| holder.receipts.first());
        let holds_from = lowest.map_or(self.next_receipt(), |receipts| receipts.start);
        let standing = Standing { holds_from, conflicts: conflicts.collect(), hindrances };
        self.start_term(id);
        Ok(Reply::Standing(standing))
    }

    pub(super) fn leave(&mut self, member: MemberId) -> Reply {
        self.remove_member(member);
        self.hand_back_unseen(member, Receipt(0));
        self.end_broadcast(member);
        Reply::Done
    }

    /// Gives every member a fresh term, after a time in which renewals could not get through.
    pub fn refresh_leases(&mut self) {
        self.live.terms_began = self.now.uptime;
        let members = self.ledger.leases.holders.keys().chain(self.live.members.keys());
        Vec::from_iter(members.copied()).into_iter().for_each(|member| self.start_term(member));
    }

    /// Makes the member and its leases last a whole term from now.
    pub(super) fn start_term(&mut self, id: MemberId) {
        let live = self.live.members.get(&id).map(|member| member.lease);
        let lease = live.or_else(|| Some(self.ledger.leases.holders.get(&id)?.grantee.lease));
        self.live.alarms.set(Alarm::Silence(id), lease.map(|lease| self.now.uptime + lease));
    }

    pub(super) fn joined(&self, connection: ConnectionId, id: MemberId) -> Result<&Member> {
        let member = self.live.members.get(&id).filter(|member| member.connection == connection);
        member.ok_or_else(|| {
            Error::new(ErrorKind::NotJoined, "the member has not joined on this connection; join")
        })
    }

    /// Ends a member's presence, but not its leases.
    pub(super) fn remove_member(&mut self, id: MemberId) {
        self.end_polls(id, usize::MAX);
        let Some(member) = self.live.members.remove(&id) else { return };
        for place in self.roster_places(&member.group, id) {
            self.live.rosters.remove(&place);
        }
        if member.reading.is_some() {
            self.end_pulls_of(id);
        }
        if let Some(client) = self.live.clients.get_mut(&member.connection) {
            client.members.remove(&id);
        }
        for (subscription, filter) in member.filters {
            self.leave_audience(subscription, id, filter);
            let audience = self.live.audiences.entry(subscription).or_default();
            // Members of the other kind may have been waiting for it to go.
            self.live.stirred.extend((audience.by_offset > 0).then_some(subscription));
            audience.by_offset -= usize::from(member.reading.is_some());
        }
        self.review_idleness(&member.group);
        self.await_broadcast_member(id);
    }

    /// The two are the same, except for a broadcast member.
    fn roster_places(&self, group: &GroupName, id: MemberId) -> [(GroupName, MemberId); 2] {
        [group, self.ledger.rules_of(group).0].map(|name| (name.clone(), id))
    }

    fn hand_back_unseen(&mut self, member: MemberId, from: Receipt) {
        for receipts in self.ledger.leases.held_by(member, from) {
            self.end_leases(receipts, |_, run| (run, Ending::HandedBack { seen: false }));
        }
    }
}

fn check(join: &Join) -> Result<()> {
    limits::check_lease(join.lease)?;
    limits::SUBSCRIPTIONS.check(join.topics.len())?;
    // One that reads by offset may read only dead letters, or name its topics later.
    if join.topics.is_empty() && join.reading.is_none() {
        return Err(Error::invalid("the consumer has no subscription; subscribe it to a topic"));
    }
    let mut seen = BTreeSet::new();
    match join.topics.iter().find(|(topic, _)| !seen.insert(topic)) {
        None => Ok(()),
        Some((topic, _)) => Err(Error::invalid(format!(
            "the consumer subscribes to {topic} twice; name all its tags in one filter, as A||B"
        ))),
    }
}
