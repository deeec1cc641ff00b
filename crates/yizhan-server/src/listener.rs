//! The listening socket: who may reach it, accepting, and stopping.

use std::{
    io,
    net::SocketAddr,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::Router;
use futures_util::future::select_all;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, TcpStream, lookup_host},
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use yizhan_core::{Error, ErrorKind, Result};
use yizhan_engine::Engine;

use crate::{
    Access, Identity, Limits,
    caller::Caller,
    http,
    lobby::Lobby,
    native, platform, remoting,
    station::{Advertised, Protocol, Station},
};

/// How long a stopping server waits for its clients to take their last answers.
const FAREWELL: Duration = Duration::from_secs(3);

/// The pause after a failed accept, which usually means that file descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Further clients wait to be accepted, so that the engine can always open its files.
const SPARE_DESCRIPTORS: usize = 64;

const TLS_HANDSHAKE: u8 = 0x16;

/// A bound socket. Clients that connect wait until it [serves](Self::serve).
#[derive(Debug)]
pub struct Server {
    /// The second, if there is one, is on the VIP port.
    listeners: Vec<TcpListener>,
    address: SocketAddr,
    advertised: Option<Arc<Advertised>>,
    identity: Option<Identity>,
    requires_tls: bool,
    access: Access,
    limits: Limits,
}

impl Server {
    /// Listens on `HOST:PORT`. Port 0 takes any free one.
    pub async fn bind(address: &str, access: Access) -> Result<Self> {
        let candidates = Vec::from_iter(lookup_host(address).await.map_err(|cause| {
            Error::invalid(format!("can't listen on {address:?}: {cause}; write it as HOST:PORT"))
        })?);
        let exposed = candidates.iter().any(|at| !at.ip().to_canonical().is_loopback());
        if exposed && access == Access::LoopbackOnly {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, and without access keys anyone who reaches \
                 it could read and delete messages; make one with `yizhan key create`, use 127.0.0.1, or give \
                 --allow-anonymous"
            )));
        }
        let listener = listen(&candidates, address).await?;
        let address = listener
            .local_addr()
            .map_err(|cause| Error::invalid(format!("can't listen on {address}: {cause}")))?;
        Ok(Self {
            listeners: vec![listener],
            address,
            advertised: None,
            identity: None,
            requires_tls: false,
            access,
            limits: Limits::default(),
        })
    }

    /// Tells RocketMQ's clients to dial this `HOST:PORT`, and not the address that they reached.
    pub async fn advertise(mut self, address: &str) -> Result<Self> {
        let parsed = address.parse::<axum::http::uri::Authority>().ok();
        let is_whole = |parsed: &axum::http::uri::Authority| {
            parsed.port_u16().is_some_and(|port| port > 0) && !address.contains('@')
        };
        let is_dialable =
            address.parse::<SocketAddr>().ok().is_none_or(|address| !address.ip().is_unspecified());
        if !parsed.as_ref().is_some_and(is_whole) || !is_dialable {
            return Err(Error::invalid(format!(
                "can't advertise {address:?}; write the HOST:PORT that clients can dial"
            )));
        }
        let resolved =
            lookup_host(address).await.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        self.advertised = Some(Arc::new(Advertised { text: address.into(), resolved }));
        Ok(self)
    }

    /// Also listens two ports lower, which RocketMQ's Java clients before 4.5.1 dial by default.
    pub async fn with_vip(mut self) -> Result<Self> {
        let address = SocketAddr::new(self.address.ip(), self.address.port().saturating_sub(2));
        self.listeners.push(listen(&[address], &address.to_string()).await?);
        Ok(self)
    }

    /// Also takes every protocol over TLS.
    pub fn with_tls(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Refuses each request that needs a key, or would, unless it comes over TLS.
    pub fn requiring_tls(self) -> Self {
        Self { requires_tls: true, ..self }
    }

    /// Replaces the default limits.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` completes, and then confirms what it has taken in. It leaves the
    /// engine open. If the engine stops first, this ends with the engine's outcome.
    pub async fn serve(self, engine: Engine, shutdown: impl Future<Output = ()>) -> Result<()> {
        let (stopping, _) = watch::channel(());
        let mut station =
            Station::new(engine.clone(), self.access, self.limits, stopping.subscribe())?;
        (station.advertised, station.has_vip) = (self.advertised, self.listeners.len() > 1);
        let (station, lobby) = (Arc::new(station), Arc::<Lobby>::default());
        let (routes, mut connections) = (http::routes(station.clone()), JoinSet::new());
        let most = most_connections(self.limits.connections);
        let (mut shutdown, mut engine_stopped) = (pin!(shutdown), pin!(engine.stopped()));
        let outcome = loop {
            let is_full = connections.len() >= most;
            let (has_seat, next_review) = lobby.review(is_full);
            let accepting = select_all(self.listeners.iter().map(|own| Box::pin(own.accept())));
            tokio::select! {
                () = &mut shutdown => break Ok(()),
                outcome = &mut engine_stopped => break outcome,
                Some(_) = connections.join_next() => {}
                () = sleep_until(next_review.unwrap_or_else(Instant::now)), if next_review.is_some() => {}
                (accepted, ..) = accepting, if has_seat && !is_full => match accepted {
                    Ok((stream, address)) => lobby.seat(|seat| {
                        let local = stream.local_addr().unwrap_or(self.address).ip().to_canonical();
                        let caller = Caller {
                            station: station.clone(),
                            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
                            local: SocketAddr::new(local, self.address.port()),
                            lacks_tls: self.requires_tls,
                            seat,
                            hang_up: Default::default(),
                            has_broken: false.into(),
                        };
                        connections.spawn(serve_one(stream, caller, self.identity.clone(), routes.clone()))
                    }),
                    Err(cause) => {
                        tracing::warn!("can't accept a connection: {cause}");
                        sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        };
        drop((self.listeners, stopping));
        let _ = timeout(FAREWELL, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
        outcome
    }
}

/// As many as are wanted, if the limit on open files allows it.
fn most_connections(wanted: usize) -> usize {
    let files = platform::most_open_files();
    let most = files.saturating_sub(SPARE_DESCRIPTORS).min(wanted).max(1);
    if files < wanted {
        tracing::info!(
            "the limit of {files} open files allows {most} connections, and not {wanted}"
        );
    }
    most
}

async fn listen(candidates: &[SocketAddr], address: &str) -> Result<TcpListener> {
    TcpListener::bind(candidates).await.map_err(|cause| {
        let (kind, advice) = match cause.kind() {
            io::ErrorKind::AddrInUse => (ErrorKind::InUse, "stop what is using it, or choose"),
            _ => (ErrorKind::Invalid, "choose"),
        };
        Error::new(kind, format!("can't listen on {address}: {cause}; {advice} another address"))
    })
}

async fn serve_one(stream: TcpStream, caller: Caller, identity: Option<Identity>, routes: Router) {
    let (_, mut first) = (stream.set_nodelay(true), [0]);
    tokio::select! {
        peeked = stream.peek(&mut first) => if !peeked.is_ok_and(|count| count == 1) { return },
        () = caller.station.stopped() => return,
    }
    let Some(Identity(config)) = identity.filter(|_| first == [TLS_HANDSHAKE]) else {
        return speak(first[0], stream, TcpStream::into_split, caller, routes).await;
    };
    // Boxed, or every plain connection would have room for it.
    Box::pin(async {
        let mut stream =
            BufReader::with_capacity(1, TlsAcceptor::from(config).accept(stream).await.ok()?);
        let first = *stream.fill_buf().await.ok()?.first()?;
        speak(first, stream, tokio::io::split, Caller { lacks_tls: false, ..caller }, routes).await;
        Some(())
    })
    .await;
}

/// The first byte tells the protocols apart. A RocketMQ frame starts with a length of at most 16 MiB.
async fn speak<S, R, W>(
    first: u8,
    stream: S,
    split: impl FnOnce(S) -> (R, W),
    caller: Caller,
    routes: Router,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    R: AsyncRead + Unpin,
    W: AsyncWrite + Unpin,
{
    let protocol = match first {
        0 | 1 => Protocol::Remoting,
        b'A'..=b'X' => Protocol::Http,
        _ => Protocol::Native,
    };
    let _counted = Counted::new(caller.station.clone(), protocol);
    match protocol {
        Protocol::Remoting => Box::pin(remoting::serve(split(stream), caller)).await,
        Protocol::Http => Box::pin(http::serve(stream, caller, routes)).await,
        Protocol::Native => Box::pin(native::serve(split(stream), caller)).await,
    }
}

/// Counts a connection for as long as it lives.
struct Counted(Arc<Station>, Protocol);

impl Counted {
    fn new(station: Arc<Station>, protocol: Protocol) -> Self {
        station.connections[protocol as usize].fetch_add(1, Ordering::Relaxed);
        Self(station, protocol)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.connections[self.1 as usize].fetch_sub(1, Ordering::Relaxed);
    }
}
