//! `/metrics`, in Prometheus's text format, and `/healthz`. A name has nothing that a label must escape.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    sync::{Arc, atomic::Ordering},
};

use axum::{
    extract::State,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use yizhan_core::operation::{GroupReport, SubscriptionReport, TopicReport};
use yizhan_engine::Durations;

use super::{
    Problem,
    front::Front,
    overview::{self, Overview, conflicts_in},
};
use crate::station::Station;

/// So many topics, and so many subscriptions, have series of their own. The rest share the label `*`.
const MOST_LABELS: usize = 2000;

/// A name, what it means, and how to read it. One that ends in `_total` is a counter.
type Family<Read> = (&'static str, &'static str, Read);
type OfTopic = fn(&TopicReport) -> u64;
type OfSubscription = fn(&GroupReport, &SubscriptionReport) -> u64;

const OF_TOPICS: [Family<OfTopic>; 5] = [
    ("released_messages_total", "Messages that have become available to groups.", |own| {
        own.next_sequence.0
    }),
    (
        "expired_messages_total",
        "Unconsumed messages that a maximum age or size has dropped.",
        |own| own.expired,
    ),
    ("scheduled_messages", "Messages that wait for their time.", |own| own.scheduled),
    ("undecided_messages", "Half messages that nobody has decided.", |own| own.undecided),
    ("topic_bytes", "The size of all that the topic keeps.", |own| own.stored_bytes),
];

const OF_SUBSCRIPTIONS: [Family<OfSubscription>; 9] = [
    ("backlog_messages", "Matching messages that are neither finished nor dead.", |_, own| {
        own.backlog
    }),
    ("leased_messages", "Messages that consumers hold.", |_, own| own.leased),
    ("retrying_messages", "Messages that wait for a retry.", |_, own| own.retrying),
    ("dead_letters", "Messages that have run out of retries.", |_, own| own.dead),
    ("held_keys", "Order keys that a dead letter holds up.", |_, own| own.held_keys),
    ("acked_messages_total", "Messages that were handled.", |_, own| own.acked),
    ("discarded_messages_total", "Messages that were not wanted.", |_, own| own.discarded),
    ("consumers", "Members that are connected.", |_, own| own.members.len() as u64),
    (
        "filter_conflicts",
        "Members that get nothing, since their filter is not the group's.",
        |_, own| conflicts_in(own),
    ),
];

/// It is open, so it gives no cause: a path or an error of the disk's is not for strangers.
pub(super) async fn health(State(front): State<Arc<Front>>) -> (StatusCode, &'static str) {
    match overview::vitals(&front.station).await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(error) => {
            tracing::error!("unhealthy: {}", error.message());
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the engine has stopped or its disk has hung; see the log\n",
            )
        }
    }
}

pub(super) async fn metrics(
    State(front): State<Arc<Front>>,
    head: Parts,
) -> Result<Response, Problem> {
    let (overview, mut page) = (Overview::take(&front.asker(&head)?).await?, Page(String::new()));
    page.of_queues(&overview);
    page.of_server(&overview, &front.station);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], page.0).into_response())
}

struct Page(String);

impl Page {
    fn of_queues(&mut self, overview: &Overview) {
        let topics = gather(
            overview.topics.iter().map(|own| (format!("topic=\"{}\"", own.name), own)),
            "topic=\"*\"",
        );
        for (name, meaning, read) in OF_TOPICS {
            self.family(
                name,
                meaning,
                topics
                    .iter()
                    .map(|(labels, all)| (labels, all.iter().map(|own| read(own)).sum::<u64>())),
            );
        }
        // Each broadcast member has a group of its own, with a name that never comes again.
        let labelled = overview.subscriptions().map(|pair @ (group, own)| {
            (
                format!(
                    "topic=\"{}\",group=\"{}\"",
                    own.topic,
                    group.broadcast_of.as_ref().unwrap_or(&group.name)
                ),
                pair,
            )
        });
        let subscriptions = gather(labelled, "topic=\"*\",group=\"*\"");
        for (name, meaning, read) in OF_SUBSCRIPTIONS {
            let sum = |all: &Vec<(&GroupReport, &SubscriptionReport)>| {
                all.iter().map(|(group, own)| read(group, own)).sum::<u64>()
            };
            self.family(
                name,
                meaning,
                subscriptions.iter().map(|(labels, all)| (labels, sum(all))),
            );
        }
        let pauses = subscriptions
            .iter()
            .map(|(labels, all)| (labels, u8::from(all.iter().any(|(group, _)| group.paused))));
        self.family("paused", "1 if the group is paused.", pauses);
        let ages = subscriptions.iter().map(|(labels, all)| {
            (
                labels,
                all.iter()
                    .map(|(_, own)| own.waited(overview.at))
                    .max()
                    .unwrap_or_default()
                    .as_secs_f64(),
            )
        });
        self.family(
            "oldest_message_age_seconds",
            "How long the oldest unfinished message has waited, if there is a backlog.",
            ages,
        );
    }

    fn of_server(&mut self, Overview { vitals, .. }: &Overview, station: &Station) {
        for (name, meaning, value) in [
            ("disk_free_bytes", "About how much more the disk could store.", vitals.free_bytes),
            ("disk_used_bytes", "About how much the data directory holds.", vitals.stored_bytes),
            ("disk_low", "1 if the disk will soon be full.", vitals.is_low.into()),
            ("disk_full", "1 if sends are refused for want of space.", vitals.is_full.into()),
            (
                "in_flight_bytes",
                "Memory that large requests and answers hold.",
                station.budget.used() as u64,
            ),
        ] {
            self.family(name, meaning, [("", value)]);
        }
        let counts = ["native", "remoting", "http"].into_iter().zip(&station.connections);
        let counts = counts
            .map(|(name, count)| (format!("protocol=\"{name}\""), count.load(Ordering::Relaxed)));
        self.family("connections", "Open connections. Those of gRPC count as http.", counts);
        self.histogram(
            "sync_duration_seconds",
            "How long each write and sync of the log took.",
            &vitals.syncs,
        );
        self.histogram(
            "timer_lateness_seconds",
            "How long after its due time each delayed message was released.",
            &vitals.timer_lateness,
        );
    }

    fn family(
        &mut self,
        name: &str,
        meaning: &str,
        series: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.heading(name, meaning, if name.ends_with("_total") { "counter" } else { "gauge" });
        series
            .into_iter()
            .for_each(|(labels, value)| self.sample(name, &labels.to_string(), value));
    }

    fn histogram(&mut self, name: &str, meaning: &str, durations: &Durations) {
        self.heading(name, meaning, "histogram");
        let (bounds, mut count) =
            (Durations::BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]), 0);
        for (bound, own) in bounds.zip(durations.counts) {
            count += own;
            self.sample(&format!("{name}_bucket"), &format!("le=\"{bound}\""), count);
        }
        self.sample(&format!("{name}_sum"), "", durations.sum.as_secs_f64());
        self.sample(&format!("{name}_count"), "", count);
    }

    fn heading(&mut self, name: &str, meaning: &str, kind: &str) {
        let _ = writeln!(self.0, "# HELP yizhan_{name} {meaning}\n# TYPE yizhan_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        let _ = writeln!(self.0, "yizhan_{name}{labels} {value}");
    }
}

fn gather<T>(labelled: impl Iterator<Item = (String, T)>, rest: &str) -> BTreeMap<String, Vec<T>> {
    let mut all = BTreeMap::<String, Vec<T>>::new();
    for (labels, item) in labelled {
        let has_own = all.len() < MOST_LABELS || all.contains_key(&labels);
        all.entry(if has_own { labels } else { rest.into() }).or_default().push(item);
    }
    all
}
