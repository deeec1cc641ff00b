//! The JSON of EZVIZ's pull API, and how its messages and ours stand for each other.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use yizhan_core::{Envelope, Error, Message, MessageId, Result, Timestamp, limits};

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
                    json!(number("messageTime").unwrap_or(stored_at.as_millis() as i64)),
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
    /// One that can't be a message has all its JSON as the body, so that it does not stop the rest.
    pub fn into_message(self) -> Result<(Option<MessageId>, Message)> {
        let id = self.header.get("messageId").map(as_text).filter(|id| !id.is_empty());
        let converted = self.convert().map(|own| id.iter().fold(own, Message::dedup_key));
        let message = converted.and_then(|own| own.check().map(|()| own)).or_else(|error| {
            let whole = Message::json(&self)?.property("ezviz.error", error.message());
            Ok::<_, Error>(
                id.iter().filter(|id| id.len() <= limits::KEY.max).fold(whole, Message::dedup_key),
            )
        })?;
        Ok((id.and_then(|id| id.parse().ok()), message))
    }

    fn convert(&self) -> Result<Message> {
        let field = |name| self.header.get(name).map(as_text).unwrap_or_default();
        let raw = self.body.as_ref().map_or("", |body| body.get());
        let text = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.into());
        let message = match field(ENCODING).as_str() {
            "base64" => Message::new(
                BASE64_STANDARD.decode(text).map_err(|cause| Error::invalid(cause.to_string()))?,
            ),
            _ => Message::text(text),
        };
        let others = self
            .header
            .iter()
            .filter(|(name, _)| !["messageId", "type", ENCODING].contains(&name.as_str()));
        let others = others
            .map(|(name, value)| (name, as_text(value)))
            .filter(|(_, value)| !value.is_empty());
        Ok(others.fold(message.tag(field("type")), |message, (name, value)| {
            message.property(name, value)
        }))
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_cannot_be_a_message_is_kept_whole() {
        let text = r#"{"header":{"KEYS":"reserved","messageId":7},"body":{"a":1}}"#;
        let (id, message) = serde_json::from_str::<Event>(text).unwrap().into_message().unwrap();
        let kept = message.into_envelope(id.unwrap()).unwrap();
        assert_eq!((kept.text().unwrap(), kept.dedup_key()), (text, Some("7")));
        assert!(kept.property("ezviz.error").unwrap().contains("RocketMQ reserves"));
    }
}
