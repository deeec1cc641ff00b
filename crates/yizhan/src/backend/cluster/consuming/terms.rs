//! What a member asks for, held against its group and its topics on the cluster.

use std::{collections::BTreeSet, time::Duration};

use yizhan_core::{
    Error, ErrorKind, Filter, GroupChange, Ladder, OnDead, OrderBy, Result, RetryPolicy, limits,
    operation::{Join, Past},
};
use yizhan_wire::grpc::{Backoff, Exponential, Settings, Time};

use super::super::{
    check_settings,
    mqadmin::{ENDLESS, Mqadmin},
    routes::Route,
};
use crate::{
    Capability, MessageType,
    capability::{CLUSTER_LONGEST_WAIT, unsupported},
};

const SHORTEST_LEASE: Duration = Duration::from_secs(10);

/// A group that was given no ladder has the default one, after these two steps.
const UNUSED_STEPS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

#[derive(Clone)]
pub(super) struct Terms {
    pub retry: RetryPolicy,
    pub on_dead: OnDead,
    /// Whether the cluster gives out no more of a queue until all that it has given is finished.
    pub is_ordered: bool,
}

/// Refuses what no cluster can honour.
pub(super) fn check(join: &Join) -> Result<()> {
    if join.topics.is_empty() {
        return Err(Error::invalid("the consumer has no subscription; give it one"));
    } else if BTreeSet::from_iter(join.topics.iter().map(|(topic, _)| topic)).len()
        < join.topics.len()
    {
        return Err(Error::invalid("the consumer subscribes to a topic twice; keep one"));
    }
    if join.topics.iter().flat_map(|(_, filter)| filter).any(Filter::has_bare_not) {
        return Err(unsupported("matches nothing with NOT a = 1; put parentheses after each NOT"));
    }
    limits::SUBSCRIPTIONS.check(join.topics.len())?;
    check_settings::group(&join.settings, join.broadcast)?;
    check_settings::refuse([
        (join.lease < SHORTEST_LEASE, Capability::ShortLeases),
        (join.lease + super::sources::WAIT > CLUSTER_LONGEST_WAIT, Capability::LongWaits),
    ])
}

impl Terms {
    /// Whether a message may go back for other members. A cluster counts that as an attempt for an
    /// orderly group, and up to RocketMQ 5.3 for any, so it must not be what uses up the retries.
    pub fn can_spare(&self, past: &Past) -> bool {
        !self.is_ordered && !past.resend && self.retry.max_retries > 0
    }

    /// `told` is what a proxy says of the group, whose name there is `group`.
    pub fn agree<'a>(
        stated: &GroupChange,
        group: &str,
        told: &Settings,
        routes: impl Iterator<Item = &'a Route>,
    ) -> Result<Self> {
        let is_ordered = told.consuming.as_ref().and_then(|own| own.is_ordered).unwrap_or_default();
        let order = stated.order.unwrap_or_default();
        let (own, usual) =
            (policy_of(told.backoff.clone().unwrap_or_default()), RetryPolicy::default());
        // The command replaces all of a group's settings.
        let kept = GroupChange {
            ladder: Some(own.ladder.clone()).filter(|ladder| *ladder != usual.ladder),
            max_retries: Some(own.max_retries),
            ..GroupChange::default()
        };
        let fix = |is_ordered| Mqadmin::EXAMPLE.group(group, is_ordered, &stated.clone().or(&kept));
        for route in routes {
            let topic = &route.topic.name;
            if matches!(order, OrderBy::Topic | OrderBy::Sequential) && !route.is_one_line() {
                let fix = Mqadmin::EXAMPLE.one_line(topic);
                return Err(unsupported(format_args!(
                    "keeps a whole topic in order only if it is of the type FIFO and has one queue, and {topic} \
                     is not so; delete it once it is drained, and run: {fix}"
                )));
            } else if !is_ordered && (route.takes == MessageType::Fifo || order == OrderBy::Queue) {
                let fix = fix(true);
                return Err(unsupported(format_args!(
                    "keeps the order of {topic} only for an orderly group, and {group} is not one; run: {fix}"
                )));
            }
        }
        let least = if is_ordered { Some(usual.max_retries) } else { stated.max_retries };
        if least > Some(own.max_retries) {
            let (most, fix) = (own.max_retries, fix(is_ordered));
            return Err(unsupported(format_args!(
                "makes a dead letter after its group's retries, and {group} has {most}; run: {fix}"
            )));
        }
        let retry = RetryPolicy {
            ladder: stated.ladder.clone().unwrap_or(own.ladder),
            max_retries: stated
                .max_retries
                .or(Some(own.max_retries).filter(|own| *own != ENDLESS))
                .unwrap_or(usual.max_retries),
        };
        Ok(Self { retry, on_dead: stated.on_dead.unwrap_or_default(), is_ordered })
    }
}

pub(super) fn no_group(group: &str, is_ordered: bool, stated: &GroupChange) -> Error {
    let fix = Mqadmin::EXAMPLE.group(group, is_ordered, stated);
    Error::new(
        ErrorKind::NotFound,
        format!("the RocketMQ cluster has no group {group}; run: {fix}"),
    )
}

fn policy_of(Backoff { attempts, exponential, steps }: Backoff) -> RetryPolicy {
    let usual = RetryPolicy::default();
    let length = |time: &Option<Time>| time.as_ref().map(Time::length).unwrap_or_default();
    let waits: Vec<Duration> = match exponential {
        Some(Exponential { first, longest, factor }) => {
            let (first, longest) = (length(&first).as_secs_f64(), length(&longest));
            let wait =
                |retries| Duration::try_from_secs_f64(first * f64::from(factor).powi(retries));
            (0..32).map(|retries| wait(retries).unwrap_or(longest).min(longest)).collect()
        }
        None => steps.iter().flat_map(|steps| &steps.waits).map(Time::length).collect(),
    };
    let is_usual = waits.strip_prefix(&UNUSED_STEPS[..]) == Some(usual.ladder.waits());
    let ladder = Ladder::new(waits.into_iter().map(|wait| wait.min(CLUSTER_LONGEST_WAIT)));
    RetryPolicy {
        ladder: ladder.ok().filter(|_| !is_usual).unwrap_or(usual.ladder),
        max_retries: u32::try_from(attempts - 1).unwrap_or(usual.max_retries),
    }
}

#[cfg(test)]
mod tests {
    use yizhan_wire::grpc::Steps;

    use super::*;

    fn seconds(backoff: Backoff) -> Vec<u64> {
        policy_of(backoff).ladder.waits().iter().take(4).map(Duration::as_secs).collect()
    }

    #[test]
    fn a_groups_ladder_is_its_own_or_else_the_default_from_10_s() {
        let steps = |waits: &[Duration]| {
            let waits = waits.iter().map(|wait| Time::from(*wait)).collect();
            Backoff { attempts: 17, exponential: None, steps: Some(Steps { waits }) }
        };
        assert_eq!(
            seconds(steps(&[&UNUSED_STEPS, Ladder::default().waits()].concat())),
            [10, 30, 60, 120]
        );
        assert_eq!(seconds(steps(&UNUSED_STEPS)), [1, 5]);

        let [first, longest] = [5, 30].map(|seconds| Some(Duration::from_secs(seconds).into()));
        let exponential = Some(Exponential { first, longest, factor: 2.0 });
        assert_eq!(seconds(Backoff { attempts: 3, exponential, steps: None }), [5, 10, 20, 30]);
    }
}
