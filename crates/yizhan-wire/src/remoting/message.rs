//! A message as a RocketMQ producer sends it, and the message of ours that it becomes.

use std::{net::SocketAddr, time::Duration};

use bytes::{Buf, Bytes};
use yizhan_core::{Error, ErrorKind, Message, MessageId, Result, Timestamp};

use crate::rocketmq::{
    BORN, ORIGIN, ORIGIN_PROPERTY, is_left_by_broker, not_packed, origin_in, unpack,
};

/// The delay levels from 1 on, in seconds. A higher level counts as the last.
pub const LEVELS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// What a broker or a consumer puts on a message, and is no longer true once it is sent on.
const SPENT: [&str; 11] = [
    "CLUSTER",
    "CONSUME_START_TIME",
    "MAX_OFFSET",
    "MAX_RECONSUME_TIMES",
    "MIN_OFFSET",
    "MSG_REGION",
    "ORIGIN_MESSAGE_ID",
    "RECONSUME_TIME",
    "TRACE_ON",
    "TRAN_MSG",
    "WAIT",
];

const COMPRESSED: i32 = 1;

/// Messages in a batch. The response's header lists them all, and the 4 MiB that a stock client allows
/// a batch hold fewer.
const BATCH_ITEMS: usize = 65_536;

/// The note that keeps a message's flag.
pub(super) const FLAG: &str = "%flag";

/// Names and values in one text, with the bytes 1 and 2 between them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a>(pub &'a str);

/// One message of a send.
#[derive(Clone, Debug, Default)]
pub struct Incoming<'a> {
    /// Its tag, keys, id and timer are among them.
    pub properties: Properties<'a>,
    /// A number that is the program's own.
    pub flag: i32,
    /// Its body, not compressed.
    pub body: Bytes,
}

/// The wait that a delay level stands for, unless it is 0 or less.
pub fn delay_of_level(level: i64) -> Option<Duration> {
    let place = usize::try_from(level).ok()?.checked_sub(1)?;
    Some(Duration::from_secs(LEVELS[place.min(LEVELS.len() - 1)]))
}

/// Whether a property is one that a broker acts on or adds, and so is done with once it has released
/// the message.
pub(super) fn is_spent(name: &str) -> bool {
    const KEPT: [&str; 8] = [
        "UNIQ_KEY",
        "TAGS",
        "KEYS",
        "__SHARDINGKEY",
        "BUYER_ID",
        "CORRELATION_ID",
        "REPLY_TO_CLIENT",
        "MSG_TYPE",
    ];
    is_left_by_broker(name) || (Message::is_reserved(name) && !KEPT.contains(&name))
}

impl<'a> Properties<'a> {
    /// Each name and value. One with no value is none, as for Java.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.0.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
        pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty())
    }

    /// One property's value.
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// One property's value as a number.
    pub fn number(self, name: &str) -> Result<Option<i64>> {
        self.get(name).map(|value| number(name, value)).transpose()
    }
}

impl<'a> Incoming<'a> {
    /// The message of a plain send. `system_flag` tells whether its body is compressed, and how.
    pub fn single(
        properties: Properties<'a>,
        flag: i32,
        system_flag: i32,
        body: &Bytes,
    ) -> Result<Self> {
        let body = if system_flag & COMPRESSED == 0 {
            body.clone()
        } else {
            decompress(system_flag >> 8 & 7, body)?
        };
        Ok(Self { properties, flag, body })
    }

    /// The messages in the body of a batch.
    pub fn batch(body: &'a Bytes) -> Result<Vec<Self>> {
        let item = |rest: &mut &'a [u8]| {
            rest.split_off(..12)?;
            let (flag, length) = (rest.try_get_i32().ok()?, rest.try_get_u32().ok()?);
            let (own, length) = (rest.split_off(..length as usize)?, rest.try_get_u16().ok()?);
            let properties = Properties(str::from_utf8(rest.split_off(..length.into())?).ok()?);
            Some(Self { properties, flag, body: body.slice_ref(own) })
        };
        let mut rest = &body[..];
        let items = std::iter::from_fn(|| (!rest.is_empty()).then(|| item(&mut rest)))
            .take(BATCH_ITEMS + 1)
            .collect::<Option<Vec<_>>>()
            .filter(|items| !items.is_empty())
            .ok_or_else(|| Error::invalid("the batch is empty or malformed"))?;
        if items.len() > BATCH_ITEMS {
            let message =
                "the batch has too many messages, and the limit is 65,536; send fewer at once";
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(items)
    }

    /// Its id if it has one, and the message. `born` is kept for RocketMQ's readers.
    pub fn convert(self, born: &str) -> Result<(Option<MessageId>, Message)> {
        self.convert_some(born, |_| true)
    }

    /// The same, for a message that a broker has released.
    pub(super) fn convert_released(
        self,
        born_ms: u64,
        sender: SocketAddr,
    ) -> Result<(Option<MessageId>, Message)> {
        self.convert_some(&format!("{born_ms} {sender}"), |name| !is_spent(name))
    }

    fn convert_some(
        self,
        born: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(Option<MessageId>, Message)> {
        let (mut id, mut message, mut timers) =
            (None, Message::new(self.body).note(BORN, born), [None; 5]);
        for (name, value) in self.properties.iter().filter(|(name, _)| is_wanted(name)) {
            let timer = [
                "DELAY",
                "TIMER_DELAY_SEC",
                "TIMER_DELAY_MS",
                "TIMER_DELIVER_MS",
                "__STARTDELIVERTIME",
            ];
            if let Some(place) = timer.iter().position(|timer| *timer == name) {
                timers[place] = Some(number(name, value)?).filter(|number| *number > 0);
            }
            message = match name {
                "UNIQ_KEY" => {
                    id = Some(value.parse()?);
                    message
                }
                "TAGS" => message.tag(value),
                "KEYS" => {
                    value.split(' ').filter(|key| !key.is_empty()).fold(message, Message::key)
                }
                "__SHARDINGKEY" => message.order_key(value),
                ORIGIN_PROPERTY => {
                    let born_ms = born.split(' ').next().and_then(|ms| ms.parse().ok());
                    let origin = born_ms.and_then(|ms| origin_in(value, ms));
                    origin.into_iter().fold(message, |own, origin| own.note(ORIGIN, origin))
                }
                _ if SPENT.contains(&name) => message,
                _ if Message::is_reserved(name) => message.note(name, value),
                _ => message.property(name, value),
            };
        }
        let message =
            if self.flag == 0 { message } else { message.note(FLAG, self.flag.to_string()) };
        let message = match timers {
            [Some(level), ..] => message.delay(delay_of_level(level).unwrap_or_default()),
            [_, Some(seconds), ..] => message.delay(Duration::from_secs(seconds as u64)),
            [_, _, Some(ms), ..] => message.delay(Duration::from_millis(ms as u64)),
            [.., Some(ms), _] | [.., Some(ms)] => message.at(Timestamp::from_millis(ms as u64)),
            _ => message,
        };
        Ok((id, message))
    }
}

fn number(name: &str, value: &str) -> Result<i64> {
    value.parse().map_err(|_| {
        Error::invalid(format!("the property {name} is {value:?}, and not a whole number"))
    })
}

fn decompress(codec: i32, packed: &[u8]) -> Result<Bytes> {
    match codec {
        0 | 3 => unpack(flate2::bufread::ZlibDecoder::new(packed)),
        1 => unpack(lz4_flex::frame::FrameDecoder::new(packed)),
        2 => unpack(zstd::Decoder::with_buffer(packed).map_err(not_packed)?),
        _ => Err(not_packed(format_args!("its codec is the unknown number {codec}"))),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use yizhan_core::{BatchBuilder, Due, limits};

    use super::*;

    fn due(properties: &[(&str, &str)]) -> Option<Due> {
        let text = String::from_iter(
            properties.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")),
        );
        let (_, message) =
            Incoming { properties: Properties(&text), ..Incoming::default() }.convert("0").unwrap();
        let mut batch = BatchBuilder::default();
        batch.push(MessageId::from_number(0), &message).unwrap();
        batch.finish().iter().next().unwrap().due()
    }

    #[test]
    fn a_level_comes_before_a_delay_and_that_before_a_time() {
        let all = [
            ("__STARTDELIVERTIME", "5"),
            ("TIMER_DELIVER_MS", "4"),
            ("TIMER_DELAY_MS", "3"),
            ("TIMER_DELAY_SEC", "2"),
            ("DELAY", "99"),
        ];
        let (after, at) = (
            |ms| Some(Due::After(Duration::from_millis(ms))),
            |us| Some(Due::At(Timestamp::from_micros(us))),
        );
        assert_eq!(
            [0, 1, 2, 3, 4, 5].map(|count| due(&all[..count])),
            [None, at(5000), at(4000), after(3), after(2000), after(7_200_000)]
        );
        assert_eq!(due(&[("DELAY", "0"), ("TIMER_DELAY_MS", "3")]), after(3));
    }

    #[test]
    fn a_batch_of_too_many_messages_is_refused() {
        const EMPTY_ITEM_BYTES: usize = 22;
        let counts = [BATCH_ITEMS, BATCH_ITEMS + 1].map(|count| {
            let body = Bytes::from(vec![0; count * EMPTY_ITEM_BYTES]);
            Incoming::batch(&body).map(|items| items.len()).map_err(|error| error.kind())
        });
        assert_eq!(counts, [Ok(BATCH_ITEMS), Err(ErrorKind::LimitExceeded)]);
    }

    #[test]
    fn a_body_that_would_grow_past_the_limit_is_refused() {
        for size in [limits::BODY.max, 16 * limits::BODY.max] {
            let mut packer =
                flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            packer.write_all(&vec![0; size]).unwrap();
            let unpacked = decompress(0, &packer.finish().unwrap())
                .map(|body| body.len())
                .map_err(|error| error.kind());
            assert_eq!(
                unpacked,
                if size == limits::BODY.max { Ok(size) } else { Err(ErrorKind::LimitExceeded) }
            );
        }
    }
}
