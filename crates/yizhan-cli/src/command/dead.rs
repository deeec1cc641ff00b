//! `yizhan dead`.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;
use serde_json::json;
use yizhan::{
    MessageId,
    admin::{Admin, StoredMessage},
};

use crate::{output, prompt::Consent};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, with each attempt's error
    List(Selector),
    /// Deliver dead letters to their group again, with all their retries
    Redrive(Decision),
    /// Give dead letters up for good
    Drop(Decision),
    /// Write dead letters as JSON lines, and leave them where they are
    Export(Selector),
    /// Send the messages of such a file anew, to all the groups of their topics
    Resend(super::resend::Arguments),
}

/// Which dead letters. With only the group, all of its own.
#[derive(clap::Args)]
pub struct Selector {
    /// The group whose dead letters they are
    #[arg(long)]
    group: String,
    /// Only those from this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only the one with this id. It can be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<MessageId>,
    /// Only those with this business key
    #[arg(long)]
    key: Option<String>,
    /// Only those whose last error contains this
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
}

#[derive(clap::Args)]
pub struct Decision {
    #[command(flatten)]
    selector: Selector,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(command: Command, mq: &yizhan::Client, json: bool) -> Result<()> {
    let (admin, json) = (&mq.admin(), json || matches!(command, Command::Export(_)));
    match command {
        Command::Resend(arguments) => super::resend::run(arguments, mq, json).await,
        Command::List(selector) | Command::Export(selector) => {
            let mut out = io::BufWriter::new(io::stdout());
            let listed = selector.each(admin, |letter| match json {
                true => output::json_line(&mut out, &yizhan_core::json::Stored::from(&letter)),
                false => describe(&mut out, &letter),
            });
            listed.await.and(out.flush().map_err(Into::into))
        }
        Command::Redrive(decision) => decision.carry_out(admin, true, json).await,
        Command::Drop(decision) => decision.carry_out(admin, false, json).await,
    }
}

impl Selector {
    /// Visits the selected dead letters. It is an error if an id names none.
    async fn each(
        &self,
        admin: &Admin,
        mut visit: impl FnMut(StoredMessage) -> io::Result<()>,
    ) -> Result<()> {
        let ids = BTreeSet::from_iter(&self.ids);
        let mut unfound = ids.clone();
        let mut letters = admin.dead_letters(&self.group);
        while let Some(letter) = letters.try_next().await? {
            let id = id_of(&letter);
            if (ids.is_empty() || id.is_some_and(|id| ids.contains(&id))) && self.admits(&letter) {
                id.map(|id| unfound.remove(&id));
                visit(letter)?;
            }
        }
        match unfound.first() {
            None => Ok(()),
            Some(id) => bail!("{id} is not among the selected dead letters of {}", self.group),
        }
    }

    fn admits(&self, letter: &StoredMessage) -> bool {
        letter.matches(self.topic.as_deref(), self.key.as_deref(), self.error.as_deref())
    }
}

impl Decision {
    /// Acts on exactly the dead letters that the person was told of, and reports on each.
    async fn carry_out(self, admin: &Admin, redrive: bool, json: bool) -> Result<()> {
        let (verb, done) = if redrive { ("Redrive", "redriven") } else { ("Drop", "dropped") };
        let group = &self.selector.group;
        let progress = output::progress("found");
        let mut chosen = Vec::new();
        let finding = self.selector.each(admin, |letter| {
            chosen.push((id_of(&letter), letter.position));
            progress.inc(1);
            Ok(())
        });
        finding.await?;
        drop(progress);
        if !chosen.is_empty() {
            self.consent.ask(format_args!("{verb} {} dead letters of {group}", chosen.len()))?;
        }

        let positions = chosen.iter().map(|(_, position)| position);
        let results = match redrive {
            true => admin.redrive(group, positions).await?,
            false => admin.drop_dead(group, positions).await?,
        };
        let mut out = io::BufWriter::new(io::stdout());
        for ((id, position), result) in chosen.iter().zip(&results) {
            let (name, topic) =
                (id.as_ref().map_or("(damaged)", MessageId::as_str), &position.topic);
            match (result, json) {
                (Ok(()), false) => writeln!(out, "{name} {done}"),
                (Err(error), false) => writeln!(out, "{name} {error}"),
                (Ok(()), true) => {
                    output::json_line(&mut out, &json!({"id": id, "topic": topic, "result": done}))
                }
                (Err(error), true) => output::json_line(
                    &mut out,
                    &json!({"id": id, "topic": topic, "error": error.to_string()}),
                ),
            }?;
        }
        out.flush()?;
        let succeeded = results.iter().flatten().count();
        output::note(format_args!("{succeeded} {done}"));
        ensure!(succeeded == results.len(), "{} were not {done}", results.len() - succeeded);
        Ok(())
    }
}

fn id_of(letter: &StoredMessage) -> Option<MessageId> {
    letter.message.as_ref().map(|message| message.id())
}

fn describe(out: &mut impl Write, letter: &StoredMessage) -> io::Result<()> {
    output::describe_message(
        out,
        letter.message.as_ref(),
        &letter.position.topic,
        letter.stored_at,
    )?;
    output::describe_failures(out, "  ", &letter.failures)
}
