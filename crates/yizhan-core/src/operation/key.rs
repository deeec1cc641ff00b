//! Managing a server's access keys.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{
    TopicName,
    rights::{KeyName, Rights},
};

/// What can be asked about keys. A server answers these itself, since its engine keeps no secret.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum KeyCall {
    /// Makes a key. With the same secret and rights, it can be repeated.
    #[n(0)]
    Create(#[n(0)] KeyReport, #[n(1)] Secret),
    /// Lists them, by name.
    #[n(1)]
    List,
    /// Removes a key, and ends all that is being done under it.
    #[n(2)]
    Revoke(#[n(0)] KeyName),
}

/// An access key, without its secret.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeyReport {
    /// Its name.
    #[n(0)]
    pub name: KeyName,
    /// What it may do.
    #[n(1)]
    #[serde(flatten)]
    pub rights: Rights,
    /// The topic that EZVIZ's API reads with it, if that is not the one of its own name.
    #[n(2)]
    pub ezviz_topic: Option<TopicName>,
}

impl KeyReport {
    /// A key to make. The report may gain fields, so build it with this and not with a literal, and
    /// end a literal of [`Rights`] with `..Default::default()`.
    pub fn new(name: KeyName, rights: Rights) -> Self {
        Self { name, rights, ezviz_topic: None }
    }
}

/// An access key's secret, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cbor(transparent)]
pub struct Secret(
    #[doc(hidden)]
    #[n(0)]
    pub String,
);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Spells random bytes so that a URL can carry them as they are.
    #[doc(hidden)]
    pub fn from_random(bytes: [u8; 16]) -> Self {
        Self(format!("{:032x}", u128::from_le_bytes(bytes)))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
