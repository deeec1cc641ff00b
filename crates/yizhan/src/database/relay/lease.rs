//! Which relay leads. The lease is one row, timed by the database's clock.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use yizhan_core::Result;

use super::{RelayStatus, session::Session};
use crate::{
    database::{Database, Statement, statement::text},
    link::Link,
};

const TERM: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const TRY_EVERY: Duration = Duration::from_millis(250);

/// Until when this relay surely leads. It is `None` before the first try.
pub(super) type Term = watch::Receiver<Option<Instant>>;

pub(super) struct Lease<DB: Database> {
    session: Session<DB>,
    link: Link,
    holder: String,
    until: watch::Sender<Option<Instant>>,
    status: watch::Sender<RelayStatus>,
}

pub(super) fn is_held(term: &Term) -> bool {
    term.borrow().is_some_and(|until| Instant::now() < until)
}

impl<DB: Database> Lease<DB> {
    pub fn new(
        session: Session<DB>,
        link: Link,
        status: watch::Sender<RelayStatus>,
    ) -> Result<(Self, Term)> {
        let (name, unique) = (link.name().as_str(), crate::random_number()? as u64);
        let holder = format!("{} {unique:016x}", &name[..name.floor_char_boundary(200)]);
        let (until, term) = watch::channel(None);
        Ok((Self { session, link, holder, until, status }, term))
    }

    /// Takes the lease whenever it is free, and renews it.
    pub async fn keep(&mut self) {
        loop {
            let asked_at = Instant::now();
            // One that can't reach the broker makes way for one that can.
            let has_broker = *self.link.connected().borrow() && self.link.closed().is_none();
            let claim = match has_broker {
                true => self.claim().await.map_err(|error| error.to_string()),
                false => Err("the broker can't be reached".to_owned()),
            };
            let until = match claim {
                Ok(true) => asked_at + TERM,
                Ok(false) => asked_at,
                Err(_) => self.until.borrow().unwrap_or(asked_at),
            };
            self.until.send_replace(Some(until));
            let leading = Instant::now() < until;
            self.status.send_modify(|status| {
                if std::mem::replace(&mut status.leading, leading) != leading {
                    tracing::info!(
                        "this relay {}",
                        if leading { "leads" } else { "no longer leads" }
                    );
                }
                // While it leads, the worker knows best.
                if !leading {
                    status.note(claim.clone().err());
                }
            });
            sleep(if claim == Ok(true) { RENEW_EVERY } else { TRY_EVERY }).await;
        }
    }

    pub async fn give_up(&mut self) {
        let sql = "UPDATE yizhan_outbox_lease SET expires_at_ms = 0 WHERE id = 1 AND holder = ?";
        // If this fails, the lease ends by itself.
        let _ =
            timeout(TERM, self.session.execute(DB::DIALECT.statement(sql, [text(&self.holder)])))
                .await;
        self.status.send_modify(|status| status.leading = false);
    }

    async fn claim(&mut self) -> sqlx::Result<bool> {
        let (dialect, term) = (DB::DIALECT, TERM.as_millis());
        let now = dialect.now;
        // A lease that ends far ahead was taken before the database's clock was set back.
        let is_free = format!("expires_at_ms NOT BETWEEN {now} AND {now} + 2 * {term}");
        let is_ours = self.until.borrow().is_some_and(|until| Instant::now() < until);
        // One that stands by only reads, so that on SQLite it is in no writer's way.
        if !is_ours {
            let look = format!(
                "SELECT CASE WHEN {is_free} THEN 1 END, holder FROM yizhan_outbox_lease WHERE id = 1"
            );
            match self.session.fetch(look).await?.first() {
                Some(row)
                    if DB::integer(row, 0)?.is_none()
                        && DB::bytes(row, 1)? != Some(self.holder.as_bytes()) =>
                {
                    return Ok(false);
                }
                Some(_) => {}
                None => {
                    let first = "yizhan_outbox_lease (id, holder, expires_at_ms) VALUES (1, '', 0)";
                    self.session.execute(Statement::plain(dialect.insert_if_new(first))).await?;
                }
            }
        }
        let sql = format!(
            "UPDATE yizhan_outbox_lease SET holder = ?, expires_at_ms = {now} + {term} \
             WHERE id = 1 AND (holder = ? OR {is_free})"
        );
        let holder = [text(&self.holder), text(&self.holder)];
        Ok(self.session.execute(dialect.statement(&sql, holder)).await? == 1)
    }
}
