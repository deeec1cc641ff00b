//! All that a key can see of the broker at one moment, which the metrics and the console's overview show.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{task::spawn_blocking, time::timeout};
use yizhan_core::{
    Batch, Error, ErrorKind, Result, Timestamp,
    operation::{GroupReport, Query, Reply, SubscriptionReport, TopicReport},
};
use yizhan_engine::Vitals;

use super::front::Asker;
use crate::station::Station;

const PATIENCE: Duration = Duration::from_secs(12);

pub(super) struct Overview {
    pub at: Timestamp,
    pub vitals: Vitals,
    pub topics: Vec<TopicReport>,
    pub groups: Vec<GroupReport>,
}

/// It is an error if the engine has stopped or its disk has hung.
pub(super) async fn vitals(station: &Arc<Station>) -> Result<Vitals> {
    let (engine, hung) = (station.engine.clone(), || {
        Error::new(ErrorKind::Storage, "the disk does not answer; check it")
    });
    timeout(PATIENCE, spawn_blocking(move || engine.vitals()))
        .await
        .map_err(|_| hung())?
        .map_err(|_| hung())?
}

impl Overview {
    pub async fn take(asker: &Asker) -> Result<Self> {
        let vitals = vitals(&asker.station).await?;
        let after = |last: Option<&TopicReport>| Query::Topics(last.map(|own| own.name.clone()));
        let topics = all(asker, after, TopicReport::all_in).await?;
        let after = |last: Option<&GroupReport>| Query::Groups(last.map(|own| own.name.clone()));
        let groups = all(asker, after, GroupReport::all_in).await?;
        Ok(Self { at: SystemTime::now().into(), vitals, topics, groups })
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (&GroupReport, &SubscriptionReport)> {
        self.groups.iter().flat_map(|group| group.subscriptions.iter().map(move |own| (group, own)))
    }
}

async fn all<T>(
    asker: &Asker,
    after: fn(Option<&T>) -> Query,
    read: fn((Reply, Batch)) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while let query = after(items.last())
        && let page = read(asker.ask(query).await?)?
        && !page.is_empty()
    {
        items.extend(page);
    }
    Ok(items)
}

/// Its members that get nothing, because their filters are not the group's.
pub(super) fn conflicts_in(subscription: &SubscriptionReport) -> u64 {
    subscription.members.iter().filter(|member| member.conflicting_filter.is_some()).count() as u64
}
