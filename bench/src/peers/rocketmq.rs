//! The RocketMQ that `scripts/rocketmq` has started around this program.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::java::Target;

pub const NAME_SERVER: &str = "127.0.0.1:9876";
const QUEUES: u32 = 4;

/// One of its processes, and the topics that are still empty there.
pub struct Broker {
    pid: u32,
    topics: Vec<String>,
}

impl Broker {
    /// Makes so many topics in a cluster, each with a group of the same name.
    pub fn prepare(process: &str, cluster: &str, count: usize) -> Result<Self> {
        let names = Vec::from_iter((0..count).map(|number| format!("bench-{process}-{number}")));
        let topics = names.iter().map(
            |name| json!({ "topicName": name, "readQueueNums": QUEUES, "writeQueueNums": QUEUES }),
        );
        let groups = names.iter().map(|name| json!({ "groupName": name }));
        for (command, list) in [
            ("updateTopicList", Value::from_iter(topics)),
            ("updateSubGroupList", Value::from_iter(groups)),
        ] {
            let file = tempfile::NamedTempFile::new()?;
            serde_json::to_writer(&file, &list)?;
            let mut mqadmin = Command::new("mqadmin");
            let output = mqadmin.args([command, "-c", cluster, "-f"]).arg(file.path()).output()?;
            ensure!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
        }
        let pid = Path::new(&env::var("ROCKETMQ_HOME")?).join(format!("{process}.pid"));
        Ok(Self { pid: fs::read_to_string(pid)?.trim().parse()?, topics: names })
    }

    pub fn classic(&mut self) -> Result<Target> {
        let topic = self.topics.pop().context("there are too few topics")?;
        Ok(Target { server: NAME_SERVER.into(), pid: self.pid, topic, option: "" })
    }

    /// An idle broker polls its log a thousand times a second, which would slow the others' runs.
    pub fn set_running(&self, is_running: bool) -> Result<()> {
        let pid = Pid::from_raw(self.pid.try_into()?).context("no process has that id")?;
        Ok(kill_process(pid, if is_running { Signal::CONT } else { Signal::STOP })?)
    }
}
