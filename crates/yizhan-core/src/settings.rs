//! The settings of groups and topics.

use std::{num::NonZeroU32, time::Duration};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Ladder, Result, RetryPolicy, limits};

/// A group's settings, which apply to all its topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GroupSettings {
    /// The rule for failed messages.
    #[n(0)]
    #[serde(flatten)]
    pub retry: RetryPolicy,
    /// What orders the messages that have no order key.
    #[n(1)]
    pub order: OrderBy,
    /// What a dead letter does to its order key.
    #[n(2)]
    pub on_dead: OnDead,
    /// The most deliveries a second, for all members together.
    #[n(3)]
    pub rate: Option<NonZeroU32>,
    /// Once it has had no member for this long, its backlog is dropped until one comes.
    #[n(4)]
    #[serde(rename = "idle_expiry_ms", serialize_with = "as_millis")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<u64>"))]
    pub idle_expiry: Option<Duration>,
}

/// What a group takes as the order key of a message that has none. One that has is always ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
pub enum OrderBy {
    /// Nothing, so such messages are handled side by side.
    #[default]
    #[n(0)]
    Key,
    /// The queue that it is in.
    #[n(1)]
    Queue,
    /// Its topic, so such messages are handled one at a time.
    #[n(2)]
    Topic,
    /// Its topic, and that stands in for the keys of the others too, so all go one at a time.
    #[n(3)]
    Sequential,
}

/// What becomes of an order key when its message becomes a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cbor(index_only)]
#[serde(rename_all = "lowercase")]
pub enum OnDead {
    /// Its later messages wait until a person redrives or drops the dead letter.
    #[default]
    #[n(0)]
    Hold,
    /// Its later messages go on.
    #[n(1)]
    Skip,
}

/// Settings to change in a group. Those left as `None` stay as they are.
///
/// It may gain fields, so end a literal with `..Default::default()`.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct GroupChange {
    /// The waits between attempts.
    #[n(0)]
    pub ladder: Option<Ladder>,
    /// Retries after the first delivery.
    #[n(1)]
    pub max_retries: Option<u32>,
    /// What orders the messages that have no order key.
    #[n(2)]
    pub order: Option<OrderBy>,
    /// What a dead letter does to its order key.
    #[n(3)]
    pub on_dead: Option<OnDead>,
    /// The most deliveries a second, or 0 for no limit.
    #[n(4)]
    pub rate: Option<u32>,
    /// How long it may be without a member before its backlog is dropped, or zero for ever.
    #[n(5)]
    pub idle_expiry: Option<Duration>,
}

impl GroupChange {
    /// These settings, and those of `other` that they leave as they are.
    #[must_use]
    #[doc(hidden)]
    pub fn or(self, other: &Self) -> Self {
        Self {
            ladder: self.ladder.or_else(|| other.ladder.clone()),
            max_retries: self.max_retries.or(other.max_retries),
            order: self.order.or(other.order),
            on_dead: self.on_dead.or(other.on_dead),
            rate: self.rate.or(other.rate),
            idle_expiry: self.idle_expiry.or(other.idle_expiry),
        }
    }

    /// Refuses a setting that is past its limit.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        limits::check_delay("the idle expiry", self.idle_expiry.unwrap_or_default())
    }
}

impl GroupSettings {
    /// These settings after a change.
    #[must_use]
    #[doc(hidden)]
    pub fn changed(self, change: &GroupChange) -> Self {
        Self {
            retry: RetryPolicy {
                ladder: change.ladder.clone().unwrap_or(self.retry.ladder),
                max_retries: change.max_retries.unwrap_or(self.retry.max_retries),
            },
            order: change.order.unwrap_or(self.order),
            on_dead: change.on_dead.unwrap_or(self.on_dead),
            rate: change.rate.map_or(self.rate, NonZeroU32::new),
            idle_expiry: change.idle_expiry.map_or(self.idle_expiry, unless_zero),
        }
    }
}

/// Settings to change in a topic. Those left as `None` stay as they are.
///
/// It may gain fields, so end a literal with `..Default::default()`.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct TopicChange {
    /// How many queues it has. A new topic has 8, and the number can only grow.
    #[n(0)]
    pub queues: Option<u16>,
    /// How long a de-duplication key is remembered. A new topic has 10 min.
    #[n(1)]
    pub dedup_window: Option<Duration>,
    /// The age at which a message is dropped, consumed or not, or zero for none.
    #[n(2)]
    pub max_age: Option<Duration>,
    /// The bytes past which the oldest messages are dropped, consumed or not, or 0 for no limit.
    #[n(3)]
    pub max_bytes: Option<u64>,
    /// The bytes past which sends are refused, or 0 for no limit.
    #[n(4)]
    pub quota: Option<u64>,
    /// Whether it is a product's own queue, which no custom wiring file can consume or change.
    #[n(5)]
    #[doc(hidden)]
    pub standard: Option<bool>,
}

impl TopicChange {
    /// Few read the traces that RocketMQ's clients send, so their topic keeps only the latest.
    #[doc(hidden)]
    pub fn for_traces() -> Self {
        Self {
            max_age: Some(Duration::from_secs(72 * 3600)),
            max_bytes: Some(64 << 20),
            ..Self::default()
        }
    }

    /// Refuses a setting that is past its limit.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        limits::QUEUES.check(self.queues.unwrap_or(0).into())?;
        limits::check_delay("the de-duplication window", self.dedup_window.unwrap_or_default())?;
        limits::check_delay("the maximum age", self.max_age.unwrap_or_default())
    }
}

/// The limits that a person has put on what a topic keeps. A new topic has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Retention {
    /// The age at which a message is dropped, consumed or not.
    #[n(0)]
    #[serde(rename = "max_age_ms", serialize_with = "as_millis")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<u64>"))]
    pub max_age: Option<Duration>,
    /// The bytes past which the oldest messages are dropped, consumed or not.
    #[n(1)]
    pub max_bytes: Option<u64>,
    /// The bytes past which sends are refused. Consumed messages make way first.
    #[n(2)]
    pub quota: Option<u64>,
}

impl Retention {
    /// These limits after a change.
    #[must_use]
    #[doc(hidden)]
    pub fn changed(self, change: &TopicChange) -> Self {
        Self {
            max_age: change.max_age.map_or(self.max_age, unless_zero),
            max_bytes: change.max_bytes.map_or(self.max_bytes, unless_zero),
            quota: change.quota.map_or(self.quota, unless_zero),
        }
    }
}

fn unless_zero<T: Default + PartialEq>(limit: T) -> Option<T> {
    (limit != T::default()).then_some(limit)
}

fn as_millis<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_millis() as u64).serialize(serializer)
}
