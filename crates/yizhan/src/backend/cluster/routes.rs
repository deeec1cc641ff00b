//! Where a topic's queues are, and what they take.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;
use yizhan_core::{Error, ErrorKind, Result, TopicName};
use yizhan_wire::grpc::{self, QueryRoute, Queue, Resource, code, kind};

use super::{Cluster, fault::Fault, mqadmin::Mqadmin, proxy::Proxy};
use crate::backend::piecemeal::persist;
use crate::{MessageType, backend::url::Host};

pub(super) const REFRESH: Duration = Duration::from_secs(10);

/// Each with when it is next to be asked for.
pub(super) type Routes = HashMap<TopicName, (Arc<Route>, Instant)>;

pub(super) struct Route {
    pub topic: Resource,
    pub takes: MessageType,
    /// Those of the masters, each with the proxy that serves it.
    pub readable: Vec<(Queue, Arc<Proxy>)>,
    pub writable: Vec<Arc<Proxy>>,
}

impl Route {
    /// Whether all its messages are in one order, whatever their keys.
    pub fn is_one_line(&self) -> bool {
        self.takes == MessageType::Fifo && self.readable.len() == 1
    }

    /// The refusal of something that needs another type of topic.
    pub fn misfit(&self, what: &str, needed: MessageType) -> Error {
        // The command replaces all of a topic's settings.
        let queues = self.readable.iter().map(|(queue, _)| queue.number as u16 + 1).max();
        let (topic, fix) =
            (&self.topic.name, Mqadmin::EXAMPLE.topic(&self.topic.name, needed, queues));
        let takes = Mqadmin::word(self.takes);
        let needed = Mqadmin::word(needed);
        let message = format!(
            "the topic {topic} is of the type {takes}, and {what} needs {needed}; use another topic, or run: {fix}"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

impl Cluster {
    /// One that is getting old is given as it is, and refreshed meanwhile.
    pub(super) async fn route(
        self: &Arc<Self>,
        topic: &TopicName,
        deadline: Instant,
    ) -> Result<Arc<Route>> {
        if let Some((route, due)) = self.routes.lock().get_mut(topic) {
            let now = Instant::now();
            if now >= *due {
                *due = now + REFRESH;
                let (cluster, topic) = (self.clone(), topic.clone());
                tokio::spawn(async move { cluster.fresh_route(&topic, now + REFRESH).await });
            }
            return Ok(route.clone());
        }
        // Boxed, or each send would carry room for it.
        Box::pin(self.fresh_route(topic, deadline)).await
    }

    pub(super) async fn fresh_route(
        &self,
        name: &TopicName,
        deadline: Instant,
    ) -> Result<Arc<Route>> {
        let topic = self.access.resource(name.as_str());
        let asked = QueryRoute {
            topic: Some(topic.clone()),
            endpoints: Some(self.caller.proxy.endpoints.clone()),
        };
        let ask = || async {
            let grpc::Route { queues, .. } =
                self.caller.call("QueryRoute", &asked, deadline).await?;
            let takes = match queues.first().map_or(&[][..], |queue| &queue.kinds) {
                // The proxy has asked a broker that is away.
                [] | [0] => {
                    let cause = format!("that it can't tell the type of the topic {}", topic.name);
                    return Err(Fault { code: Some(code::INTERNAL), ..Fault::unsent(cause) });
                }
                [kind::FIFO] => MessageType::Fifo,
                [kind::DELAY] => MessageType::Delay,
                [kind::TRANSACTION] => MessageType::Transaction,
                [_] => MessageType::Normal,
                _ => MessageType::Mixed,
            };
            Ok((takes, queues))
        };
        let (takes, queues) = persist(deadline, ask).await.map_err(|fault| {
            if fault.code != Some(code::NO_TOPIC) {
                return fault.of_query();
            }
            let fix = Mqadmin::EXAMPLE.topic(&topic.name, MessageType::Normal, None);
            let message = format!(
                "no broker of the RocketMQ cluster has the topic {}; run: {fix}",
                topic.name
            );
            Error::new(ErrorKind::NotFound, message)
        })?;
        let mut route = Route { topic, takes, readable: Vec::new(), writable: Vec::new() };
        for queue in queues {
            let Some(master) = queue.broker.as_ref().filter(|broker| broker.id == 0) else {
                continue;
            };
            let proxy = self.proxy_at(master.endpoints.iter().flat_map(|own| &own.addresses))?;
            if matches!(queue.permission, Queue::WRITE | Queue::READ_WRITE) {
                route.writable.push(proxy.clone());
            }
            if matches!(queue.permission, Queue::READ | Queue::READ_WRITE) {
                route.readable.push((queue, proxy));
            }
        }
        let route = Arc::new(route);
        self.routes.lock().insert(name.clone(), (route.clone(), Instant::now() + REFRESH));
        Ok(route)
    }

    /// A proxy that stands apart from the brokers names the hosts that were dialled, with its own
    /// port even if that is forwarded. One inside a broker names each broker's host.
    fn proxy_at<'a>(
        &self,
        addresses: impl Iterator<Item = &'a grpc::Address>,
    ) -> Result<Arc<Proxy>> {
        let hosts = Vec::from_iter(
            addresses.map(|own| Host { name: own.host.clone(), port: own.port as u16 }),
        );
        let names =
            |hosts: &[Host]| BTreeSet::from_iter(hosts.iter().map(|host| host.name.clone()));
        if hosts.is_empty() || names(&hosts) == names(&self.access.hosts) {
            return Ok(self.caller.proxy.clone());
        }
        let mut proxies = self.proxies.lock();
        if !proxies.contains_key(&hosts) {
            proxies.insert(hosts.clone(), Proxy::new(&self.access, &hosts)?);
        }
        Ok(proxies[&hosts].clone())
    }
}
