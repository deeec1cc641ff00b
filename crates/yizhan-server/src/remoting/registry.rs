//! Who is connected, across all connections. RocketMQ's consumers divide a topic's queues among
//! themselves, from the list of their group's members that they get here.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use yizhan_core::{ClientName, GroupName, MemberId, operation::Source};
use yizhan_wire::remoting::{Packet, code};

use super::heartbeat::Consumer;

/// The most addresses that are remembered as having had the hint about the VIP port.
const HINTS: usize = 1024;

/// Rises with each connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerId(u64);

/// Takes requests for a client.
pub(super) type Mailbox = mpsc::Sender<Mail>;

/// A request for a client.
#[derive(Clone)]
pub(super) struct Mail {
    pub request: Packet,
    /// What its key must have a right on. A reply is addressed by a client's id, which any can claim.
    pub source: Option<Source>,
}

#[derive(Default)]
pub(crate) struct Registry(Mutex<Present>);

#[derive(Default)]
struct Present {
    last_peer: PeerId,
    clients: BTreeMap<(ClientName, PeerId), Mailbox>,
    groups: HashMap<GroupName, BTreeMap<PeerId, Attendee>>,
    hinted: HashSet<IpAddr>,
}

/// A member of a group.
#[derive(Clone)]
pub(super) struct Attendee {
    pub client: String,
    /// How many others with its client id were there when it came.
    pub twin: usize,
    pub address: SocketAddr,
    /// Whether it is written in Go, and its release.
    pub build: (bool, i32),
    pub consumer: Consumer,
    /// Whether its filter is not the group's, so that it must be given no queue.
    pub is_rival: bool,
    /// Whether it takes a share of the queues, and is not assigned them by its program.
    pub shares: bool,
    pub mailbox: Mailbox,
}

/// What the engine knows a client's member of a group by. It outlasts a connection, and so do its locks.
pub(super) fn member_id(group: &GroupName, client: &str, twin: usize) -> MemberId {
    MemberId(
        xxhash_rust::xxh3::xxh3_128(format!("{group} {twin} {client}").as_bytes()).to_le_bytes(),
    )
}

/// Has a member divide its group's queues again. If its mailbox is full, it still does every 20 s.
pub(super) fn nudge(mailbox: &Mailbox, consumer: &Consumer, group: &GroupName) {
    let name = consumer.names.outward(group.as_str());
    let request = Packet::notice(code::REBALANCE).with("consumerGroup", name);
    let _ = mailbox.try_send(Mail { request, source: None });
}

impl Registry {
    pub(super) fn admit(&self) -> PeerId {
        let mut present = self.0.lock();
        present.last_peer.0 += 1;
        present.last_peer
    }

    pub(super) fn rename(
        &self,
        peer: PeerId,
        (old, new): (&ClientName, &ClientName),
        mailbox: &Mailbox,
    ) {
        let clients = &mut self.0.lock().clients;
        clients.remove(&(old.clone(), peer));
        clients.insert((new.clone(), peer), mailbox.clone());
    }

    /// Those of the connections that have a client id.
    pub(super) fn mailboxes_of(&self, client: &ClientName) -> Vec<Mailbox> {
        let own = (client.clone(), PeerId(0))..(client.clone(), PeerId(u64::MAX));
        self.0.lock().clients.range(own).map(|(_, mailbox)| mailbox.clone()).collect()
    }

    /// Adds a member or changes it, and says which twin of its client id it is.
    pub(super) fn attend(&self, peer: PeerId, group: &GroupName, mut attendee: Attendee) -> usize {
        let mut present = self.0.lock();
        let members = present.groups.entry(group.clone()).or_default();
        let twins = members
            .iter()
            .filter(|(other, member)| **other != peer && member.client == attendee.client);
        let twins = BTreeSet::from_iter(twins.map(|(_, member)| member.twin));
        let free = (0..=twins.len()).find(|twin| !twins.contains(twin)).unwrap_or_default();
        let twin = members.get(&peer).map_or(free, |earlier| earlier.twin);
        attendee.twin = twin;
        attendee.shares |= members.get(&peer).is_some_and(|earlier| earlier.shares);
        members.insert(peer, attendee);
        twin
    }

    /// Notes how a member stands with the engine, and has the group divide its queues again.
    pub(super) fn review(&self, peer: PeerId, group: &GroupName, is_rival: bool) {
        let mut present = self.0.lock();
        if let Some(member) =
            present.groups.get_mut(group).and_then(|members| members.get_mut(&peer))
        {
            member.is_rival = is_rival;
        }
        present.notify(group);
    }

    /// Notes that a member has asked who shares the queues, which only one that does would.
    pub(super) fn share(&self, peer: PeerId, group: &GroupName) {
        let mut present = self.0.lock();
        let member = present.groups.get_mut(group).and_then(|members| members.get_mut(&peer));
        if member.is_some_and(|member| !std::mem::replace(&mut member.shares, true)) {
            present.notify(group);
        }
    }

    pub(super) fn leave(&self, peer: PeerId, group: &GroupName) {
        let mut present = self.0.lock();
        let members = present.groups.get_mut(group);
        if members.is_some_and(|members| members.remove(&peer).is_some() && members.is_empty()) {
            present.groups.remove(group);
        }
        present.notify(group);
    }

    pub(super) fn forget<'a>(
        &self,
        peer: PeerId,
        client: &ClientName,
        groups: impl Iterator<Item = &'a GroupName>,
    ) {
        groups.for_each(|group| self.leave(peer, group));
        self.0.lock().clients.remove(&(client.clone(), peer));
    }

    /// A group's members, in the order that its clients sort them.
    pub(super) fn members(&self, group: &GroupName) -> Vec<(PeerId, Attendee)> {
        let members = self.0.lock().groups.get(group).cloned().unwrap_or_default();
        let mut members = Vec::from_iter(members);
        members.sort_by(|(_, a), (_, b)| (&a.client, a.twin).cmp(&(&b.client, b.twin)));
        members
    }

    /// The first answer that any of a group's members gives.
    pub(super) fn look<T>(
        &self,
        group: &GroupName,
        look: impl Fn(&Attendee) -> Option<T>,
    ) -> Option<T> {
        self.0.lock().groups.get(group)?.values().find_map(look)
    }

    /// Whether an address has yet to be told of the VIP port.
    pub(super) fn needs_hint(&self, address: IpAddr) -> bool {
        let hinted = &mut self.0.lock().hinted;
        hinted.len() < HINTS && hinted.insert(address)
    }
}

impl Present {
    fn notify(&self, group: &GroupName) {
        for member in self.groups.get(group).into_iter().flat_map(BTreeMap::values) {
            nudge(&member.mailbox, &member.consumer, group);
        }
    }
}
