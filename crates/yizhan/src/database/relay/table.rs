//! The relay's changes to the outbox. Each is a transaction by itself, so a relay that is paused
//! holds no lock.

use std::{collections::BTreeSet, fmt::Write, time::Duration};

use sqlx::Pool;
use tokio::time::sleep;
use yizhan_core::{Error, ErrorKind};

use super::session::Session;
use crate::database::{
    Database, Parameter, Result, Statement,
    row::{KEYED_LINES, Row},
};

const LINES_HELD_AT_ONCE: usize = 100;
/// So many consecutive ids are named as a range.
const RANGE_IDS: usize = 16;
/// MariaDB makes a join of a longer list.
const LISTED_IDS: usize = 500;

const KEY_IDLE: Duration = Duration::from_secs(60);
const KEYS_PRUNED_AT_ONCE: u64 = 10_000;

pub(super) struct Table<DB: Database> {
    pub session: Session<DB>,
    /// The condition for the rows that have been sent and not yet deleted.
    sent: Option<String>,
}

/// The rows of one line that are to wait, and if the first was rejected, why.
pub(super) struct Holding<'a> {
    pub rows: Vec<&'a Row>,
    pub error: Option<String>,
}

impl<DB: Database> Table<DB> {
    pub fn new(pool: &Pool<DB>) -> Self {
        Self { session: Session::new(pool), sent: None }
    }

    /// Which of the order keys of some rows have earlier rows that wait.
    pub async fn held_lines(&mut self, rows: &[Row]) -> sqlx::Result<BTreeSet<i64>> {
        let select = |condition: String, most: usize| {
            format!(
                "SELECT hold FROM {} WHERE {condition} ORDER BY hold LIMIT {most}",
                DB::DIALECT.outbox_by_hold
            )
        };
        let keyed = || rows.iter().map(|row| row.line).filter(|line| *line >= KEYED_LINES);
        let mut held = BTreeSet::new();
        if keyed().next().is_none()
            || self.session.fetch(select(format!("hold >= {KEYED_LINES}"), 1)).await?.is_empty()
        {
            return Ok(held);
        }
        // One line can have a million rows, so each answer is bounded and the next skips ahead.
        let mut doubtful = BTreeSet::from_iter(keyed());
        while !doubtful.is_empty() {
            let most = doubtful.len();
            let found =
                self.session.fetch(select(format!("hold IN ({})", list(&doubtful)), most)).await?;
            for row in &found {
                held.extend(DB::integer(row, 0)?);
            }
            doubtful.retain(|line| found.len() == most && held.last() < Some(line));
        }
        Ok(held)
    }

    /// Notes rows for [`delete`](Self::delete), which can then run while the next page is sent.
    pub fn note_sent(&mut self, rows: &[&Row]) {
        self.sent = (!rows.is_empty()).then(|| exactly(rows));
    }

    /// Deletes the rows that were noted, and says how many.
    pub async fn delete(&mut self) -> Result<u64> {
        let Some(rows) = self.sent.take() else { return Ok(0) };
        match self
            .session
            .execute(Statement::plain(format!("{} WHERE {rows}", DB::DIALECT.delete_by_id)))
            .await?
        {
            0 => {
                let message = "none of the rows that were sent could be deleted; unless they have \
                               just gone, see that nothing forbids it";
                Err(Error::new(ErrorKind::NotFound, message).into())
            }
            deleted => Ok(deleted),
        }
    }

    /// A row that waits stops doing so only by being deleted, so nothing can overtake it meanwhile.
    pub async fn hold(&mut self, lines: &[Holding<'_>]) -> sqlx::Result<()> {
        for lines in lines.chunks(LINES_HELD_AT_ONCE) {
            let (mut holds, mut errors, mut reasons) = (String::new(), String::new(), Vec::new());
            for Holding { rows, error } in lines {
                let _ = write!(holds, " WHEN {} THEN {}", ids(rows), rows[0].line);
                if let Some(error) = error {
                    let _ = write!(errors, " WHEN id = {} THEN ?", rows[0].id);
                    reasons.push(Parameter::Text(Some(error.replace('\0', " "))));
                }
            }
            let errors = if errors.is_empty() {
                errors
            } else {
                format!(", error = CASE{errors} ELSE error END")
            };
            let rows = Vec::from_iter(lines.iter().flat_map(|line| line.rows.iter().copied()));
            let sql = format!(
                "{} SET hold = CASE{holds} END{errors} WHERE {}",
                DB::DIALECT.update_by_id,
                exactly(&rows)
            );
            self.session.execute(DB::DIALECT.statement(&sql, reasons)).await?;
        }
        Ok(())
    }
}

/// Deletes the locks of order keys that have not been used lately, for ever. A key's next use makes
/// its row again.
pub(super) async fn prune_keys<DB: Database>(pool: &Pool<DB>) {
    let Some([before, after]) = DB::DIALECT.key_locks.as_ref().map(|locks| locks.delete) else {
        return std::future::pending().await;
    };
    let sql = format!(
        "{before}SELECT topic, order_key FROM yizhan_outbox_key WHERE used_at_ms < (SELECT {}) - {} \
         LIMIT {KEYS_PRUNED_AT_ONCE}{after}",
        DB::DIALECT.now,
        KEY_IDLE.as_millis()
    );
    loop {
        match Session::new(pool).execute(Statement::plain(sql.clone())).await {
            Ok(KEYS_PRUNED_AT_ONCE) => continue,
            Ok(_) => {}
            Err(error) => tracing::warn!("pruning yizhan_outbox_key: {error}"),
        }
        sleep(KEY_IDLE).await;
    }
}

/// After a truncate or a restore, an id can name a new row. That one is younger.
pub(super) fn exactly(rows: &[&Row]) -> String {
    let youngest = rows.iter().map(|row| row.created_at_ms).max().unwrap_or_default();
    format!("{} AND created_at_ms <= {youngest}", ids(rows))
}

/// A range has no gap in it, since a gap can be a row that is about to be committed. It also stops
/// one short, since InnoDB waits for the lock of the row after a range.
fn ids(rows: &[&Row]) -> String {
    let mut ids = Vec::from_iter(rows.iter().map(|row| row.id));
    ids.sort_unstable();
    let (mut terms, mut singles) = (Vec::new(), Vec::new());
    for run in ids.chunk_by(|a, b| a + 1 == *b) {
        match run {
            [first, .., end, last] if run.len() >= RANGE_IDS => {
                terms.push(format!("id BETWEEN {first} AND {end}"));
                singles.push(*last);
            }
            _ => singles.extend(run),
        }
    }
    terms.extend(singles.chunks(LISTED_IDS).map(|ids| format!("id IN ({})", list(ids))));
    format!("({})", terms.join(" OR "))
}

fn list<'a>(numbers: impl IntoIterator<Item = &'a i64>) -> String {
    Vec::from_iter(numbers.into_iter().map(i64::to_string)).join(",")
}
