//! A broker as a bridge sees it, whatever its kind.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use yizhan_core::{
    Batch, Envelope, Error, GroupName, Reason, Result, TopicName,
    operation::{BookmarkMove, Manner, Request, Sending},
};

use super::{classic::RocketMq, native::Yizhan, origin::Kind};
use crate::{
    Capability, Client,
    backend::{classic::Classic, ezviz::Platform, url::Url},
    client::DEFAULT_TIMEOUT,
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

pub(super) enum Log {
    Yizhan(Yizhan),
    RocketMq(RocketMq),
}

/// One queue of a topic.
#[derive(Clone, Debug)]
pub(super) struct Lane {
    pub name: String,
    pub first: u64,
    /// The offset that its next message will get.
    pub end: u64,
}

/// A lane, and the offset to read it from.
pub(super) type Cursor<'a> = (&'a str, u64);

/// What one read gives.
#[derive(Default)]
pub(super) struct Page {
    /// Those of one lane are in its order, and on Yizhan all are in the topic's.
    pub items: Vec<Item>,
    /// For each cursor, its lane now, or why that can't be read.
    pub lanes: Vec<Result<Lane>>,
}

pub(super) struct Item {
    /// Which cursor it is for.
    pub lane: usize,
    pub offset: u64,
    /// When it was stored, in microseconds.
    pub stored_at: u64,
    pub message: Result<Envelope>,
}

/// A group's offset in each lane. All below it is finished, or is among the group's [`Failed`].
pub(super) type Places = BTreeMap<String, u64>;

/// A retry or a dead letter.
pub(super) struct Failed {
    pub topic: TopicName,
    pub message: Result<Envelope>,
    /// Where it is on the source. Another attempt at the same message has another offset, which on
    /// Yizhan is the time of the failure.
    pub at: (Kind, u64, String),
    pub failures: Vec<Reason>,
    pub retry_after: Duration,
}

/// Messages for one topic, in order.
#[derive(Default)]
pub(super) struct Load {
    pub messages: Batch,
    /// So many at a time, each time with a number that stands for their lane.
    pub runs: Vec<(u32, u16)>,
    /// For a Yizhan target.
    pub bookmarks: Vec<BookmarkMove>,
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

/// Each kind has the same methods, which are described here.
macro_rules! on_either {
    ($($(#[$about:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        impl Log {$(
            $(#[$about])*
            pub async fn $name(&self, $($argument: $type),*) -> Result<$result> {
                match self {
                    Self::Yizhan(own) => own.$name($($argument),*).await,
                    Self::RocketMq(own) => own.$name($($argument),*).await,
                }
            }
        )*}
    };
}

on_either! {
    /// Those that programs send to.
    fn topics() -> Vec<TopicName>;
    /// Those that can be read now. A topic that is missing is `NotFound`.
    fn lanes(topic: &TopicName) -> Vec<Lane>;
    /// Gives up to about `max` messages. With `is_whole` off, it reads no lane that has no cursor.
    fn read(topic: &TopicName, cursors: &[Cursor<'_>], max: u32, is_whole: bool) -> Page;
    /// There are none if the group does not read the topic. With `keeps_retries`, each retry that the
    /// group would not get as one on RocketMQ counts as unfinished.
    fn places(group: &GroupName, topic: &TopicName, keeps_retries: bool) -> Option<Places>;
    /// Makes the group, and has it read the topic from the oldest message unless it has a place.
    fn subscribe(group: &GroupName, topic: &TopicName) -> ();
    /// Moves a group ahead, and never back.
    fn advance(group: &GroupName, topic: &TopicName, to: Cursor<'_>) -> ();
    /// Stores a retry or a dead letter for one group.
    fn adopt(group: &GroupName, failed: &Failed, message: Batch) -> ();
}

/// An error, with what it was about.
pub(super) fn about(subject: impl std::fmt::Display, error: &Error) -> Error {
    Error::new(error.kind(), format!("{subject}: {}", error.message()))
}
