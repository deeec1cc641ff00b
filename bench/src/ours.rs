//! Running the `yizhan` binary: its server, its own benchmark, and whole commands from a file to a pipe.

use std::{
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use yizhan_workloads::{Measurement, Plan};

use crate::process::Process;

/// Messages a second.
pub struct Rates {
    pub send: f64,
    pub consume: f64,
}

pub fn serve(yizhan: &Path, dir: &Path) -> Result<Process> {
    Process::start(dir, |port, data| {
        let mut command = Command::new(yizhan);
        command.args(["serve", "--listen", &format!("127.0.0.1:{port}"), "--data-dir"]).arg(data);
        command
    })
}

pub fn client(yizhan: &Path, server: &Process, arguments: &[&str]) -> Command {
    let mut command = Command::new(yizhan);
    command.args(arguments).env("YIZHAN_URL", url(server));
    command
}

pub fn url(server: &Process) -> String {
    format!("yizhan://127.0.0.1:{}", server.port)
}

/// `yizhan bench`, which starts a server of its own unless it is given a URL.
pub fn bench(yizhan: &Path, dir: &Path, workload: impl Display, plan: Plan) -> Command {
    let mut command = Command::new(yizhan);
    command.args(["bench", "--json", "--workload", &workload.to_string()]);
    command.arg(format!("--body-bytes={}", plan.body_bytes));
    command.arg(format!("--duration={}ms", plan.duration.as_millis()));
    command.arg(format!("--backlog={}", plan.backlog)).arg("--dir").arg(dir);
    command
}

pub fn over_tcp(
    yizhan: &Path,
    dir: &Path,
    workload: impl Display,
    plan: Plan,
) -> Result<Measurement> {
    json_of(bench(yizhan, dir, workload, plan).arg("--backend=tcp"))
}

pub fn json_of<T: DeserializeOwned>(command: &mut Command) -> Result<T> {
    Ok(serde_json::from_slice(&output_of(command)?)?)
}

pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// The time from starting a server on an empty directory until `yizhan send` has ended, and the
/// server's resident size once it has been idle for two seconds.
pub fn start_up(yizhan: &Path, dir: &Path) -> Result<(Duration, f64)> {
    let start = Instant::now();
    let server = serve(yizhan, dir)?;
    output_of(&mut client(yizhan, &server, &["send", "t", "hello"]))?;
    let first_message = start.elapsed();
    std::thread::sleep(Duration::from_secs(2));
    Ok((first_message, server.memory_mib("VmRSS")?))
}

pub fn commands(yizhan: &Path, dir: &Path, plan: Plan) -> Result<Rates> {
    let server = serve(yizhan, dir)?;
    let text = lines(plan.body_bytes, plan.backlog);
    let input = server.data.path().join("input.txt");
    fs::write(&input, &text)?;
    File::open(&input)?.sync_all()?;
    let client = |arguments: &[&str]| client(yizhan, &server, arguments);

    let start = Instant::now();
    let mut send = client(&["send", "t", "--lines"]);
    ensure!(send.stdin(File::open(&input)?).stdout(Stdio::null()).status()?.success());
    let send = plan.backlog as f64 / start.elapsed().as_secs_f64();

    let start = Instant::now();
    let mut consume = client(&["consume", "t", "--group=g", "--idle=10s"]);
    let mut consumer =
        consume.arg(format!("--max={}", plan.backlog)).stdout(Stdio::piped()).spawn()?;
    let mut output = consumer.stdout.take().context("the consumer has no output")?;
    let (mut block, mut expected) = (vec![0; 1 << 20], &text[..]);
    while let read @ 1.. = output.read(&mut block)? {
        expected = expected.strip_prefix(&block[..read]).context("the output is not the input")?;
    }
    ensure!(consumer.wait()?.success() && expected.is_empty(), "not every line came out");
    Ok(Rates { send, consume: plan.backlog as f64 / start.elapsed().as_secs_f64() })
}

/// Lines of random letters.
pub fn lines(bytes: usize, count: u64) -> Vec<u8> {
    let mut text = vec![0; (bytes + 1) * count as usize];
    fastrand::Rng::with_seed(1).fill(&mut text);
    text.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
    text.chunks_mut(bytes + 1).for_each(|line| line[bytes] = b'\n');
    text
}
