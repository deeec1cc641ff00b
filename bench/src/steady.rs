//! A fixed rate for minutes, so that checkpoints and packing show in the tail.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use yizhan::{Client, Message};
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, PLAN, block_on,
    figures::figure,
    ours::{bench, client, disk_bytes, json_of, serve, url},
    process::output_of,
};

const LOAD: Workload = Workload::Paced(20_000);
/// A timer this often keeps a little of every file, so that each must be packed and none just goes.
const TIMER_PERIOD: Duration = Duration::from_millis(10);
const TIMER_DELAY: Duration = Duration::from_secs(30 * 86_400);

pub fn print(Arguments { yizhan, dir, .. }: &Arguments, minutes: u64) -> Result<()> {
    let server = serve(yizhan, dir)?;
    // So that what is consumed is reclaimed within the run.
    output_of(&mut client(yizhan, &server, &["topic", "create", "t", "--max-age=30s"]))?;
    let mut command =
        bench(yizhan, dir, LOAD, Plan { duration: Duration::from_mins(minutes), ..PLAN });
    command.args(["--url", &url(&server), "--topic=t"]);
    let load = thread::spawn(move || json_of::<Measurement>(&mut command));
    let mut most_bytes = 0;
    block_on(async {
        let mq = Client::connect(url(&server)).await?;
        while !load.is_finished() {
            mq.send("timers", Message::text("later").delay(TIMER_DELAY)).await?;
            most_bytes = most_bytes.max(disk_bytes(server.data.path())?);
            tokio::time::sleep(TIMER_PERIOD).await;
        }
        Ok(())
    })?;
    let Measurement { messages, p50_us, p99_us, p999_us, max_us, .. } =
        load.join().ok().context("the load has panicked")??;
    let waits = [p50_us, p99_us, p999_us, max_us].map(|us| figure(us as f64 / 1e3)).join(" | ");
    println!("| Messages | p50 ms | p99 | p99.9 | Longest | Broker peak MiB | Most on disk, MiB |");
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    println!(
        "| {messages} | {waits} | {:.0} | {} |",
        server.memory_mib("VmHWM")?,
        most_bytes >> 20
    );
    Ok(())
}
