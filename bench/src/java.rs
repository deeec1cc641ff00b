//! The stock Java clients running the workloads, through the programs in `interop/java`.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use yizhan_workloads::{Measurement, Meter, Plan, Workload};

use crate::process::Running;

/// One JVM for all its runs, so that they are on compiled code.
pub struct Java {
    child: Running,
    output: BufReader<ChildStdout>,
    _logs: TempDir,
}

/// Where a run goes.
pub struct Target {
    pub server: String,
    pub pid: u32,
    /// An empty one, with a group of the same name.
    pub topic: String,
    /// A word that the program knows, or nothing.
    pub option: &'static str,
}

/// A JVM on one of the class paths in `interop/java/pom.xml`.
pub fn command(dir: &Path, profile: &str) -> Command {
    let (mut java, own) = (Command::new("java"), dir.join("interop").join(profile));
    java.arg("-cp").arg(format!("{0}/classes:{0}/lib/*", own.display()));
    java
}

impl Java {
    pub fn start(dir: &Path, profile: &str) -> Result<Self> {
        let (mut java, logs) = (command(dir, profile), tempfile::tempdir_in(dir)?);
        java.arg(format!("-Duser.home={}", logs.path().display()));
        java.args(["-XX:+UseParallelGC", "-Xms1g", "interop.Bench"]);
        let mut child = Running(
            java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?,
        );
        let output = BufReader::new(child.0.stdout.take().context("it has no output")?);
        Ok(Self { child, output, _logs: logs })
    }

    pub fn measure(
        &mut self,
        target: &Target,
        workload: Workload,
        plan: Plan,
    ) -> Result<Measurement> {
        let Target { server, pid, topic, option } = target;
        let (Plan { body_bytes, backlog, .. }, millis) = (plan, plan.duration.as_millis());
        writeln!(
            self.child.0.stdin.as_mut().context("it has no input")?,
            "{workload} server={server}&topic={topic}&{option}=&bytes={body_bytes}&millis={millis}&backlog={backlog}"
        )?;
        let [] = self.hear("start", [])?;
        let meter = Meter::start(self.child.0.id(), Some(*pid));
        let [messages] = self.hear("stop", ["messages"])?;
        let used = meter.stop(messages)?;
        Ok(workload.measured(messages, used, self.hear("ok", ["p50", "p99", "p999", "max"])?))
    }

    /// Waits for the program's next line, and gives some of its figures.
    fn hear<const N: usize>(&mut self, word: &str, names: [&str; N]) -> Result<[u64; N]> {
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        let line = lines.find(|line| line.starts_with("> ")).context("the JVM has ended")?;
        ensure!(line[2..].starts_with(word), "{line}");
        let mut figures = [0; N];
        for (figure, name) in figures.iter_mut().zip(names) {
            let mut pairs = line.split([' ', '&']).filter_map(|pair| pair.split_once('='));
            *figure = pairs.find(|(own, _)| *own == name).context(line.clone())?.1.parse()?;
        }
        Ok(figures)
    }
}
