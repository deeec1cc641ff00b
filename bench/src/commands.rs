//! `yizhan send` from a file and `yizhan consume` into a pipe, each timed whole.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use yizhan_workloads::{Plan, Workload};

use crate::{
    ours::{client, lines, serve},
    process::time,
};

/// Messages a second. Either workload takes both commands, as on every other interface: a drain
/// needs a backlog, and what is sent counts only once it has been read back.
pub fn measure(yizhan: &Path, dir: &Path, workload: Workload, plan: Plan) -> Result<f64> {
    let server = serve(yizhan, dir)?;
    let text = lines(plan.body_bytes, plan.backlog);
    let input = server.data.path().join("input.txt");
    fs::write(&input, &text)?;
    File::open(&input)?.sync_all()?;

    let mut send = client(yizhan, &server, &["send", "t", "--lines"]);
    let sending = time(send.stdin(File::open(&input)?))?;
    let mut consume = client(yizhan, &server, &["consume", "t", "--group=g", "--idle=10s"]);
    let consuming = time_printing(consume.arg(format!("--max={}", plan.backlog)), &text)?;
    let timed = if workload == Workload::Drain { consuming } else { sending };
    Ok(plan.backlog as f64 / timed.as_secs_f64())
}

/// Fails unless the command prints exactly what is expected.
fn time_printing(command: &mut Command, mut expected: &[u8]) -> Result<Duration> {
    let start = Instant::now();
    let mut consumer = command.stdout(Stdio::piped()).spawn()?;
    let mut output = consumer.stdout.take().context("the consumer has no output")?;
    let mut block = vec![0; 1 << 20];
    while let read @ 1.. = output.read(&mut block)? {
        expected = expected.strip_prefix(&block[..read]).context("the output is not the input")?;
    }
    ensure!(consumer.wait()?.success() && expected.is_empty(), "not every line came out");
    Ok(start.elapsed())
}
