//! The records in the answer to a pull, as a reader of a RocketMQ broker gets them.

use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, Bytes};
use yizhan_core::{Message, MessageId, Result, Timestamp};

use super::{
    Incoming, Properties, malformed,
    record::{BORN_IPV6, MAGIC, STORE_IPV6},
};

/// The magic number of a record whose topic's length takes two bytes.
const WIDE_MAGIC: u32 = 0xDAA3_20AB;

/// One record.
pub struct Stored<'a> {
    /// Its offset in its queue.
    pub offset: u64,
    /// When the broker stored it.
    pub stored_at: Timestamp,
    /// The attempts at it that have failed.
    pub failed: u32,
    /// All of them, the broker's too.
    pub properties: Properties<'a>,
    position: u64,
    born: (u64, SocketAddr),
    flags: (i32, i32),
    body: Bytes,
    is_intact: bool,
}

impl<'a> Stored<'a> {
    /// Reads all of an answer's body.
    pub fn all_in(bytes: &'a Bytes) -> Result<Vec<Self>> {
        let mut rest = &bytes[..];
        let records =
            std::iter::from_fn(|| (!rest.is_empty()).then(|| Self::take(&mut rest, bytes)));
        records.collect::<Option<_>>().ok_or_else(|| malformed("a record can't be read"))
    }

    fn take(all: &mut &'a [u8], whole: &Bytes) -> Option<Self> {
        let size = u32::from_be_bytes(*all.first_chunk()?);
        let mut rest = all.split_off(..size as usize)?.get(4..)?;
        let magic = rest.try_get_u32().ok().filter(|magic| [MAGIC, WIDE_MAGIC].contains(magic))?;
        let (checksum, _queue) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
        let (flag, offset) = (rest.try_get_i32().ok()?, rest.try_get_u64().ok()?);
        let (position, system_flag) = (rest.try_get_u64().ok()?, rest.try_get_u32().ok()?);
        let mut time_and_host = |ipv6: u32| {
            let ms = rest.try_get_u64().ok()?;
            let ip = match system_flag & ipv6 {
                0 => IpAddr::V4(rest.try_get_u32().ok()?.into()),
                _ => IpAddr::V6(rest.try_get_u128().ok()?.into()),
            };
            Some((ms, SocketAddr::new(ip, rest.try_get_u32().ok()? as u16)))
        };
        let (born, (stored_ms, _)) = (time_and_host(BORN_IPV6)?, time_and_host(STORE_IPV6)?);
        let (failed, _prepared) = (rest.try_get_u32().ok()?, rest.try_get_u64().ok()?);
        let length = rest.try_get_u32().ok()?;
        let body = rest.split_off(..length as usize)?;
        let length = rest.try_get_uint(if magic == MAGIC { 1 } else { 2 }).ok()?;
        let (_topic, length) = (rest.split_off(..length as usize)?, rest.try_get_u16().ok()?);
        let properties = str::from_utf8(rest.split_off(..length.into())?);
        // A broker leaves the checksum at 0 on the copies that it makes.
        let is_intact = properties.is_ok()
            && (checksum == 0 || checksum == crc32fast::hash(body) & 0x7FFF_FFFF);
        Some(Self {
            offset,
            stored_at: Timestamp::from_millis(stored_ms),
            failed,
            properties: Properties(properties.unwrap_or_default()),
            position,
            born,
            flags: (flag, system_flag as i32),
            body: whole.slice_ref(body),
            is_intact,
        })
    }

    /// Its id and the message, without the timer and whatever else the broker has acted on.
    pub fn convert(&self) -> Result<(MessageId, Message)> {
        if !self.is_intact {
            return Err(malformed("a message fails its checksum"));
        }
        let ((flag, system_flag), (born_ms, sender)) = (self.flags, self.born);
        let incoming = Incoming::single(self.properties, flag, system_flag, &self.body)?;
        let (id, message) = incoming.convert_released(born_ms, sender)?;
        Ok((
            id.unwrap_or_else(|| {
                MessageId::from_number(u128::from(born_ms) << 64 | u128::from(self.position))
            }),
            message,
        ))
    }
}
