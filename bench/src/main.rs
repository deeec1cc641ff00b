//! Measures Yizhan beside its peers and the machine's limits. `scripts/bench` builds and runs it.

mod bridge;
mod cluster;
mod commands;
mod field;
mod figures;
mod growth;
mod http;
mod java;
mod limits;
mod ours;
mod outbox;
mod overheads;
mod peers;
mod process;
mod race;
mod steady;
mod system;
mod width;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, Subcommand, builder::RangedU64ValueParser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use yizhan_workloads::{Plan, Workload};

use crate::figures::median;

/// The peers' clients get the allocator that ours has in `yizhan bench`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PLAN: Plan = Plan { body_bytes: 1024, duration: Duration::from_secs(2), backlog: 500_000 };

#[derive(Parser)]
struct Arguments {
    /// The yizhan binary
    #[arg(long)]
    yizhan: PathBuf,
    /// Where the peers and the stock clients are installed, and where the data and the reports go
    #[arg(long)]
    dir: PathBuf,
    /// Each figure is the median of this many runs, taken in turn with the others
    #[arg(long, global = true, default_value_t = 3)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
    #[command(subcommand)]
    part: Part,
}

#[derive(Subcommand)]
enum Part {
    /// The standard workloads, on Yizhan, its peers and the machine's limits
    Peers(race::Choice),
    /// Other sizes, counts and features
    Width {
        /// Only these parts
        #[arg(value_delimiter = ',')]
        parts: Vec<width::Part>,
    },
    /// A fixed rate for a long time, while checkpoints are written and files are packed
    Steady {
        #[arg(default_value_t = 10)]
        minutes: u64,
    },
    /// A server filled with so many messages, and a tenth as many timers
    Growth {
        #[arg(value_delimiter = ',', default_value = "10000000,100000000")]
        messages: Vec<u64>,
    },
    /// The relay on PostgreSQL
    Outbox {
        #[arg(value_delimiter = ',', default_value = "100000,1000000")]
        backlogs: Vec<u64>,
    },
    /// The SDK on a RocketMQ cluster, beside the Java gRPC client
    Cluster {
        #[arg(value_delimiter = ',', default_values_t = Workload::STANDARD)]
        workloads: Vec<Workload>,
    },
    /// The bridge, between two Yizhans and to and from RocketMQ
    Bridge,
    /// The HTTP API
    Http,
    /// What access keys, TLS and an open console cost
    Overheads,
    #[command(hide = true)]
    IdleRoute { port: u16 },
}

fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    // The allocator has forbidden huge pages, and the peers would inherit that.
    rustix::thread::disable_transparent_huge_pages(false)?;
    let arguments = Arguments::parse();
    match &arguments.part {
        Part::Peers(choice) => race::print(&arguments, choice),
        Part::Width { parts } => width::print(&arguments, parts),
        Part::Steady { minutes } => steady::print(&arguments, *minutes),
        Part::Growth { messages } => growth::print(&arguments, messages),
        Part::Outbox { backlogs } => block_on(outbox::print(&arguments, backlogs)),
        Part::Cluster { workloads } => cluster::print(&arguments, workloads),
        Part::Bridge => bridge::print(&arguments),
        Part::Http => http::print(&arguments),
        Part::Overheads => overheads::print(&arguments),
        Part::IdleRoute { port } => http::serve_idle_route(*port),
    }
}

/// Each client has one thread, which leaves the other core to the server.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
