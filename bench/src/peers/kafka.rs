//! Kafka, as one process that is both broker and controller.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{
    java,
    process::{Process, free_port, output_of},
};

const CLUSTER_ID: &str = "yizhan-benchmark-00000";

pub fn start(dir: &Path) -> Result<Process> {
    let controller = free_port()?;
    Process::try_start(dir, |port, data| {
        let file = data.join("server.properties");
        let settings = [
            "process.roles=broker,controller",
            "node.id=1",
            &format!("controller.quorum.voters=1@127.0.0.1:{controller}"),
            "controller.listener.names=CONTROLLER",
            &format!("listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}"),
            &format!("log.dirs={}", data.join("log").display()),
            "offsets.topic.replication.factor=1",
            "offsets.topic.num.partitions=1",
            "group.initial.rebalance.delay.ms=0",
            "socket.send.buffer.bytes=-1",
            "socket.receive.buffer.bytes=-1",
        ];
        fs::write(&file, settings.join("\n"))?;
        let mut format = java::command(dir, "kafka");
        format.args(["kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID, "--config"]);
        output_of(format.arg(&file))?;
        let mut command = java::command(dir, "kafka");
        command.args(["-Xms1g", "-Xmx1g", "kafka.Kafka"]).arg(file);
        Ok(command)
    })
}
