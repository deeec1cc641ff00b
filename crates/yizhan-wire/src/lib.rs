//! Yizhan's native protocol: a hello, then the operations as pipelined frames.
//!
//! `docs/protocol.md` describes it for other implementers.

#[cfg(feature = "ezviz")]
pub mod ezviz;
mod frame;
#[cfg(feature = "rocketmq")]
pub mod grpc;
mod hello;
#[cfg(feature = "remoting")]
pub mod remoting;
#[cfg(feature = "rocketmq")]
pub mod rocketmq;
pub mod signature;

pub use frame::{Frame, FrameReader, FrameWriter, make_room};
pub use hello::{DEFAULT_PORT, Hello, MAGIC, Proof, VERSION};

/// The number of an answer that belongs to no call: it says why the server is hanging up.
pub const NO_CALL: u64 = 0;
