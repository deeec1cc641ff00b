//! `yizhan relay` between PostgreSQL and `yizhan serve`, beside what the database can do alone.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use sqlx::{PgPool, Postgres, Row, postgres::PgPoolOptions};
use tokio::time::sleep;
use yizhan::{Client, Message, database::Outbox};
use yizhan_databases::{Database, Kind};

use crate::{
    Arguments, PLAN,
    figures::medians,
    ours::{client, lines, serve, url},
    process::{Process, Running},
};

/// The bare loop takes whichever of these is faster.
const BARE_PAGES: [i64; 2] = [1000, 4000];
const WRITERS: [u32; 3] = [1, 16, 64];
const WRITING: Duration = Duration::from_secs(5);
const TIMED_COMMITS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(600);

/// An empty outbox and an empty broker.
struct Rig<'a> {
    yizhan: &'a Path,
    relay: Option<Running>,
    pool: PgPool,
    outbox: Outbox<Postgres>,
    mq: Client,
    broker: Process,
    database: Database,
}

pub async fn print(
    Arguments { yizhan, dir, rounds, .. }: &Arguments,
    backlogs: &[u64],
) -> Result<()> {
    let rig = async || Rig::new(yizhan, dir).await;
    println!(
        "| Backlog | Order keys | Bare loop, rows/s | Relay, rows/s | Share |\n|--:|--:|--:|--:|--:|"
    );
    for (&rows, keys) in backlogs.iter().flat_map(|rows| [(rows, 0), (rows, 1000)]) {
        let mut rates = Vec::new();
        for round in 1..=*rounds {
            eprintln!("a backlog of {rows} with {keys} keys, round {round}");
            let filled = async || rig().await?.fill(rows, keys).await;
            let small = filled().await?.clear_bare(rows, BARE_PAGES[0]).await?;
            let large = filled().await?.clear_bare(rows, BARE_PAGES[1]).await?;
            rates.push([small, large, filled().await?.clear(rows).await?]);
        }
        let [small, large, relay] = medians(&rates);
        let bare = small.max(large);
        println!("| {rows} | {keys} | {bare:.0} | {relay:.0} | {:.0}% |", 100.0 * relay / bare);
    }

    println!(
        "\n| Writers | Commits/s with no relay | With one | All sent, ms after the last commit |\n|--:|--:|--:|--:|"
    );
    for writers in WRITERS {
        let (mut figures, rate) =
            (Vec::new(), |commits: u64| commits as f64 / WRITING.as_secs_f64());
        for _ in 0..*rounds {
            let alone = rig().await?.write(writers).await?;
            let mut rig = rig().await?;
            rig.start_relay()?;
            let (relayed, last) = (rig.write(writers).await?, Instant::now());
            rig.await_stored(relayed).await?;
            figures.push([rate(alone), rate(relayed), last.elapsed().as_secs_f64() * 1e3]);
        }
        let [alone, relayed, lag] = medians(&figures);
        println!("| {writers} | {alone:.0} | {relayed:.0} | {lag:.0} |");
    }

    let [p50, p99] = rig().await?.time_deliveries().await?;
    println!(
        "\nFrom the start of a commit to its delivery: {p50:.1?} at p50, and {p99:.1?} at p99."
    );
    Ok(())
}

impl<'a> Rig<'a> {
    async fn new(yizhan: &'a Path, dir: &Path) -> Result<Self> {
        let (database, broker) = (Database::start(Kind::Postgres, dir)?, serve(yizhan, dir)?);
        let pool = PgPoolOptions::new().max_connections(64).connect(&database.url()).await?;
        let (outbox, mq) = (Outbox::new(pool.clone()), Client::connect(url(&broker)).await?);
        outbox.install().await?;
        mq.admin().set_topic("t", Default::default()).await?;
        Ok(Self { yizhan, relay: None, pool, outbox, mq, broker, database })
    }

    async fn fill(self, rows: u64, keys: i64) -> Result<Self> {
        let insert = "INSERT INTO yizhan_outbox (topic, body_bytes, order_key)
                      SELECT 't', $1, n % nullif($2, 0) FROM generate_series(1, $3) n";
        sqlx::query(insert).bind(body()).bind(keys).bind(rows as i64).execute(&self.pool).await?;
        for settle in ["VACUUM ANALYZE yizhan_outbox", "CHECKPOINT"] {
            sqlx::raw_sql(settle).execute(&self.pool).await?;
        }
        Ok(self)
    }

    fn start_relay(&mut self) -> Result<()> {
        let mut relay =
            client(self.yizhan, &self.broker, &["relay", "--database", &self.database.url()]);
        self.relay = Some(Running(relay.stderr(Stdio::null()).spawn()?));
        Ok(())
    }

    /// Rows a second, from the start of the relay's process until the table is empty.
    async fn clear(mut self, rows: u64) -> Result<f64> {
        let start = Instant::now();
        self.start_relay()?;
        self.await_stored(rows).await?;
        let last = || sqlx::query("SELECT 1 FROM yizhan_outbox WHERE id = $1").bind(rows as i64);
        while last().fetch_optional(&self.pool).await?.is_some() && start.elapsed() < PATIENCE {
            sleep(Duration::from_millis(1)).await;
        }
        let rate = rows as f64 / start.elapsed().as_secs_f64();
        ensure!(self.outbox.backlog().await?.depth == 0, "the relay left rows behind");
        Ok(rate)
    }

    async fn clear_bare(self, rows: u64, page: i64) -> Result<f64> {
        let (mut connection, start, mut cleared) = (self.pool.acquire().await?, Instant::now(), 0);
        while cleared < rows {
            let select = sqlx::query("SELECT * FROM yizhan_outbox ORDER BY id LIMIT $1").bind(page);
            let ids = Vec::from_iter(
                select.fetch_all(&mut *connection).await?.iter().map(|row| row.get::<i64, _>("id")),
            );
            ensure!(!ids.is_empty(), "rows are missing");
            let delete = sqlx::query("DELETE FROM yizhan_outbox WHERE id = ANY($1)").bind(ids);
            cleared += delete.execute(&mut *connection).await?.rows_affected();
        }
        Ok(rows as f64 / start.elapsed().as_secs_f64())
    }

    /// Commits one row at a time on each connection, in the fewest steps, and says how many.
    async fn write(&self, writers: u32) -> Result<u64> {
        let (connections, body) =
            (try_join_all((0..writers).map(|_| self.pool.acquire())).await?, body());
        let start = Instant::now();
        let writers = connections.into_iter().map(async |mut connection| {
            let mut commits = 0;
            while start.elapsed() < WRITING {
                let insert =
                    sqlx::query("INSERT INTO yizhan_outbox (topic, body_bytes) VALUES ('t', $1)");
                commits += insert.bind(&body).execute(&mut *connection).await?.rows_affected();
            }
            anyhow::Ok(commits)
        });
        Ok(try_join_all(writers).await?.into_iter().sum())
    }

    /// The median and the 99th percentile, at about 100 commits a second.
    async fn time_deliveries(mut self) -> Result<[Duration; 2]> {
        self.start_relay()?;
        let receiver = self.mq.consumer("g").follow("t").receiver().await?;
        let (mut times, message) = (Vec::new(), Message::new(body()));
        for _ in 0..=TIMED_COMMITS {
            sleep(Duration::from_millis(fastrand::u64(..15))).await;
            let mut transaction = self.pool.begin().await?;
            self.outbox.send(&mut transaction, "t", message.clone()).await?;
            let start = Instant::now();
            transaction.commit().await?;
            let (_, acker) = tokio::time::timeout(PATIENCE, receiver.receive()).await??;
            times.push(start.elapsed());
            acker.ack().await?;
        }
        // The first waited for the relay to start.
        times[1..].sort();
        Ok([50, 99].map(|percent| times[TIMED_COMMITS * percent / 100]))
    }

    async fn await_stored(&self, messages: u64) -> Result<()> {
        let start = Instant::now();
        loop {
            let stored = self.mq.admin().topic("t").await?.messages;
            if stored >= messages || start.elapsed() > PATIENCE {
                ensure!(stored == messages, "{stored} of {messages} are stored");
                return Ok(());
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn body() -> Vec<u8> {
    lines(PLAN.body_bytes - 1, 1)
}
