//! Reading and committing offsets, and queue locks.

use serde::{Deserialize, Serialize};
use serde_json::json;
use yizhan_core::{
    ErrorKind, Result, Timestamp, limits,
    operation::{Commit, Movement, Offsets, Queue, QueueCall, Reply, Survey},
};
use yizhan_wire::{
    remoting::{Packet, code},
    rocketmq::client_name,
};

use super::{Asked, Outcome, Peer, members::only_looks, registry::member_id, with_json};

/// A queue, as bodies name it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueName {
    pub broker_name: String,
    pub queue_id: u16,
    pub topic: String,
}

pub(super) fn time_of(ms: i64) -> Timestamp {
    Timestamp::from_millis(ms.max(0) as u64)
}

pub(super) fn read(asked: &Asked) -> Result<Outcome> {
    let (Queue { source, number }, request) = (asked.queue()?, asked.packet.code);
    let group = (request == code::READ_OFFSET).then(|| asked.group("consumerGroup")).transpose()?;
    let survey = Survey {
        source,
        number: Some(number),
        group,
        time: asked.packet.fields.parse("timestamp")?.map(time_of),
    };
    Ok(Outcome::attempt(QueueCall::Survey(survey), move |_, answer| {
        let offsets = match answer {
            Ok((Reply::Offsets(offsets), _)) => *offsets.first().ok_or_else(Reply::unexpected)?,
            Err(refusal) if refusal.kind() != ErrorKind::NotFound => return Err(refusal),
            _ => Offsets { committed: Some(0), ..Offsets::default() },
        };
        let offset = match request {
            code::READ_OFFSET => offsets.committed,
            code::OFFSET_AT_TIME => Some(offsets.at_time),
            code::MAX_OFFSET => Some(offsets.end),
            _ => Some(offsets.first),
        };
        let unset = || Packet::failure(code::NOT_FOUND, "the group has no offset there yet");
        Ok(offset.map_or_else(unset, |offset| Packet::ok().with("offset", offset)).into())
    }))
}

impl Peer {
    pub(super) fn commit(&mut self, asked: &Asked) -> Result<Outcome> {
        let (group, offset) =
            (asked.group("consumerGroup")?, asked.packet.fields.need::<i64>("commitOffset")?);
        let Some(offset) = u64::try_from(offset).ok().filter(|_| !only_looks(&group)) else {
            return Ok(Packet::ok().into());
        };
        // An old client commits on a second connection, which sends no heartbeat.
        let own = self.memberships.get(&group).map(|own| own.consumer.reading.seeks);
        let seeks = own
            .or_else(|| self.registry.look(&group, |member| Some(member.consumer.reading.seeks)));
        let movement = if seeks == Some(true) { Movement::Either } else { Movement::Forward };
        Ok(Outcome::confirm(QueueCall::Commit(Commit {
            group,
            queue: asked.queue()?,
            offset,
            by: self.name.clone(),
            movement,
        })))
    }

    pub(super) fn lock(&mut self, asked: &Asked) -> Result<Outcome> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            consumer_group: String,
            client_id: String,
            mq_set: Option<Vec<QueueName>>,
        }
        let Body { consumer_group, client_id, mq_set } = asked.body()?;
        let (group, mut names) = (asked.names.group(&consumer_group)?, mq_set.unwrap_or_default());
        let by_name = member_id(&group, client_name(&client_id)?.as_str(), 0);
        let member = self.memberships.get(&group).map_or(by_name, |own| own.id);
        let queues = names.iter().map(|name| {
            Ok(Queue { source: asked.names.source(&name.topic)?, number: name.queue_id })
        });
        let queues = queues.collect::<Result<Vec<_>>>()?;
        if asked.packet.code == code::UNLOCK {
            return Ok(Outcome::confirm(QueueCall::Unlock(group, member, queues)));
        }
        let lock = QueueCall::Lock(group.clone(), member, queues.clone());
        Ok(Outcome::call(lock, move |peer, reply, _| {
            let Reply::Locked(held) = reply else { return Err(Reply::unexpected()) };
            if peer.keeps_order.len() < limits::MEMBERS.max {
                peer.keeps_order.insert(group);
            }
            let (mut held, mut asked) = (held.iter().peekable(), queues.iter());
            names.retain(|_| asked.next().is_some_and(|queue| held.next_if_eq(&queue).is_some()));
            Ok(with_json(json!({ "lockOKMQSet": names })).into())
        }))
    }
}
