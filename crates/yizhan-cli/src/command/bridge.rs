//! `yizhan bridge`.

use std::{io, pin::pin, time::Duration};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tokio::time::{Instant, interval};
use yizhan::{
    GroupName, TopicName,
    bridge::{Bridge, Options, Plan, Progress},
};
use yizhan_core::notation::show_duration;

use crate::{
    output::{self, inert},
    signals::StopSignals,
};

const LOOK_PERIOD: Duration = Duration::from_millis(200);
/// How often progress is a line of its own, where no terminal shows it.
const LINE_PERIOD: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The source: yizhan://, file:, rocketmq4://NAME_SERVER for RocketMQ 4 or 5, rocketmq://PROXY, or ezviz://
    #[arg(long, value_name = "URL", env = "YIZHAN_FROM", hide_env_values = true)]
    from: String,
    /// The target, in the same forms
    #[arg(long, value_name = "URL", env = "YIZHAN_TO", hide_env_values = true)]
    to: String,
    /// A topic to carry. It can be repeated [default: all that the source has]
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<TopicName>,
    /// A group that is to keep its place, retries and dead letters. It can be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<GroupName>,
    /// Carry what the source has now, with its waiting timers, and exit. Without this it mirrors
    /// until it is stopped
    #[arg(long)]
    once: bool,
    /// Print the plan and the counts, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The bridge's own group on the source [default: one for each target]
    #[arg(long, value_name = "GROUP")]
    name: Option<GroupName>,
    /// Go on without a message that the target can't hold, named as its problem names it
    #[arg(long = "skip", value_name = "PLACE")]
    skips: Vec<String>,
}

pub async fn run(
    Arguments { from, to, topics, groups, once, dry_run, name, skips }: Arguments,
    json: bool,
) -> Result<()> {
    let options =
        Options { topics, groups, name, skips: skips.into_iter().collect(), is_dry_run: dry_run };
    let bridge = Bridge::open(&from, &to, options).await?;
    let outcome = async {
        let plan = bridge.plan().await?;
        explain(&plan, once);
        if !dry_run {
            return watch(&bridge, once, json).await;
        }
        print(&plan, json)?;
        plan.problems.iter().for_each(|problem| output::note(inert(problem)));
        ensure!(plan.problems.is_empty(), "the plan has problems");
        Ok(())
    };
    let outcome = outcome.await;
    outcome.and(bridge.close().await.map_err(Into::into))
}

/// Says what the counts don't.
fn explain(plan: &Plan, once: bool) {
    let sum = |count: fn(&yizhan::bridge::TopicPlan) -> Option<u64>| {
        plan.topics.iter().filter_map(count).sum::<u64>()
    };
    output::note(format_args!(
        "the bridge's own group on the source is {}; delete that when it has run for the last time",
        plan.name
    ));
    if let Some(wait) = plan.unseen_for {
        output::note(format_args!(
            "RocketMQ shows no timer or retry until it falls due; keep a bridge running for {} after the last program has \
             left it, or for the longest delay that yours use",
            show_duration(wait)
        ));
    }
    if let (timers @ 1.., false) = (sum(|topic| topic.timers), once) {
        output::note(format_args!(
            "{timers} timers wait on the source; each is carried as it falls due, and --once carries them all with their due times"
        ));
    }
    if let undecided @ 1.. = sum(|topic| topic.undecided) {
        output::note(format_args!(
            "{undecided} half messages are undecided on the source; each is carried only once it is committed there"
        ));
    }
}

fn print(plan: &Plan, json: bool) -> io::Result<()> {
    if json {
        return output::print_json(&plan.topics);
    }
    let rows = plan.topics.iter().flat_map(|topic| {
        let count = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
        let groups = topic.groups.iter().map(Some).chain(topic.groups.is_empty().then_some(None));
        groups.map(move |group| {
            let [backlog, retries, dead] = [
                group.map(|own| own.backlog),
                group.map(|own| own.retries),
                group.map(|own| own.dead_letters),
            ]
            .map(count);
            [
                topic.topic.to_string(),
                count(topic.messages),
                count(topic.timers),
                group.map_or("-".into(), |own| own.group.to_string()),
                backlog,
                retries,
                dead,
            ]
        })
    });
    output::print_table(
        ["TOPIC", "TO CARRY", "TIMERS", "GROUP", "BACKLOG", "RETRIES", "DEAD"],
        rows,
    )
}

/// Runs it, showing its progress and each new problem.
async fn watch(bridge: &Bridge, once: bool, json: bool) -> Result<()> {
    let (mut signals, spinner, mut looks) =
        (StopSignals::catch()?, output::busy("carrying"), interval(LOOK_PERIOD));
    let mut work = pin!(async { if once { bridge.finish().await } else { bridge.mirror().await } });
    let (mut seen, mut shown, mut next_line) =
        (Progress::default(), Progress::default(), Instant::now());
    loop {
        let (has_ended, is_stopped) = tokio::select! {
            () = &mut work => (true, false),
            () = signals.next() => (true, true),
            _ = looks.tick() => (false, false),
        };
        let now = bridge.progress();
        spinner.set_message(describe(&now));
        for (subject, problem) in
            now.problems.iter().filter(|(subject, own)| seen.problems.get(*subject) != Some(own))
        {
            spinner.suspend(|| output::note(inert(&format!("{subject}: {problem}"))));
        }
        if has_ended
            || (now != shown && Instant::now() >= next_line && (json || spinner.is_hidden()))
        {
            match json {
                true => output::print_json([json!(now)])?,
                false => spinner.suspend(|| output::note(describe(&now))),
            }
            (shown, next_line) = (now.clone(), Instant::now() + LINE_PERIOD);
        }
        match (has_ended && once, is_stopped, now.problems.is_empty()) {
            (true, true, _) => bail!("interrupted; run it again to go on"),
            (true, _, false) => {
                bail!("some of it stays on the source; run it again once that is mended")
            }
            _ if has_ended => return Ok(()),
            _ => seen = now,
        }
    }
}

fn describe(Progress { carried, lag, timers, retries, dead_letters, .. }: &Progress) -> String {
    let lag: u64 = lag.values().sum();
    format!(
        "carried {carried} messages, {timers} timers, {retries} retries and {dead_letters} dead letters; {lag} behind"
    )
}
