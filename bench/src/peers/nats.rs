//! NATS JetStream: a stream on file, and a pull consumer that acks each message.

use std::{fs, path::Path, process::Command, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use async_nats::jetstream::{
    self, Context,
    consumer::{PullConsumer, pull},
    stream,
};
use futures_util::StreamExt;
use yizhan_workloads::{Measurement, Plan, Queue, Traffic, Workload};

use crate::{block_on, process::Process};

const NAME: &str = "s";
/// With a sync for each message, the last of 1,024 waits for seconds.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn measure(dir: &Path, syncs: bool, workload: Workload, plan: Plan) -> Result<Measurement> {
    let settings = tempfile::NamedTempFile::new_in(dir)?;
    let interval = if syncs { "sync_interval: always" } else { "" };
    fs::write(&settings, format!("max_payload: 8MB\njetstream {{ {interval} }}"))?;
    let server = Process::start(dir, |port, data| {
        let mut command = Command::new(dir.join("peers/nats/nats-server"));
        command.args(["--addr", "127.0.0.1", "--port", &port.to_string(), "--config"]);
        command.arg(settings.path()).arg("--store_dir").arg(data);
        command
    })?;
    block_on(async {
        let client = async_nats::connect(server.address()).await?;
        let context = jetstream::ContextBuilder::new().timeout(PATIENCE).build(client);
        context.create_stream(stream::Config { name: NAME.into(), ..Default::default() }).await?;
        workload.run(JetStream(Arc::new(context)), plan, Some(server.pid())).await
    })
}

#[derive(Clone)]
struct JetStream(Arc<Context>);

impl Queue for JetStream {
    async fn send(&self, _lane: usize, body: Vec<u8>) -> Result<()> {
        self.0.publish(NAME, body.into()).await?.await?;
        Ok(())
    }

    async fn consume(&self, window: usize, traffic: Arc<Traffic>) -> Result<()> {
        let settings = pull::Config {
            durable_name: Some("g".into()),
            max_ack_pending: window as i64,
            ack_wait: PATIENCE,
            ..Default::default()
        };
        let mut consumer: PullConsumer = self.0.create_consumer_on_stream(settings, NAME).await?;
        let messages = consumer.stream().max_messages_per_batch(window).messages().await?;
        let mut messages = std::pin::pin!(messages.take_until(traffic.all_arrived()));
        while let Some(message) = messages.next().await.transpose()? {
            traffic.arrived(&message.payload);
            message.ack().await.map_err(anyhow::Error::from_boxed)?;
        }
        for _ in 0..100_000 {
            if consumer.info().await?.num_ack_pending == 0 {
                return Ok(());
            }
        }
        bail!("some messages were never acked")
    }
}
