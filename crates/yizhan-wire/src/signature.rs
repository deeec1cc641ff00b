//! How each protocol shows that it has a secret, without sending it.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

/// Compares in a time that does not tell where two texts differ.
pub fn is_same(own: impl AsRef<[u8]>, other: impl AsRef<[u8]>) -> bool {
    own.as_ref().ct_eq(other.as_ref()).into()
}

/// Our own. The purpose keeps one that is made for a hello from being of use as a token.
pub fn ours(secret: &str, purpose: &str, bytes: &[u8]) -> [u8; 32] {
    let hash =
        Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("a key can have any length");
    hash.chain_update(purpose).chain_update([0]).chain_update(bytes).finalize().into_bytes().into()
}

/// RocketMQ's, over some parts with nothing between them.
#[cfg(feature = "rocketmq")]
pub(crate) fn rocketmq<'a>(secret: &str, parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 20] {
    let hash =
        Hmac::<sha1::Sha1>::new_from_slice(secret.as_bytes()).expect("a key can have any length");
    parts.into_iter().fold(hash, Mac::chain_update).finalize().into_bytes().into()
}

/// That of RocketMQ's gRPC, which covers only the text of the header `x-mq-date-time`.
#[cfg(feature = "rocketmq")]
pub fn grpc(secret: &str, time: &[u8]) -> String {
    crate::rocketmq::hexadecimal(rocketmq(secret, [time])).collect()
}
