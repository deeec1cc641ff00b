//! What RocketMQ's two protocols have in common.

mod names;

use std::{io::Read, net::SocketAddr, time::Duration};

use bytes::Bytes;
pub use names::Names;
use yizhan_core::{ClientName, Envelope, Error, Result, limits};

/// Tools and programs assume this name of a broker where none is given.
pub const BROKER: &str = "broker-a";
/// The wait before a producer is first asked about a half message, unless it names another.
pub const FIRST_CHECK: Duration = Duration::from_secs(6);

/// The note that keeps the sender's time in milliseconds, and its address.
pub(crate) const BORN: &str = "%born";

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
