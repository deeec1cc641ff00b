//! Making a group on the target as it is on the source. It skips only what it has finished there.
//!
//! Its place on the target passes over the copies whose origins are behind its place on the source,
//! and stops at the first message that is not known to be finished.

use std::{collections::BTreeMap, ops::Range};

use futures_util::TryStreamExt;
use yizhan_core::{
    Error, ErrorKind, GroupChange, GroupName, GroupSettings, Result, TopicName, operation::RewindTo,
};

use super::{
    Bridge, Until, bookmark,
    log::{Item, Log, Places},
    origin::{Kind, Origin},
};

const PAGE: u32 = 1000;
/// The most of a group's backlog that is read to tell which of the target's messages it has finished.
const BACKLOG_READ: usize = 65_536;

impl Bridge {
    pub(super) async fn follow(&self, group: &GroupName, until: Until) {
        let Some(logs) = self.logs() else { return };
        let following = || async {
            let (mut reads, mut outcome) = (false, Ok(()));
            for topic in &self.options.topics {
                // One topic's problem does not hold up the others.
                let followed = self.follow_in(logs, group, topic, until).await;
                reads |= followed != Ok(false);
                outcome = outcome.and(followed.map(drop));
            }
            if !reads {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    "it reads none of the topics on the source; check its name",
                ));
            } else if let Log::RocketMq(source) = logs.0 {
                self.carry_failed_of_rocketmq((source, logs.1), group, until).await?;
            }
            outcome
        };
        self.keep_at(&format!("the group {group}"), until, following).await;
    }

    /// Says whether the group reads the topic.
    async fn follow_in(
        &self,
        (source, target): (&Log, &Log),
        group: &GroupName,
        topic: &TopicName,
        until: Until,
    ) -> Result<bool> {
        let Some(places) = source.places(group, topic, self.target.yizhan().is_none()).await?
        else {
            return Ok(false);
        };
        let tracks = self.tracks(source, topic).await?;
        if tracks.iter().any(|track| {
            places
                .get(&track.lane.name)
                .is_some_and(|own| track.lane.first.max(*own) < track.mark.done.start)
        }) {
            return Err(Error::invalid(format!(
                "it has yet to finish messages of {topic} from before where this bridge began; give the bridge \
                 another --name to carry those, which repeats the rest"
            )));
        }
        if let Some(target) = self.target.yizhan() {
            // Its place can't be made before the pump has given the topic its queues.
            if target.bookmarks(topic).await?.is_empty() {
                return if until == Until::Stopped {
                    Ok(true)
                } else {
                    Err(Error::new(ErrorKind::NotFound, format!("{topic} was not carried")))
                };
            }
        }
        self.copy_settings(group, topic).await?;
        target.subscribe(group, topic).await?;
        self.pass_finished(target, group, topic, &places).await?;
        if let Log::Yizhan(source) = source {
            self.carry_failed_of_yizhan((source, target), (group, topic), until).await?;
        }
        Ok(true)
    }

    /// What is already on the target stands.
    async fn copy_settings(&self, group: &GroupName, topic: &TopicName) -> Result<()> {
        let Some((source, target)) = self.source.yizhan().zip(self.target.yizhan()) else {
            return Ok(());
        };
        if target.place(group, topic).await?.is_some() {
            return Ok(());
        }
        let (report, admin) = (source.0.admin().group(group.as_str()).await?, target.0.admin());
        if admin.group(group.as_str()).await.is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            let GroupSettings { retry, order, on_dead, rate, .. } = report.settings;
            let (ladder, max_retries) = (Some(retry.ladder), Some(retry.max_retries));
            // An idle expiry is left out, since the group is idle there until its service moves.
            let change = GroupChange {
                ladder,
                max_retries,
                order: Some(order),
                on_dead: Some(on_dead),
                rate: rate.map(Into::into),
                idle_expiry: None,
            };
            admin.set_group(group.as_str(), change).await?;
        }
        let filter =
            report.subscriptions.into_iter().find(|own| own.topic == *topic).map(|own| own.filter);
        admin.subscribe(group.as_str(), topic.as_str(), filter, RewindTo::Start).await
    }

    async fn pass_finished(
        &self,
        target: &Log,
        group: &GroupName,
        topic: &TopicName,
        on_source: &Places,
    ) -> Result<()> {
        let (on_target, mut echoed) =
            (target.places(group, topic, false).await?.unwrap_or_default(), None);
        for lane in target.lanes(topic).await? {
            let start = on_target.get(&lane.name).copied().unwrap_or_default().max(lane.first);
            let (mut next, mut max, mut is_blocked) = (start, 1, false);
            while next < lane.end && !is_blocked {
                let page = target.read(topic, &[(&lane.name, next)], max, false).await?;
                page.lanes.into_iter().try_for_each(|lane| lane.map(drop))?;
                (is_blocked, max) = (page.items.is_empty(), (max * 8).min(PAGE));
                for Item { offset, message, .. } in page.items {
                    let is_finished = match message.as_ref().ok().and_then(Origin::of) {
                        // It waits apart from the queue, for the one group whose it is.
                        Some(origin) if origin.kind != Kind::Queued => true,
                        Some(origin) if origin.is_from(&self.source.identity) => {
                            on_source.get(origin.lane) > Some(&origin.offset)
                        }
                        _ => {
                            if echoed.is_none() {
                                echoed = Some(self.echoed(group, topic).await?);
                            }
                            echoed
                                .iter()
                                .filter_map(|own| own.get(&lane.name))
                                .any(|finished| finished.contains(&offset))
                        }
                    };
                    is_blocked = !is_finished;
                    if is_blocked {
                        break;
                    }
                    next = offset + 1;
                }
            }
            if next > start {
                target.advance(group, topic, (&lane.name, next)).await?;
            }
        }
        Ok(())
    }

    /// For each of the target's lanes, the offsets that a bridge the other way has brought to a Yizhan
    /// source, and that the group has finished there.
    async fn echoed(
        &self,
        group: &GroupName,
        topic: &TopicName,
    ) -> Result<BTreeMap<String, Range<u64>>> {
        let Some(source) = self.source.yizhan() else { return Ok(BTreeMap::new()) };
        let (kept, mut finished) = (source.bookmarks(topic).await?, BTreeMap::new());
        let brought = bookmark::brought_from(&kept, &self.target.identity);
        let mut unmet =
            BTreeMap::from_iter(brought.map(|(lane, _, mark)| (lane.to_owned(), mark.done)));
        let Some(place) = source.place(group, topic).await?.filter(|own| !own.is_stranded) else {
            return Ok(finished);
        };
        // A retry that stays in its place is unfinished too.
        let keeps_retries = self.target.yizhan().is_none() && !place.is_read_by_offset;
        let lowest = if keeps_retries { place.lowest_living } else { place.lowest };
        let mut backlog = source.0.admin().peek(topic.as_str(), lowest);
        for _ in 0..BACKLOG_READ {
            if unmet.is_empty() {
                break;
            }
            let Some(stored) = backlog.try_next().await? else {
                return Ok(finished.into_iter().chain(unmet).collect());
            };
            let Some(message) = stored.message else { break };
            let origin = Origin::of(&message)
                .filter(|own| own.kind == Kind::Queued && own.is_from(&self.target.identity));
            if let Some((origin, (lane, done))) =
                origin.and_then(|own| Some((own.offset, unmet.remove_entry(own.lane)?)))
            {
                finished.insert(lane, done.start..done.end.min(origin));
            }
        }
        Ok(finished)
    }
}
