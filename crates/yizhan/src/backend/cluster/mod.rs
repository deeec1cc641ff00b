//! `rocketmq://`, which carries out calls on an Apache RocketMQ 5 cluster, through its gRPC proxies.
//!
//! A cluster leaves to its clients some of what our engine does: renewing leases, the ladder, and
//! keeping a key's messages apart. `consuming` does those, and nothing here is durable.

mod access;
pub(crate) mod check_settings;
mod consuming;
mod content;
mod fault;
mod grpc;
pub(crate) mod mqadmin;
mod proxy;
mod routes;
mod sending;
mod session;
mod timers;
mod transactions;
mod turns;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, ready},
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{self, Instant},
};
use yizhan_core::{
    Error, ErrorKind, Message, Result,
    operation::{Call, Command, Declaration, Request, Which},
};
use yizhan_wire::grpc::{EndTransaction, Publishing, Settings};

use self::{
    access::Access,
    consuming::Members,
    proxy::{Caller, Proxy},
    routes::Routes,
    session::{Listeners, Session},
    timers::Timers,
    transactions::{Checkers, Halves},
};
use super::{
    AccessKey, Backend, Channel,
    piecemeal::{Lanes, Piecemeal, Setback, Work, done, only, patience},
    url::Host,
};
use crate::Capability;

/// A receive that is under way can't be taken back, and lasts a little over 5 s.
const CLOSE_PATIENCE: Duration = Duration::from_secs(7);

pub(crate) struct Cluster {
    access: Arc<Access>,
    /// The proxies in the URL, called as a producer.
    caller: Caller,
    /// Any others that routes name.
    proxies: Mutex<BTreeMap<Vec<Host>, Arc<Proxy>>>,
    routes: Mutex<Routes>,
    lanes: Lanes,
    timers: Mutex<Timers>,
    halves: Mutex<Halves>,
    /// How long a call is tried for.
    patience: Duration,
    sessions: AtomicU64,
    is_connected: watch::Sender<bool>,
    /// Each member has a receiver of this, until it has handed back all that it can.
    members_at_work: watch::Sender<()>,
}

impl Cluster {
    /// Takes what follows `rocketmq://`.
    pub fn new(url: &str, key: Option<AccessKey>, timeout: Duration) -> Result<Arc<Self>> {
        let access = Arc::new(Access::new(url, key)?);
        let host = gethostname::gethostname().to_string_lossy().escape_default().to_string();
        let random = crate::random_number()? as u64;
        let client = format!("{host}@{}@{random:x}", std::process::id()).into();
        Ok(Arc::new(Self {
            caller: Caller { proxy: Proxy::new(&access, &access.hosts)?, client },
            access,
            proxies: Mutex::default(),
            routes: Mutex::default(),
            lanes: Lanes::default(),
            timers: Mutex::default(),
            halves: Mutex::default(),
            patience: patience(timeout),
            sessions: AtomicU64::new(0),
            is_connected: watch::Sender::new(true),
            members_at_work: watch::Sender::new(()),
        }))
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.patience
    }

    /// One that a proxy has not yet heard of.
    fn new_caller(&self, proxy: &Arc<Proxy>) -> Caller {
        let number = self.sessions.fetch_add(1, Ordering::Relaxed);
        Caller { proxy: proxy.clone(), client: format!("{}@{number}", self.caller.client).into() }
    }

    /// Tries each proxy of the URL once.
    async fn greet(&self) -> Result<Session> {
        let mut untried = self.access.hosts.len();
        let fault = loop {
            let listeners = Listeners { is_open: Some(self.is_connected.clone()), checks: None };
            untried -= 1;
            match Session::open(self.caller.clone(), producer(Publishing::default()), listeners)
                .await
            {
                Ok(session) => return Ok(session),
                Err(fault) if untried == 0 || !fault.is_passing() => break fault,
                Err(_) => {}
            }
        };
        if fault.code.is_some() {
            return Err(fault.of_query());
        }
        let hosts = Vec::from_iter(self.access.hosts.iter().map(Host::to_string)).join(",");
        let advice = match fault.cause.contains("certificate") {
            true => "on a network that you trust, tls=false will do too",
            false => "check the URL, and that it names a RocketMQ 5 proxy's gRPC port",
        };
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("can't reach rocketmq://{hosts}: {}; {advice}", fault.cause),
        ))
    }
}

fn producer(publishing: Publishing) -> Settings {
    Settings { role: Some(Settings::PRODUCER), publishing: Some(publishing), ..Settings::default() }
}

impl Backend for Arc<Cluster> {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Channel>>> {
        Box::pin(async {
            let _session = self.greet().await?;
            let (members, checkers) = Default::default();
            let mut calls = Calls { cluster: self.clone(), members, checkers, _session };
            Ok(Piecemeal::channel(move |call| calls.start(call)))
        })
    }

    /// The channel never ends, since each call is tried again by itself.
    fn reconnects(&self) -> bool {
        false
    }

    fn lacks(&self) -> fn(Capability) -> bool {
        |_| true
    }

    fn coalesces(&self) -> fn(&Message) -> bool {
        if self.access.takes_batches { Message::is_plain } else { |_| false }
    }

    fn is_connected(&self) -> watch::Sender<bool> {
        self.is_connected.clone()
    }

    fn close(&self) -> BoxFuture<'_, Result<()>> {
        time::timeout(CLOSE_PATIENCE, self.members_at_work.closed()).map(|_| Ok(())).boxed()
    }
}

struct Calls {
    cluster: Arc<Cluster>,
    members: Members,
    checkers: Checkers,
    _session: Session,
}

impl Calls {
    /// What must keep the order of the calls happens here, and the rest in the work.
    fn start(&mut self, call: &Call) -> Result<Work> {
        let cluster = self.cluster.clone();
        Ok(match call.request.clone() {
            Request::Send(sending) => cluster.send(sending, call.messages.clone())?,
            Request::Join(join) => self.members.join(cluster, *join),
            Request::Receive { member, max, wait, .. } => self.members.poll(member, max, wait),
            Request::Renew(member) => self.members.renew(member),
            Request::Settle(settlements) => self.members.settle(settlements),
            Request::Leave(member) => self.members.leave(member),
            Request::AwaitChecks { producers, topics, max, wait } => {
                self.checkers.poll(cluster, producers, topics, max, wait)
            }
            Request::Command(command) => match command {
                Command::Commit(topic, id) => {
                    cluster.decide(topic, id, EndTransaction::COMMIT).boxed()
                }
                Command::RollBack(topic, id) => {
                    cluster.decide(topic, id, EndTransaction::ROLL_BACK).boxed()
                }
                Command::Cancel(topic, Which::Id(id)) => cluster.cancel(topic, id).boxed(),
                Command::Cancel(..) | Command::Reschedule(..) => {
                    return Err(Capability::Rescheduling.refusal());
                }
                Command::Declare(declaration) => self.declare(*declaration)?,
                _ => return Err(Capability::Administration.refusal()),
            },
            Request::Goodbye => ready(done()).boxed(),
            Request::Query(_)
            | Request::Backup(_)
            | Request::Queue(_)
            | Request::Bridge(_)
            | Request::Key(_) => {
                return Err(Capability::Administration.refusal());
            }
        })
    }

    /// It can make nothing, so it checks. A group is checked when a member joins, since a node that
    /// only sends may have no right to it.
    fn declare(&mut self, Declaration { topic, change, groups, .. }: Declaration) -> Result<Work> {
        check_settings::topic(&change)?;
        for declared in groups {
            check_settings::group(&declared.settings, declared.filter.is_none())?;
            self.members.declare(&topic, declared);
        }
        let cluster = self.cluster.clone();
        Ok(async move { cluster.fresh_route(&topic, cluster.deadline()).await.and(done()) }.boxed())
    }
}
