//! The servers under test.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

/// A server that the benchmark started, with its data. Both go when this is dropped.
pub struct Process {
    pub child: std::process::Child,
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
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let process = Self { child, port, data, command };
        process.await_port().map(|()| process)
    }

    /// Ends it with SIGKILL, and starts it again on the same port and data.
    pub fn kill_and_restart(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.child = self.command.spawn()?;
        self.await_port()
    }

    pub fn memory_mib(&self, kind: &str) -> Result<f64> {
        memory_mib(self.child.id(), kind)
    }

    /// The processor time that its threads have used.
    pub fn cpu(&self) -> Result<Duration> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.child.id()))?.map(|thread| {
            let counts = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            Ok(Duration::from_nanos(counts.split(' ').next().unwrap_or_default().parse()?))
        });
        threads.sum()
    }

    fn await_port(&self) -> Result<()> {
        let listening = (0..90_000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        ensure!(listening, "the server did not start");
        Ok(())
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

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
