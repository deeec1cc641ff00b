//! `yizhan consume`.

use std::{
    io::{self, Write},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;
use yizhan::{Acker, Client, Consumer, Delivery, Receiver, RewindTo};
use yizhan_core::{limits, notation::parse_duration};

use crate::{exec, output, platform, signals::StopSignals, time::parse_place};

/// The most messages in one write to standard output. A reader that takes longer than `SLOW_WRITE`
/// gets fewer, which leaves the backlog to the other members.
const PRINT_BATCH: u64 = 1024;
const SLOW_WRITE: Duration = Duration::from_millis(100);

/// After a signal, how long a write that is under way gets to finish.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic, which is made if it is missing
    topic: String,
    /// The group to be a member of. A new one starts at the oldest message
    #[arg(long)]
    group: String,
    /// The tags to get: * or 'A||B' [default: the group's filter]
    #[arg(long)]
    filter: Option<String>,
    /// A SQL92 condition on properties and TAGS, in place of --filter
    #[arg(long, value_name = "CONDITION", conflicts_with = "filter")]
    sql: Option<String>,
    /// Get every message, and not a share of the group's
    #[arg(long)]
    broadcast: bool,
    /// Where a new group starts: start, end, a time, or how long ago [default: start, or with
    /// --broadcast, end]
    #[arg(long, value_name = "PLACE", value_parser = parse_place)]
    from: Option<RewindTo>,
    /// End after acking this many messages
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// End after this long with nothing to do
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<Duration>,
    /// Run this with `sh -c` for each message, with the body on its standard input and the rest in
    /// YIZHAN_* variables. Exit 0 acks, and anything else retries
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// How many commands of --exec run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=16_384))]
    concurrency: u64,
}

pub async fn run(arguments: Arguments, mq: &Client, json: bool) -> Result<()> {
    let Arguments { topic, group, filter, sql, broadcast, from, max, idle, exec, concurrency } =
        arguments;
    let consumer = match (filter, sql) {
        (Some(filter), _) => mq.consumer(&group).subscribe(topic, filter),
        (_, Some(condition)) => mq.consumer(&group).subscribe_sql(topic, condition),
        _ => mq.consumer(&group).follow(topic),
    };
    let consumer = from.into_iter().fold(consumer, Consumer::start_at);
    let consumer = if broadcast { consumer.broadcast() } else { consumer };
    // A write can't be cancelled, so timing it out would only print its messages twice.
    let consumer = if exec.is_some() { consumer } else { consumer.timeout(limits::DELAY) };
    let receiver = consumer.receiver().await?;
    let mut work = Work { receiver: &receiver, wanted: max.unwrap_or(u64::MAX), idle };
    let mut signals = StopSignals::catch()?;
    let outcome = match exec {
        Some(script) => work.execute(&script, &group, concurrency, &mut signals).await,
        None => work.print(json, &mut signals).await,
    };
    let left = receiver.shutdown(Duration::ZERO).await;
    outcome.and(left.map_err(Into::into))
}

struct Work<'a> {
    receiver: &'a Receiver,
    /// Acks still to be made.
    wanted: u64,
    idle: Option<Duration>,
}

impl Work<'_> {
    /// Prints each body and a newline, and acks only what has been written.
    async fn print(&mut self, json: bool, signals: &mut StopSignals) -> Result<()> {
        let stdout = Arc::new(platform::direct_stdout()?);
        let progress = output::progress("consumed");
        let (mut text, mut batch_size, mut stopping) = (Vec::new(), 1, false);
        while self.wanted > 0 && !stopping {
            let batch = tokio::select! {
                batch = self.next(self.wanted.min(batch_size), true) => batch?,
                () = signals.next() => break,
            };
            if batch.is_empty() {
                break;
            }
            text.clear();
            for (delivery, _) in &batch {
                if json {
                    output::json_line(&mut text, &delivery.as_json())?;
                } else {
                    output::body_line(&mut text, delivery.body())?;
                }
            }
            // On another thread, so that leases are renewed while a slow reader holds this up.
            let (stdout, start) = (stdout.clone(), Instant::now());
            let write = move || (&*stdout).write_all(&text).map(|()| text);
            let mut writing = tokio::task::spawn_blocking(write);
            let written = tokio::select! {
                written = &mut writing => written?,
                () = signals.next() => {
                    stopping = true;
                    let stuck = |_| Ok(Err(io::Error::other("the reader is not reading")));
                    timeout(LAST_WRITE_PATIENCE, writing).await.unwrap_or_else(stuck)?
                }
            };
            let buffer = match written {
                Ok(buffer) => buffer,
                Err(cause) => {
                    batch.into_iter().for_each(|(_, acker)| drop(acker.hand_back()));
                    bail!("can't write the messages out, so they were handed back: {cause}");
                }
            };
            text = buffer;
            batch_size =
                if start.elapsed() > SLOW_WRITE { 1 } else { PRINT_BATCH.min(batch_size * 2) };
            self.wanted -= batch.len() as u64;
            progress.inc(batch.len() as u64);
            batch.into_iter().for_each(|(_, acker)| drop(acker.ack()));
        }
        let late = self.receiver.status().late_settlements;
        let short_of_max = self.wanted == 0 && late > 0;
        ensure!(!short_of_max, "{late} of the printed messages were acked too late to count");
        Ok(())
    }

    /// Runs a command for each message. A signal lets the running ones finish; a second kills them.
    async fn execute(
        &mut self,
        script: &str,
        group: &str,
        concurrency: u64,
        signals: &mut StopSignals,
    ) -> Result<()> {
        let mut running = FuturesUnordered::new();
        let (mut stopping, mut outcome) = (false, Ok(()));
        while !running.is_empty() || (self.wanted > 0 && !stopping) {
            // Starting no more than could be acked keeps --max exact.
            let room = concurrency.min(self.wanted) - running.len() as u64;
            let at_rest = running.is_empty();
            tokio::select! {
                Some(handled) = running.next() => match handled {
                    Ok(acked) => self.wanted -= u64::from(acked),
                    Err(cause) => (stopping, outcome) = (true, Err(cause)),
                },
                batch = self.next(room, at_rest), if room > 0 && !stopping => {
                    let batch = batch?;
                    stopping = batch.is_empty();
                    running.extend(batch.into_iter().map(|(d, acker)| handle(script, group, d, acker)));
                }
                () = signals.next() => {
                    if std::mem::replace(&mut stopping, true) {
                        break;
                    }
                    if !running.is_empty() {
                        output::note("waiting for the running commands; signal again to kill them");
                    }
                }
            }
        }
        outcome.context("can't run the command, so its message was handed back")
    }

    /// Up to `max` deliveries, or none once the consumer has been idle for long enough.
    async fn next(&self, max: u64, at_rest: bool) -> yizhan::Result<Vec<(Delivery, Acker)>> {
        let idle = self.idle.filter(|_| at_rest).unwrap_or(Duration::MAX);
        let mut wait = idle;
        loop {
            if let Ok(batch) = timeout(wait, self.receiver.receive_many(max as usize)).await {
                return batch;
            }
            // Silence is idleness only if the broker is there to say so, and has been all along.
            if let Some(last_chance) = self.receiver.try_receive().await? {
                return Ok(vec![last_chance]);
            }
            let since = self.receiver.status().subscribed_since;
            wait = idle.saturating_sub(since.map_or(Duration::ZERO, |since| since.elapsed()));
            if wait.is_zero() {
                return Ok(Vec::new());
            }
        }
    }
}

/// Says whether the message was acked. An error means that the command could not be started.
async fn handle(script: &str, group: &str, delivery: Delivery, acker: Acker) -> io::Result<bool> {
    let outcome = tokio::select! {
        outcome = exec::run(script, group, &delivery) => outcome,
        () = acker.cancelled() => return Ok(false),
    };
    let (id, attempt) = (delivery.id(), delivery.attempt());
    match outcome {
        Ok(Ok(())) => match acker.ack().await {
            Ok(()) => Ok(true),
            Err(error) => {
                output::note(format_args!("the ack of {id}: {error}"));
                // One that is in doubt is still on its way.
                Ok(!error.is_rejected())
            }
        },
        Ok(Err(reason)) => {
            output::note(format_args!("attempt {attempt} at {id} failed"));
            drop(acker.retry(reason));
            Ok(false)
        }
        Err(cause) => {
            drop(acker.hand_back());
            Err(cause)
        }
    }
}
