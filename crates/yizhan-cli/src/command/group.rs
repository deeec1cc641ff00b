//! `yizhan group`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use yizhan::{
    Error, Filter, OnDead, OrderBy, RewindTo, TopicName,
    admin::{Admin, GroupChange, GroupReport, Ladder},
};
use yizhan_core::notation::{Choice, parse_ladder, parse_limit, show_duration};

use super::one_of;
use crate::{
    output::{self, inert},
    prompt::Consent,
    time::parse_place,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups, with their progress in each topic
    List,
    /// Show a group's settings, progress and members
    Show { group: String },
    /// Change a group's settings, making it if it is missing
    Set(Settings),
    /// Move a group back to replay messages, or ahead to skip them
    Rewind {
        group: String,
        /// start, end, a time such as 2027-01-31T09:00:00+08:00, or how long ago, such as 2h
        #[arg(long, value_name = "PLACE", value_parser = parse_place)]
        to: RewindTo,
        /// Only in this topic [default: all of the group's]
        #[arg(long)]
        topic: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop a group's deliveries
    Pause { group: String },
    /// Let a paused group's deliveries go on
    Resume { group: String },
    /// Remove a group with its progress and dead letters
    Delete {
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    group: String,
    /// The waits between attempts, such as 1s,5s,1m. The last one repeats
    #[arg(long, value_name = "WAITS", value_parser = parse_ladder)]
    retry: Option<Ladder>,
    /// Retries after the first delivery, before a message becomes a dead letter
    #[arg(long, value_name = "N")]
    max_retries: Option<u32>,
    /// What orders the messages that have no order key: nothing, their queue, or their topic.
    /// With sequential, all messages go one at a time, keyed or not
    #[arg(long, value_parser = one_of::<OrderBy>())]
    order: Option<OrderBy>,
    /// Whether a dead letter holds up the later messages of its order key
    #[arg(long, value_parser = one_of::<OnDead>())]
    on_dead: Option<OnDead>,
    /// The most deliveries a second, for all members together; 0 is no limit
    #[arg(long, value_name = "N")]
    rate: Option<u32>,
    /// Drop the group's backlog while it has had no member for this long; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_limit)]
    idle_expiry: Option<Duration>,
    /// Subscribe the group to this topic
    #[arg(long)]
    topic: Option<String>,
    /// The group's filter, * or 'A||B', for --topic or else for all its topics
    #[arg(long)]
    filter: Option<String>,
    /// A SQL92 condition on properties and TAGS, in place of --filter
    #[arg(long, value_name = "CONDITION", conflicts_with = "filter")]
    sql: Option<String>,
    /// Where the group starts in --topic, if that is new to it: start, end, a time, or how long ago
    #[arg(long, value_name = "PLACE", requires = "topic", value_parser = parse_place)]
    from: Option<RewindTo>,
}

pub async fn run(command: Command, admin: &Admin, json: bool) -> Result<()> {
    let changed = !matches!(command, Command::Show { .. });
    let group = match command {
        Command::List => {
            let groups: Vec<_> = admin.groups().try_collect().await?;
            return Ok(if json { output::print_json(groups) } else { print_progress(&groups) }?);
        }
        Command::Delete { group, consent } => {
            let subscriptions = admin.group(&group).await?.subscriptions;
            let dead: u64 = subscriptions.iter().map(|subscription| subscription.dead).sum();
            consent
                .ask(format_args!("Delete {group}, its progress and its {dead} dead letters"))?;
            admin.delete_group(&group).await?;
            return Ok(output::deleted(&group, json)?);
        }
        Command::Show { group } => group,
        Command::Set(settings) => set(admin, settings).await?,
        Command::Pause { group } => admin.pause(&group).await.map(|()| group)?,
        Command::Resume { group } => admin.resume(&group).await.map(|()| group)?,
        Command::Rewind { group, to, topic, consent } => {
            let topics = topics_of(admin, &group, topic).await?;
            let place = match to {
                RewindTo::Start => "the start, replaying every message".into(),
                RewindTo::End => "the end, skipping its backlog".into(),
                RewindTo::Time(time) => {
                    format!("{time}, replaying what came after and skipping any backlog before")
                }
            };
            consent.ask(format_args!("In {}, move {group} to {place}", topics.join(" and ")))?;
            for topic in topics {
                admin.rewind(&group, &topic, to).await.with_context(|| stopped_at(&topic))?;
            }
            group
        }
    };
    let report = admin.group(&group).await;
    let report = if changed { report.map_err(Error::after_change)? } else { report? };
    Ok(if json { output::print_json([report]) } else { print_details(report) }?)
}

/// Returns the group's name.
async fn set(admin: &Admin, settings: Settings) -> Result<String> {
    let Settings {
        group,
        retry,
        max_retries,
        order,
        on_dead,
        rate,
        idle_expiry,
        topic,
        filter,
        sql,
        from,
    } = settings;
    // All is checked first, so that a refusal changes nothing.
    let is_sql = sql.is_some();
    let filter = filter.or(sql).map(|text| Filter::of(&text, is_sql)).transpose()?;
    topic.as_deref().map(str::parse::<TopicName>).transpose()?;
    let subscribing = topic.is_some() || filter.is_some();
    let topics = if subscribing { topics_of(admin, &group, topic).await? } else { Vec::new() };

    admin
        .set_group(
            &group,
            GroupChange { ladder: retry, max_retries, order, on_dead, rate, idle_expiry },
        )
        .await?;
    for topic in topics {
        admin
            .subscribe(&group, &topic, filter.clone(), from.unwrap_or(RewindTo::Start))
            .await
            .with_context(|| stopped_at(&topic))?;
    }
    Ok(group)
}

fn stopped_at(topic: &str) -> String {
    format!("in {topic}, with any earlier changes made")
}

/// The topic that was named, or else all of the group's.
async fn topics_of(admin: &Admin, group: &str, named: Option<String>) -> Result<Vec<String>> {
    if let Some(topic) = named {
        return Ok(vec![topic]);
    }
    let hint = || format!("without --topic, this needs a group {group} that has topics");
    let subscriptions = admin.group(group).await.with_context(hint)?.subscriptions;
    ensure!(!subscriptions.is_empty(), hint());
    Ok(subscriptions.iter().map(|subscription| subscription.topic.to_string()).collect())
}

fn print_progress(groups: &[GroupReport]) -> io::Result<()> {
    let mut rows = Vec::new();
    for group in groups {
        let name = format!("{}{}", group.name, if group.paused { " (paused)" } else { "" });
        if group.subscriptions.is_empty() {
            rows.push(std::array::from_fn(|at| if at == 0 { name.clone() } else { "-".into() }));
        }
        rows.extend(group.subscriptions.iter().map(|s| {
            let [backlog, leased, retrying, dead, acked, members] =
                [s.backlog, s.leased, s.retrying, s.dead, s.acked, s.members.len() as u64]
                    .map(|count| count.to_string());
            let (topic, filter) = (s.topic.to_string(), inert(&s.filter.to_string()));
            let backlog = if s.backlog_is_at_most { format!("at most {backlog}") } else { backlog };
            [name.clone(), topic, filter, backlog, leased, retrying, dead, acked, members]
        }));
    }
    let header =
        ["GROUP", "TOPIC", "FILTER", "BACKLOG", "LEASED", "RETRYING", "DEAD", "ACKED", "MEMBERS"];
    output::print_table(header, rows)
}

fn print_details(group: GroupReport) -> io::Result<()> {
    print_progress(std::slice::from_ref(&group))?;
    let mut out = io::stdout().lock();
    let settings = &group.settings;
    let waits = Vec::from_iter(settings.retry.ladder.waits().iter().copied().map(show_duration));
    writeln!(
        out,
        "\nretry waits: {}\nmax retries: {}",
        waits.join(","),
        settings.retry.max_retries
    )?;
    writeln!(out, "order: {}\non dead: {}", settings.order.word(), settings.on_dead.word())?;
    writeln!(
        out,
        "rate: {}",
        settings.rate.map_or("no limit".into(), |rate| format!("{rate} a second"))
    )?;
    writeln!(out, "idle expiry: {}", settings.idle_expiry.map_or("never".into(), show_duration))?;
    if let Some(joined) = &group.broadcast_of {
        writeln!(
            out,
            "this is the place of one broadcast consumer of {joined}, whose settings these are"
        )?;
    }
    for subscription in &group.subscriptions {
        let (topic, in_force) = (&subscription.topic, inert(&subscription.filter.to_string()));
        for member in &subscription.members {
            write!(out, "member on {topic}: {}", inert(member.name.as_str()))?;
            if let Some(filter) = &member.conflicting_filter {
                let own = inert(&filter.to_string());
                write!(
                    out,
                    ", which gets nothing: its filter is {own}, and the group's {in_force}"
                )?;
            }
            if let Some(hindrance) = &member.hindrance {
                write!(out, ": {}", inert(hindrance))?;
            }
            writeln!(out)?;
        }
        if subscription.parked + subscription.held_keys > 0 {
            let (parked, keys) = (subscription.parked, subscription.held_keys);
            writeln!(
                out,
                "waiting for their order keys on {topic}: {parked}; keys held by dead letters: {keys}"
            )?;
        }
        if subscription.expired > 0 {
            writeln!(
                out,
                "dropped from {topic} by a limit or idle expiry: {}",
                subscription.expired
            )?;
        }
        if subscription.held > 0 {
            writeln!(out, "held on {topic} for a conflicting filter: {}", subscription.held)?;
        }
    }
    Ok(())
}
