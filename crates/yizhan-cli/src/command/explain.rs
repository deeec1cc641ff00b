//! `yizhan explain`.

use std::{
    future::ready,
    io::{self, Write},
};

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;
use yizhan::{
    Client,
    admin::{Explanation, GroupState, Removal, Stage},
};

use crate::output::{self, inert};

#[derive(clap::Args)]
pub struct Arguments {
    /// A message's id, one of its business keys, or its order key
    id_or_key: String,
}

pub async fn run(Arguments { id_or_key }: Arguments, mq: &Client, json: bool) -> Result<()> {
    let explanations = mq.explain(&id_or_key).await?;
    if explanations.is_empty() {
        let topics = mq.admin().topics().try_filter(|topic| ready(topic.expired > 0));
        let topics: Vec<_> = topics.map_ok(|topic| topic.name.to_string()).try_collect().await?;
        let missing = format!("no message has the id or key {id_or_key:?}");
        ensure!(!topics.is_empty(), missing);
        bail!(
            "{missing}, unless a maximum age or size dropped it long ago from {}",
            topics.join(" or ")
        );
    }
    let mut out = io::BufWriter::new(io::stdout());
    for explanation in &explanations {
        match json {
            true => output::json_line(&mut out, &yizhan_core::json::Explained::from(explanation))?,
            false => describe(&mut out, explanation)?,
        }
    }
    if explanations.len() == yizhan_core::limits::MESSAGES_EXPLAINED {
        output::note(format_args!("there may be more than these {}", explanations.len()));
    }
    Ok(out.flush()?)
}

fn describe(out: &mut impl Write, explanation: &Explanation) -> io::Result<()> {
    let story = &explanation.story;
    match story.stored_at {
        Some(at) => output::describe_message(out, explanation.message.as_ref(), &story.topic, at),
        None => writeln!(out, "(no longer stored) in {}", story.topic),
    }?;
    if let Some(sender) = &story.sender {
        writeln!(out, "  sent by {}", inert(sender.as_str()))?;
    }
    match &story.stage {
        Stage::Undecided { producers, due } => {
            let due = due.map(|due| format!(", and then for its time, {due}")).unwrap_or_default();
            writeln!(out, "  undecided: waiting for a producer of {producers} to commit it{due}")
        }
        Stage::Scheduled { due } => {
            writeln!(out, "  scheduled: waiting for its timer, due at {due}")
        }
        Stage::Cancelled { at } => writeln!(out, "  cancelled at {at}"),
        Stage::RolledBack { at } => writeln!(out, "  rolled back at {at}"),
        Stage::Released { at, sequence } => {
            let unread =
                if story.groups.is_empty() { "; no group subscribes to the topic" } else { "" };
            writeln!(out, "  released at {at} as sequence {sequence}{unread}")
        }
        Stage::Removed { cause, sequence } => {
            writeln!(out, "  it had sequence {sequence}, and was {}", removed(*cause))
        }
        other => writeln!(out, "  {other:?}"),
    }?;
    for group in &story.groups {
        writeln!(out, "  {}: {}", group.group, in_words(&group.state, explanation))?;
        output::describe_failures(out, "    ", &group.failures)?;
    }
    Ok(())
}

fn in_words(state: &GroupState, explanation: &Explanation) -> String {
    match state {
        GroupState::Ready => "waiting its turn".into(),
        GroupState::NoConsumer => "waiting, with no consumer connected".into(),
        GroupState::Paused => "waiting, because the group is paused".into(),
        GroupState::Behind { sequence } => {
            let id = explanation.ahead.get(sequence).map_or("a message", |id| id.as_str());
            format!("waiting behind {id} (sequence {sequence}), which has its order key")
        }
        GroupState::Retrying { due } => format!("waiting for a retry, due at {due}"),
        GroupState::Held => "held for a member whose filter is not the group's".into(),
        GroupState::Leased { consumer, until } => {
            let until = until.map(|until| format!(" until {until}, unless it renews"));
            format!("leased to {}{}", inert(consumer.as_str()), until.unwrap_or_default())
        }
        GroupState::Dead => "a dead letter".into(),
        GroupState::Acked { consumer } => format!("acked by {}", inert(consumer.as_str())),
        GroupState::Discarded { consumer } => format!("discarded by {}", inert(consumer.as_str())),
        GroupState::Dropped => "dropped, after it had become a dead letter".into(),
        GroupState::FilteredOut => "filtered out".into(),
        GroupState::Skipped => "skipped: the group started after it, or was moved past it".into(),
        GroupState::Removed { cause } => removed(*cause).into(),
        other => format!("{other:?}"),
    }
}

fn removed(cause: Removal) -> &'static str {
    match cause {
        Removal::Purge => "purged",
        Removal::MaxAge => "dropped by the topic's maximum age",
        Removal::MaxBytes => "dropped by the topic's maximum size",
        Removal::IdleExpiry => "dropped by the group's idle expiry",
        _ => "dropped",
    }
}
