//! A token stands for a key for a while. It is signed with the key's secret, so it is stored nowhere,
//! outlasts a restart, and ends with the key.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use yizhan_core::Timestamp;
use yizhan_wire::signature;

use super::Key;

/// `at.NAME.EXPIRY.SIGNATURE`
pub(crate) struct Token {
    /// The key's name. While there are no keys, it is whatever the client gave.
    pub name: String,
    pub expires_ms: u64,
    signature: String,
}

impl Token {
    pub fn new(key: &Key, name: &str, life: Duration) -> Self {
        let expires_ms = (Timestamp::from(SystemTime::now()) + life).as_millis();
        Self { name: name.into(), expires_ms, signature: sign(key.secret(), name, expires_ms) }
    }

    /// Reads one that has not expired.
    pub fn parse(text: &str) -> Option<Self> {
        let ["at", name, expiry, signature] = Vec::from_iter(text.splitn(4, '.'))[..] else {
            return None;
        };
        let (name, expires_ms) =
            (String::from_utf8(BASE64.decode(name).ok()?).ok()?, expiry.parse().ok()?);
        let is_live = Timestamp::from(SystemTime::now()).as_millis() < expires_ms;
        is_live.then(|| Self { name, expires_ms, signature: signature.into() })
    }

    pub fn is_signed_with(&self, secret: &str) -> bool {
        signature::is_same(sign(secret, &self.name, self.expires_ms), &self.signature)
    }

    pub fn text(&self) -> String {
        format!("at.{}.{}.{}", BASE64.encode(&self.name), self.expires_ms, self.signature)
    }
}

fn sign(secret: &str, name: &str, expires_ms: u64) -> String {
    BASE64.encode(signature::ours(secret, "token", format!("{expires_ms} {name}").as_bytes()))
}
