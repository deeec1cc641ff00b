//! A request as a client makes it: its messages, and its signature.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{BufMut, BytesMut};
use yizhan_core::{Envelope, Timestamp};

use super::{
    Packet,
    message::{FLAG, is_spent},
    record::with_properties,
};
use crate::rocketmq::{ORIGIN, born_of, origin_property};
use crate::signature;

/// A message of ours, on its way to a RocketMQ broker. Its timer is left to the caller.
pub struct Outgoing<'a>(pub &'a Envelope);

impl Outgoing<'_> {
    /// When it was first sent, in milliseconds, if that was not now.
    pub fn born_ms(&self, now: Timestamp) -> u64 {
        born_of(&self.0.borrowed()).map_or(now.as_millis(), |(ms, _)| ms)
    }

    /// The number that is its program's own.
    pub fn flag(&self) -> i32 {
        self.0.note(FLAG).and_then(|flag| flag.parse().ok()).unwrap_or(0)
    }

    /// Its properties, in a request that says it was born then.
    pub fn properties(&self, born_ms: u64, added: &[(&str, &str)]) -> String {
        let (mut text, origin) = (
            String::with_capacity(160),
            self.0.note(ORIGIN).map(|own| origin_property(own, born_ms)),
        );
        let added = Vec::from_iter(
            added
                .iter()
                .copied()
                .chain(origin.as_ref().map(|(name, value)| (*name, value.as_str()))),
        );
        with_properties(
            &self.0.borrowed(),
            |name| !is_spent(name),
            &added,
            |name, value| {
                text.extend([name, "\u{1}", value, "\u{2}"]);
            },
        );
        text
    }

    /// Appends it to the body of a batch.
    pub fn put(&self, born_ms: u64, out: &mut BytesMut) {
        let (body, properties) = (self.0.body(), self.properties(born_ms, &[]));
        out.put_u32((22 + body.len() + properties.len()) as u32);
        out.put_u64(0);
        out.put_i32(self.flag());
        out.put_u32(body.len() as u32);
        out.put_slice(body);
        out.put_u16(properties.len() as u16);
        out.put_slice(properties.as_bytes());
    }
}

impl Packet {
    /// What RocketMQ's ACL and Aliyun's ONS take as its signature.
    pub fn signature(&self, secret: &str) -> String {
        self.signature_of(self.fields.iter(), secret)
    }

    /// Whether its signature is right, in any of the ways that stock clients make one.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        let stated = self.fields.get("Signature").unwrap_or_default();
        // Older Java clients leave the first out, and Go's the second.
        let fewer = self
            .fields
            .iter()
            .filter(|(name, _)| !["_UNIQUE_KEY_QUERY", "SecurityToken"].contains(name));
        // ONS 1.8 signs a field of its route request that it does not send.
        let unsent = (self.code == super::code::ROUTE).then_some(("split", "\u{1}"));
        signature::is_same(self.signature(secret), stated)
            || signature::is_same(self.signature_of(fewer.chain(unsent), secret), stated)
    }

    fn signature_of<'a>(
        &self,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
        secret: &str,
    ) -> String {
        let mut fields = Vec::from_iter(fields.filter(|(name, _)| *name != "Signature"));
        fields.sort_unstable();
        let parts = fields.iter().map(|(_, value)| value.as_bytes()).chain([&self.body[..]]);
        BASE64_STANDARD.encode(signature::rocketmq(secret, parts))
    }
}
