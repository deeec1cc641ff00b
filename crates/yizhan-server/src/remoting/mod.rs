//! RocketMQ's remoting protocol, as both the name server and the one broker.
//!
//! Each request becomes a call of the engine, and a closure makes its answer the response. What the
//! protocol needs beyond that is only who is connected, which is the [`Registry`].

mod admin;
mod connection;
mod consume;
mod heartbeat;
mod members;
mod offsets;
mod outcome;
mod registry;
mod routes;
mod send;
mod sharing;
mod transactions;

use connection::Peer;
pub(crate) use connection::serve;
use outcome::Outcome;
pub(crate) use registry::Registry;
use serde::de::DeserializeOwned;
use yizhan_core::{
    Error, ErrorKind, GroupName, Result,
    operation::{Queue, Source},
    rights::Right,
};
use yizhan_wire::{
    remoting::{Names, Packet, code},
    rocketmq::BROKER,
};

/// Tools and programs assume these names where none is given.
const CLUSTER: &str = "DefaultCluster";
const REGION: &str = "DefaultRegion";

/// A request, and how its client names things.
struct Asked {
    packet: Packet,
    names: Names,
}

impl Peer {
    /// Some requests are answered from the registry, and would never come before the engine's rules.
    fn handle(&mut self, asked: Asked) -> Result<Outcome> {
        let (any_of, source) = match asked.packet.code {
            code::SEND_REPLY | code::SEND_REPLY_SHORT => {
                (&[Right::Send][..], send::target_of(&asked)?)
            }
            code::MEMBERS | code::CONSUMER_CONNECTIONS => {
                (Right::READ, Source::Retries(asked.group("consumerGroup")?))
            }
            code::ASSIGNMENT => (Right::READ, Source::Retries(sharing::assignment_for(&asked)?.0)),
            code::ROUTE | code::TOPIC_SETTINGS
                if let Ok(own @ (Source::Retries(_) | Source::DeadLetters(_))) = asked.source() =>
            {
                (Right::READ, own)
            }
            _ => return self.translate(&asked),
        };
        self.provided(any_of, source, move |peer| peer.translate(&asked))
    }

    fn translate(&mut self, asked: &Asked) -> Result<Outcome> {
        match asked.packet.code {
            code::SEND | code::SEND_SHORT | code::SEND_BATCH => self.send(asked),
            code::SEND_REPLY | code::SEND_REPLY_SHORT => self.reply(asked),
            code::RECALL => send::recall(asked),
            code::END_TRANSACTION => transactions::end(asked),
            code::PULL | code::LITE_PULL => self.pull(asked),
            code::SEND_BACK => self.send_back(asked),
            code::READ_OFFSET | code::OFFSET_AT_TIME | code::MAX_OFFSET | code::MIN_OFFSET => {
                offsets::read(asked)
            }
            code::COMMIT_OFFSET => self.commit(asked),
            code::LOCK | code::UNLOCK => self.lock(asked),
            code::HEARTBEAT => self.heartbeat(asked),
            code::UNREGISTER => self.unregister(asked),
            code::MEMBERS => self.list_members(asked),
            code::ASSIGNMENT => self.assignment(asked),
            code::CHECK_FILTER => heartbeat::check_filter(asked),
            code::ROUTE => self.route(asked),
            code::CLUSTER => Ok(self.cluster()),
            _ => self.administer(asked),
        }
    }
}

impl Asked {
    fn text(&self, field: &str) -> Result<&str> {
        self.packet
            .fields
            .get(field)
            .ok_or_else(|| Error::invalid(format!("the request has no {field}")))
    }

    fn group(&self, field: &str) -> Result<GroupName> {
        self.names.group(self.text(field)?)
    }

    fn source(&self) -> Result<Source> {
        self.names.source(self.text("topic")?)
    }

    fn queue(&self) -> Result<Queue> {
        Ok(Queue { source: self.source()?, number: self.packet.fields.need("queueId")? })
    }

    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.packet.body)
            .map_err(|cause| Error::invalid(format!("the request's body can't be read: {cause}")))
    }
}

fn with_json(body: impl ToString) -> Packet {
    Packet::ok().with_body(body.to_string())
}

/// A producer sends again after some codes, and gives up after others.
fn refusal(error: &Error, request: i32) -> Packet {
    let is_send = matches!(request, code::SEND | code::SEND_SHORT | code::SEND_BATCH);
    let code = match error.kind() {
        ErrorKind::Invalid | ErrorKind::LimitExceeded if is_send => code::MESSAGE_ILLEGAL,
        ErrorKind::DiskFull | ErrorKind::QuotaExceeded | ErrorKind::Unavailable => {
            code::NOT_AVAILABLE
        }
        ErrorKind::Denied => code::NO_PERMISSION,
        ErrorKind::NotJoined => code::NO_SUBSCRIPTION,
        _ => code::SYSTEM_ERROR,
    };
    Packet::failure(code, error)
}
