//! Redis streams with a sync before every reply, in each set-up that may be its best.

use std::{path::Path, process::Command, sync::Arc};

use anyhow::{Context, Result, bail};
use redis::{Client, IntoConnectionInfo, Value, aio::MultiplexedConnection, io::tcp::TcpSettings};
use tokio::task::JoinSet;
use yizhan_workloads::{Measurement, Plan, Queue, Traffic, Workload};

use crate::{
    block_on,
    process::{Process, output_of},
};

const STREAM: &str = "s";
const GROUP: &str = "g";

/// How the client uses Redis.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// Sends are spread over this many connections, and pipelined on each.
    senders: usize,
    /// The unacked window is split between this many connections.
    readers: usize,
}

impl Setup {
    /// Tries each that may be the best for a workload.
    pub fn best(dir: &Path, workload: Workload, plan: Plan) -> Result<(Self, Measurement)> {
        let pairs: &[_] = match workload {
            Workload::Send(1) | Workload::Paced(_) => &[(1, 1)],
            Workload::Send(_) | Workload::Batches => &[(1, 4), (8, 4), (64, 4)],
            Workload::Drain => &[(64, 1), (64, 4), (64, 16)],
            Workload::Flow => &[(1, 1), (8, 1), (8, 4), (64, 4)],
        };
        let setups = pairs.iter().map(|&(senders, readers)| Self { senders, readers });
        let runs = setups.map(|setup| Ok((setup, setup.measure(dir, workload, plan)?)));
        let runs = runs.collect::<Result<Vec<_>>>()?.into_iter();
        runs.max_by(|a, b| a.1.rate.total_cmp(&b.1.rate)).context("there is no set-up")
    }

    pub fn measure(self, dir: &Path, workload: Workload, plan: Plan) -> Result<Measurement> {
        let server = start(dir)?;
        let address = ("127.0.0.1", server.port).into_connection_info()?;
        let client =
            Client::open(address.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
        block_on(async {
            let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            let mut connections = Vec::new();
            for _ in 0..self.senders + self.readers {
                connections
                    .push(client.get_multiplexed_async_connection_with_config(&config).await?);
            }
            let mut create = redis::cmd("XGROUP");
            create
                .arg(&["CREATE", STREAM, GROUP, "0", "MKSTREAM"])
                .exec_async(&mut connections[0])
                .await?;
            let readers = connections.split_off(self.senders).into();
            let queue = Streams { senders: connections.into(), readers };
            workload.run(queue, plan, Some(server.pid())).await
        })
    }
}

/// The rate of send-1024 under Redis's own load tool, in case the Rust client holds Redis back.
pub fn own_benchmark(dir: &Path, plan: Plan) -> Result<f64> {
    let server = start(dir)?;
    let mut command = Command::new(dir.join("peers/redis/bin/redis-benchmark"));
    command.args(["-h", "127.0.0.1", "-p", &server.port.to_string()]);
    command.args(["-c", "64", "-P", "16", "-n", "300000", "--csv"]);
    command.args(["XADD", STREAM, "*", "b", &"x".repeat(plan.body_bytes)]);
    let table = String::from_utf8(output_of(&mut command)?)?;
    let rate = table.lines().last().and_then(|row| row.split(',').nth(1));
    Ok(rate.context("redis-benchmark printed no rate")?.trim_matches('"').parse()?)
}

fn start(dir: &Path) -> Result<Process> {
    Process::start(dir, |port, data| {
        let mut command = Command::new(dir.join("peers/redis/bin/redis-server"));
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--dir"]).arg(data);
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        // Snapshots and rewrites would only slow it down.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
        command
    })
}

#[derive(Clone)]
struct Streams {
    senders: Arc<[MultiplexedConnection]>,
    readers: Arc<[MultiplexedConnection]>,
}

impl Queue for Streams {
    async fn send(&self, lane: usize, body: Vec<u8>) -> Result<()> {
        let mut connection = self.senders[lane % self.senders.len()].clone();
        Ok(redis::cmd("XADD")
            .arg(&[STREAM, "*", "b"])
            .arg(body)
            .exec_async(&mut connection)
            .await?)
    }

    async fn consume(&self, window: usize, traffic: Arc<Traffic>) -> Result<()> {
        let mut readers = JoinSet::new();
        for (number, connection) in self.readers.iter().enumerate() {
            readers.spawn(read(
                connection.clone(),
                number,
                window / self.readers.len(),
                traffic.clone(),
            ));
        }
        // A reader that is blocked on an empty stream is left behind: it has nothing to ack.
        let mut control = self.senders[0].clone();
        tokio::select! {
            Some(failed) = readers.join_next() => return failed?,
            () = traffic.all_arrived() => {}
        }
        for _ in 0..10_000 {
            let mut summary = redis::cmd("XPENDING");
            let (unacked, ..): (u64, Value, Value, Value) =
                summary.arg(&[STREAM, GROUP]).query_async(&mut control).await?;
            if unacked == 0 {
                return Ok(());
            }
        }
        bail!("some messages were never acked")
    }
}

/// Acks one batch and reads the next in one round trip, so that both share a sync.
async fn read(
    mut connection: MultiplexedConnection,
    number: usize,
    count: usize,
    traffic: Arc<Traffic>,
) -> Result<()> {
    type Entries = Vec<(Vec<u8>, (Value, Vec<u8>))>;
    let mut ids = Vec::new();
    loop {
        let mut pipeline = redis::pipe();
        if !ids.is_empty() {
            pipeline.cmd("XACK").arg(&[STREAM, GROUP]).arg(&ids).ignore();
        }
        pipeline.cmd("XREADGROUP").arg(&["GROUP", GROUP]).arg(number).arg("COUNT").arg(count);
        pipeline.arg(&["BLOCK", "0", "STREAMS", STREAM, ">"]);
        let (streams,): (Vec<(Value, Entries)>,) = pipeline.query_async(&mut connection).await?;
        ids.clear();
        for (id, (_, body)) in streams.into_iter().flat_map(|(_, entries)| entries) {
            traffic.arrived(&body);
            ids.push(id);
        }
    }
}
