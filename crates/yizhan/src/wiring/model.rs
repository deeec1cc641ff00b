//! What wiring files declare, whatever their kind.

use std::{fmt, time::Duration};

use yizhan_core::{
    Error, Filter, GroupChange, GroupName, Result, TopicChange, TopicName, operation::Secret,
};

use super::Place;
use crate::MessageType;

/// A topic under the name that programs know it by, with those who send to it and consume it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Queue {
    /// Its region, if it has one. The same name in two regions is two queues.
    pub region: Option<String>,
    /// Its name.
    pub name: String,
    /// The topic that holds its messages.
    pub topic: TopicName,
    /// Whether a standard file declares it.
    pub standard: bool,
    /// The application that its consumers belong to.
    pub appid: Option<String>,
    /// The sender that `explain` shows, and the group that check-back goes to.
    pub producer: Option<GroupName>,
    /// The settings that are stated for the topic.
    pub settings: TopicChange,
    /// What its topic is to take on a RocketMQ cluster, if that is stated.
    pub message_type: Option<MessageType>,
    /// Its consumers.
    pub consumers: Vec<ConsumerEntry>,
    /// Where it is declared.
    pub place: Place,
}

/// One declared consumer of a queue. What is `None` has its usual default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerEntry {
    /// Its group.
    pub group: GroupName,
    /// What handles its messages.
    pub action: Action,
    /// The messages that it wants, or `None` for those that its group does.
    pub filter: Option<Filter>,
    /// The settings that are stated for the group.
    pub settings: GroupChange,
    /// Whether each running copy gets every message.
    pub broadcast: bool,
    /// How many workers it has.
    pub concurrency: Option<usize>,
    /// How long one delivery may take.
    pub timeout: Option<Duration>,
    /// The pause after each pull.
    pub pull_interval: Option<Duration>,
    /// For a batch handler, the most messages in a slice.
    pub batch_size: Option<usize>,
    /// For a batch handler, the longest wait for a slice to fill.
    pub batch_wait: Option<Duration>,
    /// Where it is declared.
    pub place: Place,
}

/// What a consumer does with its messages.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Calls the handler that the program has registered under this name.
    Handler(String),
    /// Runs this shell command, under `yizhan run`.
    Command(String),
}

/// The broker that the files name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    /// Its URL, with no credentials in it.
    pub url: Option<String>,
    /// The name of the access key.
    pub access_key: Option<Secret>,
    /// The access key's secret.
    pub secret_key: Option<Secret>,
}

/// How a program names a queue: `"orders"`, or `("region", "orders")`.
#[derive(Clone, Copy, Debug)]
pub struct QueueName<'a> {
    pub(super) region: Option<&'a str>,
    pub(super) name: &'a str,
}

impl Queue {
    /// Its region and name.
    pub fn full_name(&self) -> QueueName<'_> {
        QueueName { region: self.region.as_deref(), name: &self.name }
    }
}

impl Broker {
    /// Reads a URL of ours, or a name server's address, of which there may be several.
    pub(super) fn url_of(address: &str) -> Result<String> {
        let first = address.split([';', ',']).next().unwrap_or_default().trim();
        let is_local = address.starts_with("file:") || matches!(address, "memory:" | "memory://");
        // Only `://` marks a scheme, since a host may well be called `rocketmq`.
        match first.split_once("://").map(|(scheme, rest)| (scheme, rest.trim_matches('/'))) {
            _ if is_local => Ok(address.to_owned()),
            Some(("yizhan" | "rocketmq" | "rocketmq4" | "ezviz", _)) if !address.contains('@') => {
                Ok(address.trim().to_owned())
            }
            _ if address.contains(['@', '?']) || first.contains(char::is_whitespace) => {
                Err(Error::invalid("write HOST:PORT, and keep any access key out of it"))
            }
            // An HTTP address means its own port, and not ours.
            Some(("http", host)) if !host.contains(':') => Ok(format!("yizhan://{host}:80")),
            Some(("http", authority)) => Ok(format!("yizhan://{authority}")),
            Some(_) => Ok(first.to_owned()),
            None => Ok(format!("yizhan://{first}")),
        }
    }
}

/// A command is not shown, since it may well hold a password.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handler(name) => write!(f, "handler {name}"),
            Self::Command(_) => f.write_str("a command"),
        }
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<'a> From<&'a str> for QueueName<'a> {
    fn from(name: &'a str) -> Self {
        Self { region: None, name }
    }
}

impl<'a> From<(&'a str, &'a str)> for QueueName<'a> {
    fn from((region, name): (&'a str, &'a str)) -> Self {
        Self { region: Some(region), name }
    }
}

impl fmt::Display for QueueName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.region.map_or(Ok(()), |region| write!(f, " of region {region}"))
    }
}
