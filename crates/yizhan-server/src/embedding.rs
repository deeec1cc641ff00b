//! Serving an engine that a program already has open.

use std::net::SocketAddr;

use axum::{Extension, Router};
use tokio::sync::{oneshot, watch};
use yizhan_core::Result;
use yizhan_engine::Engine;

use crate::{Access, Identity, Limits, Server, http, station::Station};

/// A server in the background. Dropping this stops it, and leaves the engine open.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct Serving {
    address: SocketAddr,
    _running: oneshot::Sender<()>,
}

impl Serving {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Serves every protocol on `HOST:PORT`, as `yizhan serve` does. The address must be one of loopback,
/// unless the engine's directory has access keys. [`Server`] has the other options.
pub async fn serve(engine: Engine, address: &str) -> Result<Serving> {
    let access = engine.directory().map_or(Ok(Access::LoopbackOnly), Access::for_directory)?;
    let server = Server::bind(address, access).await?.with_tls(Identity::of(&engine)?);
    let (address, (running, dropped)) = (server.address(), oneshot::channel());
    tokio::spawn(async move {
        if let Err(error) = server.serve(engine, async { _ = dropped.await }).await {
            tracing::error!("no longer serving on {address}: {}", error.message());
        }
    });
    Ok(Serving { address, _running: running })
}

/// The console, the metrics and the HTTP API, to be nested under a prefix of a program's own router.
///
/// Access keys hold as they do on a port. [`Access::LoopbackOnly`] needs the peer's address, which
/// `into_make_service_with_connect_info::<SocketAddr>` gives. A program that guards the prefix itself
/// passes [`Access::Anonymous`].
pub fn router(engine: Engine, access: Access) -> Result<Router> {
    let (running, stopping) = watch::channel(());
    let station = Station::new(engine, access, Limits::default(), stopping)?;
    Ok(http::mountable(station.into()).layer(Extension(running)))
}
