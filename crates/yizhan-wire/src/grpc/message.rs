//! Between a message as gRPC carries it and one of ours.

use std::{net::SocketAddr, time::Duration};

use flate2::bufread::{GzDecoder, ZlibDecoder};
use md5::{Digest as _, Md5};
use yizhan_core::{Due, Envelope, Error, Message, MessageId, Result, Timestamp};

use super::{Digest, Head, Parcel, Resource, Time, kind};
use crate::rocketmq::{BORN, ORIGIN, ORIGIN_PROPERTY, born_of, origin_in, origin_property, unpack};

const IDENTITY: i32 = 1;
const GZIP: i32 = 2;
/// Each language writes a CRC32 its own way, and all agree on this one.
const MD5: i32 = 2;
const TRACE: &str = "TRACE_CONTEXT";

impl Parcel {
    /// Its id, and the message with a note of who sent it.
    pub fn convert(self, sender: SocketAddr) -> Result<(MessageId, Message)> {
        let head = self.head.as_ref();
        let stated = |head: &Head| head.priority.is_some() || head.lite_topic > Some(String::new());
        if head.is_some_and(stated) {
            return Err(Error::invalid(
                "priorities and lite topics are not supported; use a topic for each",
            ));
        }
        let born_at = head.and_then(|head| head.born_at.as_ref());
        let born_ms = born_at.map_or(0, |time| time.length().as_millis());
        let (id, message) = self.content()?;
        Ok((id, message.note(BORN, format!("{born_ms} {sender}"))))
    }

    /// Its id, and the message.
    pub fn content(mut self) -> Result<(MessageId, Message)> {
        let head = self.head.unwrap_or_default();
        let stated = |text: Option<String>| text.filter(|text| !text.is_empty());
        let mut message = Message::new(match (head.encoding, &self.body[..]) {
            (GZIP, packed @ [0x1F, ..]) => unpack(GzDecoder::new(packed))?,
            // A proxy passes on what a classic producer has compressed, under this name too.
            (GZIP, packed) => unpack(ZlibDecoder::new(packed))?,
            _ => self.body,
        });
        message = stated(head.tag).into_iter().fold(message, Message::tag);
        message = head.keys.into_iter().fold(message, Message::key);
        message = stated(head.order_key).into_iter().fold(message, Message::order_key);
        message = head.due.iter().map(Time::moment).fold(message, Message::at);
        message = stated(head.trace).into_iter().fold(message, |own, trace| own.note(TRACE, trace));
        let origin = self.properties.remove(ORIGIN_PROPERTY).unwrap_or_default();
        let born_ms = head.born_at.unwrap_or_default().length().as_millis() as u64;
        message = origin_in(&origin, born_ms)
            .into_iter()
            .fold(message, |own, origin| own.note(ORIGIN, origin));
        message = self
            .properties
            .into_iter()
            .fold(message, |own, (name, value)| own.property(name, value));
        Ok((head.id.parse()?, message))
    }

    /// A message as a producer sends it. A delay counts from `now`.
    pub fn carrying(message: &Envelope, topic: Resource, now: Timestamp) -> Self {
        let mut parcel = Self::with_content(message, topic, now);
        let born_ms = born_of(&message.borrowed()).map_or(now.as_millis(), |(ms, _)| ms);
        let origin = message.note(ORIGIN).map(|origin| origin_property(origin, born_ms));
        parcel.properties.extend(origin.map(|(name, value)| (name.into(), value)));
        parcel
    }

    fn with_content(message: &Envelope, topic: Resource, now: Timestamp) -> Self {
        let (due, text) = (message.due(), |text: &str| text.to_owned());
        let born = born_of(&message.borrowed());
        let head = Head {
            tag: message.tag().map(text),
            keys: message.keys().map(text).collect(),
            id: message.id().to_string(),
            encoding: IDENTITY,
            kind: match (message.order_key(), due) {
                (Some(_), _) => kind::FIFO,
                (_, Some(_)) => kind::DELAY,
                _ => kind::NORMAL,
            },
            born_at: Some(born.map_or(now.into(), |(ms, _)| Duration::from_millis(ms).into())),
            born_host: born.map(|(_, host)| host.ip().to_string()).unwrap_or_default(),
            due: due.map(|due| match due {
                Due::At(time) => time.into(),
                Due::After(delay) => (now + delay).into(),
            }),
            order_key: message.order_key().map(text),
            trace: message.note(TRACE).map(text),
            ..Head::default()
        };
        let properties = message.properties().map(|(name, value)| (text(name), text(value)));
        let body = message.shared_body();
        Self { topic: Some(topic), properties: properties.collect(), head: Some(head), body }
    }

    /// A stored message, as a consumer or a checker gets it.
    pub fn of(message: &Envelope, topic: Resource, stored_at: Timestamp) -> Self {
        let mut parcel = Self::with_content(message, topic, stored_at);
        let head = parcel.head.get_or_insert_default();
        head.digest = Some(Digest { algorithm: MD5, text: md5_of(message.body()) });
        head.stored_at = Some(stored_at.into());
        parcel
    }
}

fn md5_of(body: &[u8]) -> String {
    format!("{:032X}", u128::from_be_bytes(Md5::digest(body).into()))
}
