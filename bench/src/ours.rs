//! Running the `yizhan` binary: its server, its commands and its own benchmark.

use std::{
    fmt::Display,
    fs, io,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::de::DeserializeOwned;
use yizhan_workloads::{Measurement, Plan};

use crate::process::{Process, output_of};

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
    format!("yizhan://{}", server.address())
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

/// The size of a data directory or a backup. A file that is removed meanwhile counts for nothing.
pub fn disk_bytes(directory: &Path) -> io::Result<u64> {
    let size = |file: io::Result<fs::DirEntry>| Ok(file?.metadata().map_or(0, |file| file.len()));
    fs::read_dir(directory)?.map(size).sum()
}

/// Lines of random printable characters, each with so many before its newline.
pub fn lines(bytes: usize, count: u64) -> Vec<u8> {
    let mut text = vec![0; (bytes + 1) * count as usize];
    fastrand::Rng::with_seed(1).fill(&mut text);
    text.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
    text.chunks_mut(bytes + 1).for_each(|line| line[bytes] = b'\n');
    text
}
