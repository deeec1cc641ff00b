//! The consumer's side: a table that remembers each message in the transaction that handles it.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{BoxFuture, OptionFuture};
use sqlx::{Pool, Transaction};
use tokio::sync::{Mutex, OwnedMutexGuard};
use xxhash_rust::xxh3::xxh3_64;
use yizhan_core::{ErrorKind, GroupName, Timestamp, TopicName};

use super::{Database, Parameter, Result, driver, statement::text};
use crate::{Capability, Client, Delivery, HandlerError, Outcome, handler::Handled};

const DEFAULT_KEEP: Duration = Duration::from_secs(7 * 86_400);
const PRUNE_EVERY: Duration = Duration::from_secs(600);
const PRUNED_AT_ONCE: u32 = 5000;

/// The table `yizhan_inbox` of one database or several. Clone it freely.
pub struct Inbox<DB: Database> {
    mq: Client,
    /// By route key. That of the first database is empty.
    routes: BTreeMap<String, Arc<Route<DB>>>,
    keep: Duration,
}

/// The transaction that a handler writes in. It dereferences to a connection: pass `&mut *tx` to sqlx.
pub struct Tx<DB: Database>(OwnedMutexGuard<Transaction<'static, DB>>);

struct Route<DB: Database> {
    pool: Pool<DB>,
    /// Where one writer goes at a time, handlers queue here, since SQLite's own waiting starves some.
    turn: Option<Mutex<()>>,
    pruned_at: parking_lot::Mutex<BTreeMap<(GroupName, TopicName), Instant>>,
}

impl<DB: Database> Inbox<DB> {
    /// The inbox of a consumer's database. The broker is asked which rows are still needed.
    pub fn new(mq: &Client, pool: Pool<DB>) -> Self {
        Self { mq: mq.clone(), routes: BTreeMap::new(), keep: DEFAULT_KEEP }.route("", pool)
    }

    /// Adds another database, for [`wrap_routed`](Self::wrap_routed) to pick.
    #[must_use]
    pub fn route(mut self, key: impl Into<String>, pool: Pool<DB>) -> Self {
        let turn = DB::DIALECT.key_locks.is_none().then(Mutex::default);
        self.routes
            .insert(key.into(), Arc::new(Route { pool, turn, pruned_at: Default::default() }));
        self
    }

    /// How much later than its first copy a message may still be sent again, as by a relay that
    /// was down. The default is 7 days. On a RocketMQ cluster it must also cover the brokers'
    /// `fileReservedTime`.
    #[must_use]
    pub fn keep(self, keep: Duration) -> Self {
        Self { keep, ..self }
    }

    /// Makes the table in each database where it is missing. It can be repeated.
    pub async fn install(&self) -> Result<()> {
        for route in self.routes.values() {
            driver::install(&route.pool, "yizhan_inbox", DB::DIALECT.inbox_schema).await?;
        }
        Ok(())
    }

    /// Makes a handler whose writes take effect once for each message and group.
    ///
    /// `handler` gets a transaction in which the message is recorded. [`Outcome::Ack`] commits it,
    /// and the ack follows the commit. Anything else rolls it back. A message that is recorded
    /// already, by its id and its body, is acked without a call. It fits in [`json`](crate::handler::json).
    pub fn wrap<Input, H, F>(
        &self,
        handler: H,
    ) -> impl Fn(Input) -> BoxFuture<'static, Result<Outcome, HandlerError>>
    + Send
    + Sync
    + use<DB, Input, H, F>
    where
        Input: Borrow<Delivery> + Send + 'static,
        H: Fn(Tx<DB>, Input) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        self.wrap_routed(|_| "", handler)
    }

    /// Like [`wrap`](Self::wrap), in the database whose key `route` gives. That must be the same for
    /// each delivery of a message. The empty key is the first database, and an unknown one is a retry.
    pub fn wrap_routed<Input, R, H, F>(
        &self,
        route: R,
        handler: H,
    ) -> impl Fn(Input) -> BoxFuture<'static, Result<Outcome, HandlerError>>
    + Send
    + Sync
    + use<DB, Input, R, H, F>
    where
        Input: Borrow<Delivery> + Send + 'static,
        R: Fn(&Delivery) -> &str + Send + Sync + 'static,
        H: Fn(Tx<DB>, Input) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Outcome, HandlerError>> + Send + 'static,
    {
        let shared = Arc::new((self.clone(), route, handler));
        move |input: Input| {
            let (shared, delivery) = (shared.clone(), input.borrow().clone());
            Box::pin(async move {
                let (inbox, route, handler) = &*shared;
                let key = route(&delivery);
                let unknown = || format!("the inbox has no database with the route key {key:?}");
                let route = inbox.routes.get(key).ok_or_else(unknown)?;
                inbox.prune_when_due(route, &delivery);
                route.handle(&delivery, |tx| handler(tx, input)).await
            })
        }
    }

    /// Deletes the rows of a group and topic for which no copy can still arrive, and says how many.
    /// A wrapped handler does this by itself, every 10 min.
    ///
    /// Those are the rows that are [`keep`](Self::keep) older than any message that the broker could
    /// deliver to the group: by its backlog, a redrive or a rewind. A RocketMQ cluster does not tell
    /// that, so there they are the rows that are older than `keep`.
    pub async fn prune(&self, group: &str, topic: &str) -> Result<u64> {
        let mut pruned = 0;
        for route in self.routes.values() {
            pruned += route.prune(&self.mq, [group, topic], self.keep).await?;
        }
        Ok(pruned)
    }

    fn prune_when_due(&self, route: &Arc<Route<DB>>, delivery: &Delivery) {
        let (group, topic) = (delivery.origin.group.clone(), delivery.topic.clone());
        let (mut pruned_at, pair) = (route.pruned_at.lock(), (group.clone(), topic.clone()));
        if pruned_at.get(&pair).is_some_and(|at| at.elapsed() < PRUNE_EVERY) {
            return;
        }
        pruned_at.insert(pair, Instant::now());
        let (route, mq, keep) = (route.clone(), self.mq.clone(), self.keep);
        tokio::spawn(async move {
            if let Err(error) = route.prune(&mq, [group.as_str(), topic.as_str()], keep).await {
                tracing::warn!("pruning the inbox of {group} for {topic}: {error}");
            }
        });
    }
}

impl<DB: Database> Route<DB> {
    async fn handle<F: Future<Output = Handled>>(
        &self,
        delivery: &Delivery,
        handler: impl FnOnce(Tx<DB>) -> F,
    ) -> Handled {
        let (dialect, id) = (DB::DIALECT, delivery.id());
        // A classic producer that fills one message object again and again keeps its id. The body is
        // the one other part that every route leaves as it is.
        let body_hash = xxh3_64(delivery.body()).cast_signed();
        let statement = |sql: &str| {
            let names = [delivery.group(), delivery.topic(), id.as_str()].map(text);
            dialect.statement(sql, names.into_iter().chain([Parameter::Integer(Some(body_hash))]))
        };
        let _turn = OptionFuture::from(self.turn.as_ref().map(Mutex::lock)).await;
        let mut transaction = driver::begin(&self.pool).await?;
        // If another copy is being handled, this waits to see whether that commits.
        let record = dialect.insert_if_new(&format!(
            "yizhan_inbox (group_name, topic, message_id, body_hash, handled_at_ms) \
             VALUES (?, ?, ?, ?, {})",
            dialect.now
        ));
        if DB::execute(&mut transaction, statement(&record)).await? == 0 {
            return Ok(Outcome::Ack);
        }

        let shared = Arc::new(Mutex::new(transaction));
        let outcome = handler(Tx(shared.clone().lock_owned().await)).await?;
        if outcome != Outcome::Ack {
            return Ok(outcome);
        }
        let kept = "the handler acked while something it started still had its transaction";
        let mut transaction = Arc::into_inner(shared).ok_or(kept)?.into_inner();
        // After an error that the handler passed over, a commit can succeed and store nothing.
        let check = "SELECT 1 FROM yizhan_inbox \
                     WHERE group_name = ? AND topic = ? AND message_id = ? AND body_hash = ?";
        if DB::fetch(&mut transaction, statement(check)).await?.is_empty() {
            // MySQL commits at once what is written after a deadlock, so a retry could write that twice.
            let reason = "the handler acked after its transaction had been rolled back, as by a \
                          deadlock; see what it wrote after that, and then redrive or drop this";
            return Ok(Outcome::DeadLetter(reason.into()));
        }
        transaction.commit().await?;
        Ok(Outcome::Ack)
    }

    async fn prune(&self, mq: &Client, [group, topic]: [&str; 2], keep: Duration) -> Result<u64> {
        let (dialect, oldest) = (DB::DIALECT, oldest_to_come(mq, group, topic).await?);
        let oldest = oldest.map_or(i64::MAX, |oldest| oldest.as_millis().cast_signed());
        let keep = keep.as_millis().min(i64::MAX as u128) as i64;

        let rows = "FROM yizhan_inbox WHERE group_name = ? AND topic = ? AND handled_at_ms";
        let statement = |sql: &str, time| {
            dialect.statement(sql, [text(group), text(topic), Parameter::Integer(Some(time))])
        };
        let chunk = format!(
            "SELECT MAX(handled_at_ms) FROM (SELECT handled_at_ms {rows} < ? AND handled_at_ms < {} - {keep} \
             ORDER BY handled_at_ms LIMIT {PRUNED_AT_ONCE}) oldest",
            dialect.now
        );
        let mut pruned = 0;
        loop {
            let last = driver::fetch(&self.pool, statement(&chunk, oldest - keep)).await?;
            let Some(last) = last.first().map(|row| DB::integer(row, 0)).transpose()?.flatten()
            else {
                return Ok(pruned);
            };
            let _turn = OptionFuture::from(self.turn.as_ref().map(Mutex::lock)).await;
            let delete = statement(&format!("DELETE {rows} <= ?"), last);
            pruned += DB::execute(&mut *self.pool.acquire().await?, delete).await?;
        }
    }
}

/// The time of the oldest message that a group could still get, if there is one and the broker tells.
async fn oldest_to_come(mq: &Client, group: &str, topic: &str) -> Result<Option<Timestamp>> {
    if !mq.can(Capability::Administration) {
        return Ok(None);
    }
    let admin = mq.admin();
    let kept = admin.topic(topic).await?.oldest_released_at;
    let owed = match admin.group(group).await {
        Ok(group) => group.subscriptions,
        Err(missing) if missing.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let owed = owed.iter().filter(|own| own.topic.as_str() == topic);
    Ok(owed.filter_map(|own| own.oldest_unfinished_at).chain(kept).min())
}

impl<DB: Database> Clone for Inbox<DB> {
    fn clone(&self) -> Self {
        Self { mq: self.mq.clone(), routes: self.routes.clone(), keep: self.keep }
    }
}

impl<DB: Database> fmt::Debug for Inbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("routes", &self.routes.keys())
            .field("keep", &self.keep)
            .finish()
    }
}

impl<DB: Database> Deref for Tx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0
    }
}

impl<DB: Database> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0
    }
}
