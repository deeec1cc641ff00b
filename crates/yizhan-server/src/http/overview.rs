//! All that a key can see of the broker at one moment, which the metrics and the console's overview show.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{task::spawn_blocking, time::timeout};
use yizhan_core::{
    Error, ErrorKind, Result, Timestamp,
    operation::{GroupReport, Query, SubscriptionReport, TopicReport},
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
        let (vitals, mut topics, mut groups) =
            (vitals(&asker.station).await?, Vec::<TopicReport>::new(), Vec::<GroupReport>::new());
        while let page = TopicReport::all_in(
            asker.ask(Query::Topics(topics.last().map(|last| last.name.clone()))).await?,
        )? && !page.is_empty()
        {
            topics.extend(page);
        }
        while let page = GroupReport::all_in(
            asker.ask(Query::Groups(groups.last().map(|last| last.name.clone()))).await?,
        )? && !page.is_empty()
        {
            groups.extend(page);
        }
        Ok(Self { at: SystemTime::now().into(), vitals, topics, groups })
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (&GroupReport, &SubscriptionReport)> {
        self.groups.iter().flat_map(|group| group.subscriptions.iter().map(move |own| (group, own)))
    }
}

/// Its members that get nothing, because their filters are not the group's.
pub(super) fn conflicts_in(subscription: &SubscriptionReport) -> u64 {
    subscription.members.iter().filter(|member| member.conflicting_filter.is_some()).count() as u64
}
