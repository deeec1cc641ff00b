//! The push consumer: workers that take deliveries and call a handler.

use std::{fmt, sync::Arc, time::Duration};

use yizhan_core::{Error, Result};

use super::{
    Consumer, Delivery, HandlerError, Outcome, Status, check_count, desk::Desk,
    membership::Membership, supervise::supervise,
};

/// A running handler. Dropping it cancels the deliveries under way; [`shutdown`](Self::shutdown)
/// lets them finish.
#[must_use = "the listener stops when it is dropped"]
pub struct Listener(Membership);

impl Listener {
    /// Joins, and starts so many workers.
    pub(super) async fn start<W: Future<Output = ()> + Send + 'static>(
        consumer: Consumer,
        worker: impl Fn(Arc<Desk>) -> W,
    ) -> Result<Self> {
        let concurrency = consumer.concurrency;
        check_count("the concurrency", concurrency)?;
        let membership = consumer.join().await?;
        membership.desk.link.register(&membership.desk);
        (0..concurrency).for_each(|_| drop(tokio::spawn(worker(membership.desk.clone()))));
        Ok(Self(membership))
    }

    /// Waits until it stops by itself, and says why: its client has closed, or it is a custom
    /// consumer whose queue has become standard.
    pub async fn stopped(&self) -> Error {
        self.0.ended().await
    }

    /// Whether it is subscribed, and any filter conflict.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Hands back what is not started, lets running handlers finish, and returns once their
    /// outcomes are durable. A handler that outlasts `grace` is cancelled, and its message retried.
    /// It is an error if one of those outcomes came too late, or was not confirmed.
    pub async fn shutdown(mut self, grace: Duration) -> Result<()> {
        self.0.close(grace);
        self.0.left().await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.close(Duration::ZERO);
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.status()).finish()
    }
}

pub(super) async fn work<H, F>(desk: Arc<Desk>, handler: Arc<H>)
where
    H: Fn(Delivery) -> F,
    F: Future<Output = Result<Outcome, HandlerError>>,
{
    while let Ok((delivery, acker)) = desk.wait_and_take(1).await {
        match supervise(crate::trace::handling(delivery, &*handler), acker.cancelled()).await {
            Some(Ok(outcome)) => drop(acker.settle(outcome)),
            Some(Err(reason)) => drop(acker.retry(reason)),
            None => drop(acker),
        }
        // A handler that never waits must not keep the thread from renewing and fetching.
        tokio::task::coop::consume_budget().await;
    }
}
