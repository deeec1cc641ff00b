//! The JSON of EZVIZ's pull API, and how its messages and ours stand for each other.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use yizhan_core::{Envelope, Error, Message, MessageId, Result, Timestamp};

/// What a reply's `code` can be.
#[expect(missing_docs, reason = "their names say it")]
pub mod code {
    pub const OK: &str = "200";
    pub const BAD_PARAMETER: &str = "10001";
    pub const BAD_TOKEN: &str = "10002";
    pub const UNKNOWN_KEY: &str = "10017";
    pub const TOO_OFTEN: &str = "10029";
    pub const WRONG_SECRET: &str = "10030";
    pub const NO_RIGHT: &str = "10031";
    pub const SERVER_FAULT: &str = "50000";
    pub const UNKNOWN_CONSUMER: &str = "70101";
}

/// The header that marks a body which is not text. The platform itself has none such.
const ENCODING: &str = "bodyEncoding";

/// Every reply.
#[derive(Serialize, Deserialize)]
pub struct Reply<T> {
    /// One of [`code`].
    pub code: String,
    /// For a person.
    #[serde(default)]
    pub msg: String,
    /// What was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<T>,
}

/// What `token/get` gives.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// It goes with every other call.
    pub access_token: String,
    /// In milliseconds since the Unix epoch.
    pub expire_time: u64,
}

/// What making a consumer gives.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    /// It goes with each read and commit.
    pub consumer_id: String,
}

/// A message.
#[derive(Serialize, Deserialize)]
pub struct Event {
    header: BTreeMap<String, Value>,
    body: Option<Box<RawValue>>,
}

impl Event {
    /// A body that is a JSON object or array stands as it is, and any other is a string.
    pub fn of(message: &Envelope, stored_at: Timestamp) -> Self {
        let number = |name| message.property(name).and_then(|text| text.parse::<i64>().ok());
        let mut header = BTreeMap::from_iter(
            message.properties().map(|(name, value)| (name.into(), json!(value))),
        );
        let text = message.text().ok();
        header.remove(ENCODING);
        header.extend(text.is_none().then(|| (ENCODING.into(), json!("base64"))));
        header.extend(
            [
                ("messageId", json!(message.id())),
                ("type", json!(message.tag().unwrap_or_default())),
                ("deviceId", json!(message.property("deviceId").unwrap_or_default())),
                ("channelNo", json!(number("channelNo").unwrap_or(0))),
                (
                    "messageTime",
                    json!(number("messageTime").unwrap_or((stored_at.as_micros() / 1000) as i64)),
                ),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        let is_structure = |text: &&str| text.starts_with(['{', '[']) && text.ends_with(['}', ']']);
        let body = text
            .filter(is_structure)
            .and_then(|text| RawValue::from_string(text.into()).ok())
            .or_else(|| {
                let text =
                    text.map_or_else(|| BASE64_STANDARD.encode(message.body()), String::from);
                serde_json::value::to_raw_value(&text).ok()
            });
        Self { header, body }
    }

    /// The message, with its `messageId` as its de-duplication key, and as its id if that can be one.
    pub fn into_message(mut self) -> Result<(Option<MessageId>, Message)> {
        // The bytes 0x01 and 0x02 can't be in a property, and one event must not stop all the rest.
        let as_text = |value: Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.replace(['\u{1}', '\u{2}'], "\u{fffd}"),
            other => other.to_string(),
        };
        let mut take = |name| self.header.remove(name).map(as_text).filter(|text| !text.is_empty());
        let (id, tag, encoding) = (take("messageId"), take("type"), take(ENCODING));
        let raw = self.body.as_ref().map_or("", |body| body.get());
        let text = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.into());
        let mut message = match encoding.as_deref() {
            Some("base64") => Message::new(
                BASE64_STANDARD.decode(text).map_err(|cause| Error::invalid(cause.to_string()))?,
            ),
            _ => Message::text(text),
        };
        for (name, value) in self.header {
            let name = if Message::is_reserved(&name) { format!("ezviz.{name}") } else { name };
            let value = as_text(value);
            if !value.is_empty() && !name.is_empty() {
                message = message.property(as_text(name.into()), value);
            }
        }
        message = id.iter().fold(message.tag(tag.unwrap_or_default()), Message::dedup_key);
        Ok((id.and_then(|id| id.parse().ok()), message))
    }
}
