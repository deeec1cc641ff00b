//! The first things said on a connection.

use minicbor::{Decode, Encode};
use yizhan_core::SessionId;

/// The port that every protocol is served on.
pub const DEFAULT_PORT: u16 = 9876;

/// Each side's first bytes. No TLS, HTTP or RocketMQ connection starts with them.
pub const MAGIC: &[u8; 8] = b"YIZHAN\r\n";

/// Rises only with a change that an older peer would misread. Added fields do not need it.
pub const VERSION: u32 = 1;

/// The client's first frame. The server answers it as call number [`NO_CALL`](crate::NO_CALL).
#[derive(Debug, Encode, Decode)]
pub struct Hello {
    /// The [`VERSION`] that the client speaks.
    #[n(0)]
    pub version: u32,
    /// The same on each of the client's connections.
    #[n(1)]
    pub session: SessionId,
    /// The name of its access key. A server that has keys then answers with a challenge.
    #[n(2)]
    pub key: Option<String>,
}

/// The client's second frame, if it has been given a challenge. It is answered as the hello was.
#[derive(Encode, Decode)]
pub struct Proof(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 32]);

impl Proof {
    /// Signs a challenge.
    pub fn new(secret: &str, challenge: &[u8]) -> Self {
        Self(crate::signature::ours(secret, "hello", challenge))
    }
}
