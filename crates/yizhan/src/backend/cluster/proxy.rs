//! gRPC calls to a proxy, or to whichever of several equal ones answers.

use std::{marker::PhantomData, net::IpAddr, sync::Arc, time::Duration};

use futures_util::Stream;
use http::uri::PathAndQuery;
use prost::Message;
use tokio::{
    sync::{Semaphore, watch},
    time::{self, Instant},
};
use tonic::{
    Request, Streaming,
    client::Grpc,
    codec::{BufferSettings, Codec},
    transport::{Channel, Endpoint},
};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};
use yizhan_core::{Result, limits};
use yizhan_wire::grpc::{Address, Endpoints, Notice, ReceiveMessage, Received, Response, SERVICE};

use super::{access::Access, fault::Fault};
use crate::backend::{piecemeal::persist, url::Host};

/// More would only wait in the proxy, whose own time-out on a broker then causes repeats.
const CALLS_AT_ONCE: usize = 256;
pub(super) const ONE_TRY: Duration = Duration::from_secs(10);

pub(super) struct Proxy {
    access: Arc<Access>,
    pub endpoints: Endpoints,
    choices: Vec<Endpoint>,
    /// The connection in use, and how many came before it.
    pub line: watch::Sender<(Channel, usize)>,
    calls: Semaphore,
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
        let choices = hosts.iter().map(|host| access.endpoint(host)).collect::<Result<Vec<_>>>()?;
        let scheme = match hosts[0].name.parse() {
            Ok(IpAddr::V4(_)) => Endpoints::IPV4,
            Ok(IpAddr::V6(_)) => Endpoints::IPV6,
            Err(_) => Endpoints::NAMED,
        };
        let address = |host: &Host| Address { host: host.name.clone(), port: host.port.into() };
        Ok(Arc::new(Self {
            access: access.clone(),
            endpoints: Endpoints { scheme, addresses: hosts.iter().map(address).collect() },
            line: watch::Sender::new((choices[0].connect_lazy(), 0)),
            choices,
            calls: Semaphore::new(CALLS_AT_ONCE),
        }))
    }

    /// Runs an exchange on the connection. If the proxy does not answer, later ones dial the next.
    async fn exchange<T, F>(
        &self,
        limit: Duration,
        exchange: impl FnOnce(Grpc<Channel>) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (channel, number) = self.line.borrow().clone();
        let attempt = async {
            let mut grpc = Grpc::new(channel).max_decoding_message_size(limits::FRAME.max);
            grpc.ready().await.map_err(Fault::unsent)?;
            exchange(grpc).await
        };
        let silent = |_| Err(Fault::unanswered(format_args!("no answer in {limit:.0?}")));
        let outcome = time::timeout(limit, attempt).await.unwrap_or_else(silent);
        if outcome.as_ref().is_err_and(|fault| fault.code.is_none()) {
            self.line.send_if_modified(|line| {
                let is_current = line.1 == number;
                if is_current {
                    *line = (
                        self.choices[(number + 1) % self.choices.len()].connect_lazy(),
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
        asked: impl Message + Clone + 'static,
        deadline: Instant,
    ) -> Result<Told, Fault> {
        persist(deadline, || self.call(method, asked.clone(), deadline)).await
    }

    pub async fn call<Told: Response>(
        &self,
        method: &str,
        asked: impl Message + 'static,
        deadline: Instant,
    ) -> Result<Told, Fault> {
        let turn = time::timeout_at(deadline, self.proxy.calls.acquire()).await;
        let limit = deadline.saturating_duration_since(Instant::now()).min(ONE_TRY);
        let busy = || Fault::unsent("the calls before this one took all of its time");
        let _turn = turn.ok().filter(|_| !limit.is_zero()).ok_or_else(busy)?;
        // Boxed, so that the many calls that wait for a turn are small.
        Box::pin(self.proxy.exchange(limit, async |mut grpc| {
            let codec = Fitted(asked.encoded_len(), PhantomData);
            let request = self.request(asked, Some(limit))?;
            let mut told: Told = grpc.unary(request, path(method), codec).await?.into_inner();
            Fault::check(told.status().take()).map(|()| told)
        }))
        .await
    }

    pub async fn receive(
        &self,
        asked: ReceiveMessage,
        limit: Duration,
    ) -> Result<Vec<Received>, Fault> {
        let exchange = async |mut grpc: Grpc<Channel>| {
            let request = self.request(asked, Some(limit))?;
            let answer =
                grpc.server_streaming(request, path("ReceiveMessage"), ProstCodec::default());
            let (mut stream, mut items) = (answer.await?.into_inner(), Vec::new());
            while let Some(item) = stream.message().await? {
                items.push(item);
            }
            Ok(items)
        };
        self.proxy.exchange(limit, exchange).await
    }

    /// Opens the `Telemetry` stream, and gives it with the proxy's first notice.
    pub async fn converse(
        &self,
        said: impl Stream<Item = Notice> + Send + 'static,
    ) -> Result<(Notice, Streaming<Notice>), Fault> {
        let exchange = async |mut grpc: Grpc<Channel>| {
            let answer =
                grpc.streaming(self.request(said, None)?, path("Telemetry"), ProstCodec::default());
            let mut stream = answer.await?.into_inner();
            let first = stream.message().await?.ok_or_else(|| Fault::unanswered("it hung up"))?;
            Ok((first, stream))
        };
        self.proxy.exchange(ONE_TRY, exchange).await
    }

    fn request<T>(&self, asked: T, limit: Option<Duration>) -> Result<Request<T>, Fault> {
        let headers = self.proxy.access.headers(&self.client).map_err(Fault::unsent)?;
        let mut request = Request::from_parts(headers, Default::default(), asked);
        limit.into_iter().for_each(|limit| request.set_timeout(limit));
        Ok(request)
    }
}

/// A codec for one request of a known size and its short answer. Tonic's own takes 16 KiB for each call,
/// which makes the allocator the largest cost of a send.
struct Fitted<Asked, Told>(usize, PhantomData<(Asked, Told)>);

impl<Asked: Message + 'static, Told: Message + Default + 'static> Codec for Fitted<Asked, Told> {
    type Encode = Asked;
    type Decode = Told;
    type Encoder = ProstEncoder<Asked>;
    type Decoder = ProstDecoder<Told>;

    fn encoder(&mut self) -> Self::Encoder {
        const PREFIX_BYTES: usize = 5;
        ProstEncoder::new(BufferSettings::new(PREFIX_BYTES + self.0, usize::MAX))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(256, usize::MAX))
    }
}

fn path(method: &str) -> PathAndQuery {
    format!("{SERVICE}/{method}").try_into().expect("a method's name is fit for a path")
}
