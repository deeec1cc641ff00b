//! A message, for a person to read.

use std::io::{self, Write};

use futures_util::TryStreamExt;
use yizhan::{
    Envelope, Timestamp, TopicName,
    admin::{Failure, Listing, UnreleasedMessage},
};

use super::{inert, json_line};

/// How much of a body is shown.
const PREVIEW_BYTES: usize = 200;

/// Two lines: what names the message, and the start of its body.
pub fn describe_message(
    out: &mut impl Write,
    message: Option<&Envelope>,
    topic: &TopicName,
    stored_at: Timestamp,
) -> io::Result<()> {
    let Some(message) = message else {
        return writeln!(out, "(damaged) in {topic}, stored at {stored_at}");
    };
    write!(out, "{} in {topic}, stored at {stored_at}", message.id())?;
    let labels = message
        .tag()
        .map(|tag| ("tag", tag))
        .into_iter()
        .chain(message.keys().map(|key| ("key", key)));
    for (label, text) in labels.chain(message.order_key().map(|key| ("order key", key))) {
        write!(out, ", {label} {}", inert(text))?;
    }
    let preview = match message.text() {
        Ok(text) if text.len() <= PREVIEW_BYTES => inert(text),
        Ok(text) => inert(&text[..text.floor_char_boundary(PREVIEW_BYTES)]) + "...",
        Err(_) => format!("({} bytes that are not text)", message.body().len()),
    };
    writeln!(out, "\n  body: {preview}")
}

pub fn describe_failures(
    out: &mut impl Write,
    indent: &str,
    failures: &[Failure],
) -> io::Result<()> {
    failures.iter().try_for_each(|Failure { attempt, at, consumer, reason }| {
        let (consumer, reason) = (inert(consumer.as_str()), inert(reason.as_str()));
        writeln!(out, "{indent}attempt {attempt} at {at} by {consumer}: {reason}")
    })
}

pub async fn print_unreleased(
    mut list: Listing<UnreleasedMessage>,
    json: bool,
) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout());
    while let Some(waiting) = list.try_next().await? {
        if json {
            json_line(&mut out, &yizhan_core::json::Unreleased::from(&waiting))?;
            continue;
        }
        describe_message(&mut out, waiting.message.as_ref(), &waiting.topic, waiting.stored_at)?;
        if let Some(due) = waiting.due {
            writeln!(out, "  due at {due}")?;
        }
        if let Some(producers) = &waiting.producers {
            writeln!(
                out,
                "  the producer group {producers} has been asked {} times",
                waiting.checks
            )?;
        }
    }
    Ok(out.flush()?)
}
