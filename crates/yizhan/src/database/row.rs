//! A row of the outbox, and the message that it stands for.

use indexmap::IndexMap;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use yizhan_core::{ClientName, Error, Message, MessageId, Result, Timestamp, TopicName, limits};

use super::Database;

/// A time before this, which is in 1973, is surely in seconds and not in milliseconds.
pub(super) const EARLIEST_MS: i64 = 100_000_000_000;

/// The lines of order keys start here. A row with no key is a line of its own, named by its id.
pub(super) const KEYED_LINES: i64 = 1 << 62;

/// What is selected, before the body's size and the body.
pub(super) const COLUMNS: &str = "id, hold, created_at_ms, deliver_at_ms, message_id, topic, tag, \
                                  message_keys, properties, order_key, dedup_key, sender, cancels, error";

pub(super) struct Row {
    pub id: i64,
    /// The rows of a line are sent in order. A row that waits has its line in the column `hold`.
    pub line: i64,
    pub created_at_ms: i64,
    /// Why it was last rejected.
    pub error: Option<String>,
    /// At least the size of its message.
    pub size: usize,
    /// Whether its body was too large to come with the rest, and has yet to be read.
    pub lacks_body: bool,
    pub parcel: Result<Parcel>,
}

pub(super) struct Parcel {
    pub topic: TopicName,
    pub sender: Option<ClientName>,
    pub id: MessageId,
    pub message: Message,
    /// If there is one, the row asks for that message to be cancelled, and nothing is sent.
    pub cancels: Option<MessageId>,
}

/// A row's values, none of which has been checked.
struct Values<'a> {
    deliver_at_ms: Option<i64>,
    texts: [Option<&'a [u8]>; 10],
    body_size: usize,
    body: Option<&'a [u8]>,
}

impl Row {
    pub fn read<DB: Database>(row: &DB::Row, earlier: Option<&Self>) -> sqlx::Result<Self> {
        let integer = |column| DB::integer(row, column).map(Option::unwrap_or_default);
        let (id, hold, created_at_ms) = (integer(0)?, integer(1)?, integer(2)?);
        let mut texts = [None; 10];
        for (text, column) in texts.iter_mut().zip(4..) {
            *text = DB::bytes(row, column)?.filter(|text| !text.is_empty());
        }
        let (body_size, body) = (integer(14)? as usize, DB::bytes(row, 15)?);
        let [_, topic, _, _, _, order_key, _, _, cancels, error] = texts;
        let line = match order_key.filter(|_| cancels.is_none()) {
            _ if hold > 0 => hold,
            Some(key) => {
                let hash = xxh3_64_with_seed(key, xxh3_64_with_seed(topic.unwrap_or_default(), 0));
                KEYED_LINES | (hash >> 2) as i64
            }
            None => id.clamp(1, KEYED_LINES - 1),
        };
        let values = Values { deliver_at_ms: DB::integer(row, 3)?, texts, body_size, body };
        let parcel = values.parcel(earlier.and_then(|row| row.parcel.as_ref().ok()));
        let size =
            256 + body_size + 2 * texts.iter().flatten().map(|text| text.len()).sum::<usize>();
        Ok(Self {
            id,
            line,
            created_at_ms,
            error: error.map(|error| String::from_utf8_lossy(error).into()),
            size: if parcel.is_ok() { size } else { 0 },
            lacks_body: body.is_none() && parcel.is_ok(),
            parcel,
        })
    }

    pub fn add_body(&mut self, body: &[u8]) {
        self.lacks_body = false;
        if let Ok(Parcel { message, .. }) = &mut self.parcel {
            *message = std::mem::take(message).body(body.to_vec());
            if let Err(refusal) = message.check() {
                self.parcel = Err(refusal);
            }
        }
    }
}

impl Values<'_> {
    /// Most rows have the topic of the one before, and share its copy of the name.
    fn parcel(&self, earlier: Option<&Parcel>) -> Result<Parcel> {
        if self.body_size > 2 * limits::BODY.max + 2 {
            return Err(limits::BODY.refusal(self.body_size));
        }
        let not_text = |_| Error::invalid("a column other than the body is not UTF-8");
        let [id, topic, tag, keys, properties, order_key, dedup_key, sender, cancels, _] =
            self.texts.map(|text| text.map(str::from_utf8).transpose().map_err(not_text));
        let (id, topic) = (id?.unwrap_or_default(), topic?.unwrap_or_default());

        let message = Message::new(self.body.unwrap_or_default().to_vec());
        let message = message.tag(tag?.unwrap_or_default()).dedup_key(dedup_key?.unwrap_or(id));
        let message = order_key?.into_iter().fold(message, Message::order_key);
        let message = match keys? {
            Some(list) if list.starts_with('[') => {
                let keys: Vec<&RawValue> = json("message_keys", "an array", list)?;
                keys.into_iter().filter_map(as_text).fold(message, Message::key)
            }
            key => key.into_iter().fold(message, Message::key),
        };
        let properties = properties?.map(|object| json("properties", "an object", object));
        let properties: IndexMap<String, &RawValue> = properties.transpose()?.unwrap_or_default();
        let properties =
            properties.into_iter().filter_map(|(name, value)| Some((name, as_text(value)?)));
        let message =
            properties.fold(message, |message, (name, value)| message.property(name, value));
        let message = match self.deliver_at_ms {
            None | Some(0) => message,
            Some(ms @ EARLIEST_MS..) => {
                message.at(Timestamp::from_micros((ms as u64).saturating_mul(1000)))
            }
            Some(_) => {
                let advice = "write milliseconds since 1970, not seconds or a delay";
                return Err(Error::invalid(format!("deliver_at_ms is before 1973; {advice}")));
            }
        };
        let (id, sender) = (id.parse()?, sender?.map(str::parse).transpose()?);
        message.check()?;
        let same = earlier.map(|parcel| &parcel.topic).filter(|same| same.as_str() == topic);
        let topic = same.cloned().map_or_else(|| topic.parse(), Ok)?;
        Ok(Parcel { topic, sender, id, message, cancels: cancels?.map(str::parse).transpose()? })
    }
}

fn json<'a, T: serde::Deserialize<'a>>(column: &str, shape: &str, text: &'a str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|cause| Error::invalid(format!("{column} is not {shape} in JSON: {cause}")))
}

/// A number stays as it is written, so that an amount loses no digit.
fn as_text(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}
