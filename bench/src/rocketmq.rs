//! Topics on a real RocketMQ, and its Java clients running the workloads.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use yizhan_workloads::{Plan, Workload};

/// Messages a second, and the client's CPU time for each, in microseconds.
pub type Figures = (f64, f64);

/// One JVM for all its runs, so that they are on compiled code.
pub struct Java(Child, BufReader<ChildStdout>);

/// Each has 8 queues on each broker, and a group of the same name.
pub fn make_topics(count: usize) -> Result<Vec<String>> {
    let names =
        Vec::from_iter((0..count).map(|number| format!("bench-{}-{number}", std::process::id())));
    let topics = names
        .iter()
        .map(|name| json!({ "topicName": name, "readQueueNums": 8, "writeQueueNums": 8 }));
    let groups = names.iter().map(|name| json!({ "groupName": name }));
    for (command, list) in [
        ("updateTopicList", Value::from_iter(topics)),
        ("updateSubGroupList", Value::from_iter(groups)),
    ] {
        let file = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(&file, &list)?;
        let output = Command::new("mqadmin")
            .args([command, "-c", "DefaultCluster", "-f"])
            .arg(file.path())
            .output()?;
        ensure!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
    Ok(names)
}

impl Java {
    /// `profile` is one of the class paths in `interop/java/pom.xml`.
    pub fn start(dir: &Path, profile: &str) -> Result<Self> {
        let mut java = Command::new("java");
        java.arg(format!("-Duser.home={}", env::var("ROCKETMQ_HOME")?)).arg("-cp");
        java.arg(format!(
            "{0}/interop/{profile}/classes:{0}/interop/{profile}/lib/*",
            dir.display()
        ))
        .arg("interop.Bench");
        let mut child =
            java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self(child, output))
    }

    pub fn measure(
        &mut self,
        workload: Workload,
        consumer: &str,
        topic: &str,
        plan: Plan,
    ) -> Result<Figures> {
        let (Plan { body_bytes, backlog, .. }, millis) = (plan, plan.duration.as_millis());
        let input = self.0.stdin.as_mut().context("it has no input")?;
        writeln!(
            input,
            "{workload} topic={topic}&consumer={consumer}&bytes={body_bytes}&millis={millis}&backlog={backlog}"
        )?;
        let answer =
            (&mut self.1).lines().map_while(Result::ok).find(|line| line.starts_with("> "));
        let answer = answer.context("the JVM has ended")?;
        let figure =
            |name| answer.split([' ', '&']).find_map(|pair| pair.strip_prefix(name)?.parse().ok());
        figure("rate=").zip(figure("cpu_us=")).context(answer)
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
