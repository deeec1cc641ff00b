//! What all of a server's connections share.

use std::{
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::{sync::watch, task::spawn_blocking};
use yizhan_core::{
    Error, Result, SessionId,
    operation::{KeyCall, Reply},
    rights::Pass,
};
use yizhan_engine::{Answers, Connection, Engine};

use crate::{Keys, flow::Budget, grpc::Clients, keys::Key, remoting::Registry};

/// Who may use a server that has no access key yet. Once it has one, every request needs one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only this machine. Any other address is refused.
    LoopbackOnly,
    /// Anyone who can reach the address.
    Anonymous,
    /// Nobody.
    KeysOnly,
}

impl Access {
    /// The safe one for a data directory: any address if it has access keys, and otherwise loopback.
    pub fn for_directory(directory: &Path) -> Result<Self> {
        Ok(if Keys::kept_in(directory)?.are_needed() { Self::KeysOnly } else { Self::LoopbackOnly })
    }
}

/// How much all of a server's clients may use together.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Further connections wait to be accepted. The limit on open files can make it fewer.
    pub connections: usize,
    /// The bytes of requests and answers under way, beyond 64 KiB for each connection.
    pub bytes_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 20_000, bytes_in_flight: 256 << 20 }
    }
}

pub(crate) struct Station {
    pub engine: Engine,
    pub keys: Arc<Keys>,
    pub access: Access,
    pub budget: Arc<Budget>,
    /// For a RocketMQ client's first frame, whose signature can't be checked until all of it has come.
    pub strangers: Arc<Budget>,
    pub advertised: Option<Arc<Advertised>>,
    pub has_vip: bool,
    pub registry: Arc<Registry>,
    pub clients: Arc<Clients>,
    /// The open connections of each [`Protocol`].
    pub connections: [AtomicU64; 3],
    /// Its sender is dropped when the server stops.
    pub stopping: watch::Receiver<()>,
    ids: (u128, AtomicU64),
}

#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Native,
    Remoting,
    Http,
}

/// The address that clients are told to dial.
#[derive(Debug)]
pub(crate) struct Advertised {
    pub text: String,
    /// Its host need not have an address from here.
    pub resolved: Option<SocketAddr>,
}

impl Station {
    pub fn new(
        engine: Engine,
        access: Access,
        limits: Limits,
        stopping: watch::Receiver<()>,
    ) -> Result<Self> {
        Ok(Self {
            keys: engine.directory().map_or_else(|| Ok(Keys::in_memory()), Keys::kept_in)?,
            access,
            budget: Budget::new(limits.bytes_in_flight),
            strangers: Budget::new(
                (limits.bytes_in_flight / 8).max(2 * yizhan_core::limits::FRAME.max),
            ),
            advertised: None,
            has_vip: false,
            registry: Arc::default(),
            clients: Clients::new(stopping.clone()),
            connections: Default::default(),
            stopping,
            engine,
            ids: (u128::from_le_bytes(crate::random_bytes()?), AtomicU64::new(0)),
        })
    }

    /// Who a request is from. See [`Keys::identify`].
    pub fn identify(
        &self,
        name: Option<&str>,
        proves: impl FnOnce(&str) -> bool,
    ) -> Result<Arc<Key>> {
        let key = self.keys.identify(name, proves)?;
        if key.kept.is_none() && self.access == Access::KeysOnly {
            Err(Pass::missing())
        } else {
            Ok(key)
        }
    }

    pub fn connect(&self, session: Option<SessionId>) -> Result<(Connection, Answers)> {
        let (connection, mut answers) = self.engine.connect(session)?;
        self.budget.ration(&mut answers);
        Ok((connection, answers))
    }

    pub async fn manage_keys(&self, key: &Key, call: KeyCall) -> Result<Reply> {
        let (keys, pass) = (self.keys.clone(), key.pass.clone());
        spawn_blocking(move || keys.answer_for(&pass, call))
            .await
            .map_err(Error::outcome_unknown)?
    }

    /// A number for a message's or a member's id, which no other has.
    pub fn new_id(&self) -> u128 {
        self.ids.0.wrapping_add(self.ids.1.fetch_add(1, Ordering::Relaxed).into())
    }

    pub async fn stopped(&self) {
        let _ = self.stopping.clone().changed().await;
    }
}
