//! Messages in JSON, as the command line and HTTP both read and write them.
//! A damaged one has only what the broker knows without reading it.

use std::{collections::BTreeMap, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::value::RawValue;

use crate::{
    ClientName, Envelope, Error, Failure, GroupName, Message, MessageId, Result, Sequence,
    Timestamp, TopicName, limits,
    listed::{Explanation, StoredMessage, UnreleasedMessage},
    operation::{GroupState, GroupStory, Past, Stage},
};

/// A message to send.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a message, as an object")]
pub struct Outgoing {
    /// The body, if it is text. Give either this or `body_base64`.
    body: Option<String>,
    /// The body, if it is any bytes.
    body_base64: Option<String>,
    /// What groups filter on.
    tag: Option<String>,
    /// Business keys, such as an order number, to find it by.
    #[serde(default, deserialize_with = "small")]
    keys: Option<Vec<String>>,
    /// Each group handles the messages that have the same one in order.
    order_key: Option<String>,
    /// If the topic has lately stored a message with the same one, this is not stored.
    dedup_key: Option<String>,
    /// How long it waits before any group gets it.
    delay_ms: Option<u64>,
    /// When it is released, in place of `delay_ms`.
    at: Option<Timestamp>,
    /// Texts by name.
    #[serde(default, deserialize_with = "small")]
    properties: Option<BTreeMap<String, String>>,
}

/// A list of tiny items takes many times its size in memory, so one that can't fit is not read.
fn small<'de, D: Deserializer<'de>, T: Deserialize<'de>>(source: D) -> Result<T, D::Error> {
    let text = <&RawValue>::deserialize(source)?.get();
    // An escape takes up to six bytes for one.
    if text.len() > 8 * limits::METADATA.max {
        return Err(D::Error::custom(limits::METADATA.refusal(text.len()).message()));
    }
    serde_json::from_str(text).map_err(D::Error::custom)
}

/// What a sender put in a message.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
struct Content<'a> {
    id: MessageId,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    /// The body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    order_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dedup_key: Option<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
}

/// A message that has been leased.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Delivered<'a> {
    #[serde(flatten)]
    content: Content<'a>,
    topic: &'a str,
    stored_at: Timestamp,
    /// Which attempt this is, from 1.
    attempt: u32,
    /// Whether a consumer may have seen it before.
    resend: bool,
}

/// A message as it lies in a topic, or a dead letter.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Stored<'a> {
    #[serde(flatten)]
    content: Option<Content<'a>>,
    topic: &'a TopicName,
    stored_at: Timestamp,
    sequence: Sequence,
    queue: u16,
    damaged: bool,
    attempt: u32,
    failures: &'a [Failure],
}

/// A message that waits for its time, or for its transaction.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Unreleased<'a> {
    #[serde(flatten)]
    content: Option<Content<'a>>,
    topic: &'a TopicName,
    stored_at: Timestamp,
    due: Option<Timestamp>,
    producer_group: Option<&'a GroupName>,
    checks: u32,
}

/// A message, and what has become of it.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Explained<'a> {
    #[serde(flatten)]
    content: Option<Content<'a>>,
    topic: &'a TopicName,
    sender: Option<&'a ClientName>,
    stored_at: Option<Timestamp>,
    #[serde(flatten)]
    stage: &'a Stage,
    groups: Vec<InGroup<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
struct InGroup<'a> {
    #[serde(flatten)]
    story: &'a GroupStory,
    /// The message of its order key that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    behind_id: Option<MessageId>,
}

impl TryFrom<Outgoing> for Message {
    type Error = Error;

    fn try_from(own: Outgoing) -> Result<Self> {
        let mut message = match (own.body, own.body_base64) {
            (Some(text), None) => Self::text(text),
            (None, Some(encoded)) => Self::new(
                BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|cause| Error::invalid(format!("body_base64: {cause}")))?,
            ),
            _ => return Err(Error::invalid("give the message either a body or a body_base64")),
        };
        message = match (own.delay_ms, own.at) {
            (Some(_), Some(_)) => return Err(Error::invalid("give only one of delay_ms and at")),
            (Some(ms), _) => message.delay(Duration::from_millis(ms)),
            (_, Some(time)) => message.at(time),
            _ => message,
        };
        message = own.tag.into_iter().fold(message, Self::tag);
        message = own.keys.into_iter().flatten().fold(message, Self::key);
        message = own.order_key.into_iter().fold(message, Self::order_key);
        message = own.dedup_key.into_iter().fold(message, Self::dedup_key);
        let properties = own.properties.into_iter().flatten();
        Ok(properties.fold(message, |message, (name, value)| message.property(name, value)))
    }
}

impl<'a> Content<'a> {
    fn of(message: &'a Envelope) -> Self {
        let body = str::from_utf8(message.body()).ok();
        Self {
            id: message.id(),
            body,
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(message.body())),
            tag: message.tag(),
            keys: message.keys().collect(),
            order_key: message.order_key(),
            dedup_key: message.dedup_key(),
            properties: message.properties().collect(),
        }
    }
}

impl<'a> Delivered<'a> {
    /// Puts a message together with what its lease says of it.
    pub fn new(
        message: &'a Envelope,
        topic: &'a str,
        Past { stored_at, attempt, resend }: Past,
    ) -> Self {
        Self { content: Content::of(message), topic, stored_at, attempt, resend }
    }
}

impl<'a> From<&'a StoredMessage> for Stored<'a> {
    fn from(stored: &'a StoredMessage) -> Self {
        Self {
            content: stored.message.as_ref().map(Content::of),
            topic: &stored.position.topic,
            stored_at: stored.stored_at,
            sequence: stored.position.sequence,
            queue: stored.queue,
            damaged: stored.message.is_none(),
            attempt: stored.failures.last().map_or(0, |failure| failure.attempt),
            failures: &stored.failures,
        }
    }
}

impl<'a> From<&'a UnreleasedMessage> for Unreleased<'a> {
    fn from(waiting: &'a UnreleasedMessage) -> Self {
        Self {
            content: waiting.message.as_ref().map(Content::of),
            topic: &waiting.topic,
            stored_at: waiting.stored_at,
            due: waiting.due,
            producer_group: waiting.producers.as_ref(),
            checks: waiting.checks,
        }
    }
}

impl<'a> From<&'a Explanation> for Explained<'a> {
    fn from(Explanation { message, story, ahead }: &'a Explanation) -> Self {
        let in_group = |story: &'a GroupStory| match &story.state {
            GroupState::Behind { sequence } => {
                InGroup { story, behind_id: ahead.get(sequence).copied() }
            }
            _ => InGroup { story, behind_id: None },
        };
        Self {
            content: message.as_ref().map(Content::of),
            topic: &story.topic,
            sender: story.sender.as_ref(),
            stored_at: story.stored_at,
            stage: &story.stage,
            groups: story.groups.iter().map(in_group).collect(),
        }
    }
}
