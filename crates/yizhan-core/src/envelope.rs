//! A message in its one encoding: the bytes that a sender writes are the bytes that the log
//! stores and a consumer receives.
//!
//! ```text
//! u32  length of the whole envelope
//! u32  CRC-32 of everything after this field
//! u32  where the body starts
//! u8   length of the id, then the id
//!      fields, each a u8 kind, a u16 length and that much UTF-8
//!      the body
//! ```
//!
//! Integers are little-endian.

use std::{fmt, time::Duration};

use bytes::Bytes;

use crate::{
    Due, Error, ErrorKind, Message, MessageId, Result, Timestamp,
    message::{Field, MetadataCheck},
};

const LENGTH_AT: usize = 0;
const CHECKSUM_AT: usize = 4;
const BODY_START_AT: usize = 8;
const ID_LENGTH_AT: usize = 12;
const ID_AT: usize = 13;

/// A message that has been sent: its id, tag, keys, properties and body.
#[derive(Clone, PartialEq, Eq)]
pub struct Envelope<B = Bytes>(pub(crate) B);

impl<B: AsRef<[u8]>> Envelope<B> {
    /// The id that the sender was given.
    pub fn id(&self) -> MessageId {
        MessageId::unchecked(str::from_utf8(self.id_bytes()).unwrap_or_default())
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        self.bytes().get(self.body_start()..).unwrap_or_default()
    }

    /// The body as text. It is an error if the body is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.body())
            .map_err(|cause| Error::invalid(format!("the body is not text: {cause}")))
    }

    /// The body, read as JSON.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.body())
            .map_err(|cause| Error::invalid(format!("the body is not the expected JSON: {cause}")))
    }

    /// The tag, if there is one.
    pub fn tag(&self) -> Option<&str> {
        self.texts(Field::Tag).next()
    }

    /// The business keys, in the order they were added.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.texts(Field::Key)
    }

    /// The properties, as names and values.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.texts(Field::PropertyName).zip(self.texts(Field::PropertyValue))
    }

    /// One property's value.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// What the protocol that brought it has [kept](Message::note).
    #[doc(hidden)]
    pub fn notes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.texts(Field::NoteName).zip(self.texts(Field::NoteValue))
    }

    /// One note's value.
    #[doc(hidden)]
    pub fn note(&self, name: &str) -> Option<&str> {
        self.notes().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// The order key, if there is one.
    pub fn order_key(&self) -> Option<&str> {
        self.texts(Field::OrderKey).next()
    }

    /// The de-duplication key, if there is one.
    pub fn dedup_key(&self) -> Option<&str> {
        self.texts(Field::DedupKey).next()
    }

    /// When the sender asked for it to be released, if not at once.
    pub fn due(&self) -> Option<Due> {
        let micros = |field| self.texts(field).next()?.parse().ok();
        let after = micros(Field::Delay).map(Duration::from_micros).map(Due::After);
        after.or_else(|| micros(Field::Time).map(Timestamp::from_micros).map(Due::At))
    }

    /// The size of the whole encoded message, in bytes.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.bytes().len()
    }

    /// The same message, borrowed.
    #[doc(hidden)]
    pub fn borrowed(&self) -> Envelope<&[u8]> {
        Envelope(self.bytes())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    /// Whether these could be an envelope at all, which is far quicker to tell than that they are.
    #[doc(hidden)]
    pub fn is_plausible(&self) -> bool {
        (self.fields_start()..=self.size()).contains(&self.body_start())
    }

    /// Whether the length and the checksum are right.
    #[doc(hidden)]
    pub fn is_intact(&self) -> bool {
        let bytes = self.bytes();
        length(bytes) == Some(bytes.len())
            && crc32fast::hash(&bytes[BODY_START_AT..]) == number(bytes, CHECKSUM_AT)
    }

    /// Checks an envelope from outside against everything that [`Message::check`] does.
    pub(crate) fn check(&self) -> Result<()> {
        if !self.is_intact() || !self.is_plausible() {
            return Err(malformed());
        }
        MessageId::check(self.id_bytes())?;
        let mut metadata = MetadataCheck::default();
        let mut previous = None;
        for field in self.fields() {
            let (field, bytes) = field.ok_or_else(malformed)?;
            let pairs =
                [(Field::PropertyName, Field::PropertyValue), (Field::NoteName, Field::NoteValue)];
            if pairs.iter().any(|(name, value)| (previous == Some(*name)) != (field == *value)) {
                return Err(malformed());
            }
            metadata.add(field, str::from_utf8(bytes).map_err(|_| malformed())?)?;
            previous = Some(field);
        }
        if matches!(previous, Some(Field::PropertyName | Field::NoteName)) {
            return Err(malformed());
        }
        metadata.finish(self.body().len())
    }

    fn body_start(&self) -> usize {
        number(self.bytes(), BODY_START_AT) as usize
    }

    fn fields_start(&self) -> usize {
        ID_AT + usize::from(self.bytes().get(ID_LENGTH_AT).copied().unwrap_or(0))
    }

    /// The id's text, for a caller that only hashes it.
    #[doc(hidden)]
    pub fn id_bytes(&self) -> &[u8] {
        self.bytes().get(ID_AT..self.fields_start()).unwrap_or_default()
    }

    /// Each field in turn, ending with `None` at one that is malformed.
    fn fields(&self) -> impl Iterator<Item = Option<(Field, &[u8])>> {
        let mut rest = self.bytes().get(self.fields_start()..self.body_start()).unwrap_or_default();
        std::iter::from_fn(move || {
            let bytes = std::mem::take(&mut rest);
            (!bytes.is_empty()).then(|| {
                let (&[kind, low, high], after) = bytes.split_first_chunk()?;
                let (text, after) =
                    after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
                rest = after;
                Some((Field::from_number(kind)?, text))
            })
        })
    }

    fn texts(&self, wanted: Field) -> impl Iterator<Item = &str> {
        let fields = self.fields().flatten().filter(move |(field, _)| *field == wanted);
        fields.filter_map(|(_, bytes)| str::from_utf8(bytes).ok())
    }
}

impl Envelope {
    /// The body, sharing this message's buffer.
    pub fn shared_body(&self) -> Bytes {
        self.0.slice_ref(self.body())
    }

    /// A message with the same content, to send on. It has no delay, and will get an id of its own.
    pub fn to_message(&self) -> Message {
        let message = Message::new(self.shared_body()).tag(self.tag().unwrap_or(""));
        let message = self.keys().fold(message, Message::key);
        let message = self.order_key().into_iter().fold(message, Message::order_key);
        // A relay uses the id as the key, and that stands for this one message.
        let dedup_key = self.dedup_key().filter(|key| *key != self.id().as_str());
        let message = dedup_key.into_iter().fold(message, Message::dedup_key);
        self.properties().fold(message, |message, (name, value)| message.property(name, value))
    }
}

impl<B: AsRef<[u8]>> fmt::Debug for Envelope<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", &self.id())
            .field("tag", &self.tag())
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}

/// The size of the envelope that [`encode`] writes, with an id that is made from a number.
pub(crate) fn encoded_size(message: &Message) -> usize {
    let fields: usize = message.fields().map(|(_, text)| 3 + text.len()).sum();
    ID_AT + MessageId::NUMBER_DIGITS + fields + message.body.len()
}

/// Appends the envelope of a message that has passed [`Message::check`].
pub(crate) fn encode(id: MessageId, message: &Message, out: &mut Vec<u8>) {
    let fields = message.fields().map(|(field, text)| (field, text.as_bytes()));
    write(id.as_str().as_bytes(), fields, &message.body, out);
}

fn write<'a>(
    id: &[u8],
    fields: impl Iterator<Item = (Field, &'a [u8])>,
    body: &[u8],
    out: &mut Vec<u8>,
) {
    let start = out.len();
    out.extend_from_slice(&[0; ID_LENGTH_AT]);
    out.push(id.len() as u8);
    out.extend_from_slice(id);
    for (field, text) in fields {
        out.push(field as u8);
        out.extend_from_slice(&(text.len() as u16).to_le_bytes());
        out.extend_from_slice(text);
    }
    let body_start = out.len() - start;
    out.extend_from_slice(body);

    let envelope = &mut out[start..];
    set_number(envelope, LENGTH_AT, envelope.len() as u32);
    set_number(envelope, BODY_START_AT, body_start as u32);
    set_number(envelope, CHECKSUM_AT, crc32fast::hash(&envelope[BODY_START_AT..]));
}

/// Appends a copy of a message with no timer and no de-duplication key, but for those in `added`. A
/// note there replaces any of its name.
pub(crate) fn copy(message: Envelope<&[u8]>, added: &[(Field, &str)], out: &mut Vec<u8>) {
    let mut is_replaced = false;
    let kept = message.fields().flatten().filter(|(field, text)| {
        if *field != Field::NoteValue {
            is_replaced = added.iter().any(|(own, name)| {
                (own, name.as_bytes()) == (field, text) && *own == Field::NoteName
            });
        }
        !is_replaced && !matches!(field, Field::Delay | Field::Time | Field::DedupKey)
    });
    let added = added.iter().map(|(field, text)| (*field, text.as_bytes()));
    write(message.id_bytes(), kept.chain(added), message.body(), out);
}

/// The length of the envelope that `bytes` start with, if all of it is there.
pub(crate) fn length(bytes: &[u8]) -> Option<usize> {
    Some(number(bytes, LENGTH_AT) as usize).filter(|length| (ID_AT..=bytes.len()).contains(length))
}

/// Makes some bytes an envelope with nothing in it, which fails its checksum, if there are enough.
pub(crate) fn blank(bytes: &mut [u8]) -> Option<()> {
    bytes.fill(0);
    (bytes.len() >= ID_AT).then(|| set_number(bytes, LENGTH_AT, bytes.len() as u32))
}

pub(crate) fn malformed() -> Error {
    Error::new(ErrorKind::Protocol, "a message is malformed or fails its checksum")
}

fn number(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |four| u32::from_le_bytes(*four))
}

fn set_number(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let message = Message::text("正文").tag("TagA").key(7).key("b").property("site", "");
        let message = message.order_key("o").dedup_key("d");
        let mut bytes = Vec::new();
        encode(MessageId::from_number(0xAB), &message, &mut bytes);
        assert_eq!(bytes.len(), encoded_size(&message));
        assert_eq!(Envelope(Bytes::from(bytes.clone())).to_message(), message);
        bytes
    }

    #[test]
    fn an_envelope_gives_back_what_was_put_in() {
        let envelope = Envelope(sample());
        envelope.check().unwrap();
        assert_eq!(envelope.id().as_str(), "000000000000000000000000000000AB");
        assert_eq!((envelope.text().unwrap(), envelope.tag()), ("正文", Some("TagA")));
        assert_eq!(Vec::from_iter(envelope.keys()), ["7", "b"]);
        assert_eq!((envelope.property("site"), envelope.property("other")), (Some(""), None));
    }

    #[test]
    fn any_flipped_bit_is_noticed() {
        for bit in 0..sample().len() * 8 {
            let mut bytes = sample();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Envelope(bytes).check().is_err(), "bit {bit}");
        }
    }

    #[test]
    fn garbage_under_a_right_checksum_is_refused_or_is_a_valid_message() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = sample();
            let at = random.usize(BODY_START_AT..bytes.len());
            bytes[at] = if random.bool() { random.u8(..10) } else { random.u8(..) };
            let checksum = crc32fast::hash(&bytes[BODY_START_AT..]);
            set_number(&mut bytes, CHECKSUM_AT, checksum);
            let envelope = Envelope(Bytes::from(bytes));
            if envelope.check().is_ok() {
                envelope.to_message().check().unwrap();
            }
        }
    }
}
