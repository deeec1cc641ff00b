//! The broker at a glance: what needs attention, and its totals.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use yizhan_core::{GroupName, Result, Timestamp, TopicName};

use crate::http::{
    api::Nothing,
    front::Asker,
    overview::{Overview, conflicts_in},
};

const MOST_CONCERNS: usize = 100;
/// An HTTP consumer is a member only while it polls, so a backlog must have lain for this long.
const UNATTENDED: Duration = Duration::from_secs(5);

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    at: Timestamp,
    version: &'static str,
    /// The first 100 things that need attention, the gravest kinds first.
    concerns: Vec<Concern>,
    /// How many there are in all.
    concern_count: usize,
    topics: usize,
    groups: usize,
    /// Messages that have become available to groups so far.
    released: u64,
    /// Acks and discards so far.
    finished: u64,
    backlog: u64,
    oldest_age_ms: u64,
    free_bytes: u64,
    stored_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Concern {
    kind: Kind,
    group: Option<GroupName>,
    topic: Option<TopicName>,
    /// Of messages, keys or members, or for the disk, of free bytes.
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(rename = "ConcernKind")]
#[serde(rename_all = "snake_case")]
enum Kind {
    DiskFull,
    DiskLow,
    HeldKeys,
    DeadLetters,
    FilterConflict,
    NoConsumer,
    Paused,
    Undecided,
}

pub(super) async fn status(asker: Asker, _: Nothing, _: Nothing) -> Result<Status> {
    let overview = Overview::take(&asker).await?;
    let (mut concerns, subscriptions) =
        (concerns_in(&overview), || overview.subscriptions().map(|(_, own)| own));
    let concern_count = concerns.len();
    concerns.sort_by_key(|own| (own.kind, std::cmp::Reverse(own.count)));
    concerns.truncate(MOST_CONCERNS);
    Ok(Status {
        at: overview.at,
        version: env!("CARGO_PKG_VERSION"),
        concerns,
        concern_count,
        topics: overview.topics.len(),
        groups: overview.groups.len(),
        released: overview.topics.iter().map(|own| own.next_sequence.0).sum(),
        finished: subscriptions().map(|own| own.finished()).sum(),
        backlog: subscriptions().map(|own| own.backlog).sum(),
        oldest_age_ms: subscriptions()
            .map(|own| own.waited(overview.at))
            .max()
            .unwrap_or_default()
            .as_millis() as u64,
        free_bytes: overview.vitals.free_bytes,
        stored_bytes: overview.vitals.stored_bytes,
    })
}

fn concerns_in(overview @ Overview { vitals, topics, .. }: &Overview) -> Vec<Concern> {
    let disk = [(Kind::DiskFull, vitals.is_full), (Kind::DiskLow, vitals.is_low)]
        .into_iter()
        .find(|(_, holds)| *holds);
    let mut all = Vec::from_iter(disk.map(|(kind, _)| Concern {
        kind,
        group: None,
        topic: None,
        count: vitals.free_bytes,
    }));
    for (group, own) in overview.subscriptions() {
        let is_unattended = !group.paused
            && own.members.is_empty()
            && own.leased == 0
            && own.waited(overview.at) >= UNATTENDED;
        let counts = [
            (Kind::HeldKeys, own.held_keys),
            (Kind::DeadLetters, own.dead),
            (Kind::FilterConflict, conflicts_in(own)),
            (
                Kind::NoConsumer,
                if is_unattended {
                    own.backlog.saturating_sub(own.retrying + own.parked)
                } else {
                    0
                },
            ),
            (Kind::Paused, if group.paused { own.backlog } else { 0 }),
        ];
        let concern = |(kind, count)| Concern {
            kind,
            group: Some(group.name.clone()),
            topic: Some(own.topic.clone()),
            count,
        };
        all.extend(counts.into_iter().filter(|(_, count)| *count > 0).map(concern));
    }
    let undecided = topics.iter().filter(|own| own.undecided > 0);
    all.extend(undecided.map(|own| Concern {
        kind: Kind::Undecided,
        group: None,
        topic: Some(own.name.clone()),
        count: own.undecided,
    }));
    all
}
