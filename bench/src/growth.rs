//! How the server fares with a large backlog and many timers, beside how it does when empty.

use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, PLAN,
    figures::medians,
    ours::{bench, client, disk_bytes, json_of, lines, serve, url},
    process::{Process, output_of, time},
};

const BODY_BYTES: usize = 100;
const LINES_PER_BLOCK: u64 = 10_000;

/// Each send has its own delay, and they are not in order.
const TIMER_SENDS: u64 = 100;

/// How much of the backlog's oldest end is consumed to time a drain, if there is that much for each round.
const MOST_DRAINED: u64 = 3_000_000;
/// `yizhan consume` also succeeds once it has been idle for this long, so a drain must take less.
const DRAIN_PATIENCE: Duration = Duration::from_secs(120);

pub fn print(arguments: &Arguments, sizes: &[u64]) -> Result<()> {
    println!(
        "| Messages | Timers | Filled in, s | Peak MiB | Restart, s | Send, share of empty | Drain, share of empty | Explain, ms | Cancel, ms | Disk, GB |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    sizes.iter().try_for_each(|messages| print_row(arguments, *messages))
}

fn print_row(Arguments { yizhan, dir, rounds, .. }: &Arguments, messages: u64) -> Result<()> {
    let (timers, rounds) = (messages / 10, *rounds as u64);
    let (needed, system) = (messages * 200 + (rounds + 1) * (2 << 30), rustix::fs::statvfs(dir)?);
    ensure!(
        system.f_bavail * system.f_frsize > needed,
        "{messages} messages need {} GiB free in {}",
        needed >> 30,
        dir.display()
    );

    let mut server = serve(yizhan, dir)?;
    let start = Instant::now();
    fill(yizhan, &server, messages, timers)?;
    let (filled, disk) = (start.elapsed(), disk_bytes(server.data.path())?);
    let mut peak = server.memory_mib("VmHWM")?;

    let start = Instant::now();
    server.kill_and_restart()?;
    time(&mut client(yizhan, &server, &["send", "backlog", "the first after a restart"]))?;
    let restart = start.elapsed();
    let explain = time(&mut client(yizhan, &server, &["explain", "k7"]))?;
    let cancel = time(&mut client(
        yizhan,
        &server,
        &["scheduled", "cancel", "timers", "--key=k7", "--yes"],
    ))?;

    let (mut shares, drained) = (Vec::new(), MOST_DRAINED.min(messages / rounds));
    for round in 1..=rounds {
        eprintln!("{messages} messages, round {round}");
        let fresh = serve(yizhan, dir)?;
        send_lines(client(yizhan, &fresh, &["send", "backlog", "--lines"]), drained)?;
        let empty = measure(yizhan, dir, &fresh, drained)?;
        let full = measure(yizhan, dir, &server, drained)?;
        shares.push([0, 1].map(|place| 100.0 * full[place] / empty[place]));
    }
    peak = peak.max(server.memory_mib("VmHWM")?);
    let [send, drain] = medians(&shares);
    let [filled, restart, explain, cancel] =
        [filled, restart, explain, cancel].map(|t| t.as_secs_f64());
    println!(
        "| {messages} | {timers} | {filled:.1} | {peak:.0} | {restart:.2} | {send:.0}% | {drain:.0}% | {:.0} | {:.0} | {:.1} |",
        explain * 1e3,
        cancel * 1e3,
        disk as f64 / 1e9
    );
    Ok(())
}

fn fill(yizhan: &Path, server: &Process, messages: u64, timers: u64) -> Result<()> {
    let command = |words: &[&str]| client(yizhan, server, words);
    for part in 0..TIMER_SENDS {
        let share = |total: u64| (total + part) / TIMER_SENDS;
        let delay = format!("--delay={}d", 1 + part * 37 % TIMER_SENDS);
        send_lines(command(&["send", "backlog", "--lines"]), share(messages))?;
        send_lines(command(&["send", "timers", "--lines", &delay]), share(timers))?;
        output_of(&mut command(&["send", "timers", "one", &delay, &format!("--key=k{part}")]))?;
    }
    Ok(())
}

/// The rates of sending, and of draining so many.
fn measure(yizhan: &Path, dir: &Path, server: &Process, drained: u64) -> Result<[f64; 2]> {
    let mut consume = client(yizhan, server, &["consume", "backlog", "--group=g"]);
    consume.arg(format!("--max={drained}")).arg(format!("--idle={}s", DRAIN_PATIENCE.as_secs()));
    let draining = time(&mut consume)?;
    ensure!(draining < DRAIN_PATIENCE, "{drained} messages did not come in {DRAIN_PATIENCE:?}");
    let mut command =
        bench(yizhan, dir, Workload::Send(1024), Plan { body_bytes: BODY_BYTES, ..PLAN });
    let send = json_of::<Measurement>(command.args(["--url", &url(server)]))?.rate;
    Ok([send, drained as f64 / draining.as_secs_f64()])
}

fn send_lines(mut command: Command, count: u64) -> Result<()> {
    let block = lines(BODY_BYTES, LINES_PER_BLOCK);
    let mut sender = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let mut input = sender.stdin.take().context("the sender has no input")?;
    for first in (0..count).step_by(LINES_PER_BLOCK as usize) {
        input
            .write_all(&block[..LINES_PER_BLOCK.min(count - first) as usize * (BODY_BYTES + 1)])?;
    }
    drop(input);
    ensure!(sender.wait()?.success(), "a send failed");
    Ok(())
}
