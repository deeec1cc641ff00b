//! RocketMQ 5's gRPC protocol: the part of its schema that we use, and its form of a message.
//!
//! It knows nothing of a broker or a transport, so a server and a client can share it.

mod message;
mod prefix;
mod schema;

pub use prefix::{PREFIX_BYTES, prefix, split_message};
pub use schema::*;

/// What the path of each method starts with.
pub const SERVICE: &str = "/apache.rocketmq.v2.MessagingService";
