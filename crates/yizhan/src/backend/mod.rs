//! What a URL leads to. Each backend carries the same operations.

#[cfg(feature = "rocketmq4")]
pub(crate) mod classic;
#[cfg(feature = "rocketmq")]
pub(crate) mod cluster;
#[cfg(feature = "remote")]
mod dial;
#[cfg(feature = "embedded")]
pub(crate) mod embedded;
#[cfg(feature = "ezviz")]
pub(crate) mod ezviz;
#[cfg(feature = "rocketmq")]
mod piecemeal;
#[cfg(feature = "remote")]
pub(crate) mod remote;
#[cfg(feature = "remote")]
pub(crate) mod url;

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use yizhan_core::{
    Message, Result,
    operation::{Answer, Call},
};

use crate::Capability;

#[derive(Clone)]
#[cfg_attr(not(feature = "remote"), expect(dead_code, reason = "an embedded engine asks for none"))]
pub(crate) struct AccessKey {
    pub name: String,
    pub secret: String,
}

#[cfg(feature = "remote")]
impl AccessKey {
    pub fn from_environment() -> Result<Option<Self>> {
        let read = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        match (read("YIZHAN_ACCESS_KEY"), read("YIZHAN_SECRET")) {
            (Some(name), Some(secret)) => Ok(Some(Self { name, secret })),
            (None, None) => Ok(None),
            _ => Err(yizhan_core::Error::invalid(
                "set both YIZHAN_ACCESS_KEY and YIZHAN_SECRET, or neither",
            )),
        }
    }
}

/// A broker.
pub(crate) trait Backend: Send + Sync + 'static {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Channel>>>;

    /// Whether a channel that ends can be replaced, and its unanswered calls safely sent again.
    fn reconnects(&self) -> bool;

    #[cfg(feature = "embedded")]
    fn engine(&self) -> Option<yizhan_engine::Engine> {
        None
    }

    fn lacks(&self) -> fn(Capability) -> bool {
        |_| false
    }

    /// Which messages gain by sharing a call with other sends, in which each waits for the slowest.
    fn coalesces(&self) -> fn(&Message) -> bool {
        |_| true
    }

    /// Where the link says whether it has a channel. A backend that redials within one says so too.
    fn is_connected(&self) -> watch::Sender<bool> {
        watch::Sender::new(true)
    }

    /// Called once, when the client has finished with it.
    fn close(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

/// One connection to a broker, which decides the calls in the order given.
pub(crate) trait Channel: Send {
    /// Queues a call. An error means that this one is refused, and the channel is still good.
    fn put(&mut self, call: &Call) -> Result<()>;

    /// Sends what is queued, and waits for an answer. An error ends the channel.
    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer>>;
}
