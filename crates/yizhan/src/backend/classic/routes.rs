//! Where a topic's queues are.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::Instant;
use yizhan_core::{Error, ErrorKind, Result};
use yizhan_wire::remoting::{Packet, code};

use super::Classic;
use crate::{MessageType, backend::cluster::mqadmin::Mqadmin};

const REFRESH: Duration = Duration::from_secs(10);
const READ: u32 = 4;
const WRITE: u32 = 2;

/// A queue of a topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub broker: String,
    pub number: u16,
}

#[derive(Default)]
pub(crate) struct Route {
    pub cluster: String,
    /// The address of each broker that is there now.
    pub masters: BTreeMap<String, String>,
    /// These keep the queues of a broker that has gone away, so that no order key moves meanwhile.
    pub readable: Vec<Place>,
    pub writable: Vec<Place>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Told {
    broker_datas: Vec<BrokerData>,
    queue_datas: Vec<QueueData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    #[serde(default)]
    cluster: String,
    broker_name: String,
    broker_addrs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    perm: u32,
    read_queue_nums: u16,
    write_queue_nums: u16,
}

impl Route {
    pub fn master(&self, broker: &str) -> Result<&str> {
        let away = || {
            Error::new(
                ErrorKind::Unavailable,
                format!("RocketMQ's {broker} is away; bring it back"),
            )
        };
        self.masters.get(broker).map(String::as_str).ok_or_else(away)
    }
}

impl Classic {
    /// That of a topic as RocketMQ names it.
    pub async fn route(&self, topic: &str) -> Result<Arc<Route>> {
        let known = self.routes.lock().get(topic).cloned();
        let earlier = match known {
            Some((route, due)) if Instant::now() < due => return Ok(route),
            other => other.map(|(route, _)| route),
        };
        let route = match (self.look_up(topic, earlier.as_deref()).await, earlier) {
            (Ok(route), _) => Arc::new(route),
            // Brokers serve while the name servers are away.
            (Err(error), Some(earlier)) if error.kind() == ErrorKind::Unavailable => earlier,
            (Err(error), _) => return Err(error),
        };
        self.routes.lock().insert(topic.into(), (route.clone(), Instant::now() + REFRESH));
        Ok(route)
    }

    /// Has a topic's route looked up again, after a broker has failed.
    pub fn doubt_route(&self, topic: &str) {
        self.routes.lock().get_mut(topic).into_iter().for_each(|(_, due)| *due = Instant::now());
    }

    async fn look_up(&self, topic: &str, earlier: Option<&Route>) -> Result<Route> {
        let answer = self
            .ask_name_server(
                Packet::request(code::ROUTE, 0).with("topic", topic),
                &[code::NO_TOPIC],
            )
            .await?;
        let told = match (answer.code, earlier) {
            (code::OK, _) => parse(&answer.body)?,
            (_, Some(_)) => Told { broker_datas: Vec::new(), queue_datas: Vec::new() },
            (_, None) => {
                let fix = Mqadmin::EXAMPLE.topic(topic, MessageType::Normal, None);
                let fix = fix.split(" -a ").next().unwrap_or_default();
                return Err(Error::new(
                    ErrorKind::NotFound,
                    format!("no RocketMQ broker has the topic {topic}; run: {fix}"),
                ));
            }
        };
        let mut route = Route {
            cluster: earlier.map(|own| own.cluster.clone()).unwrap_or_default(),
            ..Route::default()
        };
        for BrokerData { cluster, broker_name, mut broker_addrs } in told.broker_datas {
            route.cluster =
                if route.cluster.is_empty() { cluster } else { route.cluster.min(cluster) };
            route.masters.extend(broker_addrs.remove("0").map(|address| (broker_name, address)));
        }
        let places = |right, count: fn(&QueueData) -> u16, earlier: Option<&Vec<Place>>| {
            let allowed = told.queue_datas.iter().filter(|own| own.perm & right != 0);
            let now = allowed.flat_map(|own| {
                (0..count(own)).map(|number| Place { broker: own.broker_name.clone(), number })
            });
            let is_away =
                |place: &&Place| told.queue_datas.iter().all(|own| own.broker_name != place.broker);
            let mut places =
                Vec::from_iter(now.chain(earlier.into_iter().flatten().filter(is_away).cloned()));
            places.sort();
            places
        };
        route.readable = places(READ, |own| own.read_queue_nums, earlier.map(|own| &own.readable));
        route.writable =
            places(WRITE, |own| own.write_queue_nums, earlier.map(|own| &own.writable));
        Ok(route)
    }
}

/// Before 4.9.4, a name server writes a broker's ids as keys with no quotes.
fn parse(body: &[u8]) -> Result<Told> {
    let text = String::from_utf8_lossy(body);
    let pieces = text.split_inclusive(['{', ',']).map(|piece| match piece.split_once(':') {
        Some((id, rest)) if id.parse::<u64>().is_ok() => format!("\"{id}\":{rest}"),
        _ => piece.to_owned(),
    });
    serde_json::from_str(&String::from_iter(pieces)).map_err(|cause| {
        Error::new(ErrorKind::Protocol, format!("RocketMQ's route can't be read: {cause}"))
    })
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.broker, self.number)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_old_name_servers_route_is_read() {
        let route = br#"{"brokerDatas":[{"brokerAddrs":{0:"h:1",1:"h:2"},"brokerName":"b"}],"queueDatas":[]}"#;
        assert_eq!(super::parse(route).unwrap().broker_datas[0].broker_addrs["0"], "h:1");
    }
}
