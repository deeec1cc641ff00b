//! The few calls that are made of sqlx, so that the rest is written once for all its drivers.

#![cfg_attr(
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
    expect(unused, reason = "with no driver there is only the SQL")
)]

use std::future::pending;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Executor, Pool, Row, Transaction};
use tokio::sync::Notify;

use super::{Dialect, Parameter, Statement};

/// One of sqlx's `Postgres`, `MySql` and `Sqlite`.
pub trait Database: Driver {
    /// Its SQL.
    const DIALECT: &'static Dialect;
}

/// It can't be named outside this crate, which keeps [`Database`] to those three.
pub trait Driver: sqlx::Database {
    /// Returns how many rows were changed. With no parameters, there can be several statements.
    #[doc(hidden)]
    fn execute(
        connection: &mut Self::Connection,
        statement: Statement,
    ) -> BoxFuture<'_, sqlx::Result<u64>>;

    #[doc(hidden)]
    fn fetch(
        connection: &mut Self::Connection,
        statement: Statement,
    ) -> BoxFuture<'_, sqlx::Result<Vec<Self::Row>>>;

    #[doc(hidden)]
    fn integer(row: &Self::Row, column: usize) -> sqlx::Result<Option<i64>>;

    /// Text too comes as its bytes, so that a row with bad text is that row's fault alone.
    #[doc(hidden)]
    fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Option<&[u8]>>;

    /// Rings the bell at each notified commit, until it fails.
    #[doc(hidden)]
    fn listen<'a>(_pool: &'a Pool<Self>, _bell: &'a Notify) -> BoxFuture<'a, sqlx::Result<()>> {
        Box::pin(pending())
    }
}

macro_rules! driver {
    ($database:ty, $dialect:ident $(, $more:item)?) => {
        impl Database for $database {
            const DIALECT: &'static Dialect = &Dialect::$dialect;
        }

        const _: () = {
            type Query = sqlx::query::Query<'static, $database, <$database as sqlx::Database>::Arguments>;

            /// One with no parameters is planned afresh. The outbox goes from empty to huge and back
            /// too fast for a stored plan.
            fn query(Statement { sql, parameters }: Statement) -> Query {
                let query = sqlx::query(AssertSqlSafe(sql)).persistent(!parameters.is_empty());
                parameters.into_iter().fold(query, |query, parameter| match parameter {
                    Parameter::Text(text) => query.bind(text),
                    Parameter::Bytes(bytes) => query.bind(bytes),
                    Parameter::Integer(integer) => query.bind(integer),
                })
            }

            impl Driver for $database {
                fn execute(connection: &mut Self::Connection, statement: Statement) -> BoxFuture<'_, sqlx::Result<u64>> {
                    let executing = match statement.parameters.is_empty() {
                        true => connection.execute(AssertSqlSafe(statement.sql)),
                        false => connection.execute(query(statement)),
                    };
                    Box::pin(async { Ok(executing.await?.rows_affected()) })
                }

                fn fetch(connection: &mut Self::Connection, statement: Statement) -> BoxFuture<'_, sqlx::Result<Vec<Self::Row>>> {
                    connection.fetch_all(query(statement))
                }

                fn integer(row: &Self::Row, column: usize) -> sqlx::Result<Option<i64>> {
                    row.try_get_unchecked(column)
                }

                fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Option<&[u8]>> {
                    row.try_get_unchecked(column)
                }

                $($more)?
            }
        };
    };
}

#[cfg(feature = "postgres")]
driver!(
    sqlx::Postgres,
    POSTGRES,
    fn listen<'a>(pool: &'a Pool<Self>, bell: &'a Notify) -> BoxFuture<'a, sqlx::Result<()>> {
        Box::pin(async {
            let mut listener = sqlx::postgres::PgListener::connect_with(pool).await?;
            listener.listen("yizhan_outbox").await?;
            // It rings after connecting too, for what was committed while it was not there to hear.
            loop {
                bell.notify_one();
                listener.try_recv().await?;
            }
        })
    }
);
#[cfg(feature = "mysql")]
driver!(sqlx::MySql, MYSQL);
#[cfg(feature = "sqlite")]
driver!(sqlx::Sqlite, SQLITE);

pub(super) async fn begin<DB: Database>(pool: &Pool<DB>) -> sqlx::Result<Transaction<'static, DB>> {
    pool.begin_with(DB::DIALECT.begin).await
}

pub(super) async fn fetch<DB: Database>(
    pool: &Pool<DB>,
    statement: Statement,
) -> sqlx::Result<Vec<DB::Row>> {
    DB::fetch(&mut *pool.acquire().await?, statement).await
}

/// Runs a schema unless its tables are there. So a program that finds them needs no right to make
/// tables, and takes no lock on one that is in use.
pub(super) async fn install<DB: Database>(
    pool: &Pool<DB>,
    tables: &str,
    schema: &str,
) -> sqlx::Result<()> {
    let is_there = || fetch(pool, Statement::plain(format!("SELECT 1 FROM {tables} WHERE 1 = 0")));
    match is_there().await {
        Err(sqlx::Error::Database(_)) => {}
        found => return found.map(drop),
    }
    let mut transaction = begin(pool).await?;
    DB::execute(&mut transaction, Statement::plain(format!("{}{schema}", DB::DIALECT.lock_schema)))
        .await?;
    transaction.commit().await?;
    tracing::info!("made what was missing of {tables}");
    Ok(())
}
