//! Measures Yizhan and Redis streams side by side. `scripts/bench` builds and runs it.

mod bridge;
mod cluster;
mod command_line;
mod growth;
mod http;
mod outbox;
mod overheads;
mod process;
mod redis_streams;
mod rocketmq;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Parser;
use redis_streams::Setup;
use yizhan_workloads::{Measurement, Plan, Workload};

const PLAN: Plan = Plan { body_bytes: 1024, duration: Duration::from_secs(3), backlog: 500_000 };

/// What 50 workers that take 10 ms each could do in a second, if nothing else took any time.
const SLOW_IDEAL: (&str, f64) = ("the ideal", 5000.0);

#[derive(Parser)]
struct Arguments {
    /// The yizhan binary
    #[arg(long)]
    yizhan: PathBuf,
    /// The folder with redis-server and redis-benchmark
    #[arg(long)]
    redis: PathBuf,
    /// Where the data goes
    #[arg(long)]
    dir: PathBuf,
    /// Each figure is the median of this many runs, taken in turn with the others
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Only these workloads
    #[arg(long = "workload", value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// In place of the workloads, fill the server with so many messages, and a tenth as many timers
    #[arg(long, value_name = "COUNTS", value_delimiter = ',')]
    growth: Vec<u64>,
    /// In place of the workloads, measure the relay on PostgreSQL, with backlogs of these sizes
    #[arg(long, value_name = "COUNTS", value_delimiter = ',')]
    outbox: Vec<u64>,
    /// Run the workloads on the RocketMQ cluster in ROCKETMQ_URL, beside its Java client
    #[arg(long)]
    cluster: bool,
    /// In place of the workloads, measure the bridge, also to and from the RocketMQ on port 9876
    #[arg(long)]
    bridge: bool,
    /// In place of the workloads, measure HTTP
    #[arg(long)]
    http: bool,
    /// In place of the workloads, measure what access keys, TLS and an open console cost
    #[arg(long)]
    overheads: bool,
}

/// One run: its rate, and the rest if the tool that made it measures that.
struct Run {
    rate: f64,
    details: Option<Measurement>,
}

impl From<Measurement> for Run {
    fn from(measurement: Measurement) -> Self {
        Self { rate: measurement.rate, details: Some(measurement) }
    }
}

fn main() -> Result<()> {
    if let Ok(port) = std::env::var(http::IDLE_ROUTE) {
        return http::serve_idle_route(port.parse()?);
    }
    let arguments = Arguments::parse();
    if arguments.bridge {
        return bridge::print(&arguments);
    } else if arguments.http {
        return http::print(&arguments);
    } else if arguments.overheads {
        return overheads::print(&arguments);
    }
    if !arguments.growth.is_empty() {
        return growth::print(
            &arguments.yizhan,
            &arguments.dir,
            &arguments.growth,
            arguments.rounds,
        );
    }
    if !arguments.outbox.is_empty() {
        return outbox::print(
            &arguments.yizhan,
            &arguments.dir,
            &arguments.outbox,
            arguments.rounds,
        );
    }
    let workloads =
        if arguments.workloads.is_empty() { &Workload::ALL[..] } else { &arguments.workloads };
    if arguments.cluster {
        return cluster::print(&arguments, workloads);
    }
    println!(
        "| Workload | System | Messages/s | Times the best Redis | p50 ms | p99 ms | Broker CPU µs/message | Broker peak MiB |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for workload in workloads {
        let mut runs = BTreeMap::<String, Vec<Run>>::new();
        for round in 1..=arguments.rounds {
            eprintln!("{workload}, round {round}");
            for (system, run) in measure_all(*workload, &arguments)? {
                runs.entry(system).or_default().push(run);
            }
        }
        print_medians(*workload, runs);
    }
    if arguments.workloads.is_empty() {
        print_kinds(&arguments)?;
    }
    let starts =
        (0..arguments.rounds).map(|_| command_line::start_up(&arguments.yizhan, &arguments.dir));
    if let Some((time, resident)) = starts.collect::<Result<Vec<_>>>()?.into_iter().max() {
        println!(
            "\nThe slowest start confirmed a message after {time:.1?}, and idled in {resident}."
        );
    }
    Ok(())
}

fn measure_all(workload: Workload, arguments: &Arguments) -> Result<Vec<(String, Run)>> {
    let Arguments { yizhan, redis, dir, .. } = arguments;
    let mut runs = Vec::new();
    for backend in ["tcp", "embedded"] {
        runs.push((
            format!("Yizhan SDK, {backend}"),
            Run::from(serde_json::from_value::<Measurement>(sdk(
                yizhan,
                dir,
                &workload.to_string(),
                backend,
            )?)?),
        ));
    }
    for setup in Setup::candidates(workload) {
        runs.push((format!("Redis, {setup}"), setup.measure(redis, dir, workload, PLAN)?.into()));
    }
    let bare = |rate| Run { rate, details: None };
    if workload == Workload::Send(1024) {
        let rate = redis_streams::own_benchmark(redis, dir, PLAN)?;
        runs.push(("Redis, redis-benchmark -c 64 -P 16".into(), bare(rate)));
        runs.push((
            "yizhan send --lines".into(),
            bare(command_line::measure(yizhan, dir, PLAN)?.send),
        ));
    } else if workload == Workload::Drain {
        runs.push((
            "yizhan consume".into(),
            bare(command_line::measure(yizhan, dir, PLAN)?.consume),
        ));
    }
    Ok(runs)
}

fn sdk(yizhan: &Path, dir: &Path, workload: &str, backend: &str) -> Result<serde_json::Value> {
    let mut command = bench_command(yizhan, dir, workload, PLAN);
    command.args(["--backend", backend]);
    json_of(command)
}

fn bench_command(yizhan: &Path, dir: &Path, workload: &str, plan: Plan) -> Command {
    let mut command = Command::new(yizhan);
    command.args(["bench", "--json", "--workload", workload]);
    command.arg(format!("--body-bytes={}", plan.body_bytes));
    command.arg(format!("--duration={}ms", plan.duration.as_millis()));
    command.arg(format!("--backlog={}", plan.backlog)).arg("--dir").arg(dir);
    command
}

fn json_of(mut command: Command) -> Result<serde_json::Value> {
    let output = command.stderr(Stdio::piped()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Order keys, delays, many topics and other consumers over TCP, each beside the workload that it varies.
fn print_kinds(Arguments { yizhan, dir, rounds, .. }: &Arguments) -> Result<()> {
    println!(
        "\n| Workload | Messages/s | Share of | Share | Timers late at p99, ms |\n|---|--:|---|--:|--:|"
    );
    for (workload, base) in [
        ("flow-ordered", "flow"),
        ("flow-held-key", "flow-ordered"),
        ("send-delayed", "send-1024"),
        ("send-topics", "send-1024"),
        ("drain-batch", "drain"),
        ("drain-blocking", "drain"),
        ("drain-slow", SLOW_IDEAL.0),
    ] {
        let mut figures: [Vec<f64>; 3] = Default::default();
        for round in 1..=*rounds {
            eprintln!("{workload}, round {round}");
            let plain = match base == SLOW_IDEAL.0 {
                true => serde_json::json!({ "rate": SLOW_IDEAL.1 }),
                false => sdk(yizhan, dir, base, "tcp")?,
            };
            let varied = sdk(yizhan, dir, workload, "tcp")?;
            let found = [&plain["rate"], &varied["rate"], &varied["timers_late_p99_us"]];
            figures
                .iter_mut()
                .zip(found)
                .for_each(|(series, figure)| series.extend(figure.as_f64()));
        }
        let [plain, rate, late_us] = figures.map(median);
        let (rate, share) =
            rate.zip(plain).map(|(rate, plain)| (rate, 100.0 * rate / plain)).unwrap_or_default();
        let late = late_us.map(|us| format!("{:.1}", us / 1e3)).unwrap_or_default();
        println!("| {workload} | {rate:.0} | {base} | {share:.0}% | {late} |");
    }
    Ok(())
}

fn median(mut series: Vec<f64>) -> Option<f64> {
    series.sort_by(f64::total_cmp);
    series.get(series.len() / 2).copied()
}

fn print_medians(workload: Workload, runs: BTreeMap<String, Vec<Run>>) {
    let medians = Vec::from_iter(runs.into_iter().map(|(system, mut runs)| {
        runs.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        (system, runs.swap_remove(runs.len() / 2))
    }));
    let redis = medians.iter().filter(|(system, _)| system.starts_with("Redis"));
    let best_redis = redis.map(|(_, run)| run.rate).fold(0.0, f64::max);
    for (system, Run { rate, details }) in medians {
        let details = details.map_or(" | | | ".into(), |m| {
            let broker = m.broker.unwrap_or(m.client);
            let [p50, p99] = [m.p50_us, m.p99_us].map(|us| us as f64 / 1e3);
            format!("{p50:.2} | {p99:.2} | {:.2} | {:.0}", broker.cpu_us, broker.peak_mib)
        });
        println!("| {workload} | {system} | {rate:.0} | {:.2} | {details} |", rate / best_redis);
    }
}
