//! Settling one delivery.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use yizhan_core::{Receipt, Result, Span, operation::Verdict};

use super::{
    Outcome,
    delivery::{admissible, retry},
    desk::Desk,
    unconfirmed::{lease_lost, stale_among},
};
use crate::link::Ticket;

/// The right to settle one delivery. It can move to another task or thread, and the lease is
/// renewed meanwhile, up to the consumer's time-out. Dropping it unsettled means retry.
///
/// A settlement is on its way as soon as its method is called. Await the [`Confirmation`] to learn
/// that it is durable.
#[must_use = "dropping an acker makes the message be retried"]
pub struct Acker {
    desk: Arc<Desk>,
    receipt: Receipt,
    settled: bool,
}

impl Acker {
    pub(super) fn new(desk: Arc<Desk>, receipt: Receipt) -> Self {
        Self { desk, receipt, settled: false }
    }

    /// The message was handled.
    pub fn ack(self) -> Confirmation {
        self.settle(Outcome::Ack)
    }

    /// The attempt failed for this reason. The message comes again after the ladder's next wait.
    pub fn retry(self, reason: impl fmt::Display) -> Confirmation {
        self.pronounce(retry(&reason.to_string(), None))
    }

    /// The attempt failed for this reason. The message comes again after `wait`. A wait past
    /// the limit is refused, and the ladder's is used instead.
    pub fn retry_after(self, wait: Duration, reason: impl fmt::Display) -> Confirmation {
        self.pronounce(retry(&reason.to_string(), Some(wait)))
    }

    /// The message is not wanted.
    pub fn discard(self) -> Confirmation {
        self.settle(Outcome::Discard)
    }

    /// The message can never succeed, for this reason.
    pub fn dead_letter(self, reason: impl fmt::Display) -> Confirmation {
        self.settle(Outcome::DeadLetter(reason.to_string()))
    }

    /// The message was not attempted. It comes again at once, as a resend, and costs no attempt.
    pub fn hand_back(self) -> Confirmation {
        self.pronounce(Verdict::HandBack { seen: true })
    }

    /// Settles as a handler that returned `outcome` would.
    pub fn settle(self, outcome: Outcome) -> Confirmation {
        self.pronounce(outcome.verdict())
    }

    /// Completes when work on the message should stop: its time-out has passed, its lease could not
    /// be renewed, or its consumer's shutdown has run out of time. Drop the acker then.
    pub async fn cancelled(&self) {
        self.desk.cancelled(self.receipt).await;
    }

    fn pronounce(mut self, verdict: Verdict) -> Confirmation {
        self.settled = true;
        let (verdict, refusal) = admissible(verdict, &self.desk.link);
        let ticket = self.desk.settle(Span::one(self.receipt), verdict);
        Confirmation { ticket: refusal.map_or(Ok(ticket), Err), receipt: self.receipt }
    }
}

impl Drop for Acker {
    fn drop(&mut self) {
        if !self.settled {
            let dropped = || retry("the delivery was dropped without being settled", None);
            let verdict = self.desk.cancellation(self.receipt).unwrap_or_else(dropped);
            self.desk.abandon(self.receipt, verdict);
        }
    }
}

impl fmt::Debug for Acker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acker").field("receipt", &self.receipt.0).finish()
    }
}

/// Await it to learn whether a settlement is durable. [`LeaseLost`](crate::ErrorKind::LeaseLost)
/// means that it came too late, and changed nothing.
pub struct Confirmation {
    ticket: Result<Ticket>,
    receipt: Receipt,
}

impl IntoFuture for Confirmation {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let ticket = self.ticket?;
            let late = stale_among(&ticket.wait().await?.0, Span::one(self.receipt));
            if late == 0 { Ok(()) } else { Err(lease_lost()) }
        })
    }
}
