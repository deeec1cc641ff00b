//! `rocketmq4://`, which speaks RocketMQ's classic protocol to a name server and its brokers. The
//! SDK sends on it, and a bridge also reads.

mod connection;
mod routes;
mod sending;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use yizhan_core::{Error, ErrorKind, Result, notation::Choice, operation::Request};
use yizhan_wire::{
    DEFAULT_PORT,
    remoting::{Names, Packet, code},
};

use self::connection::Peer;
use self::routes::{Place, Route};
use super::{
    AccessKey, Backend, Channel,
    piecemeal::{Lanes, Piecemeal, Setback, patience},
    url::{Host, Url},
};
use crate::Capability;

pub(crate) struct Classic {
    name_servers: Vec<Host>,
    key: Option<AccessKey>,
    /// Whether it is Aliyun's service, which has a field of its own in signatures, and its own timers.
    pub is_ons: bool,
    /// What goes before each name.
    pub prefix: String,
    /// By address.
    peers: Mutex<HashMap<String, Arc<Peer>>>,
    routes: Mutex<HashMap<String, (Arc<Route>, Instant)>>,
    lanes: Lanes,
    /// How long a call is tried for.
    patience: Duration,
}

impl Classic {
    /// Takes what follows `rocketmq4://`. A key in it comes before `key`.
    pub fn new(text: &str, key: Option<AccessKey>, timeout: Duration) -> Result<Arc<Self>> {
        let url = Url::parse(text, DEFAULT_PORT, &["namespace", "ons"])?;
        let host = &url.hosts[0].name;
        let instance = host.split('.').next().filter(|label| label.starts_with("MQ_INST_"));
        let is_ons = url.option("ons").map(bool::from_word).transpose();
        let is_ons =
            is_ons.map_err(|_| Error::invalid("in the URL, write ons=true or ons=false"))?;
        Ok(Arc::new(Self {
            is_ons: is_ons.unwrap_or(instance.is_some() || host.ends_with(".aliyuncs.com")),
            prefix: url
                .option("namespace")
                .or(instance)
                .map(|name| format!("{name}%"))
                .unwrap_or_default(),
            key: url.key.or(key),
            name_servers: url.hosts,
            peers: Mutex::default(),
            routes: Mutex::default(),
            lanes: Lanes::default(),
            patience: patience(timeout),
        }))
    }

    /// A topic or a group as RocketMQ names it.
    pub fn name(&self, name: &str) -> String {
        Names::default().outward(&format!("{}{name}", self.prefix))
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.patience
    }

    /// Makes a request once. An answer is an error unless its code is OK or one of `expected`.
    pub async fn ask(
        &self,
        address: &str,
        mut request: Packet,
        expected: &[i32],
    ) -> Result<Packet> {
        if let Some(AccessKey { name, secret }) = &self.key {
            request = request.with("AccessKey", name);
            request = if self.is_ons { request.with("OnsChannel", "ALIYUN") } else { request };
            let signature = request.signature(secret);
            request = request.with("Signature", signature);
        }
        let answer = self.peer(address).ask(request).await?;
        if answer.code == code::OK || expected.contains(&answer.code) {
            return Ok(answer);
        }
        let remark =
            answer.remark.as_deref().unwrap_or_default().lines().next().unwrap_or_default();
        let said = format!("RocketMQ at {address} says {}, {remark}", answer.code);
        let (kind, advice) = match answer.code {
            own if own == code::NO_PERMISSION || remark.contains("AclException") => {
                (ErrorKind::Denied, "check the access key, its rights and the topic's perm")
            }
            code::SYSTEM_ERROR => return Err(Error::outcome_unknown(said)),
            code::BUSY | code::NOT_AVAILABLE => (ErrorKind::Unavailable, "try again later"),
            code::NO_TOPIC | code::NO_GROUP => (ErrorKind::NotFound, "make it with mqadmin"),
            _ => (ErrorKind::Unsupported, "change what it names"),
        };
        Err(Error::new(kind, format!("{said}; {advice}")))
    }

    /// Asks each name server in turn, until one answers.
    pub async fn ask_name_server(&self, request: Packet, expected: &[i32]) -> Result<Packet> {
        let mut outcome = Err(Error::invalid("the URL names no name server"));
        for host in &self.name_servers {
            outcome = self.ask(&host.to_string(), request.clone(), expected).await;
            if !outcome.as_ref().is_err_and(Error::is_passing) {
                break;
            }
        }
        // Nothing that is asked of one changes anything.
        outcome.map_err(|error| {
            if error.is_rejected() {
                error
            } else {
                Error::new(ErrorKind::Unavailable, error.message())
            }
        })
    }

    /// Fails at once if no name server is there.
    pub async fn greet(&self) -> Result<()> {
        let request = Packet::request(code::ROUTE, 0).with("topic", "TBW102");
        self.ask_name_server(request, &[code::NO_TOPIC, code::NO_PERMISSION]).await.map(drop)
    }

    fn peer(&self, address: &str) -> Arc<Peer> {
        let mut peers = self.peers.lock();
        peers
            .get(address)
            .cloned()
            .unwrap_or_else(|| peers.entry(address.into()).or_insert(Peer::new(address)).clone())
    }
}

impl Setback for Error {
    fn is_passing(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
    }

    fn after(self, earlier: Self) -> Self {
        if self.is_rejected() && !earlier.is_rejected() {
            Self::outcome_unknown(self.message())
        } else {
            self
        }
    }
}

impl Backend for Arc<Classic> {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Channel>>> {
        let classic = self.clone();
        let channel = Piecemeal::channel(move |call| match &call.request {
            Request::Send(sending) => classic.clone().send(sending.clone(), call.messages.clone()),
            _ => Err(only_sends()),
        });
        Box::pin(async { self.greet().await.map(|()| channel) })
    }

    fn reconnects(&self) -> bool {
        false
    }

    fn lacks(&self) -> fn(Capability) -> bool {
        |_| true
    }
}

fn only_sends() -> Error {
    let message = "rocketmq4:// takes only sends, and no half messages; for the rest use rocketmq://, or bring \
                   the topic to Yizhan with `yizhan bridge`";
    Error::new(ErrorKind::Unsupported, message)
}
