//! A client's memberships of groups, which its heartbeats begin and end.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use yizhan_core::{
    ErrorKind, Filter, GroupChange, GroupName, MemberId, Receipt, Result, TopicName,
    operation::{Join, Reply, Request, RewindTo, Standing},
};
use yizhan_wire::{
    remoting::{Packet, code},
    rocketmq::client_name,
};

use super::{
    Asked, Outcome, Peer,
    heartbeat::{Consumer, Heartbeat, Party},
    registry::{Attendee, member_id, nudge},
};
use crate::standing;

/// The connection renews each second, so this matters only if the server stalls.
const LEASE: Duration = Duration::from_secs(120);

/// A client's place in one group.
pub(super) struct Membership {
    pub id: MemberId,
    pub consumer: Consumer,
    /// The filters that its pulls have brought. One that seeks may have named no other, or only `*`.
    pub assigned: BTreeMap<TopicName, Filter>,
    /// When it last changed a subscription, as of its last heartbeat, if one has named the group.
    pub version: Option<i64>,
    /// How it stood when the engine last said.
    standing: Option<Standing>,
    is_renewing: bool,
    /// How many more times it is to be told to look at its queues. One that subscribes after it has
    /// started only learns the topic's route from its first look, and would wait 20 s for its second.
    nudges: u8,
}

/// Tools read as these groups. They only look, so they hold no message back and use none up.
pub(super) fn only_looks(group: &GroupName) -> bool {
    let name = group.as_str().rsplit('%').next().unwrap_or_default();
    name == "TOOLS_CONSUMER" || name.starts_with("CID_RMQ_SYS_")
}

fn matches_all(filter: &Filter) -> bool {
    !filter.is_sql() && filter.tags().is_none()
}

impl Peer {
    pub(super) fn heartbeat(&mut self, asked: &Asked) -> Result<Outcome> {
        let Heartbeat { client, producer_data_set, consumer_data_set } = asked.body()?;
        self.take_name(&client)?;
        let named = |parties: Option<Vec<Party>>| {
            parties
                .into_iter()
                .flatten()
                .filter_map(|party| Some((asked.names.group(party.group_name.as_ref()?), party)))
        };
        let producers = BTreeSet::from_iter(named(producer_data_set).flat_map(|(group, _)| group));
        // Go's client never says that it has stopped one. It only leaves it out.
        for group in
            Vec::from_iter(self.producers.keys().filter(|own| !producers.contains(own)).cloned())
        {
            self.stop_checks(&group);
        }
        producers.into_iter().for_each(|group| self.await_checks(group, &asked.names));

        let announced = self.memberships.iter().filter(|(_, own)| own.version.is_some());
        let (mut left_out, mut fault) =
            (BTreeSet::from_iter(announced.map(|(group, _)| group.clone())), None);
        for (group, party) in named(consumer_data_set) {
            let consumer = Consumer::of(&party, &asked.names);
            fault = group.clone().err().or(consumer.fault.clone()).or(fault);
            if let Some(group) = group.ok().filter(|group| !only_looks(group)) {
                left_out.remove(&group);
                self.announce(asked, group.clone(), consumer);
                self.memberships.entry(group).and_modify(|own| own.version = Some(party.version()));
            }
        }
        left_out.iter().for_each(|group| self.leave(group));
        self.send_deferred();
        // The client only logs this. It is answered after the joins, which its next requests rely on.
        let response =
            fault.map_or_else(Packet::ok, |fault| Packet::failure(code::BAD_FILTER, fault));
        Ok(Outcome::in_turn(|peer| {
            let refused = peer.refused_join.take();
            refused.map_or(response, |error| super::refusal(&error, code::HEARTBEAT)).into()
        }))
    }

    pub(super) fn take_name(&mut self, client: &str) -> Result<()> {
        let name = client_name(client)?;
        self.registry.rename(self.id, (&self.name, &name), &self.mailbox);
        (self.name, self.is_named) = (name, true);
        Ok(())
    }

    /// Joins a group, or joins it anew if it was refused or what the consumer says has changed.
    pub(super) fn announce(&mut self, asked: &Asked, group: GroupName, consumer: Consumer) {
        let joined =
            self.memberships.get(&group).filter(|own| own.standing.is_some() || own.is_renewing);
        if joined.is_some_and(|known| known.consumer == consumer) {
            return;
        }
        let (client, build) = (self.name.to_string(), (asked.packet.is_go, asked.packet.version));
        let (address, mailbox, is_rival) = (self.at.client, self.mailbox.clone(), true);
        let attendee = Attendee {
            client,
            twin: 0,
            address,
            build,
            consumer: consumer.clone(),
            is_rival,
            shares: !consumer.reading.seeks || !consumer.topics.is_empty(),
            mailbox,
        };
        let twin = self.registry.attend(self.id, &group, attendee);
        if twin > 0 {
            tracing::warn!(
                "two members of {group} have the client id {}; each gets its own share, but give them different instance names",
                self.name
            );
        }
        if let Some(fault) = &consumer.fault {
            tracing::warn!(
                "{} of {group} has a subscription that gets nothing: {}",
                self.name,
                fault.message()
            );
        }
        let differs = |other: &Attendee| {
            let own = [&other.consumer, &consumer]
                .map(|one| !one.is_broadcast && !one.reading.seeks && !one.topics.is_empty());
            (own == [true; 2] && !other.consumer.topics.keys().eq(consumer.topics.keys()))
                .then(|| other.client.clone())
        };
        if let Some(other) = self.registry.look(&group, differs) {
            tracing::warn!(
                "{} and {other} of {group} subscribe to different topics, so some queues are not read, \
                 and their messages wait; give every member the same topics, or use two groups",
                self.name
            );
        }
        let (id, earlier) =
            (member_id(&group, self.name.as_str(), twin), self.memberships.remove(&group));
        self.start_leaving(
            earlier.as_ref().map(|earlier| earlier.id).filter(|earlier| *earlier != id),
        );
        let mut assigned = earlier.map(|earlier| earlier.assigned).unwrap_or_default();
        assigned.retain(|topic, _| {
            consumer.reading.seeks && consumer.topics.get(topic).is_none_or(matches_all)
        });
        self.memberships.insert(
            group.clone(),
            Membership {
                id,
                consumer,
                assigned,
                version: None,
                standing: None,
                is_renewing: false,
                nudges: 2,
            },
        );
        self.join(group);
    }

    pub(super) fn join(&mut self, group: GroupName) {
        let Some(Membership { id, consumer, assigned, standing, .. }) =
            self.memberships.get_mut(&group)
        else {
            return;
        };
        let is_stated = |filter: &&Filter| !(consumer.reading.seeks && matches_all(filter));
        let topics = consumer.refused.iter().map(|topic| (topic, None));
        let topics = topics.chain(
            consumer.topics.iter().map(|(topic, filter)| (topic, Some(filter).filter(is_stated))),
        );
        let topics = BTreeMap::from_iter(
            topics.chain(assigned.iter().map(|(topic, filter)| (topic, Some(filter)))),
        );
        let join = Join {
            member: *id,
            name: self.name.clone(),
            group: group.clone(),
            topics: topics
                .into_iter()
                .map(|(topic, filter)| (topic.clone(), filter.cloned()))
                .collect(),
            settings: GroupChange::default(),
            lease: LEASE,
            unseen_from: Receipt(0),
            start: RewindTo::Start,
            broadcast: consumer.is_broadcast,
            custom: false,
            reading: Some(consumer.reading),
            fault: consumer.fault.as_ref().map(|fault| fault.message().into()),
            skips_old: false,
            defers: false,
        };
        *standing = None;
        self.stand(group, Request::Join(Box::new(join)));
    }

    /// Keeps its members live, and learns when one's filter has become the group's or ceased to be.
    pub(super) fn renew(&mut self) {
        for (group, own) in self.memberships.iter_mut().filter(|(_, own)| own.nudges > 0) {
            own.nudges -= 1;
            nudge(&self.mailbox, &own.consumer, group);
        }
        let idle =
            self.memberships.iter().filter(|(_, own)| own.standing.is_some() && !own.is_renewing);
        for (group, id) in Vec::from_iter(idle.map(|(group, own)| (group.clone(), own.id))) {
            self.stand(group, Request::Renew(id));
        }
    }

    fn stand(&mut self, group: GroupName, request: Request) {
        self.memberships.entry(group.clone()).and_modify(|own| own.is_renewing = true);
        self.start(Outcome::attempt(request, move |peer, answer| {
            match answer {
                Ok((Reply::Standing(standing), _)) => peer.note_standing(&group, standing),
                Err(lapsed) if lapsed.kind() == ErrorKind::NotJoined => peer.join(group),
                Err(refusal) => {
                    tracing::warn!("{} can't join {group}: {}", peer.name, refusal.message());
                    // The next heartbeat tries again. To leave would cost a broadcast member its place.
                    if refusal.kind() == ErrorKind::Denied {
                        peer.leave(&group);
                    } else if let Some(own) = peer.memberships.get_mut(&group) {
                        (own.standing, own.is_renewing) = (None, false);
                    }
                    peer.refused_join = Some(refusal);
                }
                Ok(_) => {}
            }
            Ok(Outcome::Done)
        }));
    }

    fn note_standing(&mut self, group: &GroupName, standing: Standing) {
        let Some(membership) = self.memberships.get_mut(group) else { return };
        membership.is_renewing = false;
        let is_rival = !standing.conflicts.is_empty();
        if standing::note(&mut membership.standing, standing, &self.name, group) {
            self.registry.review(self.id, group, is_rival);
        }
    }

    pub(super) fn unregister(&mut self, asked: &Asked) -> Result<Outcome> {
        if let Ok(group) = asked.group("producerGroup") {
            self.stop_checks(&group);
        }
        if let Ok(group) = asked.group("consumerGroup") {
            self.leave(&group);
        }
        Ok(Packet::ok().into())
    }

    fn leave(&mut self, group: &GroupName) {
        self.keeps_order.remove(group);
        if let Some(membership) = self.memberships.remove(group) {
            self.start_leaving(Some(membership.id));
            self.registry.leave(self.id, group);
        }
    }

    fn start_leaving(&mut self, member: Option<MemberId>) {
        member.into_iter().for_each(|member| self.start(Outcome::confirm(Request::Leave(member))));
    }
}
