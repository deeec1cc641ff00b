//! What `check`, `apply` and `run` share: naming wiring files, and showing what they declare.

use std::{io, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use yizhan::wiring::{Action, ConsumerEntry, Files, Problem, Queue, Report, Wiring};
use yizhan_core::notation::{Choice, show_duration, show_size};

use crate::output::{self, inert};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Custom files: .xml, .yml, .yaml, .properties or .toml. Those that the setting
    /// mqConfigFiles.config lists are added
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A product's own file, whose queues no custom file can take over. It can be repeated
    #[arg(long, value_name = "FILE")]
    standard: Vec<PathBuf>,
    /// Where in a Spring file the queues are [default: aliyun]
    #[arg(long, value_name = "KEY")]
    root: Option<String>,
    /// A folder to look for listed files in. It can be repeated [default: the current one]
    #[arg(long, value_name = "DIR")]
    search_in: Vec<PathBuf>,
    /// A setting, such as mq.debug.queue.tag, spring.profiles.active or a placeholder. Any that is
    /// not given comes from the environment
    #[arg(short = 'D', long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,
}

impl Arguments {
    pub fn files(self) -> Result<Files> {
        let files = Wiring::files().standard(self.standard).custom(self.files);
        let files = self.root.into_iter().fold(files, Files::spring_root);
        let files = self.search_in.into_iter().fold(files, Files::search_in);
        // The text is not repeated, since it may be a secret.
        self.settings.iter().try_fold(files, |files, setting| {
            let (name, value) = setting.split_once('=').context("write -D NAME=VALUE")?;
            Ok(files.setting(name, value))
        })
    }
}

/// Shows the problems, and fails if any is an error.
pub fn report_problems(problems: &[Problem], json: bool) -> Result<()> {
    problems.iter().for_each(|problem| output::note(inert(&problem.to_string())));
    output::print_json(problems.iter().filter(|_| json).map(|problem| {
        let severity = if problem.is_error { "error" } else { "warning" };
        let (file, line) = (&*problem.place.file, problem.place.line);
        json!({ "severity": severity, "message": problem.message, "file": file, "line": line })
    }))?;
    let errors = problems.iter().filter(|problem| problem.is_error).count();
    ensure!(errors == 0, "the wiring has {errors} error{}", if errors == 1 { "" } else { "s" });
    Ok(())
}

pub fn load(report: Report, json: bool) -> Result<Wiring> {
    report_problems(&report.problems, json)?;
    Ok(report.into_wiring()?)
}

/// Prints a line for each consumer, and for each queue that has none.
pub fn print<'a>(queues: impl IntoIterator<Item = &'a Queue>, json: bool) -> io::Result<()> {
    let mut rows = queues
        .into_iter()
        .flat_map(|queue| {
            let alone = queue.consumers.is_empty().then_some(None);
            queue.consumers.iter().map(Some).chain(alone).map(move |consumer| (queue, consumer))
        })
        .peekable();
    if json || rows.peek().is_none() {
        return output::print_json(rows.map(|(queue, consumer)| as_json(queue, consumer)));
    }
    let header = ["TOPIC", "GROUP", "FILTER", "RUNS", "SETTINGS", "DECLARED AT"];
    output::print_table(
        header,
        rows.map(|(queue, consumer)| {
            let of_consumer =
                |show: fn(&ConsumerEntry) -> String| consumer.map_or("-".into(), show);
            let settings = describe(queue, consumer).join(", ");
            [
                queue.topic.to_string(),
                of_consumer(|consumer| consumer.group.to_string()),
                of_consumer(|consumer| {
                    consumer.filter.as_ref().map_or("-".into(), ToString::to_string)
                }),
                of_consumer(|consumer| consumer.action.to_string()),
                if settings.is_empty() { "-".into() } else { settings },
                consumer.map_or(&queue.place, |consumer| &consumer.place).to_string(),
            ]
            .map(|cell| inert(&cell))
        }),
    )
}

/// A stated setting, in a form for people and one for programs.
enum Stated {
    Text(String),
    Flag,
    Count(u64),
    Bytes(u64),
    Time(Duration),
    Times(Vec<Duration>),
}

fn stated(queue: &Queue, consumer: Option<&ConsumerEntry>) -> Vec<(&'static str, Stated)> {
    use Stated::*;
    let (topic, count) = (&queue.settings, |count: usize| Count(count as u64));
    let mut all = vec![
        ("standard", queue.standard.then_some(Flag)),
        ("appid", queue.appid.clone().map(Text)),
        ("producer", queue.producer.as_ref().map(|producer| Text(producer.to_string()))),
        ("queues", topic.queues.map(|queues| Count(queues.into()))),
        ("dedup_window", topic.dedup_window.map(Time)),
        ("max_age", topic.max_age.map(Time)),
        ("max_size", topic.max_bytes.map(Bytes)),
        ("quota", topic.quota.map(Bytes)),
    ];
    if let Some(own @ ConsumerEntry { settings: group, .. }) = consumer {
        all.extend([
            ("broadcast", own.broadcast.then_some(Flag)),
            ("concurrency", own.concurrency.map(count)),
            ("timeout", own.timeout.map(Time)),
            ("batch_size", own.batch_size.map(count)),
            ("batch_wait", own.batch_wait.map(Time)),
            ("pull_interval", own.pull_interval.map(Time)),
            ("retry", group.ladder.as_ref().map(|ladder| Times(ladder.waits().into()))),
            ("max_retries", group.max_retries.map(|retries| Count(retries.into()))),
            ("order", group.order.map(|order| Text(order.word().into()))),
            ("on_dead", group.on_dead.map(|on_dead| Text(on_dead.word().into()))),
            ("rate", group.rate.map(|rate| Count(rate.into()))),
            ("idle_expiry", group.idle_expiry.map(Time)),
        ]);
    }
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn describe(queue: &Queue, consumer: Option<&ConsumerEntry>) -> Vec<String> {
    let show = |(name, value): (&str, Stated)| match value {
        Stated::Flag => name.to_owned(),
        Stated::Text(text) => format!("{name} {text}"),
        Stated::Count(count) => format!("{name} {count}"),
        Stated::Bytes(bytes) => format!("{name} {}", show_size(bytes)),
        Stated::Time(time) => format!("{name} {}", show_duration(time)),
        Stated::Times(times) => {
            format!("{name} {}", Vec::from_iter(times.into_iter().map(show_duration)).join(" "))
        }
    };
    stated(queue, consumer).into_iter().map(show).collect()
}

fn as_json(queue: &Queue, consumer: Option<&ConsumerEntry>) -> Value {
    let place = consumer.map_or(&queue.place, |consumer| &consumer.place);
    let handler = consumer.and_then(|consumer| match &consumer.action {
        Action::Handler(name) => Some(name),
        Action::Command(_) => None,
    });
    let mut row = json!({
        "topic": queue.topic,
        "region": queue.region,
        "queue": queue.name,
        "standard": queue.standard,
        "group": consumer.map(|consumer| &consumer.group),
        "filter": consumer.map(|consumer| &consumer.filter),
        "handler": handler,
        "runs_command": consumer.is_some() && handler.is_none(),
        "file": &*place.file,
        "line": place.line,
    });
    let ms = |time: Duration| time.as_millis() as u64;
    for (name, value) in stated(queue, consumer) {
        match value {
            Stated::Flag => row[name] = true.into(),
            Stated::Text(text) => row[name] = text.into(),
            Stated::Count(number) | Stated::Bytes(number) => row[name] = number.into(),
            Stated::Time(time) => row[format!("{name}_ms")] = ms(time).into(),
            Stated::Times(times) => row[format!("{name}_ms")] = times.into_iter().map(ms).collect(),
        }
    }
    row
}
