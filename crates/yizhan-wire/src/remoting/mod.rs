//! RocketMQ's remoting protocol: its frames, and the forms that messages take in them.
//!
//! It knows nothing of a broker, so a server and a client can share it.

pub mod code;
mod frame;
mod message;
mod outgoing;
mod record;
mod stored;

pub use frame::{Fields, Format, Packet};
pub use message::{Incoming, LEVELS, Properties, delay_of_level};
pub use outgoing::Outgoing;
pub use record::{Record, offset_id};
pub use stored::Stored;
use yizhan_core::{Error, ErrorKind};

pub use crate::rocketmq::Names;

impl Fields {
    /// How the client that sent these names things.
    pub fn names(&self) -> Names {
        Names::within(
            self.get("ns").filter(|_| self.get("nsd") == Some("true")).unwrap_or_default(),
        )
    }
}

fn malformed(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format!("a malformed RocketMQ frame: {what}"))
}
