//! A client's options, and the backend that a URL leads to.

use std::time::Duration;

use yizhan_core::{Error, Result, limits};

#[cfg(feature = "rocketmq4")]
use crate::backend::classic::Classic;
#[cfg(feature = "rocketmq")]
use crate::backend::cluster::Cluster;
#[cfg(feature = "embedded")]
use crate::backend::embedded::Embedded;
#[cfg(feature = "ezviz")]
use crate::backend::ezviz::Ezviz;
#[cfg(feature = "remote")]
use crate::backend::remote::Remote;
use crate::{
    Client,
    backend::{AccessKey, Backend},
    link::Link,
};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The options of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    name: Option<String>,
    #[cfg_attr(
        not(feature = "remote"),
        expect(dead_code, reason = "an embedded engine asks for none")
    )]
    key: Option<AccessKey>,
    timeout: Duration,
    #[cfg(feature = "embedded")]
    clock: Option<crate::ManualClock>,
}

impl Client {
    /// Connects to `file:PATH`, `memory:`, `yizhan://HOST[:PORT]` or `rocketmq://HOST[:PORT]`.
    ///
    /// It fails at once if the server is not there. After that it reconnects by itself.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// Sets options before connecting.
    pub fn builder() -> ClientBuilder {
        ClientBuilder {
            name: None,
            key: None,
            timeout: DEFAULT_TIMEOUT,
            #[cfg(feature = "embedded")]
            clock: None,
        }
    }
}

impl ClientBuilder {
    /// What `explain` and other reports call this client's sends and consumers. The default is
    /// `HOST#PID`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The access key, unless the URL has one. With neither, it is that in `YIZHAN_ACCESS_KEY` and
    /// `YIZHAN_SECRET`, except on `ezviz://`.
    pub fn access_key(self, name: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { key: Some(AccessKey { name: name.into(), secret: secret.into() }), ..self }
    }

    /// How long a call waits for its answer, through any reconnects. The default is 30 s, and the
    /// most is 30 min.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs the engine of `file:` or `memory:` on a clock that a test moves.
    #[cfg(feature = "embedded")]
    pub fn clock(self, clock: crate::ManualClock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// Connects, as [`Client::connect`] does.
    pub async fn connect(self, url: impl AsRef<str>) -> Result<Client> {
        match url.as_ref().split_once(':') {
            #[cfg(feature = "embedded")]
            Some(("memory", "" | "//")) => self.embed(None).await,
            #[cfg(feature = "embedded")]
            Some(("file", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" => Err(Error::invalid("the URL file: names no directory; write file:./data")),
                path => match path.rsplit_once("?wait=") {
                    Some((path, wait)) => {
                        self.embed(Some((
                            path.into(),
                            yizhan_core::notation::parse_duration(wait)?,
                        )))
                        .await
                    }
                    None => self.embed(Some((path.into(), Duration::ZERO))).await,
                },
            },
            #[cfg(feature = "embedded")]
            Some(("yizhan" | "rocketmq" | "rocketmq4", _)) if self.clock.is_some() => {
                Err(Error::invalid("a server keeps its own time; use file: or memory:"))
            }
            #[cfg(feature = "remote")]
            Some(("yizhan", rest)) if let Some(rest) = rest.strip_prefix("//") => {
                self.open(Remote::new(rest, self.key()?, self.timeout)?).await
            }
            #[cfg(feature = "rocketmq")]
            Some(("rocketmq", rest)) if let Some(rest) = rest.strip_prefix("//") => {
                self.open(Cluster::new(rest, self.key()?, self.timeout)?).await
            }
            #[cfg(feature = "rocketmq4")]
            Some(("rocketmq4", rest)) if let Some(rest) = rest.strip_prefix("//") => {
                self.open(Classic::new(rest, self.key()?, self.timeout)?).await
            }
            #[cfg(feature = "ezviz")]
            Some(("ezviz", rest)) if let Some(rest) = rest.strip_prefix("//") => {
                let clock = self.clock.clone().map(Into::into).unwrap_or_default();
                self.open(Ezviz::open(rest, self.key.clone(), clock).await?).await
            }
            // The URL is not repeated, since it may hold a secret.
            _ => Err(Error::invalid(
                "the URL is not file:PATH, memory:, yizhan://HOST, rocketmq://HOST, rocketmq4://HOST or ezviz://HOST, or its feature is off",
            )),
        }
    }

    /// Uses an engine that the program has opened, and may also be serving. Closing the client
    /// leaves the engine open.
    #[cfg(feature = "embedded")]
    pub async fn attach(self, engine: crate::Engine) -> Result<Client> {
        self.open(Embedded::borrow(engine)).await
    }

    #[cfg(feature = "remote")]
    fn key(&self) -> Result<Option<AccessKey>> {
        self.key.clone().map_or_else(AccessKey::from_environment, |key| Ok(Some(key)))
    }

    #[cfg(feature = "embedded")]
    async fn embed(&self, directory: Option<(std::path::PathBuf, Duration)>) -> Result<Client> {
        let clock = self.clock.clone().map(Into::into).unwrap_or_default();
        self.open(Embedded::open(directory, clock).await?).await
    }

    pub(crate) async fn open(&self, backend: impl Backend) -> Result<Client> {
        if self.timeout.is_zero() || self.timeout > limits::RESEND_HORIZON {
            return Err(Error::invalid("the time-out must be above zero and at most 30 min"));
        }
        let process = || format!("{}#{}", gethostname::gethostname().display(), std::process::id());
        let name = self.name.clone().unwrap_or_else(process).parse()?;
        Ok(Client { link: Link::open(backend, name, self.timeout).await? })
    }
}
