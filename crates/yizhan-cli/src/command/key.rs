//! `yizhan key`.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde_json::json;
use yizhan::{
    TopicName,
    admin::{KeyName, KeyReport, Pattern, Right, Rights, Secret},
};
use yizhan_core::{
    notation::Choice,
    operation::{KeyCall, Reply},
};
use yizhan_engine::{Engine, disk::FileDisk};
use yizhan_server::Keys;

use super::{Shared, one_of};
use crate::{output, prompt::Consent};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Work on the keys of a data directory that no server has open, which needs no key
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key, and show its secret once. From the first key on, every request needs one
    Create(Wanted),
    /// List the keys, without their secrets
    List,
    /// Remove a key, and end its connections
    Revoke {
        name: KeyName,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Wanted {
    name: KeyName,
    /// Read a secret that programs use already from standard input, in place of making one
    #[arg(long)]
    secret_stdin: bool,
    /// What it may do, with commas between [default: all three]
    #[arg(long, value_name = "RIGHTS", value_delimiter = ',', value_parser = one_of::<Right>())]
    allow: Option<Vec<Right>>,
    /// A topic that it may use, or the start of some and then *. It can be repeated [default: *]
    #[arg(long = "topic", value_name = "PATTERN")]
    topics: Option<Vec<Pattern>>,
    /// The same for groups [default: *]
    #[arg(long = "group", value_name = "PATTERN")]
    groups: Option<Vec<Pattern>>,
    /// The topic that EZVIZ's API reads with it [default: the one of the key's name]
    #[arg(long, value_name = "TOPIC")]
    ezviz_topic: Option<TopicName>,
}

pub async fn run(Arguments { command, data_dir }: Arguments, shared: &Shared) -> Result<()> {
    let ask = async |call| ask(call, data_dir.as_deref(), shared).await;
    match command {
        Command::List => print(ask(KeyCall::List).await?, shared.json),
        Command::Revoke { name, consent } => {
            consent.ask(format_args!("Revoke {name}, and cut off all that uses it"))?;
            ask(KeyCall::Revoke(name.clone())).await?;
            Ok(output::deleted(name.as_str(), shared.json)?)
        }
        Command::Create(Wanted { name, secret_stdin, allow, topics, groups, ezviz_topic }) => {
            let report =
                KeyReport { name, rights: Rights::or_all(allow, topics, groups), ezviz_topic };
            let secret = if secret_stdin { read_secret()? } else { Keys::new_secret()? };
            ask(KeyCall::Create(report.clone(), secret.clone())).await?;
            if shared.json {
                let mut made = json!(report);
                made["secret"] = json!(secret);
                output::print_json([made])?;
            } else if !secret_stdin {
                output::note(format_args!(
                    "the secret of {}, which is not shown again:",
                    report.name
                ));
                output::print_line(secret.0)?;
            }
            Ok(())
        }
    }
}

async fn ask(call: KeyCall, directory: Option<&Path>, shared: &Shared) -> Result<Vec<KeyReport>> {
    if let Some(directory) = directory {
        if !directory.exists() && !matches!(call, KeyCall::Create(..)) {
            bail!("there is no directory {}", directory.display());
        }
        let _lock = FileDisk::open(directory)?;
        return ask_in(directory, call);
    }
    let mut keys = Vec::new();
    let asking = shared.with_client(async |mq| {
        let own = mq.engine().ok();
        match call {
            call if let Some(directory) = own.as_ref().and_then(Engine::directory) => {
                keys = ask_in(directory, call)?
            }
            KeyCall::List => keys = mq.admin().keys().await?,
            KeyCall::Create(report, secret) => {
                drop(mq.admin().create_key(report, Some(secret)).await?)
            }
            KeyCall::Revoke(name) => mq.admin().revoke_key(name.as_str()).await?,
        }
        Ok(())
    });
    asking.await.map(|()| keys)
}

/// The caller holds the directory's lock.
fn ask_in(directory: &Path, call: KeyCall) -> Result<Vec<KeyReport>> {
    let reply = Keys::kept_in(directory)?.answer(call)?;
    Ok(if let Reply::Keys(keys) = reply { keys } else { Vec::new() })
}

fn read_secret() -> Result<Secret> {
    let mut text = String::new();
    crate::lines::decoded(io::stdin().take(4096))
        .read_to_string(&mut text)
        .context("can't read the secret")?;
    Ok(Secret(text.trim().into()))
}

fn print(keys: Vec<KeyReport>, json: bool) -> Result<()> {
    if json {
        return Ok(output::print_json(keys)?);
    }
    let patterns = |all: &[Pattern]| Vec::from_iter(all.iter().map(Pattern::as_str)).join(", ");
    let rows = keys.into_iter().map(|KeyReport { name, rights, ezviz_topic }| {
        let allowed = Vec::from_iter(rights.allow.iter().map(|right| right.word())).join(", ");
        let ezviz = ezviz_topic.map_or(name.to_string(), |topic| topic.to_string());
        [name.to_string(), allowed, patterns(&rights.topics), patterns(&rights.groups), ezviz]
    });
    Ok(output::print_table(["KEY", "RIGHTS", "TOPICS", "GROUPS", "EZVIZ TOPIC"], rows)?)
}
