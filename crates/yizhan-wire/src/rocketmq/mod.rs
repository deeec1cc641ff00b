//! What RocketMQ's two protocols have in common.

mod names;

use std::{io::Read, net::SocketAddr, time::Duration};

use bytes::Bytes;
pub use names::Names;
use yizhan_core::{ClientName, Envelope, Error, ErrorKind, Result, limits};

/// Tools and programs assume this name of a broker where none is given.
pub const BROKER: &str = "broker-a";
/// The wait before a producer is first asked about a half message, unless it names another.
pub const FIRST_CHECK: Duration = Duration::from_secs(6);

/// The note that keeps the sender's time in milliseconds, and its address.
pub(crate) const BORN: &str = "%born";

/// The note that says which brokers a bridge has brought a message from.
pub const ORIGIN: &str = "%from";
/// The property that carries that note through RocketMQ.
pub(crate) const ORIGIN_PROPERTY: &str = "__YIZHAN_FROM";

/// A program can send a message that it has consumed again, with all its properties. That one is born
/// anew and is no bridge's copy, so the property has the time of birth that it holds for.
pub(crate) fn origin_property(origin: &str, born_ms: u64) -> (&'static str, String) {
    (ORIGIN_PROPERTY, format!("{born_ms} {origin}"))
}

pub(crate) fn origin_in(property: &str, born_ms: u64) -> Option<&str> {
    property.split_once(' ').filter(|(ms, _)| ms.parse() == Ok(born_ms)).map(|(_, origin)| origin)
}

/// Whether a broker has put a property of this name on a message, to say what it has done with it.
pub fn is_left_by_broker(name: &str) -> bool {
    [
        "CHECK_IMMUNITY_TIME_IN_SECONDS",
        "ORIGIN_GROUP",
        "TRANSACTION_CHECK_TIMES",
        "__transactionId__",
    ]
    .contains(&name)
}

/// Refuses a message that RocketMQ would take, and change.
pub fn check_carried(message: &Envelope) -> Result<()> {
    let problem = if message.keys().any(|key| key.contains(' ')) {
        "splits a key at its spaces; use a key with none"
    } else if message.properties().any(|(_, value)| value.is_empty()) {
        "drops a property that is empty; give it a value, or leave it out"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, format!("RocketMQ {problem}")))
}

/// Two upper-case digits for each byte.
pub(crate) fn hexadecimal(bytes: impl IntoIterator<Item = u8>) -> impl Iterator<Item = char> {
    let nibbles = bytes.into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.map(|nibble| char::from(b"0123456789ABCDEF"[usize::from(nibble)]))
}

/// A client id, cut to fit.
pub fn client_name(id: &str) -> Result<ClientName> {
    id[..id.floor_char_boundary(limits::CLIENT_NAME.max)].parse()
}

pub(crate) fn born_of(message: &Envelope<&[u8]>) -> Option<(u64, SocketAddr)> {
    let (ms, host) = message.note(BORN)?.split_once(' ')?;
    Some((ms.parse().ok()?, host.parse().ok()?))
}

/// Reads a body that is being decompressed. It stops at the limit, however much it would grow to.
pub(crate) fn unpack(reader: impl Read) -> Result<Bytes> {
    let mut body = Vec::new();
    reader.take(limits::BODY.max as u64 + 1).read_to_end(&mut body).map_err(not_packed)?;
    if body.len() > limits::BODY.max {
        return Err(
            limits::BODY.refusal(format_args!("once decompressed, over {}", limits::BODY.max))
        );
    }
    Ok(body.into())
}

pub(crate) fn not_packed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the body can't be decompressed: {cause}"))
}
