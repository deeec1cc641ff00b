//! Changing groups, and deciding their dead letters.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use yizhan_core::{
    Error, GroupChange, GroupName, Ladder, OnDead, OrderBy, Result, Timestamp, TopicName,
    operation::{Command, GroupReport, Position, Query, Reply, RewindTo},
};

use super::{Counted, OfGroup, Results, filter_of};
use crate::http::{
    api::{Input, Nothing},
    front::Asker,
};

pub(super) async fn show(
    asker: Asker,
    OfGroup { group }: OfGroup,
    _: Nothing,
) -> Result<GroupReport> {
    GroupReport::all_in(asker.ask(Query::Group(group)).await?)?.pop().ok_or_else(Reply::unexpected)
}

async fn change(
    asker: Asker,
    group: GroupName,
    command: impl FnOnce(GroupName) -> Command,
) -> Result<GroupReport> {
    asker.command(command(group.clone())).await?;
    show(asker, OfGroup { group }, Nothing {}).await.map_err(Error::after_change)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    /// The waits between attempts. The last one repeats.
    retry_ms: Option<Vec<u64>>,
    /// Retries after the first delivery, before a message becomes a dead letter.
    max_retries: Option<u32>,
    order: Option<OrderBy>,
    on_dead: Option<OnDead>,
    /// The most deliveries a second, or 0 for no limit.
    rate: Option<u32>,
    /// How long it may be without a member before its backlog is dropped, or 0 for ever.
    idle_expiry_ms: Option<u64>,
}

impl Input for Settings {}

pub(super) async fn set(
    asker: Asker,
    OfGroup { group }: OfGroup,
    settings: Settings,
) -> Result<GroupReport> {
    let Settings { retry_ms, max_retries, order, on_dead, rate, idle_expiry_ms } = settings;
    let ladder = retry_ms
        .map(|waits| Ladder::new(waits.into_iter().map(Duration::from_millis)))
        .transpose()?;
    let idle_expiry = idle_expiry_ms.map(Duration::from_millis);
    let settings = GroupChange { ladder, max_retries, order, on_dead, rate, idle_expiry };
    change(asker, group, |group| Command::SetGroup(group, settings)).await
}

pub(super) async fn delete(
    asker: Asker,
    OfGroup { group }: OfGroup,
    _: Nothing,
) -> Result<Nothing> {
    asker.command(Command::DeleteGroup(group)).await.map(|_| Nothing {})
}

pub(super) async fn pause(
    asker: Asker,
    OfGroup { group }: OfGroup,
    _: Nothing,
) -> Result<GroupReport> {
    change(asker, group, |group| Command::PauseGroup(group, true)).await
}

pub(super) async fn resume(
    asker: Asker,
    OfGroup { group }: OfGroup,
    _: Nothing,
) -> Result<GroupReport> {
    change(asker, group, |group| Command::PauseGroup(group, false)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write start, end, or a time such as 2027-01-31T09:00:00+08:00")]
enum Place {
    Edge(Edge),
    Time(Timestamp),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Edge {
    Start,
    End,
}

impl From<Place> for RewindTo {
    fn from(place: Place) -> Self {
        match place {
            Place::Edge(Edge::Start) => Self::Start,
            Place::Edge(Edge::End) => Self::End,
            Place::Time(time) => Self::Time(time),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OfSubscription {
    group: GroupName,
    topic: TopicName,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Subscription {
    /// `*` or `TagA||TagB`.
    filter: Option<String>,
    /// A SQL92 condition, in place of `filter`.
    sql: Option<String>,
    /// Where it starts, if the topic is new to it. The default is `start`.
    from: Option<Place>,
}

impl Input for Subscription {}

pub(super) async fn subscribe(
    asker: Asker,
    of: OfSubscription,
    asked: Subscription,
) -> Result<GroupReport> {
    let (filter, start) =
        (filter_of(asked.filter, asked.sql)?, asked.from.map_or(RewindTo::Start, Into::into));
    change(asker, of.group, |group| Command::Subscribe(group, of.topic, filter, start)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rewinding {
    topic: TopicName,
    to: Place,
}

impl Input for Rewinding {}

pub(super) async fn rewind(
    asker: Asker,
    OfGroup { group }: OfGroup,
    asked: Rewinding,
) -> Result<GroupReport> {
    change(asker, group, |group| Command::Rewind(group, asked.topic, asked.to.into())).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Letters {
    /// Each as the list of dead letters gave it.
    letters: Vec<Position>,
}

impl Input for Letters {}

pub(super) async fn redrive(
    asker: Asker,
    OfGroup { group }: OfGroup,
    Letters { letters }: Letters,
) -> Result<Results<Nothing>> {
    Ok(outcomes(asker.command(Command::Redrive(group, letters.clone())).await?, &letters))
}

pub(super) async fn drop_dead(
    asker: Asker,
    OfGroup { group }: OfGroup,
    Letters { letters }: Letters,
) -> Result<Results<Nothing>> {
    Ok(outcomes(asker.command(Command::DropDead(group, letters.clone())).await?, &letters))
}

fn outcomes(reply: Reply, letters: &[Position]) -> Results<Nothing> {
    reply.for_each_letter(letters).map(|outcome| outcome.map(|()| Nothing {})).collect()
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Counting {
    topic: TopicName,
    /// The default is `start`.
    from: Option<Place>,
}

pub(super) async fn count(
    asker: Asker,
    Counting { topic, from }: Counting,
    _: Nothing,
) -> Result<Counted> {
    Counted::from(
        asker.ask(Query::CountFrom(topic, from.map_or(RewindTo::Start, Into::into))).await?.0,
    )
}
