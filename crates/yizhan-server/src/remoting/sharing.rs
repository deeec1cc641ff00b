//! Dividing a topic's queues among a group's members.

use serde::Deserialize;
use serde_json::json;
use yizhan_core::{GroupName, Result};
use yizhan_wire::remoting::{Packet, code};

use super::{Asked, BROKER, Outcome, Peer, registry::Attendee, routes::queue_count, with_json};

impl Peer {
    /// The members that share the queues, and the asker's place among them. One that would read
    /// none of its share is left out, unless all would be.
    fn sharers(&self, group: &GroupName) -> (Vec<Attendee>, Option<usize>) {
        self.registry.share(self.id, group);
        let mut members = self.registry.members(group);
        members.retain(|(_, member)| member.shares && !member.consumer.is_broadcast);
        let reads = |Attendee { is_rival, consumer, .. }: &Attendee| {
            !is_rival
                && consumer.fault.is_none()
                && (consumer.reading.seeks || !consumer.topics.is_empty())
        };
        if members.iter().any(|(_, member)| reads(member)) {
            members.retain(|(_, member)| reads(member));
        }
        let place = members.iter().position(|(peer, _)| *peer == self.id);
        (members.into_iter().map(|(_, member)| member).collect(), place)
    }

    pub(super) fn list_members(&mut self, asked: &Asked) -> Result<Outcome> {
        let group = asked.group("consumerGroup")?;
        let (members, place) = self.sharers(&group);
        let mut ids = Vec::from_iter(members.into_iter().map(|member| member.client));
        // A client finds its place by its id. With a twin it would find the twin's, so the others get
        // names that sort around its own.
        let own = self.memberships.contains_key(&group).then_some(self.name.as_str());
        if ids
            .iter()
            .enumerate()
            .any(|(other, id)| Some(other) != place && Some(id.as_str()) == own)
        {
            for (other, id) in ids.iter_mut().enumerate().filter(|(other, _)| Some(*other) != place)
            {
                *id = format!("{}{other:05}", if Some(other) < place { ' ' } else { char::MAX });
            }
        }
        Ok(match ids.is_empty() {
            true => Packet::failure(
                code::SYSTEM_ERROR,
                format_args!("{group} has no member; send a heartbeat"),
            ),
            false => with_json(json!({ "consumerIdList": ids })),
        }
        .into())
    }

    /// For a consumer that leaves the dividing to the broker. It is always to pull, and never to pop.
    pub(super) fn assignment(&mut self, asked: &Asked) -> Result<Outcome> {
        let (group, topic) = assignment_for(asked)?;
        let (members, place) = self.sharers(&group);
        Ok(queue_count(asked.names.source(&topic)?, move |_, count| {
            let own = (0..usize::from(count))
                .filter(|queue| place.is_some_and(|place| queue % members.len() == place));
            let own = own.map(|queue| json!({ "messageQueue": { "topic": topic, "brokerName": BROKER, "queueId": queue }, "mode": "PULL" }));
            with_json(json!({ "messageQueueAssignments": Vec::from_iter(own) }))
        }))
    }
}

/// The group that asks for its queues, and the topic as it names it.
pub(super) fn assignment_for(asked: &Asked) -> Result<(GroupName, String)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        topic: String,
        consumer_group: String,
    }
    let Body { topic, consumer_group } = asked.body()?;
    Ok((asked.names.group(&consumer_group)?, topic))
}
