//! `yizhan send`.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream::FuturesOrdered};
use serde_json::json;
use tokio::io::{AsyncWriteExt, Stdout};
use yizhan::{Client, Due, Message, MessageId, TopicName};
use yizhan_core::limits;

use crate::{lines, output, time::When};

/// Reading waits while this much is unconfirmed.
const UNCONFIRMED_BYTES: usize = 4 << 20;
const UNCONFIRMED_CHUNKS: usize = 32;

/// While lines keep coming, their ids are printed this much at a time.
const PRINT_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic, which is made if it is missing
    topic: String,
    /// The body. Without it, standard input is read
    body: Option<OsString>,
    /// Make each line of standard input a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// The tag that groups filter on
    #[arg(long)]
    tag: Option<String>,
    /// A business key, such as an order number. It can be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// Handle messages with this key one at a time, in order
    #[arg(long, value_name = "KEY")]
    order_key: Option<String>,
    /// Store nothing if the topic has lately stored a message with this key, and print that one's id
    #[arg(long, value_name = "KEY", conflicts_with = "lines")]
    dedup_key: Option<String>,
    #[command(flatten)]
    when: When,
    /// Store all the lines or none. Together they must fit in 16 MiB
    #[arg(long, requires = "lines")]
    atomic: bool,
    /// A property. It can be repeated
    #[arg(long = "prop", value_name = "NAME=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
}

fn parse_property(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn run(arguments: Arguments, mq: &Client, json: bool) -> Result<()> {
    let Arguments { topic, body, lines, tag, keys, order_key, dedup_key, when, atomic, properties } =
        arguments;
    let topic: TopicName = topic.parse()?;
    let blank =
        keys.into_iter().fold(Message::default().tag(tag.unwrap_or_default()), Message::key);
    let blank =
        properties.into_iter().fold(blank, |blank, (name, value)| blank.property(name, value));
    let blank = order_key.into_iter().fold(blank, Message::order_key);
    let blank = dedup_key.into_iter().fold(blank, Message::dedup_key);
    let blank = match when.due() {
        Some(Due::After(delay)) => blank.delay(delay),
        Some(Due::At(time)) => blank.at(time),
        None => blank,
    };
    blank.check()?;
    if atomic {
        return send_atomically(mq, &topic, &blank, json).await;
    } else if lines {
        return send_lines(mq, &topic, &blank, json).await;
    }
    let body = match body {
        Some(body) => body.into_encoded_bytes(),
        // On another thread, so that the connection is looked after however long this takes.
        None => tokio::task::spawn_blocking(read_body).await??,
    };
    let id = mq.send(&topic, blank.body(body)).await?;
    let printed = match json {
        true => output::print_json([json!({ "id": id })]),
        false => writeln!(io::stdout(), "{id}"),
    };
    printed.map_err(|cause| {
        anyhow!("the message is stored as {id}, but that can't be printed: {cause}")
    })
}

fn read_body() -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let mut input = io::stdin().take(limits::BODY.max as u64 + 1);
    input.read_to_end(&mut body).context("can't read standard input")?;
    ensure!(body.len() <= limits::BODY.max, lines::too_long());
    Ok(body)
}

async fn send_atomically(
    mq: &Client,
    topic: &TopicName,
    blank: &Message,
    json: bool,
) -> Result<()> {
    let (mut chunks, mut lines, mut bytes) = (lines::from_stdin(), Vec::new(), 0);
    while let Some(chunk) = chunks.recv().await {
        for line in chunk? {
            // Only to stop reading in time. The send makes the exact count.
            bytes += line.len() + 1;
            limits::ATOMIC_BATCH.check(bytes)?;
            lines.push(line);
        }
    }
    let ids = mq.send_atomic(topic, lines.into_iter().map(|line| blank.clone().body(line))).await?;
    let mut report = Report { json, ..Report::default() };
    report.add(ids.into_iter().map(Ok).collect());
    report.print(&mut tokio::io::stdout()).await;
    report.failure.map_or(Ok(()), |(_, error)| Err(error.context("all the lines are stored")))
}

/// Stops reading at the first failure, and accounts for every line that was under way.
async fn send_lines(mq: &Client, topic: &TopicName, blank: &Message, json: bool) -> Result<()> {
    let mut chunks = lines::from_stdin();
    let mut sending = FuturesOrdered::new();
    let mut report = Report { json, ..Report::default() };
    let (mut unconfirmed_bytes, mut input_error) = (0, None);
    let (mut stdout, progress) = (tokio::io::stdout(), output::progress("sent"));
    loop {
        let has_room = unconfirmed_bytes < UNCONFIRMED_BYTES && sending.len() < UNCONFIRMED_CHUNKS;
        tokio::select! {
            biased;
            Some((bytes, results)) = sending.next() => {
                unconfirmed_bytes -= bytes;
                report.add(results);
                if report.text.len() > PRINT_BYTES || sending.is_empty() {
                    report.print(&mut stdout).await;
                }
                progress.set_position(report.stored);
            }
            Some(chunk) = chunks.recv(), if has_room && report.failure.is_none() => match chunk {
                Ok(lines) => {
                    let bytes: usize = lines.iter().map(|line| line.len()).sum();
                    unconfirmed_bytes += bytes;
                    let messages = lines.into_iter().map(|line| blank.clone().body(line));
                    sending.push_back(async move {
                        let sent = mq.send_batch(topic, messages).await;
                        (bytes, sent.map_or_else(|e| e.results, |ids| ids.into_iter().map(Ok).collect()))
                    });
                }
                Err(error) => input_error = Some(error),
            },
            else => break,
        }
    }
    let Report { lines, stored, failure, .. } = report;
    let Some((line, error)) = failure.or(input_error.map(|error| (lines + 1, error))) else {
        return Ok(());
    };
    let (before, after) = (line - 1, stored - (line - 1));
    bail!("line {line}: {error:#} (confirmed: the {before} lines before it, and {after} more)")
}

/// What has become of the lines so far.
#[derive(Default)]
struct Report {
    json: bool,
    lines: u64,
    stored: u64,
    /// The first line that failed, and why.
    failure: Option<(u64, anyhow::Error)>,
    text: Vec<u8>,
}

impl Report {
    fn add(&mut self, results: Vec<yizhan::Result<MessageId>>) {
        for result in results {
            self.lines += 1;
            let line = self.lines;
            // Writing to a Vec can't fail.
            let _ = match (&result, self.json) {
                (Ok(id), false) => writeln!(self.text, "{}", id.as_str()),
                (Ok(id), true) => writeln!(self.text, r#"{{"id":"{id}","line":{line}}}"#),
                (Err(_), false) => Ok(()),
                (Err(error), true) => output::json_line(
                    &mut self.text,
                    &json!({"error": error.to_string(), "line": line}),
                ),
            };
            match result {
                Ok(_) => self.stored += 1,
                Err(error) => _ = self.failure.get_or_insert((line, error.into())),
            }
        }
    }

    /// Without blocking the thread, which the connection needs however slow the reader is.
    async fn print(&mut self, stdout: &mut Stdout) {
        let text = std::mem::take(&mut self.text);
        if let Err(cause) = stdout.write_all(&text).await.and(stdout.flush().await) {
            let error = anyhow!("stopped, because the ids can't be printed: {cause}");
            self.failure.get_or_insert((self.lines + 1, error));
        }
    }
}
