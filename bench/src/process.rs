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
        let data = tempfile::tempdir_in(dir)?;
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = command(port, data.path());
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

    /// One line of what the kernel says of it.
    pub fn status(&self, name: &str) -> Result<String> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("the server has no {name}"))?.trim().to_owned())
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
        let listening = (0..5000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        ensure!(listening, "the server did not start");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
