//! The limits on how many topics and groups there are, since both are made on first use.

use yizhan_core::{
    GroupName, Result, TopicName, limits,
    operation::{BridgeCall, Command, QueueCall, Request, Source},
};

use super::Turn;

impl Turn<'_> {
    /// A send is checked for each of its topics, as it comes to them.
    pub(super) fn check_making(&self, request: &Request) -> Result<()> {
        match request {
            Request::Join(join) => {
                limits::GROUPS.check(if join.broadcast { self.ledger.groups.len() } else { 0 })?;
                self.check_room(join.topics.iter().map(|(topic, _)| topic), [&join.group])
            }
            Request::Command(command) => match command {
                Command::SetTopic(topic, _) | Command::LimitTopic(topic, _) => {
                    self.check_room([topic], [])
                }
                Command::SetGroup(group, _) => self.check_room([], [group]),
                Command::Subscribe(group, topic, ..) => self.check_room([topic], [group]),
                Command::Declare(own) => {
                    self.check_room([&own.topic], own.groups.iter().map(|own| &own.group))
                }
                _ => Ok(()),
            },
            Request::Queue(call) => match &**call {
                QueueCall::Commit(own) => match &own.queue.source {
                    Source::Topic(topic) => self.check_room([topic], [&own.group]),
                    Source::DeadLetters(_) => self.check_room([], [&own.group]),
                    Source::Retries(_) => Ok(()),
                },
                QueueCall::Lock(group, ..) => self.check_room([], [group]),
                QueueCall::SendBack(back) => self.check_room([], [&back.group]),
                _ => Ok(()),
            },
            Request::Bridge(call) => match &**call {
                BridgeCall::Carry(carry) => self.check_room([&carry.topic], []),
                BridgeCall::Adopt(adoption) => self.check_room([], [&adoption.group]),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    pub(super) fn check_room<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a TopicName>,
        groups: impl IntoIterator<Item = &'a GroupName>,
    ) -> Result<()> {
        let total = |present: usize, new: usize| if new > 0 { present + new } else { 0 };
        let (known_topics, known_groups) = (&self.ledger.topics, &self.ledger.groups);
        let new = topics.into_iter().filter(|name| known_topics.id_of(name).is_none()).count();
        limits::TOPICS.check(total(known_topics.names.len(), new))?;
        let new = groups.into_iter().filter(|name| !known_groups.contains_key(*name)).count();
        limits::GROUPS.check(total(known_groups.len(), new))
    }
}
