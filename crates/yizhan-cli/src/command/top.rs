//! `yizhan top`.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, IsTerminal},
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use futures_util::TryStreamExt;
use serde::Serialize;
use yizhan::{GroupName, Timestamp, TopicName, admin::Admin};
use yizhan_core::notation::{parse_duration, show_duration};

use crate::{output, signals::StopSignals};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// How often to look
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// Stop after this many looks
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// How many subscriptions to show, the largest backlogs first
    #[arg(long, value_name = "N", default_value_t = 20)]
    rows: usize,
}

#[derive(Serialize)]
struct Row {
    group: GroupName,
    topic: TopicName,
    in_per_second: f64,
    out_per_second: f64,
    backlog: u64,
    oldest_age_ms: u64,
    retrying: u64,
    dead: u64,
    consumers: usize,
}

/// The messages that have come to each subscription so far, and those that it has finished.
type Totals = HashMap<(GroupName, TopicName), [u64; 2]>;

pub async fn run(
    Arguments { interval, count, rows: most }: Arguments,
    admin: &Admin,
    json: bool,
) -> Result<()> {
    let (mut signals, mut earlier) = (StopSignals::catch()?, (Instant::now(), Totals::new()));
    look(admin, &mut earlier).await?;
    for _ in 0..count.unwrap_or(u64::MAX) {
        tokio::select! {
            () = tokio::time::sleep(interval) => {}
            () = signals.next() => break,
        }
        let mut rows = look(admin, &mut earlier).await?;
        rows.sort_by_key(|row| Reverse((row.backlog, row.dead, row.out_per_second as u64)));
        rows.truncate(most);
        if json { output::print_json(rows) } else { print(rows) }?;
    }
    Ok(())
}

async fn look(admin: &Admin, earlier: &mut (Instant, Totals)) -> Result<Vec<Row>> {
    let ends: HashMap<_, _> =
        admin.topics().map_ok(|topic| (topic.name, topic.next_sequence.0)).try_collect().await?;
    let (groups, now): (Vec<_>, _) =
        (admin.groups().try_collect().await?, Timestamp::from(SystemTime::now()));
    let (then, before) = std::mem::replace(earlier, (Instant::now(), Totals::new()));
    let (seconds, mut rows) = ((earlier.0 - then).as_secs_f64(), Vec::new());
    for (group, own) in
        groups.iter().flat_map(|group| group.subscriptions.iter().map(|own| (&group.name, own)))
    {
        let (name, totals) = (
            (group.clone(), own.topic.clone()),
            [ends.get(&own.topic).copied().unwrap_or(0), own.finished()],
        );
        let rate = |at: usize| {
            before.get(&name).map_or(0.0, |before| {
                (totals[at].saturating_sub(before[at]) as f64 / seconds).round()
            })
        };
        rows.push(Row {
            group: group.clone(),
            topic: own.topic.clone(),
            in_per_second: rate(0),
            out_per_second: rate(1),
            backlog: own.backlog,
            oldest_age_ms: own.waited(now).as_millis() as u64,
            retrying: own.retrying,
            dead: own.dead,
            consumers: own.members.len(),
        });
        earlier.1.insert(name, totals);
    }
    Ok(rows)
}

fn print(rows: Vec<Row>) -> io::Result<()> {
    let cells = rows.into_iter().map(|row| {
        let [arriving, leaving, backlog, retrying, dead, consumers] = [
            row.in_per_second as u64,
            row.out_per_second as u64,
            row.backlog,
            row.retrying,
            row.dead,
            row.consumers as u64,
        ]
        .map(|own| own.to_string());
        let unit_ms = [86_400_000, 3_600_000, 60_000]
            .into_iter()
            .find(|unit| row.oldest_age_ms >= 2 * unit)
            .unwrap_or(1000);
        let age = show_duration(Duration::from_millis(row.oldest_age_ms / unit_ms * unit_ms));
        [
            row.group.to_string(),
            row.topic.to_string(),
            arriving,
            leaving,
            backlog,
            age,
            retrying,
            dead,
            consumers,
        ]
    });
    let table = output::table(
        ["GROUP", "TOPIC", "IN/S", "OUT/S", "BACKLOG", "OLDEST", "RETRYING", "DEAD", "MEMBERS"],
        cells,
    );
    output::print_line(format_args!(
        "{}{table}\n",
        if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" }
    ))
}
