//! `yizhan bench`: fresh brokers, runs and their report.

mod case;
mod lateness;

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::OptionFuture;
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use yizhan::{Client, ErrorKind};
use yizhan_core::notation::parse_duration;
use yizhan_workloads::{Measurement, Plan, Workload};

use self::{case::Case, lateness::Probe};
use super::{Shared, serve};
use crate::{output, signals::StopSignals};

#[derive(clap::Args)]
pub struct Arguments {
    /// By default send-1, send-64, send-1024, drain and flow. The others are send-N for N unconfirmed,
    /// paced-N for N a second, send-batch, send-delayed, send-topics, flow-ordered, flow-held-key,
    /// drain-batch, drain-blocking and drain-slow
    #[arg(long = "workload", value_name = "NAMES", value_delimiter = ',')]
    workloads: Vec<Case>,
    /// Only on this backend. Each run has a fresh one, unless --url names a broker to use instead
    #[arg(long)]
    backend: Option<Backend>,
    /// With --url, an empty topic to use and leave, which has a group of the same name. A RocketMQ
    /// cluster needs this, since it makes none on first use
    #[arg(long, value_name = "NAME", conflicts_with = "backend")]
    topic: Option<String>,
    /// The connections that sends are spread over, to a server
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// The size of each body
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    body_bytes: usize,
    /// The longest that a send or flow run lasts
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// The messages that drain starts with
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(1..))]
    backlog: u64,
    /// Where to put the temporary data, which reaches about 2 GiB. That disk is the one measured
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Backend {
    Embedded,
    Tcp,
    #[value(skip)]
    Url,
}

#[derive(Serialize)]
struct Row {
    backend: Backend,
    #[serde(flatten)]
    measurement: Measurement,
    #[serde(skip_serializing_if = "Option::is_none")]
    timers_late_p99_us: Option<u64>,
}

pub async fn run(arguments: Arguments, shared: &Shared) -> Result<()> {
    let Arguments { workloads, backend, body_bytes, .. } = &arguments;
    yizhan_core::limits::BODY.check(*body_bytes)?;
    ensure!(
        arguments.topic.is_none() || shared.url.is_some(),
        "--topic needs --url, since bench does not read YIZHAN_URL"
    );
    let standard = Workload::STANDARD.map(Case::Plain);
    let workloads = if workloads.is_empty() { &standard[..] } else { workloads };
    let backends = match (*backend, &shared.url) {
        (Some(backend), _) => vec![backend],
        (None, Some(_)) => vec![Backend::Url],
        (None, None) => vec![Backend::Embedded, Backend::Tcp],
    };
    let mut signals = StopSignals::catch()?;
    let mut rows = Vec::new();
    for backend in backends {
        for workload in workloads {
            output::note(format_args!("running {workload}, {}", backend.name()));
            rows.push(measure(backend, *workload, &arguments, shared, &mut signals).await?);
        }
    }
    Ok(if shared.json { output::print_json(rows) } else { print(&rows) }?)
}

async fn measure(
    backend: Backend,
    case: Case,
    arguments: &Arguments,
    shared: &Shared,
    signals: &mut StopSignals,
) -> Result<Row> {
    let Arguments { ref topic, connections, body_bytes, duration, backlog, ref dir, .. } =
        *arguments;
    let plan = Plan { body_bytes, duration, backlog };
    let data = tempfile::Builder::new().prefix("yizhan-bench-").tempdir_in(dir);
    let data = data.with_context(|| format!("can't make a directory in {}", dir.display()))?;
    let (url, mut server) = match backend {
        Backend::Embedded => (format!("file:{}", data.path().display()), None),
        Backend::Tcp => start_server(data.path()).await.map(|(url, child)| (url, Some(child)))?,
        Backend::Url => (shared.url.clone().unwrap_or_default(), None),
    };
    let mq = Client::connect(&url).await?;
    // The topics and the groups are named like the directory, so they are nobody else's.
    let own_name = data.path().file_name().unwrap_or_default().to_string_lossy();
    let name: Arc<str> = topic.as_deref().unwrap_or(&own_name).into();
    let probe_name = format!("{name}-timers");
    let run = async {
        let url = Some(url).filter(|url| url.starts_with("yizhan:"));
        let mut clients = vec![mq.clone()];
        for url in url.iter().cycle().take(usize::from(connections) - 1) {
            clients.push(Client::connect(url).await?);
        }
        let queue = case.prepare(clients.into(), name.clone()).await?;
        let probe = match case {
            Case::Delayed => Some(Probe::start(&mq, url, probe_name.clone(), plan.duration).await?),
            _ => None,
        };
        let measured =
            case.workload().run(queue, case.fit(plan), server.as_ref().and_then(Child::id)).await?;
        let loaded = Duration::from_secs_f64(measured.messages as f64 / measured.rate);
        let timers_late_p99_us =
            OptionFuture::from(probe.map(|probe| probe.finish(loaded))).await.transpose()?;
        let measurement = Measurement { workload: case.to_string(), ..measured };
        Ok(Row { backend, measurement, timers_late_p99_us })
    };
    let row = tokio::select! {
        row = run => row,
        () = signals.next() => Err(anyhow!("interrupted")),
    };
    let names = case.names(&name);
    for name in names
        .iter()
        .chain([&probe_name])
        .filter(|_| matches!(backend, Backend::Url) && topic.is_none())
    {
        if let Err(error) = remove(&mq, name).await {
            output::note(format_args!(
                "the topic and the group {name} are left to delete: {error}"
            ));
        }
    }
    let closed = mq.close().await;
    if let Some(server) = &mut server {
        server.kill().await?;
    }
    row.and_then(|row| Ok(closed.map(|()| row)?))
}

async fn remove(mq: &Client, name: &str) -> yizhan::Result<()> {
    let removals = [mq.admin().delete_topic(name).await, mq.admin().delete_group(name).await];
    removals
        .into_iter()
        .filter(|removal| removal.as_ref().is_err_and(|e| e.kind() != ErrorKind::NotFound))
        .collect()
}

/// Starts this program as a server on a free port, and returns its URL.
async fn start_server(data: &Path) -> Result<(String, Child)> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data);
    // The person's settings are for another server, and could even silence the line awaited here.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"YIZHAN_") {
            command.env_remove(name);
        }
    }
    let mut child = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut log = BufReader::new(child.stderr.take().context("the server has no log")?).lines();
    let line = log.next_line().await?.unwrap_or_default();
    let url = line.split_once(serve::READY).and_then(|(_, rest)| rest.split(' ').next());
    Ok((url.with_context(|| format!("the server did not start: {line}"))?.to_owned(), child))
}

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Tcp => "tcp",
            Self::Url => "url",
        }
    }
}

fn print(rows: &[Row]) -> std::io::Result<()> {
    let cells = rows.iter().map(|Row { backend, measurement: m, .. }| {
        let of_server = |cell: Option<String>| cell.unwrap_or("-".into());
        [
            backend.name().into(),
            m.workload.clone(),
            indicatif::HumanCount(m.rate as u64).to_string(),
            format!("{:.2}", m.p50_us as f64 / 1e3),
            format!("{:.2}", m.p99_us as f64 / 1e3),
            format!("{:.2}", m.client.cpu_us),
            of_server(m.broker.map(|usage| format!("{:.2}", usage.cpu_us))),
            format!("{:.0}", m.client.peak_mib),
            of_server(m.broker.map(|usage| format!("{:.0}", usage.peak_mib))),
        ]
    });
    let header = [
        "BACKEND",
        "WORKLOAD",
        "MESSAGES/S",
        "P50 MS",
        "P99 MS",
        "CLIENT CPU\nµS/MESSAGE",
        "SERVER CPU\nµS/MESSAGE",
        "CLIENT\nPEAK MIB",
        "SERVER\nPEAK MIB",
    ];
    output::print_table(header, cells)?;
    rows.iter().try_for_each(|row| {
        let Some(late_us) = row.timers_late_p99_us else { return Ok(()) };
        let (backend, late_ms) = (row.backend.name(), late_us as f64 / 1e3);
        writeln!(
            std::io::stdout(),
            "{backend}: under send-delayed, timers were {late_ms:.2} ms late at p99"
        )
    })
}
