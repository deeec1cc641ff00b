//! Sends of every kind, replies to requests, and recalls.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE};
use yizhan_core::{
    Batch, BatchBuilder, ClientName, Error, ErrorKind, GroupName, MessageId, Result, Timestamp,
    TopicChange, TopicName, limits,
    operation::{
        CheckBack, Command, Manner, Placed, Placing, QueueCall, Reply, Request, Returned, SendBack,
        Sending, Source, Which,
    },
};
use yizhan_wire::{
    remoting::{Incoming, Packet, Properties, code, offset_id},
    rocketmq::{FIRST_CHECK, client_name},
};

use super::{Asked, BROKER, Outcome, Peer, REGION, consume, registry::Mail};

/// The fields of a send, which most requests name by one letter.
struct Header<'a> {
    producers: &'a str,
    topic: &'a str,
    queue: i32,
    system_flag: i32,
    born_ms: u64,
    flag: i32,
    properties: Properties<'a>,
    is_batch: bool,
}

impl<'a> Header<'a> {
    fn of(asked: &'a Asked) -> Result<Self> {
        let (Packet { code, fields, .. }, is_long) =
            (&asked.packet, matches!(asked.packet.code, code::SEND | code::SEND_REPLY));
        let name = |short, long| if is_long { long } else { short };
        Ok(Self {
            producers: asked.text(name("a", "producerGroup"))?,
            topic: asked.text(name("b", "topic"))?,
            queue: fields.parse(name("e", "queueId"))?.unwrap_or(-1),
            system_flag: fields.parse(name("f", "sysFlag"))?.unwrap_or(0),
            born_ms: fields.parse(name("g", "bornTimestamp"))?.unwrap_or(0),
            flag: fields.parse(name("h", "flag"))?.unwrap_or(0),
            properties: Properties(fields.get(name("i", "properties")).unwrap_or_default()),
            is_batch: *code == code::SEND_BATCH || fields.get(name("m", "batch")) == Some("true"),
        })
    }
}

impl Peer {
    pub(super) fn send(&mut self, asked: &Asked) -> Result<Outcome> {
        let header = Header::of(asked)?;
        let messages = self.convert(&header, &asked.packet)?;
        let topic = match asked.names.source(header.topic)? {
            Source::Topic(topic) => topic,
            Source::Retries(group) if !header.is_batch => {
                return self.send_to_retry(asked, group, header.properties, messages);
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{} takes no such message; send it to a topic",
                    header.topic
                )));
            }
        };
        if header.producers.contains("_INNER_TRACE_PRODUCER") {
            self.limit_traces(&topic);
        }
        // Its reply can come before its first heartbeat.
        if let Some(client) = header.properties.get("REPLY_TO_CLIENT").filter(|_| !self.is_named) {
            self.take_name(client)?;
        }
        let manner = match header.properties.get("TRAN_MSG") {
            Some("true") => {
                let producers = asked
                    .names
                    .group(header.properties.get("PGROUP").unwrap_or(header.producers))?;
                let immunity = header
                    .properties
                    .number("CHECK_IMMUNITY_TIME_IN_SECONDS")?
                    .filter(|seconds| *seconds > 0);
                self.await_checks(producers.clone(), &asked.names);
                Manner::Prepare(CheckBack {
                    producers,
                    after: immunity
                        .map_or(FIRST_CHECK, |seconds| Duration::from_secs(seconds as u64)),
                })
            }
            _ => Manner::Atomic,
        };
        let first = messages.iter().next().ok_or_else(Reply::unexpected)?;
        let recall = first.due().map(|_| {
            BASE64_URL_SAFE.encode(format!("v1 {} {BROKER} 0 {}", header.topic, first.id()))
        });
        let (id, placing) = (first.id(), Some(Placing { queue: header.queue.try_into().ok() }));
        let sending =
            Sending { placing, ..Sending::new(topic, self.sender(header.producers)?, manner) };
        let respond = move |peer: &mut Self, answer: Result<(Reply, Batch)>| match answer?.0 {
            Reply::Placed(placed) => Ok(recall
                .into_iter()
                .fold(peer.stored(id, &placed), |own, handle| own.with("recallHandle", handle))
                .into()),
            other => Err(other
                .not_stored(0)
                .and_then(|own| own.clone().err())
                .unwrap_or_else(Reply::unexpected)),
        };
        Ok(Outcome::Call(Request::Send(sending), messages, Box::new(respond)))
    }

    fn convert(&mut self, header: &Header, packet: &Packet) -> Result<Batch> {
        let items = match header.is_batch {
            true => Incoming::batch(&packet.body)?,
            false => vec![Incoming::single(
                header.properties,
                header.flag,
                header.system_flag,
                &packet.body,
            )?],
        };
        let born = format!("{} {}", header.born_ms, self.address);
        let mut batch = BatchBuilder::with_capacity(
            items.iter().map(|item| item.body.len() + item.properties.0.len() + 128).sum(),
        );
        for item in items {
            let (id, message) = item.convert(&born)?;
            self.next_id = self.next_id.wrapping_add(1);
            batch.push(id.unwrap_or_else(|| MessageId::from_number(self.next_id)), &message)?;
        }
        limits::ATOMIC_BATCH.check(batch.size())?;
        Ok(batch.finish())
    }

    /// A client's sends nearly all name the same producer group.
    fn sender(&mut self, producers: &str) -> Result<ClientName> {
        if let Some((_, name)) = self.last_sender.as_ref().filter(|(own, _)| own == producers) {
            return Ok(name.clone());
        }
        let short = &producers[..producers.floor_char_boundary(200)];
        let name: ClientName = format!("{short} at {}", self.at.client.ip()).parse()?;
        Ok(self.last_sender.insert((short.into(), name)).1.clone())
    }

    fn stored(&self, id: MessageId, placed: &Placed) -> Packet {
        let ids = Vec::from_iter(placed.marks.iter().map(|mark| offset_id(self.at.broker, *mark)))
            .join(",");
        let response = Packet::ok()
            .with("msgId", ids)
            .with("queueId", placed.queue)
            .with("queueOffset", placed.offset);
        response.with("transactionId", id).with("MSG_REGION", REGION).with("TRACE_ON", true)
    }

    /// The response to a send that got no place of its own.
    fn taken(&self, id: MessageId) -> Packet {
        self.stored(
            id,
            &Placed {
                marks: vec![yizhan_core::operation::Mark(i64::MAX as u64)],
                queue: 0,
                offset: 0,
            },
        )
    }

    fn limit_traces(&mut self, topic: &TopicName) {
        if self.trace_topics.insert(topic.clone()) {
            let change = TopicChange::for_traces();
            self.start(Outcome::confirm(Request::Command(Command::LimitTopic(
                topic.clone(),
                change,
            ))));
        }
    }

    /// A consumer does this when a send-back has failed, and an orderly one to give a message up.
    fn send_to_retry(
        &mut self,
        asked: &Asked,
        group: GroupName,
        properties: Properties,
        copy: Batch,
    ) -> Result<Outcome> {
        let topic = properties.get("RETRY_TOPIC").and_then(|topic| asked.names.topic(topic).ok());
        // Some releases count the attempt that has just failed, and some don't.
        let attempt = properties
            .number("RECONSUME_TIME")?
            .map_or(0, |count| count.clamp(1, u32::MAX.into()) as u32);
        let verdict = consume::verdict(if self.keeps_order.contains(&group) { -1 } else { 0 });
        let max_retries = consume::own_limit(properties.number("MAX_RECONSUME_TIMES")?);
        let back = SendBack {
            group,
            message: Returned::Copied { topic, attempt },
            by: self.name.clone(),
            verdict,
            max_retries,
        };
        let id = copy.iter().next().ok_or_else(Reply::unexpected)?.id();
        let respond =
            move |peer: &mut Self, answer: Result<_>| answer.map(|_| peer.taken(id).into());
        Ok(Outcome::Call(QueueCall::SendBack(back).into(), copy, Box::new(respond)))
    }

    /// Passes a reply to the producer that waits for it. That has only its memory, so nothing is stored.
    pub(super) fn reply(&mut self, asked: &Asked) -> Result<Outcome> {
        let header = Header::of(asked)?;
        let client = header.properties.get("REPLY_TO_CLIENT").unwrap_or_default();
        let now_ms = Timestamp::from(SystemTime::now()).as_millis();
        let push = Packet::notice(code::PUSH_REPLY)
            .with("producerGroup", header.producers)
            .with("topic", header.topic)
            .with("defaultTopic", "TBW102")
            .with("defaultTopicQueueNums", 4)
            .with("queueId", header.queue)
            .with("sysFlag", header.system_flag)
            .with("flag", header.flag)
            .with("properties", header.properties.0)
            .with("bornTimestamp", header.born_ms)
            .with("bornHost", self.at.client)
            .with("storeTimestamp", now_ms)
            .with("storeHost", self.at.broker)
            .with_body(self.in_budget(&asked.packet.body)?);
        let mail = Mail { request: push, source: Some(asked.names.source(header.topic)?) };
        // Of two clients with one id, the one that did not ask passes it over.
        let mailboxes = self.registry.mailboxes_of(&client_name(client)?);
        if mailboxes.iter().filter(|mailbox| mailbox.try_send(mail.clone()).is_ok()).count() == 0 {
            let message = format!("the requester {client:?} is not connected, or does not read");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let id = header.properties.get("UNIQ_KEY").and_then(|id| id.parse().ok());
        Ok(self.taken(id.unwrap_or(MessageId::from_number(0))).into())
    }
}

pub(super) fn target_of(asked: &Asked) -> Result<Source> {
    asked.names.source(Header::of(asked)?.topic)
}

pub(super) fn recall(asked: &Asked) -> Result<Outcome> {
    let handle = BASE64_URL_SAFE
        .decode(asked.text("recallHandle")?)
        .ok()
        .and_then(|text| String::from_utf8(text).ok());
    let id = handle.and_then(|handle| handle.split(' ').nth(4)?.parse::<MessageId>().ok());
    let id = id.ok_or_else(|| Error::invalid("the recall handle is not one that a send gave"))?;
    let cancel = Command::Cancel(asked.names.topic(asked.text("topic")?)?, Which::Id(id));
    Ok(Outcome::call(Request::Command(cancel), move |_, _, _| {
        Ok(Packet::ok().with("msgId", id).into())
    }))
}
