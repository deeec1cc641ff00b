//! SQL with its parameters, and the statements that put a message in the outbox.

use std::{fmt::Write, time::Duration};

use indexmap::IndexMap;
use yizhan_core::{Due, Message, MessageId, Result, TopicName};

use super::{Destination, Dialect, row::EARLIEST_MS};

/// One SQL statement. No text of a user's is ever part of its `sql`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statement {
    /// The SQL, with its database's marks for the parameters.
    pub sql: String,
    /// Their values, in order.
    pub parameters: Vec<Parameter>,
}

/// A value to bind. `None` is `NULL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// Text.
    Text(Option<String>),
    /// Bytes.
    Bytes(Vec<u8>),
    /// A 64-bit integer.
    Integer(Option<i64>),
}

/// What puts one message in the outbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Insertion {
    /// The id that the message will have.
    pub id: MessageId,
    /// To be run in order, in the transaction: any lock on its order key, and then the insert.
    pub statements: Vec<Statement>,
}

impl Dialect {
    /// Gives what [`Outbox::send`](super::Outbox::send) runs, for a program that has another driver
    /// or another version of sqlx. A message that breaks a rule or a limit is refused here.
    ///
    /// ```
    /// # use yizhan::{Message, database::Dialect};
    /// let insertion = Dialect::POSTGRES.insertion("orders", Message::text("123").order_key(7))?;
    /// assert!(insertion.statements[1].sql.starts_with("INSERT INTO yizhan_outbox ("));
    /// # Ok::<(), yizhan::Error>(())
    /// ```
    pub fn insertion<'a>(
        &self,
        to: impl Into<Destination<'a>>,
        message: Message,
    ) -> Result<Insertion> {
        let Destination { topic, sender } = to.into();
        topic.parse::<TopicName>()?;
        let id = MessageId::from_number(crate::random_number()?);
        let message = crate::trace::carrying(message).into_envelope(id)?;

        let lock = message.order_key().zip(self.key_locks.as_ref()).map(|(key, locks)| {
            let insert = "INSERT INTO yizhan_outbox_key (topic, order_key) VALUES (?, ?)";
            self.statement(&format!("{insert} {}", locks.on_conflict), [text(topic), text(key)])
        });
        let (keys, properties) =
            (Vec::from_iter(message.keys()), IndexMap::<_, _>::from_iter(message.properties()));
        // Times round up, and the clock's own rounding is allowed for, so that no timer is early.
        let ms = |time: Duration| time.as_micros().div_ceil(1000) as i64;
        let (at, delay) = match message.due() {
            Some(Due::At(at)) => {
                (Some(ms(Duration::from_micros(at.as_micros())).max(EARLIEST_MS)), None)
            }
            Some(Due::After(delay)) if !delay.is_zero() => (None, Some(ms(delay) + 1)),
            _ => (None, None),
        };
        let sql = format!(
            "INSERT INTO yizhan_outbox (message_id, topic, {}, tag, message_keys, properties, \
             order_key, dedup_key, sender, deliver_at_ms) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, COALESCE(?, {} + ?))",
            self.body.column, self.now
        );
        let optional = |text: Option<&str>| Parameter::Text(text.map(str::to_owned));
        let parameters = [
            text(id.as_str()),
            text(topic),
            Parameter::Bytes(message.body().to_vec()),
            optional(message.tag()),
            Parameter::Text((!keys.is_empty()).then(|| json(&keys))),
            Parameter::Text((!properties.is_empty()).then(|| json(&properties))),
            optional(message.order_key()),
            optional(message.dedup_key()),
            optional(sender),
            Parameter::Integer(at),
            Parameter::Integer(delay),
        ];
        let statements = lock.into_iter().chain([self.statement(&sql, parameters)]).collect();
        Ok(Insertion { id, statements })
    }

    /// Gives what [`Outbox::cancel`](super::Outbox::cancel) runs.
    pub fn cancellation<'a>(
        &self,
        to: impl Into<Destination<'a>>,
        id: MessageId,
    ) -> Result<Statement> {
        let topic = to.into().topic.parse::<TopicName>()?;
        let sql = "INSERT INTO yizhan_outbox (topic, body, cancels) VALUES (?, '', ?)";
        Ok(self.statement(sql, [text(topic.as_str()), text(id.as_str())]))
    }

    /// `sql` has a `?` for each parameter.
    pub(super) fn statement(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = Parameter>,
    ) -> Statement {
        let mut own = String::with_capacity(sql.len() + 32);
        for (piece, number) in sql.split('?').zip(0..) {
            let _ = match number {
                0 => write!(own, "{piece}"),
                _ if self.numbers_parameters => write!(own, "${number}{piece}"),
                _ => write!(own, "?{piece}"),
            };
        }
        Statement { sql: own, parameters: parameters.into_iter().collect() }
    }

    pub(super) fn insert_if_new(&self, rest: &str) -> String {
        let [before, after] = self.insert_if_new;
        format!("{before} INTO {rest} {after}")
    }
}

pub(super) fn text(text: &str) -> Parameter {
    Parameter::Text(Some(text.to_owned()))
}

fn json(texts: &impl serde::Serialize) -> String {
    serde_json::to_string(texts).expect("any text can be written as JSON")
}

impl Statement {
    /// One with no parameters.
    pub(super) fn plain(sql: String) -> Self {
        Self { sql, parameters: Vec::new() }
    }
}
