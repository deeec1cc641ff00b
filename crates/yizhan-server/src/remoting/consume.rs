//! Pulls and send-backs.

use std::time::Duration;

use yizhan_core::{
    Batch, Error, ErrorKind, GroupName, MemberId, Reason, Result, RetryPolicy,
    operation::{Mark, Pull, Pulled, QueueCall, Reply, Returned, SendBack, Source, Verdict},
};
use yizhan_wire::remoting::{Names, Packet, Record, code, delay_of_level, offset_id};

use super::{
    Asked, CLUSTER, Outcome, Peer, REGION,
    heartbeat::{self, Consumer},
    members::only_looks,
};

/// The bits of a pull's flag.
const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_FILTER: i32 = 4;

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What a send-back's delay level asks for.
pub(super) fn verdict(level: i64) -> Verdict {
    match level {
        ..0 => Verdict::DeadLetter(Reason::new("the consumer gave it up")),
        _ => Verdict::Retry {
            reason: Reason::new("the consumer sent it back"),
            after: delay_of_level(level),
        },
    }
}

/// A client that states no limit sends the default one, so that leaves the group's in force.
pub(super) fn own_limit(stated: Option<i64>) -> Option<u32> {
    stated
        .and_then(|limit| limit.try_into().ok())
        .filter(|limit| *limit != RetryPolicy::default().max_retries)
}

fn response_to(offset: u64, pulled: &Pulled) -> Packet {
    let (code, remark) = match pulled {
        Pulled { moved: true, .. } => (code::OFFSET_MOVED, "OFFSET_RESET"),
        Pulled { items, .. } if items.iter().any(|item| !item.damaged) => (code::OK, "FOUND"),
        Pulled { next, .. } if *next > offset => (code::NO_MATCH, "NO_MATCHED_MESSAGE"),
        _ => (code::NO_NEW_MESSAGE, "NO_MESSAGE_IN_QUEUE"),
    };
    Packet::failure(code, remark)
        .with("nextBeginOffset", pulled.next)
        .with("suggestWhichBrokerId", 0)
        .with("minOffset", pulled.first)
        .with("maxOffset", pulled.end)
}

impl Peer {
    pub(super) fn pull(&mut self, asked: &Asked) -> Result<Outcome> {
        let (fields, group, queue) =
            (&asked.packet.fields, asked.group("consumerGroup")?, asked.queue()?);
        let (flag, offset): (i32, u64) =
            (fields.need("sysFlag")?, fields.need::<i64>("queueOffset")?.max(0) as u64);
        let member = (!only_looks(&group))
            .then(|| self.reader(asked, &group, &queue.source, flag))
            .transpose()?;
        if flag & COMMITS != 0
            && self.memberships.get(&group).is_some_and(|own| !own.consumer.is_broadcast)
        {
            let commit = self.commit(asked)?;
            self.start(commit);
        }
        // It has subscribed anew, so the filter that we have could pass over what it wants.
        let (asks, known) = (
            fields.parse::<i64>("subVersion")?,
            self.memberships.get(&group).and_then(|own| own.version),
        );
        if flag & HAS_FILTER == 0 && known.is_some_and(|known| Some(known) < asks) {
            return Ok(Outcome::Defer(response_to(
                offset,
                &Pulled { next: offset, end: offset, ..Pulled::default() },
            )));
        }
        let wait = fields
            .parse("suspendTimeoutMillis")?
            .filter(|_| flag & MAY_WAIT != 0)
            .map_or(Duration::ZERO, Duration::from_millis);
        let (source, names, max) =
            (queue.source.clone(), asked.names.clone(), fields.need::<u32>("maxMsgNums")?.max(1));
        let pull = Pull { member, queue, offset, max, wait: wait.min(LONGEST_WAIT) };
        Ok(Outcome::call(QueueCall::Pull(pull), move |peer, reply, messages| {
            let Reply::Pulled(pulled) = reply else { return Err(Reply::unexpected()) };
            let response = response_to(offset, &pulled);
            Ok(peer.with_records(response, names, Some(source), (pulled, messages)))
        }))
    }

    /// The member that a pull is for, which first joins for its topic if the pull brings the filter.
    fn reader(
        &mut self,
        asked: &Asked,
        group: &GroupName,
        source: &Source,
        flag: i32,
    ) -> Result<MemberId> {
        let (fields, has_filter) = (&asked.packet.fields, flag & HAS_FILTER != 0);
        // A push consumer's pull can bring its filter too. It must not be taken for one that seeks.
        if has_filter
            && flag & COMMITS == 0
            && !self.memberships.contains_key(group)
            && !asked.packet.is_go
        {
            self.announce(asked, group.clone(), Consumer::unannounced(&asked.names));
        }
        let unknown = || {
            Error::new(
                ErrorKind::NotJoined,
                format!("no heartbeat on this connection has named {group}"),
            )
        };
        let membership = self.memberships.get_mut(group).ok_or_else(unknown)?;
        let id = membership.id;
        if let Source::Topic(topic) = source
            && (membership.consumer.reading.seeks
                || !membership.consumer.topics.contains_key(topic))
        {
            if let Some(fault) = membership.consumer.fault.clone().filter(|_| !has_filter) {
                return Err(fault);
            }
            let filter = has_filter.then(|| {
                heartbeat::filter(fields.get("subscription"), fields.get("expressionType"))
            });
            if let Some(filter) = filter.transpose()?
                && membership.assigned.insert(topic.clone(), filter.clone()) != Some(filter)
            {
                self.join(group.clone());
            }
        }
        Ok(id)
    }

    /// Makes messages the body of a response. `source` is what they were pulled from, if they were.
    pub(super) fn with_records(
        &self,
        response: Packet,
        names: Names,
        source: Option<Source>,
        (pulled, messages): (Pulled, Batch),
    ) -> Outcome {
        let broker = self.at.broker;
        let write = move |out: &mut _| {
            let dead = source
                .as_ref()
                .filter(|source| matches!(source, Source::DeadLetters(_)))
                .map(|dead| names.of_source(dead));
            let is_retry = !matches!(source, None | Some(Source::Topic(_)));
            let mut named = None;
            for (place, message) in
                pulled.items.iter().filter(|item| !item.damaged).zip(messages.iter())
            {
                named.take_if(|(topic, _)| *topic != &place.topic);
                let (_, topic) = named
                    .get_or_insert_with(|| (&place.topic, names.outward(place.topic.as_str())));
                // A copy in a group's own topic remembers where its original was.
                let resent =
                    (is_retry && place.topic.is_resent()).then(|| message.note("RETRY_TOPIC"));
                let origin = resent.flatten().unwrap_or(topic);
                let first_id = if is_retry { offset_id(broker, place.mark) } else { String::new() };
                let added = &[
                    ("CLUSTER", CLUSTER),
                    ("MSG_REGION", REGION),
                    ("TRACE_ON", "true"),
                    ("RETRY_TOPIC", if is_retry { origin } else { "" }),
                    ("ORIGIN_MESSAGE_ID", &first_id),
                ];
                Record {
                    place,
                    message: message.borrowed(),
                    topic: dead.as_deref().unwrap_or(origin),
                    broker,
                    added,
                }
                .put(out);
            }
        };
        Outcome::Stream(response, Box::new(write))
    }

    pub(super) fn send_back(&mut self, asked: &Asked) -> Result<Outcome> {
        let (fields, group) = (&asked.packet.fields, asked.group("group")?);
        // Its mark is that of the original, which this group may have a place of its own in.
        if fields.get("originTopic").is_some_and(|topic| topic.contains("%DLQ%"))
            && Mark(fields.need("offset")?).receipt().is_none()
        {
            return Err(Error::invalid(
                "another group's dead letter can't be sent back; send a copy of it",
            ));
        }
        let (message, verdict) =
            (Returned::Marked(Mark(fields.need("offset")?)), verdict(fields.need("delayLevel")?));
        let max_retries = own_limit(fields.parse("maxReconsumeTimes")?);
        Ok(Outcome::confirm(QueueCall::SendBack(SendBack {
            group,
            message,
            by: self.name.clone(),
            verdict,
            max_retries,
        })))
    }
}
