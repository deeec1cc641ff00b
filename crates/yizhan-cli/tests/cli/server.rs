//! Starting a server, and running commands against it.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// It turns a hang into a failure. Some stock clients act only every 30 s.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A program with a pipe for each of its three streams.
pub fn piped(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn yizhan(arguments: &[&str]) -> Command {
    let mut command = piped(env!("CARGO_BIN_EXE_yizhan"));
    command.args(arguments).env_remove("YIZHAN_URL");
    command
}

/// Runs a command whose arguments have no spaces in them.
pub fn line(text: &str, input: &str) -> Ran {
    run(yizhan(&Vec::from_iter(text.split_whitespace())), input.as_bytes())
}

/// What a finished command left.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn run(mut command: Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // A command that refuses its input need not read all of it.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Ran { code: output.status.code(), stdout: output.stdout, stderr }
}

impl Ran {
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "{self:?}");
    }
}

/// A child that is killed if its test ends first.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        until(|| self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The lines that a server logs once it listens. It stalls if too many are left unread.
pub type Log = Box<dyn Iterator<Item = String> + Send>;

/// Starts a server, and returns it with its address, or else what it said.
pub fn start(command: Command) -> Result<(Running, String), String> {
    let (process, address, log) = start_with_log(command)?;
    thread::spawn(move || log.count());
    Ok((process, address))
}

fn start_with_log(mut command: Command) -> Result<(Running, String, Log), String> {
    let mut process = Running(command.spawn().unwrap());
    let mut log = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let mut said = String::new();
    while let Some(line) = log.next() {
        if let Some((_, rest)) = line.split_once("listening on yizhan://") {
            return Ok((process, rest.split(' ').next().unwrap().to_owned(), Box::new(log)));
        }
        said += &line;
    }
    Err(said)
}

pub fn serve(data: &Path, address: &str) -> Command {
    yizhan(&["serve", "--listen", address, "--data-dir", data.to_str().unwrap()])
}

pub struct Server {
    pub process: Running,
    pub address: String,
    pub data: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::start_in(TempDir::new().unwrap())
    }

    pub fn start_in(data: TempDir) -> Self {
        let (process, address) = start(serve(data.path(), "127.0.0.1:0")).unwrap();
        Self { process, address, data }
    }

    pub fn start_logging() -> (Self, Log) {
        let data = TempDir::new().unwrap();
        let (process, address, log) = start_with_log(serve(data.path(), "127.0.0.1:0")).unwrap();
        (Self { process, address, data }, log)
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.process.signal(signal);
        self.process.wait()
    }

    /// Ends the process with a signal, and starts another on the same port and data.
    pub fn restart(&mut self, signal: Signal) -> ExitStatus {
        let status = self.stop(signal);
        self.process = until(|| match start(serve(self.data.path(), &self.address)) {
            Ok((process, _)) => Some(process),
            // An outgoing connection can be given the port for a moment.
            Err(said) if said.contains("Address already in use") => None,
            Err(said) => panic!("{said}"),
        });
        status
    }

    pub fn url(&self) -> String {
        format!("yizhan://{}", self.address)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = yizhan(arguments);
        command.env("YIZHAN_URL", self.url());
        command
    }

    /// Runs a command whose arguments have no spaces in them.
    pub fn run(&self, line: &str) -> Ran {
        self.pipe(line, b"")
    }

    pub fn pipe(&self, line: &str, input: &[u8]) -> Ran {
        run(self.command(&Vec::from_iter(line.split(' '))), input)
    }

    /// The progress of the group `g` in its first topic.
    pub fn progress(&self) -> Value {
        self.progress_of("g")
    }

    pub fn progress_of(&self, group: &str) -> Value {
        self.run(&format!("group show {group} --json")).json()[0]["subscriptions"][0].take()
    }
}

/// Tries until something comes of it.
#[track_caller]
pub fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        thread::sleep(pause_since(start));
    }
}

/// Waits until something holds, without blocking the runtime.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        tokio::time::sleep(pause_since(start)).await;
    }
}

/// It grows with the wait, since many tries start a process.
#[track_caller]
fn pause_since(start: Instant) -> Duration {
    assert!(start.elapsed() < PATIENCE, "waited in vain");
    (start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(250))
}
