//! The programs that the benchmark starts.

use std::{
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

const START_PATIENCE: Duration = Duration::from_secs(90);

/// A child that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server that the benchmark started, with its data. Both go when this is dropped.
pub struct Process {
    /// Before `data`, so that it ends before its folder is removed.
    child: Running,
    pub port: u16,
    pub data: tempfile::TempDir,
    command: Command,
}

impl Process {
    /// Starts what `command` makes from a free port and an empty folder, and waits for the port.
    pub fn start(dir: &Path, command: impl FnOnce(u16, &Path) -> Command) -> Result<Self> {
        Self::try_start(dir, |port, data| Ok(command(port, data)))
    }

    pub fn try_start(
        dir: &Path,
        command: impl FnOnce(u16, &Path) -> Result<Command>,
    ) -> Result<Self> {
        let data = tempfile::tempdir_in(dir)?;
        let port = free_port()?;
        let mut command = command(port, data.path())?;
        let child = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        let mut process = Self { child, port, data, command };
        process.await_port().map(|()| process)
    }

    /// Ends it with SIGKILL, and starts it again on the same port and data.
    pub fn kill_and_restart(&mut self) -> Result<()> {
        self.child.0.kill()?;
        self.child.0.wait()?;
        self.child.0 = self.command.spawn()?;
        self.await_port()
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn memory_mib(&self, kind: &str) -> Result<f64> {
        memory_mib(self.pid(), kind)
    }

    /// The processor time that its threads have used.
    pub fn cpu(&self) -> Result<Duration> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid()))?.map(|thread| {
            let counts = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            Ok(Duration::from_nanos(counts.split(' ').next().unwrap_or_default().parse()?))
        });
        threads.sum()
    }

    fn await_port(&mut self) -> Result<()> {
        let (start, program) = (Instant::now(), self.command.get_program().display());
        loop {
            std::thread::sleep(Duration::from_millis(1));
            if std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok() {
                return Ok(());
            }
            if let Some(status) = self.child.0.try_wait()? {
                bail!("{program} ended before it served, with {status}");
            }
            ensure!(start.elapsed() < START_PATIENCE, "{program} did not start");
        }
    }
}

/// One of the sizes that the kernel gives for a process, such as `VmRSS`.
pub fn memory_mib(pid: u32, kind: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(kind)?.strip_suffix("kB"));
    let value = value.with_context(|| format!("the process has no {kind}"))?;
    Ok(value.trim_start_matches(':').trim().parse::<f64>()? / 1024.0)
}

pub fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Runs a command to its end, and fails with what it complained of unless it succeeds.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// The same for a command whose output is not wanted, and says how long it took.
pub fn time(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    output_of(command.stdout(Stdio::null()))?;
    Ok(start.elapsed())
}
