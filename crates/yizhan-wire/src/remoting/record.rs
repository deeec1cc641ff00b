//! A stored message, as a RocketMQ consumer reads it.

use std::net::{IpAddr, SocketAddr};

use bytes::{BufMut, BytesMut};
use yizhan_core::{
    Envelope,
    operation::{Mark, Queued},
};

use super::message::FLAG;
use crate::rocketmq::{BORN, ORIGIN, born_of, hexadecimal};

pub(super) const MAGIC: u32 = 0xDAA3_20A7;
pub(super) const BORN_IPV6: u32 = 0x10;
pub(super) const STORE_IPV6: u32 = 0x20;

/// A message, and what the broker says of it.
pub struct Record<'a> {
    /// Where it is, and how often it has failed.
    pub place: &'a Queued,
    /// The message.
    pub message: Envelope<&'a [u8]>,
    /// Its topic, as the reader names it.
    pub topic: &'a str,
    /// The broker's address, which is part of the message's offset id.
    pub broker: SocketAddr,
    /// Properties to add. Each replaces any that RocketMQ reserves and the sender set.
    pub added: &'a [(&'a str, &'a str)],
}

/// The id that a broker gives a message: its own address and the message's mark, in hexadecimal.
pub fn offset_id(broker: SocketAddr, mark: Mark) -> String {
    let mut id = String::with_capacity(56);
    match broker.ip() {
        IpAddr::V4(ip) => id.extend(hexadecimal(ip.octets())),
        IpAddr::V6(ip) => id.extend(hexadecimal(ip.octets())),
    }
    id.extend(hexadecimal(u32::from(broker.port()).to_be_bytes()));
    id.extend(hexadecimal(mark.0.to_be_bytes()));
    id
}

impl Record<'_> {
    /// Appends it.
    pub fn put(&self, out: &mut BytesMut) {
        let (Self { place, message, topic, broker, .. }, start) = (self, out.len());
        let stored_ms = place.stored_at.as_millis();
        let (born_ms, sender): (u64, SocketAddr) = born_of(message).unwrap_or((stored_ms, *broker));

        out.reserve(message.size() + 256);
        out.put_u32(0);
        out.put_u32(MAGIC);
        out.put_u32(crc32fast::hash(message.body()) & 0x7FFF_FFFF);
        out.put_u32(place.queue.into());
        out.put_i32(message.note(FLAG).and_then(|flag| flag.parse().ok()).unwrap_or(0));
        out.put_u64(place.offset);
        out.put_u64(place.mark.0);
        out.put_u32(
            BORN_IPV6 * u32::from(sender.is_ipv6()) + STORE_IPV6 * u32::from(broker.is_ipv6()),
        );
        for (ms, host) in [(born_ms, sender), (stored_ms, *broker)] {
            out.put_u64(ms);
            match host.ip() {
                IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
                IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
            }
            out.put_u32(host.port().into());
        }
        out.put_u32(place.failed.min(i32::MAX as u32));
        out.put_u64(0);
        out.put_u32(message.body().len() as u32);
        out.put_slice(message.body());
        // Its length is a signed byte. Only a group's dead letters can have a longer name.
        let topic = &topic[..topic.floor_char_boundary(127)];
        out.put_u8(topic.len() as u8);
        out.put_slice(topic.as_bytes());

        let properties = out.len() + 2;
        out.put_u16(0);
        self.put_properties(out, properties + i16::MAX as usize);
        let (size, length) = ((out.len() - start) as u32, (out.len() - properties) as u16);
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
        out[properties - 2..properties].copy_from_slice(&length.to_be_bytes());
    }

    /// All fit below `limit`, unless both they and the order key are near their own limits. The last
    /// are then left out, which are the order key and what the broker adds.
    fn put_properties(&self, out: &mut BytesMut, limit: usize) {
        with_properties(
            &self.message,
            |_| true,
            self.added,
            |name, value| {
                if out.len() + name.len() + value.len() + 2 <= limit {
                    [name.as_bytes(), &[1], value.as_bytes(), &[2]]
                        .into_iter()
                        .for_each(|part| out.put_slice(part));
                }
            },
        );
    }
}

/// Gives `put` each property that RocketMQ has for a message, with those of its notes that are wanted.
pub(super) fn with_properties(
    message: &Envelope<&[u8]>,
    is_wanted: impl Fn(&str) -> bool,
    added: &[(&str, &str)],
    mut put: impl FnMut(&str, &str),
) {
    let (id, keys) = (message.id(), Vec::from_iter(message.keys()).join(" "));
    let own =
        [("UNIQ_KEY", id.as_str()), ("TAGS", message.tag().unwrap_or_default()), ("KEYS", &keys)];
    let is_property = |(name, _): &(&str, &str)| {
        ![BORN, FLAG, ORIGIN].contains(name)
            && is_wanted(name)
            && added.iter().all(|(added, _)| added != name)
    };
    let all =
        own.into_iter().chain(message.properties()).chain(message.notes().filter(is_property));
    let all = all
        .chain(added.iter().copied())
        .chain(message.order_key().map(|key| ("__SHARDINGKEY", key)));
    all.filter(|(_, value)| !value.is_empty()).for_each(|(name, value)| put(name, value));
}
