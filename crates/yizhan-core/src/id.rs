//! The identities of messages, sessions and members. Clients choose all three.

use std::str::FromStr;

use arrayvec::ArrayString;
use minicbor::{Decode, Encode};

use crate::{Error, Result, text::travels_as_text};

const MESSAGE_ID_BYTES: usize = 64;

/// A message's id. It stays the same through resends, retries and redrives.
///
/// The SDK makes ids of 32 hexadecimal digits. An id is text because other systems' clients bring
/// ids of their own, in several lengths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(ArrayString<MESSAGE_ID_BYTES>);

impl MessageId {
    pub(crate) const NUMBER_DIGITS: usize = 32;

    /// The id that spells `number` in upper-case hexadecimal.
    #[doc(hidden)]
    pub fn from_number(number: u128) -> Self {
        let mut digits = [0; Self::NUMBER_DIGITS];
        for (pair, byte) in digits.chunks_exact_mut(2).zip(number.to_be_bytes()) {
            pair.copy_from_slice(&[byte >> 4, byte & 15].map(|n| b"0123456789ABCDEF"[n as usize]));
        }
        Self::unchecked(str::from_utf8(&digits).unwrap_or_default())
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn unchecked(text: &str) -> Self {
        Self(ArrayString::from(text).unwrap_or_default())
    }

    pub(crate) fn check(text: &[u8]) -> Result<()> {
        // No early exit, so that the loop is vectorised: this runs for every message received.
        let printable = text.iter().fold(true, |all, byte| all & byte.is_ascii_graphic());
        if printable && (1..=MESSAGE_ID_BYTES).contains(&text.len()) {
            return Ok(());
        }
        Err(Error::invalid("a message id is 1 to 64 printable ASCII characters"))
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::check(text.as_bytes()).map(|()| Self::unchecked(text))
    }
}

travels_as_text!(MessageId);

/// A client's random identity, which outlives its connections so that its resends are recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct SessionId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

/// A consumer's random identity, which outlives its connections so that its leases do too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct MemberId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);
