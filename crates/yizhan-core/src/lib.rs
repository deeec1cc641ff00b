//! The vocabulary of Yizhan: messages, names, limits, filters, retry rules, and the operations
//! that every backend serves. Nothing here does I/O or reads a clock.
//!
//! Programs use these types through the `yizhan` crate.

mod batch;
mod envelope;
mod error;
mod filter;
mod id;
pub mod json;
pub mod limits;
pub mod listed;
mod message;
mod name;
pub mod notation;
pub mod operation;
mod retry;
pub mod rights;
#[cfg(feature = "schema")]
mod schema;
mod settings;
mod span;
mod text;
mod time;

pub use batch::{Batch, BatchBuilder, Carriage, keeping};
pub use envelope::Envelope;
pub use error::{Error, ErrorKind, Result};
pub use filter::Filter;
pub use id::{MemberId, MessageId, SessionId};
pub use message::Message;
pub use name::{ClientName, GroupName, TopicName};
pub use retry::{Failure, Ladder, Reason, RetryPolicy};
pub use settings::{GroupChange, GroupSettings, OnDead, OrderBy, Retention, TopicChange};
pub use span::{Receipt, Sequence, Span};
pub use time::{Due, Timestamp};
