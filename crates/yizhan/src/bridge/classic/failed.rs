//! A group's retries and dead letters on RocketMQ, which are in topics of their own.

use std::time::Duration;

use yizhan_core::{
    Batch, Error, ErrorKind, GroupName, Reason, Result, Timestamp, TopicName, limits,
};
use yizhan_wire::{
    remoting::{LEVELS, Packet, Stored, code},
    rocketmq::check_carried,
};

use super::{RocketMq, envelope};
use crate::bridge::{
    log::{Cursor, Failed, Lane},
    origin::Kind,
};

impl RocketMq {
    /// It goes where a classic consumer's own send-back would, and waits for the next level up.
    pub async fn adopt(&self, group: &GroupName, failed: &Failed, message: Batch) -> Result<()> {
        let (group, topic) =
            (self.classic.name(group.as_str()), self.classic.name(failed.topic.as_str()));
        let own = format!("{}{group}", if failed.at.0 == Kind::Dead { "%DLQ%" } else { "%RETRY%" });
        let level = level_for(failed.retry_after)?.to_string();
        let added = [
            ("RETRY_TOPIC", topic.as_str()),
            ("DELAY", if failed.retry_after.is_zero() { "" } else { &level }),
        ];
        if self.classic.route(&own).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            for address in self.classic.route(&topic).await?.masters.values() {
                let request = Packet::request(code::UPDATE_TOPIC, 0)
                    .with("topic", &own)
                    .with("defaultTopic", "TBW102");
                let request =
                    request.with("readQueueNums", 1).with("writeQueueNums", 1).with("perm", 6);
                self.classic
                    .ask(
                        address,
                        request.with("topicFilterType", "SINGLE_TAG").with("order", false),
                        &[],
                    )
                    .await?;
            }
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("{own} has only just been made"),
            ));
        }
        let messages = Vec::from_iter(message.into_envelopes());
        messages.iter().try_for_each(check_carried)?;
        self.classic
            .send_batch(
                &own,
                None,
                &messages,
                (failed.failures.len() as u32, &added),
                self.classic.deadline(),
            )
            .await
    }

    /// The topics that hold a group's retries and dead letters, with their kinds. A retry of a
    /// consumer that pops has its topic only in that name.
    pub fn failure_topics(
        &self,
        group: &GroupName,
        topics: &[TopicName],
    ) -> Vec<(String, Kind, Option<TopicName>)> {
        let group = self.classic.name(group.as_str());
        let popped = topics.iter().flat_map(|topic| {
            ['_', '+'].map(|mark| {
                (
                    format!("%RETRY%{group}{mark}{}", self.classic.name(topic.as_str())),
                    Kind::Retry,
                    Some(topic.clone()),
                )
            })
        });
        popped
            .chain([
                (format!("%RETRY%{group}"), Kind::Retry, None),
                (format!("%DLQ%{group}"), Kind::Dead, None),
            ])
            .collect()
    }

    /// The lanes of such a topic, each from where neither the group nor the bridge has come.
    pub async fn unread(&self, topic: &str, readers: &[&GroupName]) -> Result<Vec<Lane>> {
        let route = match self.classic.route(topic).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        if route.readable.is_empty() {
            let message = format!(
                "{topic} can't be read; run: mqadmin updateTopicPerm -c {} -t '{topic}' -p 6",
                route.cluster
            );
            return Err(Error::new(ErrorKind::Denied, message));
        }
        let mut lanes = self.lanes_of(topic).await?;
        for lane in &mut lanes {
            for reader in readers {
                let offset =
                    self.offset(&self.classic.name(reader.as_str()), topic, &lane.name).await?;
                lane.first = lane.first.max(offset.unwrap_or_default());
            }
        }
        Ok(lanes)
    }

    /// The next of those, each with when it was stored.
    pub async fn failed(
        &self,
        group: &GroupName,
        (topic, kind, of): &(String, Kind, Option<TopicName>),
        from: Cursor<'_>,
    ) -> Result<Vec<(Timestamp, Failed)>> {
        let (records, retries) = (
            self.pull(topic, from).await?.records,
            format!("%RETRY%{}", self.classic.name(group.as_str())),
        );
        let convert = |stored: &Stored| {
            let named = stored.properties.get("RETRY_TOPIC").map(|name| {
                name.strip_prefix(&retries).and_then(|rest| rest.get(1..)).unwrap_or(name)
            });
            // One that a program has sent to the retry topic itself has no other.
            let topic = of
                .clone()
                .or_else(|| named.and_then(|name| self.inward(name).or_else(|| name.parse().ok())));
            let failures = vec![
                Reason::new("it failed on RocketMQ");
                (stored.failed as usize).clamp(1, limits::LADDER.max)
            ];
            let (at, topic) = (
                (*kind, stored.offset, from.0.to_owned()),
                topic.unwrap_or_else(|| group.resent_topic()),
            );
            (
                stored.stored_at,
                Failed {
                    topic,
                    message: envelope(stored),
                    at,
                    failures,
                    retry_after: Duration::ZERO,
                },
            )
        };
        // `%RETRY%order_paid` can also be the retry topic of a group `order_paid`.
        let is_ours =
            |stored: &&Stored| of.is_none() || stored.properties.get("1ST_POP_TIME").is_some();
        Ok(Stored::all_in(&records)?.iter().take_while(is_ours).map(convert).collect())
    }
}

/// The first of RocketMQ's delay levels that is not early.
fn level_for(wait: Duration) -> Result<usize> {
    let level = LEVELS.iter().position(|seconds| Duration::from_secs(*seconds) >= wait);
    level.map(|place| place + 1).ok_or_else(|| {
        let message = "a retry is due in over 2 h, which is longer than RocketMQ can hold one; \
                       carry it once it is nearer, or let the group finish it on the source";
        Error::new(ErrorKind::Unsupported, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_waits_for_the_next_level_up_or_is_refused() {
        let levels = [1, 1000, 1001, 7_200_000, 7_200_001]
            .map(|millis| level_for(Duration::from_millis(millis)).ok());
        assert_eq!(levels, [Some(1), Some(1), Some(2), Some(18), None]);
    }
}
