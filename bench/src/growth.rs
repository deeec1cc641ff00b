//! How the server fares with a large backlog and many timers, beside how it does when empty.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    PLAN,
    ours::{bench, client, json_of, output_of, serve, url},
    process::Process,
};

const BODY_BYTES: usize = 100;
const LINES_PER_BLOCK: u64 = 10_000;

/// Each send has its own delay, and they are not in order.
const TIMER_SENDS: u64 = 100;

/// How much of the backlog's oldest end is consumed to time a drain.
const DRAINED: u64 = 3_000_000;

struct Rates {
    send: f64,
    drain: f64,
}

pub fn print(yizhan: &Path, dir: &Path, sizes: &[u64], rounds: usize) -> Result<()> {
    println!(
        "| Messages | Timers | Filled in, s | Peak MiB | Restart, s | Send, share of empty | Drain, share of empty | Explain, ms | Cancel, ms | Disk, GB |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    sizes.iter().try_for_each(|messages| print_row(yizhan, dir, *messages, rounds))
}

fn print_row(yizhan: &Path, dir: &Path, messages: u64, rounds: usize) -> Result<()> {
    let (timers, needed) = (messages / 10, messages * 200 + (rounds as u64 + 1) * (2 << 30));
    let system = rustix::fs::statvfs(dir)?;
    let free = system.f_bavail * system.f_frsize;
    ensure!(
        free > needed,
        "{messages} messages need {} GB free in {}",
        needed >> 30,
        dir.display()
    );

    let mut server = serve(yizhan, dir)?;
    let start = Instant::now();
    for part in 0..TIMER_SENDS {
        let (delay, key) =
            (format!("--delay={}d", 1 + part * 37 % TIMER_SENDS), format!("--key=k{part}"));
        send_lines(
            client(yizhan, &server, &["send", "backlog", "--lines"]),
            messages / TIMER_SENDS,
        )?;
        send_lines(
            client(yizhan, &server, &["send", "timers", "--lines", &delay]),
            timers / TIMER_SENDS,
        )?;
        time(client(yizhan, &server, &["send", "timers", "one", &delay, &key]))?;
    }
    let (filled, disk) = (start.elapsed(), disk_bytes(server.data.path())?);
    let mut peak = server.memory_mib("VmHWM")?;

    let start = Instant::now();
    server.kill_and_restart()?;
    time(client(yizhan, &server, &["send", "backlog", "the first after a restart"]))?;
    let restart = start.elapsed();
    let explain = time(client(yizhan, &server, &["explain", "k7"]))?;
    let cancel =
        time(client(yizhan, &server, &["scheduled", "cancel", "timers", "--key=k7", "--yes"]))?;

    let (mut sends, mut drains) = (Vec::new(), Vec::new());
    for round in 1..=rounds {
        eprintln!("{messages} messages, round {round}");
        let empty = serve(yizhan, dir)?;
        send_lines(client(yizhan, &empty, &["send", "backlog", "--lines"]), DRAINED)?;
        let (empty, full) = (measure(yizhan, dir, &empty)?, measure(yizhan, dir, &server)?);
        sends.push(full.send / empty.send);
        drains.push(full.drain / empty.drain);
    }
    peak = peak.max(server.memory_mib("VmHWM")?);
    let [send, drain] = [sends, drains].map(|mut shares| {
        shares.sort_by(f64::total_cmp);
        100.0 * shares[shares.len() / 2]
    });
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

fn measure(yizhan: &Path, dir: &Path, server: &Process) -> Result<Rates> {
    let most = format!("--max={DRAINED}");
    let drained =
        time(client(yizhan, server, &["consume", "backlog", "--group=g", "--idle=5s", &most]))?;
    let mut command =
        bench(yizhan, dir, Workload::Send(1024), Plan { body_bytes: BODY_BYTES, ..PLAN });
    let send = json_of::<Measurement>(command.args(["--url", &url(server)]))?.rate;
    Ok(Rates { send, drain: DRAINED as f64 / drained.as_secs_f64() })
}

fn time(mut command: Command) -> Result<Duration> {
    let start = Instant::now();
    output_of(command.stdout(Stdio::null()))?;
    Ok(start.elapsed())
}

fn send_lines(mut command: Command, count: u64) -> Result<()> {
    let block = crate::ours::lines(BODY_BYTES, LINES_PER_BLOCK);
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

pub fn disk_bytes(directory: &Path) -> io::Result<u64> {
    let size = |file: io::Result<fs::DirEntry>| Ok(file?.metadata().map_or(0, |file| file.len()));
    fs::read_dir(directory)?.map(size).sum()
}
