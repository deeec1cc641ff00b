//! `yizhan relay`.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, bail};
use sqlx::{
    ConnectOptions, Connection, MySql, Pool, Postgres, Sqlite,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};
use tokio::time::{sleep, timeout};
use yizhan::{
    Client,
    database::{Backlog, Database, Outbox, Relay},
};
use yizhan_core::notation::show_duration;

use super::Shared;
use crate::{
    output::{self, inert},
    signals::StopSignals,
};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const REPORT_EVERY: Duration = Duration::from_secs(60);
const REJECTED_SHOWN: u32 = 100;

const POSTGRES_PARAMETERS: &str = "sslmode sslrootcert sslcert sslkey host hostaddr port dbname user \
                                   password application_name options";
const MYSQL_PARAMETERS: &str = "ssl-mode ssl-ca ssl-cert ssl-key socket charset collation timezone";

#[derive(clap::Args)]
pub struct Arguments {
    /// postgres://USER:PASSWORD@HOST/NAME, mysql://USER:PASSWORD@HOST/NAME or sqlite:///absolute/path
    #[arg(long, value_name = "URL", env = "YIZHAN_DATABASE_URL", hide_env_values = true)]
    database: String,
    /// Print what waits in the outbox and why, and send nothing. It needs no broker
    #[arg(long)]
    status: bool,
}

pub async fn run(Arguments { database: url, status }: Arguments, shared: &Shared) -> Result<()> {
    const UNREADABLE: &str =
        "the database's URL can't be read; in a password, write # as %23, / as %2F and ? as %3F";
    match url.split_once(':').unwrap_or_default().0 {
        "postgres" | "postgresql" => {
            run_on::<Postgres>(
                known(&url, POSTGRES_PARAMETERS)?.parse().context(UNREADABLE)?,
                status,
                shared,
            )
            .await
        }
        "mysql" | "mariadb" => {
            run_on::<MySql>(
                known(&url, MYSQL_PARAMETERS)?.parse().context(UNREADABLE)?,
                status,
                shared,
            )
            .await
        }
        "sqlite" => {
            let mut options: SqliteConnectOptions = url.parse()?;
            if !status && !options.get_filename().exists() {
                tracing::info!("making a new database, {}", options.get_filename().display());
                options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
            }
            run_on::<Sqlite>(options, status, shared).await
        }
        _ => bail!("the database's URL must start with postgres://, mysql:// or sqlite://"),
    }
}

/// The driver passes over a parameter that it does not know, even one that asks for another schema
/// or for verified TLS.
fn known<'a>(url: &'a str, parameters: &str) -> Result<&'a str> {
    let query = url.rsplit('@').next().and_then(|rest| rest.split_once('?')).unwrap_or_default().1;
    let mut names = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
    match names.find(|name| !parameters.split(' ').any(|known| known == *name)) {
        Some(name) => bail!(
            "the database's URL can't have the parameter {name}; it takes {}",
            parameters.replace(' ', ", ")
        ),
        None => Ok(url),
    }
}

async fn run_on<DB: Database>(
    options: <DB::Connection as Connection>::Options,
    status: bool,
    shared: &Shared,
) -> Result<()> {
    // A pool would try again and again, and then not say what had gone wrong.
    let first =
        async { anyhow::Ok(timeout(CONNECT_PATIENCE, options.connect()).await??.close().await?) };
    first.await.context("can't connect to the database")?;
    let outbox = Outbox::new(Pool::<DB>::connect_lazy_with(options));
    if status {
        return print_status(&outbox, shared.json).await;
    }
    outbox.install().await.context("can't make the table yizhan_outbox")?;
    shared.with_client(async |mq| relay(&outbox, mq).await).await
}

async fn relay<DB: Database>(outbox: &Outbox<DB>, mq: &Client) -> Result<()> {
    let (mut signals, relay) = (StopSignals::catch()?, outbox.relay(mq)?);
    tracing::info!("relaying yizhan_outbox from {}", DB::NAME);
    tokio::select! {
        () = signals.next() => {}
        never = report(outbox, &relay) => match never {},
    }
    tokio::select! {
        stopped = relay.shutdown() => Ok(stopped?),
        () = signals.next() => Ok(()),
    }
}

/// Logs the work of each minute in which there is any.
async fn report<DB: Database>(outbox: &Outbox<DB>, relay: &Relay) -> Infallible {
    let mut reported = 0;
    loop {
        sleep(REPORT_EVERY).await;
        let sent = relay.status().sent;
        let lately = sent - std::mem::replace(&mut reported, sent);
        // The relay itself logs a failure of the database.
        if let Ok(backlog) = outbox.backlog().await
            && lately + backlog.depth > 0
        {
            tracing::info!("{lately} sent in the last minute; {}", describe(&backlog));
        }
    }
}

async fn print_status<DB: Database>(outbox: &Outbox<DB>, json: bool) -> Result<()> {
    let backlog = outbox.backlog().await.context("can't read the table yizhan_outbox")?;
    let rows = outbox.rejected(REJECTED_SHOWN).await?;
    if json {
        let mut status = serde_json::to_value(backlog)?;
        status["rejected_rows"] = serde_json::to_value(rows)?;
        return Ok(output::print_json([status])?);
    }
    output::print_line(describe(&backlog))?;
    if !rows.is_empty() {
        let rows = rows.into_iter().map(|row| {
            [row.row.to_string(), row.topic, row.order_key.unwrap_or_default(), row.error]
                .map(|text| inert(&text))
        });
        output::print_table(["ROW", "TOPIC", "ORDER KEY", "REASON"], rows)?;
    }
    Ok(())
}

fn describe(backlog: &Backlog) -> String {
    let Backlog { depth, rejected, behind_rejected, .. } = backlog;
    let age = show_duration(Duration::from_secs(backlog.oldest_age().as_secs()));
    match (depth, rejected) {
        (0, _) => "nothing waits".into(),
        (_, 0) => format!("{depth} waiting, the oldest for {age}"),
        _ => format!(
            "{depth} waiting, the oldest for {age}; {rejected} rejected, and {behind_rejected} behind those"
        ),
    }
}
