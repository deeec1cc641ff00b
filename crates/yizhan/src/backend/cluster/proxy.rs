//! gRPC calls to a proxy, or to whichever of several equal ones answers.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::HeaderMap;
use prost::Message;
use tokio::{
    sync::watch,
    time::{self, Instant},
};
use yizhan_core::Result;
use yizhan_wire::grpc::{Address, Endpoints, Notice, ReceiveMessage, Received, Response};

use super::{
    access::Access,
    fault::Fault,
    grpc::{Answers, Connection},
    turns::Turns,
};
use crate::backend::{dial::Dialler, piecemeal::persist, url::Host};

pub(super) const ONE_TRY: Duration = Duration::from_secs(10);

pub(super) struct Proxy {
    access: Arc<Access>,
    pub endpoints: Endpoints,
    choices: Vec<Arc<Dialler>>,
    /// The connection in use, and how many came before it.
    pub line: watch::Sender<(Arc<Connection>, usize)>,
    calls: Turns,
}

/// A proxy, and the client that it knows the calls to be from.
#[derive(Clone)]
pub(super) struct Caller {
    pub proxy: Arc<Proxy>,
    pub client: Arc<str>,
}

impl Proxy {
    /// It dials at the first call. There must be a host.
    pub fn new(access: &Arc<Access>, hosts: &[Host]) -> Result<Arc<Self>> {
        let choices = hosts
            .iter()
            .map(|host| access.dialler(host).map(Arc::new))
            .collect::<Result<Vec<_>>>()?;
        let scheme = match hosts[0].name.parse() {
            Ok(IpAddr::V4(_)) => Endpoints::IPV4,
            Ok(IpAddr::V6(_)) => Endpoints::IPV6,
            Err(_) => Endpoints::NAMED,
        };
        let address = |host: &Host| Address { host: host.name.clone(), port: host.port.into() };
        Ok(Arc::new(Self {
            access: access.clone(),
            endpoints: Endpoints { scheme, addresses: hosts.iter().map(address).collect() },
            line: watch::Sender::new((Connection::to(&choices[0]), 0)),
            choices,
            calls: Turns::default(),
        }))
    }

    /// Runs an exchange on the connection. If the proxy does not answer, later ones dial the next.
    async fn exchange<T, F>(
        &self,
        limit: Duration,
        exchange: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (connection, number) = self.line.borrow().clone();
        let silent = |_| Err(Fault::unanswered(format_args!("no answer in {limit:.0?}")));
        let outcome = time::timeout(limit, exchange(connection)).await.unwrap_or_else(silent);
        if outcome.as_ref().is_err_and(|fault| fault.code.is_none()) {
            self.line.send_if_modified(|line| {
                let is_current = line.1 == number;
                if is_current {
                    *line = (
                        Connection::to(&self.choices[(number + 1) % self.choices.len()]),
                        number + 1,
                    );
                }
                is_current
            });
        }
        outcome
    }
}

impl Caller {
    /// Makes a call until it succeeds, is refused or runs out of time.
    pub async fn insist<Told: Response>(
        &self,
        method: &str,
        asked: impl Message,
        deadline: Instant,
    ) -> Result<Told, Fault> {
        persist(deadline, || self.call(method, &asked, deadline)).await
    }

    pub async fn call<Told: Response>(
        &self,
        method: &str,
        asked: &impl Message,
        deadline: Instant,
    ) -> Result<Told, Fault> {
        let turn = time::timeout_at(deadline, self.proxy.calls.take()).await;
        let limit = deadline.saturating_duration_since(Instant::now()).min(ONE_TRY);
        let busy = || Fault::unsent("the calls before this one took all of its time");
        let _turn = turn.ok().filter(|_| !limit.is_zero()).ok_or_else(busy)?;
        // Boxed, so that the many calls that wait for a turn are small.
        Box::pin(self.proxy.exchange(limit, async |connection| {
            let mut answers =
                connection.call((method, self.headers(Some(limit))?), asked, false).await?;
            let mut told: Told = answers.next().await?.ok_or_else(hung_up)?;
            // Only its trailers are left. To drop it before them would reset the stream.
            answers.next::<Told>().await?;
            Fault::check(told.status().take()).map(|()| told)
        }))
        .await
    }

    pub async fn receive(
        &self,
        asked: ReceiveMessage,
        limit: Duration,
    ) -> Result<Vec<Received>, Fault> {
        let exchange = async |connection: Arc<Connection>| {
            let head = ("ReceiveMessage", self.headers(Some(limit))?);
            let (mut answers, mut items) =
                (connection.call(head, &asked, false).await?, Vec::new());
            while let Some(item) = answers.next().await? {
                items.push(item);
            }
            Ok(items)
        };
        self.proxy.exchange(limit, exchange).await
    }

    /// Opens the `Telemetry` stream, and gives it with the proxy's first notice.
    pub async fn converse(&self, hello: Notice) -> Result<(Notice, Answers), Fault> {
        let exchange = async |connection: Arc<Connection>| {
            let mut answers =
                connection.call(("Telemetry", self.headers(None)?), &hello, true).await?;
            Ok((answers.next().await?.ok_or_else(hung_up)?, answers))
        };
        self.proxy.exchange(ONE_TRY, exchange).await
    }

    fn headers(&self, limit: Option<Duration>) -> Result<HeaderMap, Fault> {
        self.proxy.access.headers(&self.client, limit).map_err(Fault::unsent)
    }
}

pub(super) fn hung_up() -> Fault {
    Fault::unanswered("it hung up")
}
