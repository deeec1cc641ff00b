//! The right that each call needs. This is the one place that says so, for every protocol.
//!
//! A group's settings, retries and dead letters span its topics, so a right on a group needs the same
//! right on all that it reads. Lists and searches leave out what the key may not see.

use yizhan_core::{
    GroupName, MemberId, Receipt, Result, Retention, Span, TopicChange, TopicName, limits,
    operation::{
        BridgeCall, Command, Commit, Declaration, Movement, Place, Position, Query, QueueCall,
        Request, Source, Which,
    },
    rights::{Pass, Right},
};

use super::Turn;
use crate::state::{ConnectionId, ledger::SubscriptionId};

const SEND: &[Right] = &[Right::Send];
const CONSUME: &[Right] = &[Right::Consume];
const ADMIN: &[Right] = &[Right::Admin];
const READ: &[Right] = Right::READ;
const DECIDE: &[Right] = &[Right::Send, Right::Admin];

impl Turn<'_> {
    pub(super) fn authorise(&self, request: &Request) -> Result<()> {
        self.pass.as_ref().map_or(Ok(()), |pass| pass.check())?;
        self.restricted().map_or(Ok(()), |pass| Gate { turn: self, pass }.admit(request))?;
        self.check_making(request)
    }

    /// One send can be for many topics, and each of those is refused by itself.
    pub(super) fn authorise_send(&self, topic: &TopicName, exists: bool) -> Result<()> {
        self.restricted_in_sending(topic).map_or(Ok(()), |pass| pass.on_topic(SEND, topic))?;
        if exists { Ok(()) } else { self.check_room([topic], []) }
    }

    /// The right to consume in a group covers sending to its own topic, for a send-back.
    pub(super) fn as_consumer_in<T>(
        &mut self,
        group: &GroupName,
        send: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.own_topic = Some(group.resent_topic());
        let outcome = send(self);
        self.own_topic = None;
        outcome
    }

    pub(super) fn may_send(&self, topic: &TopicName) -> bool {
        self.restricted_in_sending(topic).is_none_or(|pass| pass.has(SEND, topic))
    }

    /// Whether a list of topics shows this one.
    pub(super) fn may_list(&self, topic: &TopicName) -> bool {
        self.has(Right::ANY, topic)
    }

    /// Whether a mark may name one of a topic's messages, to be read.
    pub(super) fn may_view(&self, topic: &TopicName) -> bool {
        self.has(READ, topic)
    }

    /// The same, to be committed or rolled back.
    pub(super) fn may_decide(&self, topic: &TopicName) -> bool {
        self.has(DECIDE, topic)
    }

    /// Whether a search or a list across topics shows this one's messages.
    pub(super) fn may_inspect(&self, topic: &TopicName) -> bool {
        self.has(ADMIN, topic)
    }

    /// A producer is asked only about what its key could have sent.
    pub(super) fn may_be_asked(&self, producer: ConnectionId, topic: &TopicName) -> bool {
        let pass = self.live.clients[&producer].pass.as_deref();
        pass.is_none_or(|pass| pass.check().is_ok() && pass.has(SEND, topic))
    }

    pub(super) fn may_see_group(&self, group: &GroupName) -> bool {
        self.restricted().is_none_or(|pass| Gate { turn: self, pass }.group(READ, group).is_ok())
    }

    pub(super) fn may_see_all(&self) -> bool {
        self.restricted().is_none_or(|pass| pass.on_all().is_ok())
    }

    fn has(&self, any_of: &[Right], topic: &TopicName) -> bool {
        self.restricted().is_none_or(|pass| pass.has(any_of, topic))
    }

    fn restricted_in_sending(&self, topic: &TopicName) -> Option<&Pass> {
        self.restricted().filter(|_| self.own_topic.as_ref() != Some(topic))
    }

    fn restricted(&self) -> Option<&Pass> {
        self.pass.as_deref().filter(|pass| !pass.is_total())
    }
}

struct Gate<'a, 'b> {
    turn: &'a Turn<'b>,
    pass: &'a Pass,
}

impl Gate<'_, '_> {
    fn admit(&self, request: &Request) -> Result<()> {
        match request {
            Request::Join(join) => {
                self.member(join.member)?;
                self.group(CONSUME, &join.group)?;
                join.topics
                    .iter()
                    .try_for_each(|(topic, _)| self.read_by(CONSUME, &join.group, topic))
            }
            // These work only for a member that has joined on the same connection.
            Request::Receive { .. } | Request::Renew(_) => Ok(()),
            Request::Leave(member) => self.member(*member),
            Request::Settle(all) => {
                limits::LEASES.check(all.len())?;
                all.iter().try_for_each(|own| self.leases(own.receipts))
            }
            Request::Query(query) => self.query(query),
            Request::Command(command) => self.command(command),
            Request::Queue(call) => self.queue_call(call),
            Request::Bridge(call) => self.bridge_call(call),
            Request::Backup(_) | Request::Key(_) => self.pass.on_all(),
            // The first two meet `authorise_send` and `may_be_asked` at each topic that they come to.
            Request::Send(_) | Request::AwaitChecks { .. } | Request::Goodbye => Ok(()),
        }
    }

    fn query(&self, query: &Query) -> Result<()> {
        match query {
            Query::Topic(topic) => self.pass.on_topic(Right::ANY, topic),
            Query::Group(group) | Query::DeadLetters(group, _) => self.group(READ, group),
            Query::CountFrom(topic, _) => self.pass.on_topic(READ, topic),
            Query::Peek(Position { topic, .. })
            | Query::Scheduled(topic, ..)
            | Query::Explain(
                Place::Unreleased(topic, _) | Place::Released(Position { topic, .. }),
            ) => self.pass.on_topic(ADMIN, topic),
            Query::Undecided(_) | Query::Find(_) => self.pass.on_anything(Right::Admin),
            Query::May(any_of, source) => {
                self.source(if any_of.is_empty() { ADMIN } else { any_of }, source)
            }
            Query::Topics(_) | Query::Groups(_) => Ok(()),
        }
    }

    fn command(&self, command: &Command) -> Result<()> {
        match command {
            Command::SetTopic(topic, _)
            | Command::PurgeTopic(topic)
            | Command::DeleteTopic(topic)
            | Command::Cancel(topic, Which::All)
            | Command::Reschedule(topic, Which::All, _) => self.pass.on_topic(ADMIN, topic),
            // It drops messages, so a sender may ask it only for traces, and of a topic that has yet to be made.
            Command::LimitTopic(topic, change) => {
                let is_new = self.turn.ledger.topics.id_of(topic).is_none();
                self.pass.on_topic(
                    if is_new && *change == TopicChange::for_traces() { DECIDE } else { ADMIN },
                    topic,
                )
            }
            Command::Cancel(topic, _)
            | Command::Reschedule(topic, ..)
            | Command::Commit(topic, _)
            | Command::RollBack(topic, _) => self.pass.on_topic(DECIDE, topic),
            Command::SetGroup(group, _)
            | Command::PauseGroup(group, _)
            | Command::Rewind(group, ..)
            | Command::DeleteGroup(group)
            | Command::Redrive(group, _)
            | Command::DropDead(group, _) => self.group(ADMIN, group),
            Command::Subscribe(group, topic, ..) => {
                self.group(ADMIN, group).and(self.pass.on_topic(ADMIN, topic))
            }
            Command::Declare(declaration) => self.declaration(declaration),
        }
    }

    /// Each program that shares a wiring file declares all of it, so what is there already needs little.
    fn declaration(
        &self,
        Declaration { topic: name, change, groups, .. }: &Declaration,
    ) -> Result<()> {
        let ledger = &self.turn.ledger;
        let alters = match ledger.topics.named(name) {
            Some(topic) => topic.records_for(change).next().is_some(),
            None => {
                change.standard == Some(true)
                    || Retention::default().changed(change) != Retention::default()
            }
        };
        self.pass.on_topic(if alters { ADMIN } else { Right::ANY }, name)?;
        groups.iter().try_for_each(|declared| {
            let is_there = ledger.groups.get(&declared.group).is_some_and(|group| {
                group.settings.clone().changed(&declared.settings) == group.settings
                    && match declared.filter {
                        Some(_) => group.subscriptions.contains_key(name),
                        None => group.broadcast_topics.contains(name),
                    }
            });
            if is_there {
                Ok(())
            } else {
                self.group(READ, &declared.group).and(self.pass.on_topic(READ, name))
            }
        })
    }

    fn queue_call(&self, call: &QueueCall) -> Result<()> {
        match call {
            QueueCall::Pull(pull) => self.source(READ, &pull.queue.source),
            QueueCall::Commit(Commit { group, queue, movement, .. }) => {
                let any_of = if *movement == Movement::Imposed { ADMIN } else { READ };
                self.group(any_of, group).and(self.source(any_of, &queue.source))
            }
            QueueCall::SendBack(back) => self.group(CONSUME, &back.group),
            QueueCall::Lock(group, _, queues) | QueueCall::Unlock(group, _, queues) => {
                self.group(CONSUME, group)?;
                queues.iter().try_for_each(|queue| self.source(CONSUME, &queue.source))
            }
            QueueCall::Survey(survey) => {
                survey.group.iter().try_for_each(|group| self.group(READ, group))?;
                self.source(Right::ANY, &survey.source)
            }
            QueueCall::Find(topic, _) => self.pass.on_topic(READ, topic),
            // A mark names nothing in a topic that fails `may_view` or `may_decide`.
            QueueCall::View(_) | QueueCall::Decide(..) => Ok(()),
        }
    }

    fn bridge_call(&self, call: &BridgeCall) -> Result<()> {
        let (group, topic) = match call {
            BridgeCall::Identify(_) => return self.pass.on_anything(Right::Admin),
            BridgeCall::Advance(group, queue, _) => {
                return self.group(ADMIN, group).and(self.source(ADMIN, &queue.source));
            }
            BridgeCall::Bookmarks(topic)
            | BridgeCall::Read(topic, ..)
            | BridgeCall::Withdraw(topic, _) => (None, topic),
            BridgeCall::Carry(carry) => (None, &carry.topic),
            BridgeCall::Place(group, topic) | BridgeCall::Failed(group, topic, _) => {
                (Some(group), topic)
            }
            BridgeCall::Adopt(adoption) => (Some(&adoption.group), &adoption.topic),
        };
        group.map_or(Ok(()), |group| self.group(ADMIN, group)).and(self.pass.on_topic(ADMIN, topic))
    }

    fn source(&self, any_of: &[Right], source: &Source) -> Result<()> {
        match source {
            Source::Topic(topic) => self.pass.on_topic(any_of, topic),
            Source::Retries(group) | Source::DeadLetters(group) => self.group(READ, group),
        }
    }

    fn group(&self, any_of: &[Right], name: &GroupName) -> Result<()> {
        let ledger = &self.turn.ledger;
        let Some(group) = ledger.groups.get(name) else { return self.pass.on_group(any_of, name) };
        self.pass.on_group(any_of, ledger.rules_of(name).0)?;
        let read = ledger
            .subscriptions_under(name)
            .into_iter()
            .map(|id| &ledger.topic_of(&ledger.subscriptions[&id]).name);
        read.chain(&group.broadcast_topics).try_for_each(|topic| self.read_by(any_of, name, topic))
    }

    fn read_by(&self, any_of: &[Right], group: &GroupName, topic: &TopicName) -> Result<()> {
        if topic.is_resent() && *topic == group.resent_topic() {
            Ok(())
        } else {
            self.pass.on_topic(any_of, topic)
        }
    }

    /// An id can be guessed, and joining or leaving under it would end another's work.
    fn member(&self, id: MemberId) -> Result<()> {
        let live = self.turn.live.members.get(&id);
        self.turn.ledger.broadcasts.get(&id).map_or(Ok(()), |own| self.group(CONSUME, own))?;
        live.iter()
            .flat_map(|member| member.filters.keys())
            .try_for_each(|id| self.subscription(*id))?;
        self.turn
            .ledger
            .leases
            .held_by(id, Receipt(0))
            .into_iter()
            .try_for_each(|held| self.leases(held))
    }

    fn leases(&self, receipts: Span<Receipt>) -> Result<()> {
        let mut rest = receipts.range();
        while let Some(run) = self.turn.ledger.leases.first_within(rest.clone()) {
            self.subscription(run.subscription)
                .map_err(|_| self.pass.lacks(Right::Consume, "that receipt"))?;
            rest.start = run.receipts.end();
        }
        Ok(())
    }

    fn subscription(&self, id: SubscriptionId) -> Result<()> {
        let ledger = &self.turn.ledger;
        let subscription = &ledger.subscriptions[&id];
        self.pass.on_group(CONSUME, ledger.rules_of(&subscription.group).0)?;
        self.read_by(CONSUME, &subscription.group, &ledger.topic_of(subscription).name)
    }
}
