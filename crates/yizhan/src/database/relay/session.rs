//! One of the relay's connections, which is made again after any failure.

use std::{io, time::Duration};

use futures_util::future::BoxFuture;
use sqlx::{Pool, pool::PoolConnection};
use tokio::time::timeout;

use crate::database::{Database, Statement};

/// A connection can go silent for ever, as when its server's machine does.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Session<DB: Database> {
    pool: Pool<DB>,
    connection: Option<PoolConnection<DB>>,
    /// Whether commits notify, as they do while this connection holds the bell's lock.
    armed: bool,
}

impl<DB: Database> Session<DB> {
    pub fn new(pool: &Pool<DB>) -> Self {
        Self { pool: pool.clone(), connection: None, armed: false }
    }

    pub async fn execute(&mut self, statement: Statement) -> sqlx::Result<u64> {
        self.run(statement, DB::execute).await
    }

    pub async fn fetch(&mut self, sql: String) -> sqlx::Result<Vec<DB::Row>> {
        self.run(Statement::plain(sql), DB::fetch).await
    }

    pub fn is_armed(&self) -> bool {
        self.armed
    }

    /// Arming fails while a transaction that will not notify is under way.
    pub async fn set_armed(&mut self, armed: bool) -> sqlx::Result<()> {
        if let Some(bell) = DB::DIALECT.bell.as_ref().filter(|_| armed != self.armed) {
            let rows = self.fetch(if armed { bell.arm } else { bell.disarm }.to_owned()).await?;
            self.armed = armed && !rows.is_empty();
        }
        Ok(())
    }

    pub fn close(&mut self) {
        (self.connection, self.armed) = (None, false);
    }

    /// The connection is out of its place meanwhile, so one that fails or is cut short is not reused.
    async fn run<T>(
        &mut self,
        statement: Statement,
        call: for<'c> fn(&'c mut DB::Connection, Statement) -> BoxFuture<'c, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let (open, armed) = (self.connection.take(), std::mem::take(&mut self.armed));
        let running = async {
            let mut connection = match open {
                Some(connection) => connection,
                None => connect(&self.pool).await?,
            };
            call(&mut connection, statement).await.map(|result| (connection, result))
        };
        let silent =
            |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {PATIENCE:?}"));
        let (connection, result) = timeout(PATIENCE, running).await.map_err(silent)??;
        (self.connection, self.armed) = (Some(connection), armed);
        Ok(result)
    }
}

async fn connect<DB: Database>(pool: &Pool<DB>) -> sqlx::Result<PoolConnection<DB>> {
    let unreachable =
        || io::Error::new(io::ErrorKind::TimedOut, "it takes no connection; is it running?");
    let mut connection = pool.acquire().await.map_err(|cause| match cause {
        sqlx::Error::PoolTimedOut => unreachable().into(),
        cause => cause,
    })?;
    connection.close_on_drop();
    if let Some(settings) = DB::DIALECT.relay_session {
        DB::execute(&mut connection, Statement::plain(settings.to_owned())).await?;
    }
    Ok(connection)
}
