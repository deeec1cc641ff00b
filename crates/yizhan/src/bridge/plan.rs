//! What a bridge would carry, from what both sides have now.

use std::time::Duration;

use serde::Serialize;
use yizhan_core::{ErrorKind, GroupName, Result, TopicName};

use super::{Bridge, log::Log, origin::Kind};

/// What a bridge has to carry. Making it changes nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The bridge's own group on the source.
    pub name: GroupName,
    /// Each topic.
    pub topics: Vec<TopicPlan>,
    /// On a RocketMQ source, the longest that a retry or a delayed message can wait where no bridge sees it.
    pub unseen_for: Option<Duration>,
    /// What is known to be in its way, each with its fix.
    pub problems: Vec<String>,
}

/// What there is to carry of one topic. A count that the source can't give is `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TopicPlan {
    /// The topic.
    pub topic: TopicName,
    /// The messages that it has yet to come to.
    pub messages: Option<u64>,
    /// The timers that wait.
    pub timers: Option<u64>,
    /// The half messages that nobody has decided. Each is carried only once it is committed.
    pub undecided: Option<u64>,
    /// Those of the groups that read it.
    pub groups: Vec<GroupPlan>,
}

/// Where a group stands on the source. RocketMQ counts its retries and dead letters over all its topics.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupPlan {
    /// The group.
    pub group: GroupName,
    /// The messages from its place on.
    pub backlog: u64,
    /// Its retries that can be seen.
    pub retries: u64,
    /// Its dead letters.
    pub dead_letters: u64,
}

impl Bridge {
    /// Counts what there is to carry.
    pub async fn plan(&self) -> Result<Plan> {
        let mut plan = Plan {
            name: self.name.clone(),
            topics: Vec::new(),
            unseen_for: None,
            problems: Vec::new(),
        };
        for topic in &self.options.topics {
            let mut own = TopicPlan {
                topic: topic.clone(),
                messages: None,
                timers: None,
                undecided: None,
                groups: Vec::new(),
            };
            let counting = async {
                if let Some(Log::RocketMq(target)) = &self.target.log {
                    plan.problems.extend(
                        target
                            .lanes(topic)
                            .await
                            .err()
                            .map(|error| format!("on the target, {}", error.message())),
                    );
                }
                let Some(source) = &self.source.log else { return Ok(()) };
                self.count(source, &mut own).await
            };
            match counting.await {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                    plan.problems.push(format!("on the source, {}", error.message()));
                }
                other => other?,
            }
            plan.topics.push(own);
        }
        for group in &self.options.groups {
            if plan.problems.is_empty()
                && !plan
                    .topics
                    .iter()
                    .flat_map(|topic| &topic.groups)
                    .any(|own| own.group == *group)
            {
                plan.problems.push(format!(
                    "the group {group} reads none of the topics on the source; check its name"
                ));
            }
        }
        plan.unseen_for = match &self.source.log {
            Some(Log::Yizhan(_)) => None,
            Some(Log::RocketMq(source)) => Some(source.longest_wait(&self.options.topics[0]).await),
            None if self.source.platform.is_some() => None,
            None => Some(Duration::from_secs(3 * 86_400)),
        };
        Ok(plan)
    }

    async fn count(&self, source: &Log, plan: &mut TopicPlan) -> Result<()> {
        let (topic, tracks) = (&plan.topic, self.tracks(source, &plan.topic).await?);
        let from =
            |offset: u64, lane: &super::log::Lane| lane.end.saturating_sub(offset.max(lane.first));
        plan.messages =
            Some(tracks.iter().map(|track| from(track.mark.done.end, &track.lane)).sum());
        if let Log::Yizhan(source) = source {
            let report = source.0.admin().topic(topic.as_str()).await?;
            (plan.timers, plan.undecided) = (Some(report.scheduled), Some(report.undecided));
        }
        for group in &self.options.groups {
            let Some(places) = source.places(group, topic, self.target.yizhan().is_none()).await?
            else {
                continue;
            };
            let backlog = tracks.iter().map(|track| {
                from(places.get(&track.lane.name).copied().unwrap_or_default(), &track.lane)
            });
            let mut own = GroupPlan {
                group: group.clone(),
                backlog: backlog.sum(),
                retries: 0,
                dead_letters: 0,
            };
            match source {
                Log::Yizhan(source) => {
                    let report = source.0.admin().group(group.as_str()).await?;
                    let progress = report.subscriptions.iter().filter(|own| own.topic == *topic);
                    progress.for_each(|progress| {
                        (own.retries, own.dead_letters) = (progress.retrying, progress.dead)
                    });
                }
                Log::RocketMq(source) => {
                    for (name, kind, _) in source.failure_topics(group, std::slice::from_ref(topic))
                    {
                        let count: u64 = source
                            .unread(&name, &[group, &self.name])
                            .await?
                            .iter()
                            .map(|lane| from(0, lane))
                            .sum();
                        *if kind == Kind::Dead {
                            &mut own.dead_letters
                        } else {
                            &mut own.retries
                        } += count;
                    }
                }
            }
            plan.groups.push(own);
        }
        Ok(())
    }
}
