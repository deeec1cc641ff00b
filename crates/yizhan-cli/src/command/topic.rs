//! `yizhan topic`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use yizhan::{
    Error, ErrorKind,
    admin::{Admin, Sequence, TopicChange, TopicReport},
};
use yizhan_core::notation::{parse_duration, parse_limit, parse_size, show_duration, show_size};

use crate::{output, prompt::Consent};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the topics
    List,
    /// Show one topic
    Show { topic: String },
    /// Print messages without consuming them or making a group
    Peek {
        topic: String,
        /// The sequence to start at; the first message has 0
        #[arg(long, value_name = "SEQUENCE", default_value_t = 0)]
        from: u64,
        /// How many to print
        #[arg(long, value_name = "N", default_value_t = 100)]
        max: usize,
    },
    /// Make a topic, unless it exists
    Create(Settings),
    /// Change a topic's settings
    Set(Settings),
    /// Drop a topic's messages for every group. Dead letters and undecided half messages stay
    Purge {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a topic with its messages and dead letters
    Delete {
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    topic: String,
    /// How many queues its messages are spread over. A new topic has 8, and it can only grow
    #[arg(long, value_name = "N")]
    queues: Option<u16>,
    /// How long a de-duplication key is remembered. A new topic has 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    dedup_window: Option<Duration>,
    /// Drop messages at this age, consumed or not; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_limit)]
    max_age: Option<Duration>,
    /// Drop the oldest messages past this size, such as 10GB, consumed or not; 0 is no limit
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Refuse sends while the topic holds this much that must be kept; 0 is no limit
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    quota: Option<u64>,
    /// Whether it is a product's own queue, which no custom wiring file can consume or change
    #[arg(long, value_name = "BOOL")]
    standard: Option<bool>,
}

pub async fn run(command: Command, admin: &Admin, json: bool) -> Result<()> {
    match command {
        Command::List => print(admin.topics().try_collect().await?, json),
        Command::Show { topic } => print(vec![admin.topic(&topic).await?], json),
        Command::Peek { topic, from, max } => peek(admin, &topic, Sequence(from), max, json).await,
        Command::Create(settings) => match admin.topic(&settings.topic).await {
            Ok(topic) => {
                output::note(format_args!(
                    "{} exists already, and is left as it is; `yizhan topic set` changes it",
                    topic.name
                ));
                print(vec![topic], json)
            }
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                set(admin, settings, json).await
            }
            Err(error) => Err(error.into()),
        },
        Command::Set(settings) => {
            admin.topic(&settings.topic).await?;
            set(admin, settings, json).await
        }
        Command::Purge { topic, consent } => {
            let messages = admin.topic(&topic).await.map(|t| t.messages + t.scheduled)?;
            consent.ask(format_args!(
                "Drop the {messages} messages of {topic}, consumed, waiting or scheduled"
            ))?;
            admin.purge_topic(&topic).await?;
            print(vec![admin.topic(&topic).await.map_err(Error::after_change)?], json)
        }
        Command::Delete { topic, consent } => {
            let messages = admin.topic(&topic).await.map(|t| t.messages + t.scheduled)?;
            consent.ask(format_args!(
                "Delete {topic}, its {messages} messages and its dead letters"
            ))?;
            admin.delete_topic(&topic).await?;
            Ok(output::deleted(&topic, json)?)
        }
    }
}

async fn set(admin: &Admin, settings: Settings, json: bool) -> Result<()> {
    let Settings { topic, queues, dedup_window, max_age, max_size: max_bytes, quota, standard } =
        settings;
    admin
        .set_topic(
            &topic,
            TopicChange { queues, dedup_window, max_age, max_bytes, quota, standard },
        )
        .await?;
    print(vec![admin.topic(&topic).await.map_err(Error::after_change)?], json)
}

async fn peek(admin: &Admin, topic: &str, from: Sequence, max: usize, json: bool) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout());
    let mut messages = admin.peek(topic, from).take(max);
    while let Some(stored) = messages.try_next().await? {
        match &stored.message {
            _ if json => output::json_line(&mut out, &yizhan_core::json::Stored::from(&stored))?,
            Some(message) => output::body_line(&mut out, message.body())?,
            None => output::note(format_args!("message {} is damaged", stored.position.sequence)),
        }
    }
    Ok(out.flush()?)
}

fn print(topics: Vec<TopicReport>, json: bool) -> Result<()> {
    if json {
        return Ok(output::print_json(topics)?);
    }
    let rows = topics.into_iter().map(|topic| {
        [
            topic.name.to_string(),
            topic.messages.to_string(),
            show_size(topic.stored_bytes),
            topic.scheduled.to_string(),
            topic.undecided.to_string(),
            topic.queues.to_string(),
            show_duration(Duration::from_millis(topic.dedup_window_ms)),
            show_limits(&topic),
            Vec::from_iter(topic.groups.iter().map(|group| group.as_str())).join(", "),
        ]
    });
    Ok(output::print_table(
        [
            "TOPIC",
            "MESSAGES",
            "SIZE",
            "SCHEDULED",
            "UNDECIDED",
            "QUEUES",
            "DEDUP",
            "LIMITS",
            "GROUPS",
        ],
        rows,
    )?)
}

fn show_limits(topic: &TopicReport) -> String {
    let limits = [
        topic.standard.then(|| "standard".to_owned()),
        topic.retention.max_age.map(|age| format!("max age {}", show_duration(age))),
        topic.retention.max_bytes.map(|bytes| format!("max size {}", show_size(bytes))),
        topic.retention.quota.map(|bytes| format!("quota {}", show_size(bytes))),
        (topic.expired > 0).then(|| format!("{} dropped unread", topic.expired)),
    ];
    let limits = Vec::from_iter(limits.into_iter().flatten());
    if limits.is_empty() { "-".into() } else { limits.join(", ") }
}
