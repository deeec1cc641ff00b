//! The name server's part: where the one broker is.

use std::{net::SocketAddr, sync::Arc};

use serde_json::{Value, json};
use yizhan_core::{
    ErrorKind, Result, limits,
    operation::{Query, Reply, Request, Source, TopicReport},
};
use yizhan_wire::remoting::{Packet, code};

use super::{Asked, BROKER, CLUSTER, Outcome, Peer, with_json};
use crate::{caller::Caller, station::Advertised};

/// The releases of Apache's Java client that dial the VIP port unless they are told not to, up to
/// 4.5.0. ONS's and Go's clients have numbers in that range too, and don't.
const VIP_BY_DEFAULT: std::ops::Range<i32> = 0..315;

/// Every topic's permission.
pub(super) const READ_AND_WRITE: u8 = 6;

/// The two ends of a connection, as the client is told of them.
pub(super) struct Whereabouts {
    pub client: SocketAddr,
    /// The broker, as offset ids name it.
    pub broker: SocketAddr,
    advertised: Option<Arc<Advertised>>,
    has_vip: bool,
}

impl Whereabouts {
    pub fn of(caller: &Caller) -> Self {
        let broker = caller
            .station
            .advertised
            .as_ref()
            .and_then(|advertised| advertised.resolved)
            .unwrap_or(caller.local);
        Self {
            client: caller.address,
            broker,
            advertised: caller.station.advertised.clone(),
            has_vip: caller.station.has_vip,
        }
    }

    fn broker_data(&self) -> Value {
        let address = self
            .advertised
            .as_ref()
            .map_or_else(|| self.broker.to_string(), |advertised| advertised.text.clone());
        json!({ "cluster": CLUSTER, "brokerName": BROKER, "brokerAddrs": { "0": address } })
    }
}

/// A topic that is missing counts as having the queues that its first use will give it.
pub(super) fn queue_count(
    source: Source,
    then: impl FnOnce(&mut Peer, u16) -> Packet + Send + 'static,
) -> Outcome {
    let Source::Topic(topic) = source else { return Outcome::in_turn(|peer| then(peer, 1).into()) };
    Outcome::attempt(Request::Query(Query::Topic(topic)), move |peer, answer| {
        let count = match answer.and_then(TopicReport::all_in) {
            Err(missing) if missing.kind() == ErrorKind::NotFound => limits::DEFAULT_QUEUES,
            topics => topics?.first().ok_or_else(Reply::unexpected)?.queues,
        };
        Ok(then(peer, count).into())
    })
}

impl Peer {
    /// Every name has a route, so that a consumer need not wait for its next look to find a new topic.
    pub(super) fn route(&mut self, asked: &Asked) -> Result<Outcome> {
        self.hint_at_vip(&asked.packet);
        let source = match asked.source() {
            Ok(source) => source,
            Err(refusal) => return Ok(Packet::failure(code::NO_TOPIC, refusal).into()),
        };
        Ok(queue_count(source, |peer, count| {
            let queues = json!({ "brokerName": BROKER, "readQueueNums": count, "writeQueueNums": count, "perm": READ_AND_WRITE, "topicSysFlag": 0 });
            with_json(
                json!({ "brokerDatas": [peer.at.broker_data()], "queueDatas": [queues], "filterServerTable": {} }),
            )
        }))
    }

    pub(super) fn cluster(&self) -> Outcome {
        with_json(json!({ "brokerAddrTable": { BROKER: self.at.broker_data() }, "clusterAddrTable": { CLUSTER: [BROKER] } })).into()
    }

    fn hint_at_vip(&self, request: &Packet) {
        let is_old = VIP_BY_DEFAULT.contains(&request.version)
            && !request.is_go
            && request.fields.get("OnsChannel").is_none();
        if is_old && !self.at.has_vip && self.registry.needs_hint(self.at.client.ip()) {
            tracing::warn!(
                "the RocketMQ client at {} is old enough to dial port {} for its sends; serve with --vip, \
                 or start it with -Dcom.rocketmq.sendMessageWithVIPChannel=false",
                self.at.client.ip(),
                self.at.broker.port().saturating_sub(2)
            );
        }
    }
}
