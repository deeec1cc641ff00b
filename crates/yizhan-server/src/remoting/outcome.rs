//! What a handler makes of a request: a response, or a call of the engine and what follows it.

use bytes::BytesMut;
use yizhan_core::{
    Batch, ErrorKind, Result,
    operation::{Reply, Request},
};
use yizhan_wire::remoting::Packet;

use super::Peer;

/// What follows the engine's answer.
pub(super) type Then = Box<dyn FnOnce(&mut Peer, Result<(Reply, Batch)>) -> Result<Outcome> + Send>;

/// The next step for a request.
pub(super) enum Outcome {
    Respond(Packet),
    /// The response waits for the next heartbeat or tick, since the client would ask again at once.
    Defer(Packet),
    /// The response has a body that is written in place.
    Stream(Packet, Box<dyn FnOnce(&mut BytesMut) + Send>),
    Call(Request, Batch, Then),
    /// There is nothing to say.
    Done,
}

impl Outcome {
    /// Makes a call. A refusal is the response, and `then` gets anything else.
    pub fn call(
        request: impl Into<Request>,
        then: impl FnOnce(&mut Peer, Reply, Batch) -> Result<Self> + Send + 'static,
    ) -> Self {
        Self::attempt(request, |peer, answer| {
            answer.and_then(|(reply, messages)| then(peer, reply, messages))
        })
    }

    /// Makes a call whose refusal `then` gets too.
    pub fn attempt(
        request: impl Into<Request>,
        then: impl FnOnce(&mut Peer, Result<(Reply, Batch)>) -> Result<Self> + Send + 'static,
    ) -> Self {
        Self::Call(request.into(), Batch::default(), Box::new(then))
    }

    /// Makes a call first, and goes on with this unless that is refused.
    pub fn after(self, request: impl Into<Request>) -> Self {
        Self::call(request, |_, _, _| Ok(self))
    }

    /// Goes on once all the calls that were made before have been decided, and are durable.
    pub fn in_turn(then: impl FnOnce(&mut Peer) -> Self + Send + 'static) -> Self {
        Self::call(Request::Settle(Vec::new()), |peer, _, _| Ok(then(peer)))
    }

    /// Makes a call, and responds with only whether it was done.
    pub fn confirm(request: impl Into<Request>) -> Self {
        Self::from(Packet::ok()).after(request)
    }

    /// The same, where what is not there counts as done, as it does to RocketMQ and its tools.
    pub fn unless_missing(request: impl Into<Request>) -> Self {
        Self::attempt(request, |_, answer| match answer {
            Err(refusal) if refusal.kind() != ErrorKind::NotFound => Err(refusal),
            _ => Ok(Packet::ok().into()),
        })
    }
}

impl From<Packet> for Outcome {
    fn from(response: Packet) -> Self {
        Self::Respond(response)
    }
}
