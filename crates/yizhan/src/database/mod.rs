//! Sending inside a database transaction, and taking effect once.
//!
//! An [`Outbox`] stores a message in the caller's own transaction, and a [`Relay`] sends what has
//! been committed. An [`Inbox`] gives a handler a transaction, and remembers the message in it.
//! They run on sqlx, with the features `postgres`, `mysql` and `sqlite`. The manual's page on
//! databases has an example, and the tables.

mod dialect;
mod driver;
mod inbox;
mod outbox;
mod relay;
mod row;
mod statement;

use std::fmt;

pub use dialect::Dialect;
pub use driver::Database;
pub use inbox::{Inbox, Tx};
pub use outbox::{Backlog, Destination, Outbox, RejectedRow};
pub use relay::{Relay, RelayStatus};
pub use sqlx;
pub use statement::{Insertion, Parameter, Statement};

/// The result of a call that uses a database.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why such a call failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The message breaks a rule, or the broker failed.
    Queue(crate::Error),
    /// The database failed. A deadlock, for one, is told apart here.
    Database(sqlx::Error),
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Queue(error)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(error) => error.fmt(f),
            Self::Database(error) => error.fmt(f),
        }
    }
}

/// It shows as the inner error does, so its source is that one's.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Queue(error) => error.source(),
            Self::Database(error) => error.source(),
        }
    }
}
