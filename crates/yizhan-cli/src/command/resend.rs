//! `yizhan dead resend`: sending what `yizhan dead export` has written, perhaps after a person has mended it.

use std::{
    fs::File,
    io::{self, BufReader, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_128;
use yizhan::{Capability, Client, Message, TopicName};
use yizhan_core::json::Outgoing;

use crate::{lines, output, prompt::Consent};

/// The other fields tell what became of the message.
const SENT: [&str; 6] = ["body", "body_base64", "tag", "keys", "order_key", "properties"];
const AT_ONCE: usize = 256;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file of JSON lines, or - for standard input
    file: PathBuf,
    /// Send them all to this topic, and not each to its own
    #[arg(long)]
    topic: Option<TopicName>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    Arguments { file, topic, consent }: Arguments,
    mq: &Client,
    json: bool,
) -> Result<()> {
    let input: Box<dyn io::Read> = match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(&file).with_context(|| format!("can't read {}", file.display()))?),
    };
    // All are read first, so that a mistake in the file sends nothing.
    let objects =
        serde_json::Deserializer::from_reader(BufReader::new(lines::decoded(input))).into_iter();
    let mut letters = Vec::new();
    for (object, number) in objects.zip(1..) {
        let place = || format!("in message {number} of {}", file.display());
        let object = object.with_context(place)?;
        if has_lost_its_body(&object) {
            output::note(format_args!(
                "message {number} is damaged and has no body, so it is skipped"
            ));
        } else {
            let letter = convert(object, topic.as_ref(), mq.can(Capability::Deduplication));
            letters.push((letter.with_context(place)?, number));
        }
    }
    let total = letters.len();
    if total > 0 {
        consent.ask(format_args!(
            "Send {total} messages anew, so that every group of their topics gets them"
        ))?;
    }
    let (mut out, progress, mut failures) =
        (io::BufWriter::new(io::stdout()), output::progress("sent"), 0);
    let mut results = stream::iter(letters)
        .map(|((topic, message), number)| async move { (mq.send(topic, message).await, number) })
        .buffered(AT_ONCE);
    while let Some((result, number)) = results.next().await {
        failures += usize::from(result.is_err());
        progress.inc(1);
        match (result, json) {
            (Ok(id), true) => output::json_line(&mut out, &json!({ "id": id })),
            (Err(error), true) => {
                output::json_line(&mut out, &json!({ "error": error.to_string() }))
            }
            (Ok(id), false) => writeln!(out, "{id}"),
            (Err(error), false) => {
                out.flush().map(|()| output::note(format_args!("message {number}: {error}")))
            }
        }?;
    }
    out.flush()?;
    ensure!(failures == 0, "{failures} of {total} were not sent");
    Ok(())
}

/// Whether it was exported as damaged, and nobody has given it a body since.
fn has_lost_its_body(object: &Map<String, Value>) -> bool {
    object.get("damaged") == Some(&Value::Bool(true))
        && ["body", "body_base64"].iter().all(|name| object.get(*name).is_none_or(Value::is_null))
}

fn convert(
    mut object: Map<String, Value>,
    topic: Option<&TopicName>,
    deduplicates: bool,
) -> Result<(TopicName, Message)> {
    let own =
        || object.get("topic").and_then(Value::as_str).context("it has no topic; give --topic");
    let topic = topic.cloned().map_or_else(|| Ok::<_, anyhow::Error>(own()?.parse()?), Ok)?;
    // So that a run which broke off can be repeated. A letter that is mended further is another message.
    let origin = object
        .contains_key("id")
        .then(|| format!("resent {:032x}", xxh3_128(json!(object).to_string().as_bytes())));
    object.retain(|name, _| SENT.contains(&name.as_str()));
    let message =
        Message::try_from(serde_json::from_str::<Outgoing>(&Value::Object(object).to_string())?)?;
    let message = origin.into_iter().filter(|_| deduplicates).fold(message, Message::dedup_key);
    message.check()?;
    Ok((topic, message))
}
