//! RabbitMQ: a quorum queue with publisher confirms, and a consumer that acks what it has in one frame.

use std::{fs, path::Path, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties,
    options::{BasicAckOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use rustix::process::{Pid, Signal, kill_process};
use yizhan_workloads::{Measurement, Plan, Queue, Traffic, Workload};

use crate::{
    block_on,
    process::{Process, free_port},
};

const QUEUE: &str = "q";
const PERSISTENT: u8 = 2;

pub struct RabbitMq {
    /// That of the broker itself, which a script starts.
    pid: u32,
    script: Process,
    _port_mapper: Process,
}

impl RabbitMq {
    pub fn start(dir: &Path) -> Result<Self> {
        let home = dir.join("peers/rabbitmq");
        let mapper = Process::start(dir, |port, _| {
            let mut command = Command::new(home.join("bin/epmd"));
            command.args(["-address", "127.0.0.1", "-port", &port.to_string()]);
            command
        })?;
        let (path, cluster_port) = (std::env::var("PATH")?, free_port()?);
        let script = Process::start(dir, |port, data| {
            let mut command = Command::new(home.join("lib/rabbitmq/sbin/rabbitmq-server"));
            command.env("PATH", format!("{}/bin:{path}", home.display())).env("HOME", data);
            command.env("RABBITMQ_MNESIA_BASE", data).env("RABBITMQ_LOG_BASE", data);
            command.env("RABBITMQ_PID_FILE", data.join("pid"));
            command.env("RABBITMQ_NODENAME", "bench@localhost");
            command.env("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1");
            for (name, port) in [
                ("RABBITMQ_NODE_PORT", port),
                ("RABBITMQ_DIST_PORT", cluster_port),
                ("ERL_EPMD_PORT", mapper.port),
            ] {
                command.env(name, port.to_string());
            }
            command
        })?;
        let pid = fs::read_to_string(script.data.path().join("pid"))?.trim().parse()?;
        Ok(Self { pid, script, _port_mapper: mapper })
    }

    pub fn measure(&self, workload: Workload, plan: Plan) -> Result<Measurement> {
        block_on(async {
            let url = format!("amqp://{}/%2f", self.script.address());
            let connect = || Connection::connect(&url, ConnectionProperties::default());
            // A connection that sends is held back by flow control, and its acks with it.
            let (sending, reading) = (connect().await?, Arc::new(connect().await?));
            let sender = sending.create_channel().await?;
            sender.confirm_select(Default::default()).await?;
            let mut kind = FieldTable::default();
            kind.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
            sender.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), kind).await?;
            let queue = Quorum { sender: sender.clone(), reading };
            let measured = workload.run(queue, plan, Some(self.pid)).await?;
            sender.queue_delete(QUEUE.into(), Default::default()).await?;
            Ok(measured)
        })
    }
}

impl Drop for RabbitMq {
    fn drop(&mut self) {
        let _ = Pid::from_raw(self.pid as i32).map(|pid| kill_process(pid, Signal::KILL));
    }
}

#[derive(Clone)]
struct Quorum {
    sender: Channel,
    reading: Arc<Connection>,
}

impl Queue for Quorum {
    async fn send(&self, _lane: usize, body: Vec<u8>) -> Result<()> {
        let durable = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let publish =
            self.sender.basic_publish("".into(), QUEUE.into(), Default::default(), &body, durable);
        ensure!(publish.await?.await?.is_ack(), "RabbitMQ refused a message");
        Ok(())
    }

    async fn consume(&self, window: usize, traffic: Arc<Traffic>) -> Result<()> {
        let channel = self.reading.create_channel().await?;
        channel.basic_qos(window.try_into()?, Default::default()).await?;
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume(QUEUE.into(), "c".into(), options, arguments).await?;
        let bursts = consumer.ready_chunks(window / 4).take_until(traffic.all_arrived());
        let mut bursts = std::pin::pin!(bursts);
        while let Some(burst) = bursts.next().await {
            let burst = burst.into_iter().collect::<Result<Vec<_>, _>>()?;
            burst.iter().for_each(|delivery| traffic.arrived(&delivery.data));
            let last = burst.last().context("a burst is empty")?;
            last.ack(BasicAckOptions { multiple: true }).await?;
        }
        // AMQP confirms no ack, but this is answered after them.
        Ok(channel.close(200, "done".into()).await?)
    }
}
