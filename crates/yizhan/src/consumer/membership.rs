//! The program's hold on a running member: starting it, asking how it stands, and ending it.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::Instant,
};
use yizhan_core::{
    Error, ErrorKind, Result, limits,
    operation::{FilterConflict, Join},
};

use super::{
    desk::Desk,
    member::{Member, Pacing},
};
use crate::link::Link;

/// How a consumer stands with its broker.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Since when it has been a live member without a break, or `None` while it is reconnecting.
    pub subscribed_since: Option<std::time::Instant>,
    /// The topics that it gets nothing from, because the group's filter is not its own.
    pub conflicts: Vec<FilterConflict>,
    /// Why it gets nothing from any others, as while RocketMQ's classic consumers read for the group.
    pub hindrances: Vec<String>,
    /// How many of its settlements came after their leases had ended, and so changed nothing.
    pub late_settlements: u64,
}

/// A running member. Dropping it makes the member leave once its deliveries are settled.
pub(super) struct Membership {
    pub desk: Arc<Desk>,
    status: watch::Receiver<Status>,
    task: JoinHandle<Result<()>>,
}

impl Membership {
    pub async fn join(link: Link, join: Join, pacing: Pacing) -> Result<Self> {
        let mut member = Member::new(link, join, pacing);
        let (desk, status) = (member.desk.clone(), member.status.subscribe());
        let (report, joined) = oneshot::channel();
        // The task does even the first join, so that it also leaves if this future is dropped.
        let task = tokio::spawn(async move {
            let first = member.join_first().await;
            let (desk, has_started) = (member.desk.clone(), first.is_ok());
            let _ = report.send(first);
            let outcome = AssertUnwindSafe(member.run()).catch_unwind().await;
            let reason = desk.papers().closing.as_ref().map(|(reason, _)| reason.clone());
            let panicked = || {
                Error::new(ErrorKind::Unavailable, "a consumer has stopped on an internal error")
            };
            let death = if outcome.is_ok() {
                reason.filter(|own| *own != shut_down())
            } else {
                desk.close(panicked(), Instant::now());
                Some(panicked())
            };
            if let Some(death) = death.filter(|_| has_started && desk.link.closed().is_none()) {
                let _ = desk.link.failure().set(death);
            }
            outcome.unwrap_or_else(|_| Err(panicked()))
        });
        let membership = Self { desk, status, task };
        joined.await.map_err(Error::outcome_unknown)?.map(|()| membership)
    }

    pub fn status(&self) -> Status {
        let late_settlements = self.desk.papers().unconfirmed.collect();
        Status { late_settlements, ..self.status.borrow().clone() }
    }

    /// Starts nothing more, and cancels what is still running after `grace`.
    pub fn close(&self, grace: Duration) {
        self.desk.close(shut_down(), Instant::now() + grace.min(limits::DELAY));
    }

    /// Waits until the member has ended, and says why it did.
    pub async fn ended(&self) -> Error {
        let _ = self.status.clone().wait_for(|_| false).await;
        self.desk.papers().closing.as_ref().map_or_else(shut_down, |(reason, _)| reason.clone())
    }

    /// Waits until the member has left its group, or could not.
    pub async fn left(&mut self) -> Result<()> {
        (&mut self.task).await.map_err(Error::outcome_unknown)?
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.close(limits::DELAY);
    }
}

fn shut_down() -> Error {
    Error::new(ErrorKind::Unavailable, "the consumer has been shut down")
}
