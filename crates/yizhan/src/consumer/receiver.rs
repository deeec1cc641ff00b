//! The pull consumer.

use std::{fmt, time::Duration};

use yizhan_core::{Result, limits};

use super::{Acker, Delivery, Status, membership::Membership};

/// A member that hands over deliveries when it is asked. Its methods can be called from several
/// tasks at once, and cancelling one, as a time-out does, loses nothing.
///
/// ```
/// # #[tokio::main] async fn main() -> yizhan::Result<()> {
/// # use yizhan::{Client, Message};
/// # let mq = Client::connect("memory:").await?;
/// mq.send("postings", Message::text("debit 10")).await?;
///
/// let ledger = mq.consumer("ledger").subscribe("postings", "*").receiver().await?;
/// let (delivery, acker) = ledger.receive().await?;
/// assert_eq!(delivery.text()?, "debit 10");
/// tokio::spawn(async move { acker.ack().await }).await.unwrap()?;
/// # Ok(()) }
/// ```
pub struct Receiver(Membership);

impl Receiver {
    pub(super) fn new(membership: Membership) -> Self {
        Self(membership)
    }

    /// Waits for a delivery, through any reconnects. It fails only once the client is closed.
    pub async fn receive(&self) -> Result<(Delivery, Acker)> {
        self.0.desk.wait_and_take(1).await
    }

    /// Waits for a delivery, and returns it with the others that have arrived, up to `max` in all.
    pub async fn receive_many(&self, max: usize) -> Result<Vec<(Delivery, Acker)>> {
        if max == 0 {
            return Ok(Vec::new());
        }
        let first = self.0.desk.wait_and_take(max.min(limits::LEASES.max)).await?;
        let others = std::iter::from_fn(|| self.0.desk.take().ok().flatten());
        Ok(std::iter::once(first).chain(others).take(max).collect())
    }

    /// Gives a delivery if the broker has one for this member now. A RocketMQ cluster can't say, so
    /// there it waits for half a second.
    pub async fn try_receive(&self) -> Result<Option<(Delivery, Acker)>> {
        let desk = &self.0.desk;
        if let Some(taken) = desk.take()? {
            return Ok(Some(taken));
        }
        desk.probe(false).await?;
        desk.take()
    }

    /// Whether it is subscribed, and any filter conflict.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Hands back what has not been received, waits for the ackers that are out, and returns once
    /// all is durable. An acker that outlasts `grace` is [cancelled](Acker::cancelled).
    pub async fn shutdown(mut self, grace: Duration) -> Result<()> {
        self.0.close(grace);
        self.0.left().await
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.status()).finish()
    }
}
