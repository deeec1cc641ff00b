//! Our own API. `docs/http.md` describes it.

mod groups;
mod keys;
mod listing;
mod messages;
mod status;
mod topics;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use yizhan_core::{Error, ErrorKind, Filter, GroupName, Result, TopicName, operation::Reply};

use super::api::Api;

pub(super) fn api() -> Api {
    Api::new()
        .call(
            "POST /v1/topics/{topic}/messages",
            "Send messages, each of which is stored or refused by itself",
            messages::send,
        )
        .call(
            "POST /v1/groups/{group}/receive",
            "Lease messages, and wait for the first",
            messages::receive,
        )
        .call("POST /v1/groups/{group}/settle", "End or extend leases", messages::settle)
        .call(
            "GET /v1/explain",
            "Tell what has become of the latest 100 messages that have an id or a key",
            listing::explain,
        )
        .call("GET /v1/status", "Tell what needs attention, and the totals", status::status)
        .call(
            "GET /v1/topics/{topic}/count",
            "Count the messages that a group would come to from a place on",
            groups::count,
        )
        .call(
            "GET /v1/groups/{group}/dead/errors",
            "Count some thousands of a group's dead letters by their last error",
            listing::errors,
        )
        .call("GET /v1/topics", "List the topics", listing::topics)
        .call("GET /v1/topics/{topic}", "Show a topic", topics::show)
        .call(
            "PUT /v1/topics/{topic}",
            "Make a topic if it is missing, and change the settings that are given",
            topics::set,
        )
        .call(
            "DELETE /v1/topics/{topic}",
            "Remove a topic with its messages and dead letters",
            topics::delete,
        )
        .call(
            "POST /v1/topics/{topic}/purge",
            "Drop a topic's messages, but for the dead and the undecided",
            topics::purge,
        )
        .call(
            "GET /v1/topics/{topic}/messages",
            "Read a topic's messages without consuming them",
            listing::peek,
        )
        .call(
            "GET /v1/topics/{topic}/scheduled",
            "List a topic's delayed messages, soonest first",
            listing::scheduled,
        )
        .call(
            "POST /v1/topics/{topic}/cancel",
            "Withdraw messages that are not yet released",
            topics::cancel,
        )
        .call(
            "POST /v1/topics/{topic}/reschedule",
            "Give messages that are not yet released another time",
            topics::reschedule,
        )
        .call(
            "GET /v1/transactions",
            "List the undecided half messages, oldest first",
            listing::undecided,
        )
        .call(
            "POST /v1/topics/{topic}/decide",
            "Commit a half message, or roll it back",
            topics::decide,
        )
        .call("GET /v1/groups", "List the groups", listing::groups)
        .call("GET /v1/groups/{group}", "Show a group", groups::show)
        .call(
            "PUT /v1/groups/{group}",
            "Make a group if it is missing, and change the settings that are given",
            groups::set,
        )
        .call(
            "DELETE /v1/groups/{group}",
            "Remove a group with its progress and dead letters",
            groups::delete,
        )
        .call(
            "PUT /v1/groups/{group}/topics/{topic}",
            "Subscribe a group to a topic, or change its filter",
            groups::subscribe,
        )
        .call("POST /v1/groups/{group}/pause", "Stop a group's deliveries", groups::pause)
        .call("POST /v1/groups/{group}/resume", "Let a group's deliveries go on", groups::resume)
        .call(
            "POST /v1/groups/{group}/rewind",
            "Move a group back to replay messages, or ahead to skip them",
            groups::rewind,
        )
        .call("GET /v1/groups/{group}/dead", "List a group's dead letters", listing::dead)
        .call(
            "POST /v1/groups/{group}/dead/redrive",
            "Deliver dead letters again, with all their retries",
            groups::redrive,
        )
        .call(
            "POST /v1/groups/{group}/dead/drop",
            "Give dead letters up for good",
            groups::drop_dead,
        )
        .call("GET /v1/keys", "List the access keys", keys::list)
        .call("POST /v1/keys", "Make an access key, and show its secret once", keys::create)
        .call("DELETE /v1/keys/{name}", "Revoke an access key", keys::revoke)
        .call(
            "POST /v1/tokens",
            "Exchange a key and its secret for a token of 12 hours",
            keys::token,
        )
}

#[derive(Deserialize, JsonSchema)]
struct OfTopic {
    topic: TopicName,
}

#[derive(Deserialize, JsonSchema)]
struct OfGroup {
    group: GroupName,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResultsOf{T}")]
struct Results<T> {
    /// One for each item of the request, in its order.
    results: Vec<Outcome<T>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OutcomeOf{T}")]
#[serde(untagged)]
enum Outcome<T> {
    Done(T),
    Refused { error: String, kind: ErrorKind },
}

impl<T> FromIterator<Result<T>> for Results<T> {
    fn from_iter<I: IntoIterator<Item = Result<T>>>(results: I) -> Self {
        let refused =
            |error: Error| Outcome::Refused { error: error.to_string(), kind: error.kind() };
        Self {
            results: results
                .into_iter()
                .map(|own| own.map_or_else(refused, Outcome::Done))
                .collect(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Counted {
    /// Of messages.
    count: u64,
}

impl Counted {
    fn from(reply: Reply) -> Result<Self> {
        if let Reply::Changed(count) = reply {
            Ok(Self { count })
        } else {
            Err(Reply::unexpected())
        }
    }
}

fn filter_of(tags: Option<String>, sql: Option<String>) -> Result<Option<Filter>> {
    let is_sql = sql.is_some();
    if is_sql && tags.is_some() {
        return Err(Error::invalid("give only one of filter and sql"));
    }
    tags.or(sql).map(|text| Filter::of(&text, is_sql)).transpose()
}
