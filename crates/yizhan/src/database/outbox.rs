//! The sender's side: a table that its own transactions write messages to.

use std::{fmt, time::Duration};

use serde::Serialize;
use sqlx::{Pool, Transaction};
use yizhan_core::{Message, MessageId};

use super::{Database, Relay, Result, Statement, driver};
use crate::Client;

/// The table `yizhan_outbox` of one database. Clone it freely.
pub struct Outbox<DB: Database>(Pool<DB>);

/// Where a message goes. A topic's name converts into one, and so does a wired publisher.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub(crate) topic: &'a str,
    pub(crate) sender: Option<&'a str>,
}

/// What waits in an outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// The rows that are committed and not yet sent.
    pub depth: u64,
    oldest_age_ms: u64,
    /// Those that were rejected.
    pub rejected: u64,
    /// Those that wait behind a rejected row of their order key.
    pub behind_rejected: u64,
}

/// A row that can't be sent. It is tried again until it can be, or someone mends or deletes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RejectedRow {
    /// Its `id` in the table.
    pub row: i64,
    /// Its message's id.
    pub message_id: String,
    /// Its topic.
    pub topic: String,
    /// Its order key, whose later rows wait behind it.
    pub order_key: Option<String>,
    /// Why it was rejected.
    pub error: String,
}

impl<DB: Database> Outbox<DB> {
    /// The outbox of the database that a pool leads to.
    pub fn new(pool: Pool<DB>) -> Self {
        Self(pool)
    }

    /// Makes the tables if they are missing. It can be repeated, and run by several at once.
    pub async fn install(&self) -> Result<()> {
        let keys = if DB::DIALECT.key_locks.is_some() { ", yizhan_outbox_key" } else { "" };
        let tables = format!("yizhan_outbox, yizhan_outbox_lease{keys}");
        Ok(driver::install(&self.0, &tables, DB::DIALECT.outbox_schema).await?)
    }

    /// Begins a transaction. Any other will do, but on SQLite this one is `IMMEDIATE`, and is
    /// synced whatever the connection's settings are.
    pub async fn begin(&self) -> Result<Transaction<'static, DB>> {
        Ok(driver::begin(&self.0).await?)
    }

    /// Stores a message in the caller's transaction, so that it is sent if and only if that
    /// commits, and gives the id that it will have. It needs no broker.
    ///
    /// A delay counts from now. An order key is locked until the transaction ends, so that its
    /// messages go in the order of their commits.
    pub fn send<'a, 't, To: Into<Destination<'a>>>(
        &self,
        transaction: &'t mut DB::Connection,
        to: To,
        message: Message,
    ) -> impl Future<Output = Result<MessageId>> + Send + use<'t, DB, To> {
        let insertion = DB::DIALECT.insertion(to, message);
        async {
            let insertion = insertion?;
            for statement in insertion.statements {
                DB::execute(transaction, statement).await?;
            }
            Ok(insertion.id)
        }
    }

    /// Cancels a delayed message, by the id that [`send`](Self::send) gave, if and only if the caller's
    /// transaction commits. It does not matter whether the message has been relayed yet.
    ///
    /// One that has fallen due by the time the relay gets to this is still delivered.
    pub fn cancel<'a, 't, To: Into<Destination<'a>>>(
        &self,
        transaction: &'t mut DB::Connection,
        to: To,
        id: MessageId,
    ) -> impl Future<Output = Result<()>> + Send + use<'t, DB, To> {
        let statement = DB::DIALECT.cancellation(to, id);
        async { Ok(DB::execute(transaction, statement?).await.map(drop)?) }
    }

    /// Starts sending committed rows to a broker. Any number of relays can run, and one leads.
    pub fn relay(&self, mq: &Client) -> Result<Relay> {
        Relay::start(&self.0, mq)
    }

    /// Counts what waits, which reads the whole table.
    pub async fn backlog(&self) -> Result<Backlog> {
        let sql = format!(
            "SELECT COUNT(*), {} - MIN(created_at_ms), COUNT(error), \
             COUNT(CASE WHEN hold > 0 AND error IS NULL THEN 1 END) FROM yizhan_outbox",
            DB::DIALECT.now
        );
        let row = driver::fetch(&self.0, Statement::plain(sql))
            .await?
            .pop()
            .ok_or(sqlx::Error::RowNotFound)?;
        let count =
            |column| DB::integer(&row, column).map(|count| count.unwrap_or(0).max(0) as u64);
        Ok(Backlog {
            depth: count(0)?,
            oldest_age_ms: count(1)?,
            rejected: count(2)?,
            behind_rejected: count(3)?,
        })
    }

    /// The oldest rows that were rejected, up to `max`.
    pub async fn rejected(&self, max: u32) -> Result<Vec<RejectedRow>> {
        let sql = format!(
            "SELECT id, message_id, topic, order_key, error FROM yizhan_outbox \
             WHERE hold > 0 AND error IS NOT NULL ORDER BY id LIMIT {max}"
        );
        let read = |row: DB::Row| {
            let text = |column| {
                DB::bytes(&row, column)
                    .map(|text| text.map(|text| String::from_utf8_lossy(text).into_owned()))
            };
            Ok(RejectedRow {
                row: DB::integer(&row, 0)?.unwrap_or_default(),
                message_id: text(1)?.unwrap_or_default(),
                topic: text(2)?.unwrap_or_default(),
                order_key: text(3)?,
                error: text(4)?.unwrap_or_default(),
            })
        };
        driver::fetch(&self.0, Statement::plain(sql)).await?.into_iter().map(read).collect()
    }
}

impl Backlog {
    /// How long ago the oldest row was inserted, or zero if there is none.
    pub fn oldest_age(&self) -> Duration {
        Duration::from_millis(self.oldest_age_ms)
    }
}

impl<DB: Database> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Database> fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outbox({})", DB::NAME)
    }
}

impl<'a> From<&'a str> for Destination<'a> {
    fn from(topic: &'a str) -> Self {
        Self { topic, sender: None }
    }
}

impl<'a> From<&'a String> for Destination<'a> {
    fn from(topic: &'a String) -> Self {
        topic.as_str().into()
    }
}

#[cfg(feature = "wiring")]
impl<'a> From<&'a crate::wiring::Publisher> for Destination<'a> {
    fn from(publisher: &'a crate::wiring::Publisher) -> Self {
        Self {
            topic: publisher.topic(),
            sender: publisher.producer.as_ref().map(yizhan_core::GroupName::as_str),
        }
    }
}
