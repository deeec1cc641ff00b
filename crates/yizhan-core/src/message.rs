//! A message as its sender builds it, and the rules for what it may carry.

use std::time::Duration;

use bytes::Bytes;

use crate::{Envelope, Error, MessageId, Result, Timestamp, envelope, limits};

/// Property names that RocketMQ's clients and brokers give a meaning of their own.
const RESERVED_PROPERTIES: [&str; 50] = [
    "1ST_POP_TIME",
    "ARRIVE_TIME",
    "BORN_TIMESTAMP",
    "BUYER_ID",
    "CLUSTER",
    "CONSUME_START_TIME",
    "CORRECTION_FLAG",
    "CORRELATION_ID",
    "DELAY",
    "DUP_INFO",
    "EXTEND_UNIQ_INFO",
    "INNER_MULTI_QUEUE_OFFSET",
    "INSTANCE_ID",
    "KEYS",
    "MAX_OFFSET",
    "MAX_RECONSUME_TIMES",
    "MIN_OFFSET",
    "MQ2_FLAG",
    "MSG_REGION",
    "MSG_TYPE",
    "ORIGIN_MESSAGE_ID",
    "PGROUP",
    "POP_CK",
    "POP_CK_OFFSET",
    "PUSH_REPLY_TIME",
    "REAL_QID",
    "REAL_TOPIC",
    "RECONSUME_TIME",
    "REPLY_TO_CLIENT",
    "RETRY_TOPIC",
    "TAGS",
    "TIMER_DELAY_LEVEL",
    "TIMER_DELAY_MS",
    "TIMER_DELAY_SEC",
    "TIMER_DELIVER_MS",
    "TIMER_DEL_UNIQKEY",
    "TIMER_DEQUEUE_MS",
    "TIMER_ENQUEUE_MS",
    "TIMER_OUT_MS",
    "TIMER_ROLL_TIMES",
    "TRACE_ON",
    "TRANSFER_FLAG",
    "TRAN_MSG",
    "TRAN_PREPARED_QUEUE_OFFSET",
    "TTL",
    "UNIQ_KEY",
    "WAIT",
    "__BORNHOST",
    "__SHARDINGKEY",
    "__STARTDELIVERTIME",
];

/// A message to send: a body, with an optional tag, keys and properties. It can also be
/// delayed, ordered and de-duplicated, in any combination.
///
/// ```
/// # use yizhan_core::Message;
/// let message = Message::text("2 in stock").tag("TagA").key("sku-7").property("site", "杭州");
/// assert!(message.check().is_ok());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Message {
    pub(crate) body: Bytes,
    tag: Option<String>,
    keys: Vec<String>,
    properties: Vec<(String, String)>,
    order_key: Option<String>,
    dedup_key: Option<String>,
    /// A delay or a time, in microseconds.
    due: Option<(Field, String)>,
    notes: Vec<(String, String)>,
}

impl Message {
    /// A message whose body is any bytes.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self::default().body(body)
    }

    /// A message whose body is text.
    pub fn text(body: impl Into<String>) -> Self {
        Self::new(body.into())
    }

    /// A message whose body is `value` as JSON.
    pub fn json<T: serde::Serialize + ?Sized>(value: &T) -> Result<Self> {
        serde_json::to_vec(value)
            .map(Self::new)
            .map_err(|cause| Error::invalid(format!("the body can't be written as JSON: {cause}")))
    }

    /// Replaces the body.
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the tag, which groups filter on. An empty tag is no tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into()).filter(|tag| !tag.is_empty());
        self
    }

    /// Adds a business key, such as an order number.
    pub fn key(mut self, key: impl ToString) -> Self {
        self.keys.push(key.to_string());
        self
    }

    /// Sets a property, replacing any of the same name.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        // Past the limit the message will be refused, and searching would only take ever longer.
        if self.properties.len() <= limits::PROPERTIES.max {
            self.properties.retain(|(existing, _)| *existing != name);
        }
        self.properties.push((name, value.into()));
        self
    }

    /// Orders the message. Each group handles those with the same key one at a time, in order.
    pub fn order_key(mut self, key: impl ToString) -> Self {
        self.order_key = Some(key.to_string());
        self
    }

    /// De-duplicates the message. If the topic has stored one with this key within its window, the
    /// send stores nothing and answers with that one's id.
    pub fn dedup_key(mut self, key: impl ToString) -> Self {
        self.dedup_key = Some(key.to_string());
        self
    }

    /// Releases the message this long after it is stored. Until then it can be cancelled.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.due = Some((Field::Delay, (Timestamp::default() + delay).as_micros().to_string()));
        self
    }

    /// Releases the message at this time by the broker's clock, or at once if that has passed.
    pub fn at(mut self, time: impl Into<Timestamp>) -> Self {
        self.due = Some((Field::Time, time.into().as_micros().to_string()));
        self
    }

    /// Keeps something for the protocol that brought the message, under any name. It counts as
    /// properties do towards their size, and only that protocol's readers see it.
    #[doc(hidden)]
    pub fn note(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.notes.push((name.into(), value.into()));
        self
    }

    /// Whether it has a property of this name.
    pub fn has_property(&self, name: &str) -> bool {
        self.properties.iter().any(|(own, _)| own == name)
    }

    /// Whether it has neither an order key nor a delay.
    #[doc(hidden)]
    pub fn is_plain(&self) -> bool {
        self.order_key.is_none() && self.due.is_none()
    }

    /// Whether RocketMQ gives a property of this name a meaning, so that a message can't have it.
    #[doc(hidden)]
    pub fn is_reserved(name: &str) -> bool {
        RESERVED_PROPERTIES.binary_search(&name).is_ok()
    }

    /// Gives the refusal that sending this message would get, if it breaks a rule or a limit.
    pub fn check(&self) -> Result<()> {
        let mut metadata = MetadataCheck::default();
        self.fields().try_for_each(|(field, text)| metadata.add(field, text))?;
        metadata.finish(self.body.len())
    }

    /// The message as it is once it has been sent under this id.
    #[doc(hidden)]
    pub fn into_envelope(self, id: MessageId) -> Result<Envelope> {
        let mut bytes = Vec::with_capacity(envelope::encoded_size(&self));
        self.check().map(|()| envelope::encode(id, &self, &mut bytes))?;
        Ok(Envelope(bytes.into()))
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (Field, &str)> {
        let tag = self.tag.iter().map(|tag| (Field::Tag, tag.as_str()));
        let keys = self.keys.iter().map(|key| (Field::Key, key.as_str()));
        let properties = self.properties.iter().flat_map(|(name, value)| {
            [(Field::PropertyName, name.as_str()), (Field::PropertyValue, value.as_str())]
        });
        let singles = [(Field::OrderKey, &self.order_key), (Field::DedupKey, &self.dedup_key)];
        let singles =
            singles.into_iter().filter_map(|(field, text)| Some((field, text.as_deref()?)));
        let due = self.due.iter().map(|(field, micros)| (*field, micros.as_str()));
        let notes = self.notes.iter().flat_map(|(name, value)| {
            [(Field::NoteName, name.as_str()), (Field::NoteValue, value.as_str())]
        });
        tag.chain(singles).chain(due).chain(keys).chain(properties).chain(notes)
    }
}

/// The kinds of text that a message carries beside its body. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Tag = 1,
    Key = 2,
    PropertyName = 3,
    PropertyValue = 4,
    OrderKey = 5,
    DedupKey = 6,
    /// Microseconds, in decimal.
    Delay = 7,
    /// Microseconds since the Unix epoch, in decimal.
    Time = 8,
    NoteName = 9,
    NoteValue = 10,
}

impl Field {
    pub(crate) fn from_number(number: u8) -> Option<Self> {
        use Field::*;
        let all = [
            Tag,
            Key,
            PropertyName,
            PropertyValue,
            OrderKey,
            DedupKey,
            Delay,
            Time,
            NoteName,
            NoteValue,
        ];
        all.get(usize::from(number).checked_sub(1)?).copied()
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Tag => "the tag",
            Self::Key => "a key",
            Self::PropertyName | Self::NoteName => "a property's name",
            Self::PropertyValue | Self::NoteValue => "a property's value",
            Self::OrderKey => "the order key",
            Self::DedupKey => "the de-duplication key",
            Self::Delay | Self::Time => "the due time",
        }
    }
}

/// Checks a message one field at a time, so that senders and the broker apply the same rules.
#[derive(Default)]
pub(crate) struct MetadataCheck {
    bytes: usize,
    keys: usize,
    properties: usize,
    /// A bit for each field that has been seen and can't be repeated.
    singles: u8,
}

impl MetadataCheck {
    pub(crate) fn add(&mut self, field: Field, text: &str) -> Result<()> {
        let single = match field {
            Field::Key | Field::PropertyName | Field::PropertyValue => 0,
            Field::NoteName | Field::NoteValue => 0,
            Field::Delay | Field::Time => 1,
            _ => 1 << field as u8,
        };
        let repeated = self.singles & single != 0;
        self.singles |= single;
        self.keys += usize::from(field == Field::Key);
        self.properties += usize::from(field == Field::PropertyName);
        match field {
            Field::OrderKey | Field::DedupKey => limits::KEY.check(text.len())?,
            Field::Delay | Field::Time => {
                let micros = text.parse().ok().filter(|_| text.len() <= 20);
                let micros =
                    micros.ok_or_else(|| Error::invalid("the due time is not a number"))?;
                if field == Field::Delay {
                    limits::check_delay("the delay", Duration::from_micros(micros))?;
                }
            }
            Field::NoteName | Field::NoteValue => self.bytes += text.len() + 1,
            _ => self.bytes += text.len(),
        }
        let problem = if text.bytes().any(|byte| byte == 1 || byte == 2) {
            "contains the byte 0x01 or 0x02, which RocketMQ uses as separators; remove it".into()
        } else if repeated {
            "is given twice".into()
        } else if text.is_empty() && field != Field::PropertyValue {
            "is empty; leave it out".into()
        } else if field == Field::PropertyName && Message::is_reserved(text) {
            format!("is {text}, which RocketMQ reserves; choose another")
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("{} {problem}", field.noun())))
    }

    pub(crate) fn finish(self, body_bytes: usize) -> Result<()> {
        limits::BODY.check(body_bytes)?;
        limits::PROPERTIES.check(self.properties)?;
        // RocketMQ joins the keys with spaces.
        limits::METADATA.check(self.bytes + self.keys.saturating_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserved_names_are_sorted_for_binary_search() {
        assert!(RESERVED_PROPERTIES.is_sorted());
    }

    #[test]
    fn setting_a_property_again_replaces_it() {
        let twice = Message::text("").property("a", "1").property("a", "2");
        assert_eq!(twice, Message::text("").property("a", "2"));
    }
}
