//! One end of a bridge: the broker that a URL leads to, and what it is known by.

use futures_util::{FutureExt, future::BoxFuture};
use yizhan_core::{
    GroupName, Result, TopicName,
    operation::{Manner, Request, Sending},
};

use super::{
    classic::RocketMq,
    log::{Load, Log},
    native::Yizhan,
};
use crate::{
    Capability, Client,
    backend::{classic::Classic, ezviz::Platform, url::Url},
    connect::DEFAULT_TIMEOUT,
    link::Link,
};

pub(super) struct Side {
    /// The name that origins and bookmarks know it by.
    pub identity: String,
    /// A proxy can't be read by offset.
    pub log: Option<Log>,
    /// There is none for RocketMQ's classic protocol.
    pub client: Option<Client>,
    /// EZVIZ's, which is only ever a source.
    pub platform: Option<tokio::sync::Mutex<Platform>>,
}

impl Side {
    pub async fn connect(url: &str) -> Result<Self> {
        // It is the bridge's own option, so the backends don't know it.
        let named = url.rsplit_once(['?', '&']).filter(|_| url.starts_with("rocketmq"));
        let named = named.and_then(|(rest, last)| Some((rest, last.strip_prefix("name=")?)));
        let (url, name) = named.map_or((url, None), |(rest, name)| (rest, Some(name)));
        let identity =
            name.map(|name| name.parse().map(|name: GroupName| format!("rocketmq:{name}")));
        let identity = identity.transpose()?.unwrap_or_default();
        if let Some(rest) = url.strip_prefix("rocketmq4://") {
            let classic = Classic::new(rest, None, DEFAULT_TIMEOUT)?;
            classic.greet().await?;
            return Ok(Self {
                identity,
                log: Some(Log::RocketMq(RocketMq::new(classic))),
                client: None,
                platform: None,
            });
        }
        if let Some(rest) = url.strip_prefix("ezviz://") {
            let (mut platform, _) = Platform::new(rest, None)?;
            platform.greet().await?;
            let identity = format!("ezviz:{}", Url::address_in(rest));
            return Ok(Self { identity, log: None, client: None, platform: Some(platform.into()) });
        }
        // A proxy does not tell its cluster's name.
        let identity = match url.strip_prefix("rocketmq://") {
            Some(rest) if identity.is_empty() => format!("proxy:{}", Url::address_in(rest)),
            _ => identity,
        };
        let client = Client::builder().name("yizhan bridge").connect(url).await?;
        let log =
            client.can(Capability::Administration).then(|| Log::Yizhan(Yizhan(client.clone())));
        Ok(Self { identity, log, client: Some(client), platform: None })
    }

    pub async fn identify(&mut self, topics: &[TopicName], is_dry_run: bool) -> Result<()> {
        self.identity = match &self.log {
            Some(Log::Yizhan(own)) => own.identity(is_dry_run).await?,
            Some(Log::RocketMq(own)) if self.identity.is_empty() => own.identity(topics).await?,
            _ => return Ok(()),
        };
        Ok(())
    }

    pub fn yizhan(&self) -> Option<&Yizhan> {
        if let Some(Log::Yizhan(own)) = &self.log { Some(own) } else { None }
    }

    /// To Yizhan, loads are stored in the order of these calls. To RocketMQ, one must end before the
    /// next begins, and one that fails may be stored in part.
    pub fn write<'a>(&'a self, topic: &'a TopicName, load: Load) -> BoxFuture<'a, Result<()>> {
        match (&self.log, &self.client) {
            (Some(Log::Yizhan(own)), _) => own.write(topic, load).boxed(),
            (Some(Log::RocketMq(own)), _) => own.write(topic, load).boxed(),
            (None, client) => async move {
                send(&client.as_ref().expect("a side has one or the other").link, topic, load).await
            }
            .boxed(),
        }
    }

    pub async fn close(&self) -> Result<()> {
        match &self.client {
            Some(client) => client.close().await,
            None => Ok(()),
        }
    }
}

async fn send(link: &Link, topic: &TopicName, Load { messages, .. }: Load) -> Result<()> {
    let sending = Sending::new(topic.clone(), link.name().clone(), Manner::Ordered);
    link.call_with(Request::Send(sending), messages).wait().await.map(drop)
}
