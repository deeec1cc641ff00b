//! Changing topics, and the messages that wait in them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use yizhan_core::{
    Due, Error, MessageId, Result, Timestamp, TopicChange,
    operation::{Command, Query, Reply, TopicReport, Which},
};

use super::{Counted, OfTopic};
use crate::http::{
    api::{Input, Nothing},
    front::Asker,
};

pub(super) async fn show(
    asker: Asker,
    OfTopic { topic }: OfTopic,
    _: Nothing,
) -> Result<TopicReport> {
    TopicReport::all_in(asker.ask(Query::Topic(topic)).await?)?.pop().ok_or_else(Reply::unexpected)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    /// A new topic has 8, and the number can only grow.
    queues: Option<u16>,
    /// How long a de-duplication key is remembered.
    dedup_window_ms: Option<u64>,
    /// The age at which a message is dropped, consumed or not, or 0 for none.
    max_age_ms: Option<u64>,
    /// The size past which the oldest are dropped, consumed or not, or 0 for no limit.
    max_bytes: Option<u64>,
    /// The size past which sends are refused, or 0 for no limit.
    quota: Option<u64>,
    /// Whether no custom wiring file can consume or change it.
    standard: Option<bool>,
}

impl Input for Settings {}

pub(super) async fn set(asker: Asker, of: OfTopic, settings: Settings) -> Result<TopicReport> {
    let Settings { queues, dedup_window_ms, max_age_ms, max_bytes, quota, standard } = settings;
    let [dedup_window, max_age] =
        [dedup_window_ms, max_age_ms].map(|ms| ms.map(Duration::from_millis));
    let change = TopicChange { queues, dedup_window, max_age, max_bytes, quota, standard };
    asker.command(Command::SetTopic(of.topic.clone(), change)).await?;
    show(asker, of, Nothing {}).await.map_err(Error::after_change)
}

pub(super) async fn delete(
    asker: Asker,
    OfTopic { topic }: OfTopic,
    _: Nothing,
) -> Result<Nothing> {
    asker.command(Command::DeleteTopic(topic)).await.map(|_| Nothing {})
}

pub(super) async fn purge(asker: Asker, OfTopic { topic }: OfTopic, _: Nothing) -> Result<Nothing> {
    asker.command(Command::PurgeTopic(topic)).await.map(|_| Nothing {})
}

/// Give one of these.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    id: Option<MessageId>,
    /// A business key.
    key: Option<String>,
    /// Every message that is scheduled.
    #[serde(default)]
    all: bool,
}

impl Input for Selection {}

impl Selection {
    pub fn which(self) -> Result<Which> {
        match (self.id, self.key, self.all) {
            (Some(id), None, false) => Ok(Which::Id(id)),
            (None, Some(key), false) => Ok(Which::Key(key)),
            (None, None, true) => Ok(Which::All),
            _ => Err(Error::invalid("give one of id, key and all")),
        }
    }
}

async fn change(asker: Asker, command: Command) -> Result<Counted> {
    Counted::from(asker.command(command).await?)
}

pub(super) async fn cancel(
    asker: Asker,
    OfTopic { topic }: OfTopic,
    selection: Selection,
) -> Result<Counted> {
    change(asker, Command::Cancel(topic, selection.which()?)).await
}

/// Give one of `id` and `key`, and one of `delay_ms` and `at`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rescheduling {
    id: Option<MessageId>,
    key: Option<String>,
    delay_ms: Option<u64>,
    at: Option<Timestamp>,
}

impl Input for Rescheduling {}

pub(super) async fn reschedule(
    asker: Asker,
    OfTopic { topic }: OfTopic,
    asked: Rescheduling,
) -> Result<Counted> {
    let due = match (asked.delay_ms, asked.at) {
        (Some(ms), None) => Due::After(Duration::from_millis(ms)),
        (None, Some(time)) => Due::At(time),
        _ => return Err(Error::invalid("give one of delay_ms and at")),
    };
    let which = Selection { id: asked.id, key: asked.key, all: false }.which();
    change(
        asker,
        Command::Reschedule(
            topic,
            which.map_err(|_| Error::invalid("give one of id and key"))?,
            due,
        ),
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    id: MessageId,
    /// With false, it is rolled back.
    commit: bool,
}

impl Input for Decision {}

pub(super) async fn decide(
    asker: Asker,
    OfTopic { topic }: OfTopic,
    Decision { id, commit }: Decision,
) -> Result<Nothing> {
    let decision = if commit { Command::Commit } else { Command::RollBack };
    asker.command(decision(topic, id)).await.map(|_| Nothing {})
}
