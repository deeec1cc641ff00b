//! The relay: it reads committed rows, sends them, and deletes those that the broker has confirmed.
//!
//! It keeps no "last id", since a row can be committed after one with a higher id. And a row is
//! sent only when each earlier one of its order key is gone or goes with it. That holds however many
//! relays run at once, so the lease only saves them from doing the same work.

mod courier;
mod dispatch;
mod lease;
mod pages;
mod session;
mod table;
mod worker;

use std::{fmt, sync::Arc, time::Duration};

use lease::Lease;
use session::Session;
use sqlx::Pool;
use tokio::{sync::watch, task::JoinHandle};
use worker::Worker;
use yizhan_core::Error;

use super::{Database, Result};
use crate::{Client, link::Idlers};

/// For reading, deleting, the lease, the bell and the key locks, and as many again that are closing.
const CONNECTIONS: u32 = 10;
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// A running relay. It has up to five connections of its own, made as its outbox's pool makes them,
/// and outlasts failures of the database and of the broker. Dropping it stops it.
#[must_use = "the relay stops when it is dropped"]
pub struct Relay {
    /// Asks the worker to say when it has sent all that it can. Dropping it ends the worker.
    idlers: Arc<Idlers>,
    status: watch::Receiver<RelayStatus>,
    task: JoinHandle<()>,
}

/// How a relay stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RelayStatus {
    /// Whether it is the one that sends. The others wait for its lease to end.
    pub leading: bool,
    /// The rows that it has sent and deleted.
    pub sent: u64,
    /// Why it can't go on, while that lasts. A rejected row is not such a reason.
    pub trouble: Option<String>,
}

impl Relay {
    pub(super) fn start<DB: Database>(pool: &Pool<DB>, mq: &Client) -> Result<Self> {
        // A pool starts tasks too.
        let runtime = mq.link.runtime();
        let _within = runtime.enter();
        // The program's own load must not keep the relay from a connection, nor get its settings.
        let options = pool.options().clone().min_connections(0).max_connections(CONNECTIONS);
        let pool = options
            .acquire_timeout(CONNECT_PATIENCE)
            .connect_lazy_with((*pool.connect_options()).clone());
        let ((idlers, waiting), (report, status)) =
            (mq.link.register_task(), watch::channel(RelayStatus::default()));
        let (mut lease, term) = Lease::new(Session::new(&pool), mq.link.clone(), report.clone())?;
        let worker = Worker::new(&pool, mq.link.clone(), term, waiting, report);
        let task = tokio::spawn(async move {
            tokio::select! {
                () = worker.run() => {}
                () = lease.keep() => {}
            }
            lease.give_up().await;
        });
        Ok(Self { idlers, status, task })
    }

    /// Whether it leads, how much it has sent, and any trouble.
    /// [`Outbox::backlog`](super::Outbox::backlog) tells what is left.
    pub fn status(&self) -> RelayStatus {
        self.status.borrow().clone()
    }

    /// Finishes the rows in hand, and lets another relay take over at once. The rest stay in the table.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.idlers);
        Ok(self.task.await.map_err(Error::outcome_unknown)?)
    }
}

impl RelayStatus {
    /// Logs a trouble when it begins, and not each time that it is met.
    fn note(&mut self, trouble: Option<String>) {
        match &trouble {
            _ if trouble == self.trouble => {}
            Some(trouble) => tracing::warn!("the relay is held up, and keeps trying: {trouble}"),
            None => tracing::info!("the relay is going again"),
        }
        self.trouble = trouble;
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Relay").field(&self.status()).finish()
    }
}
