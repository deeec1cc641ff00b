//! `yizhan scheduled`.

use std::time::Duration;

use anyhow::Result;
use futures_util::{TryStreamExt, future::ready};
use serde_json::json;
use yizhan::{Client, Due, MessageId, Which};

use crate::{output, prompt::Consent, time::When};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a topic's delayed messages, soonest first
    List(Selector),
    /// Withdraw messages that are not yet released
    Cancel {
        #[command(flatten)]
        selector: Selector,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give messages that are not yet released another time
    #[command(mut_group("When", |group| group.required(true)), mut_group("Which", |group| group.required(true)))]
    Reschedule {
        #[command(flatten)]
        selector: Selector,
        #[command(flatten)]
        when: When,
    },
}

/// Which messages. With only the topic, all of its scheduled ones.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("Which").args(["id", "key"]))]
pub struct Selector {
    topic: String,
    /// Only the one with this id
    #[arg(long)]
    id: Option<MessageId>,
    /// Only those with this business key
    #[arg(long)]
    key: Option<String>,
}

impl Selector {
    fn which(&self) -> Which {
        self.id.map(Which::Id).or(self.key.clone().map(Which::Key)).unwrap_or(Which::All)
    }
}

pub async fn run(command: Command, mq: &Client, json: bool) -> Result<()> {
    let (done, count) = match command {
        Command::List(selector) => {
            return output::print_unreleased(
                mq.admin().scheduled(&selector.topic, selector.which()),
                json,
            )
            .await;
        }
        Command::Cancel { selector, consent } => {
            let (topic, which) = (&selector.topic, selector.which());
            let count = match which {
                Which::All => mq.admin().topic(topic).await?.scheduled,
                _ => {
                    mq.admin()
                        .scheduled(topic, which.clone())
                        .try_fold(0, |n, _| ready(Ok(n + 1)))
                        .await?
                }
            };
            let halves =
                if which == Which::All { "" } else { ", and any undecided ones that match" };
            consent.ask(format_args!("Cancel {count} scheduled messages of {topic}{halves}"))?;
            ("cancelled", mq.cancel(topic, which).await?)
        }
        Command::Reschedule { selector, when } => {
            let due = when.due().unwrap_or(Due::After(Duration::ZERO));
            ("rescheduled", mq.reschedule(&selector.topic, selector.which(), due).await?)
        }
    };
    match json {
        true => output::print_json([json!({ done: count })])?,
        false => output::note(format_args!("{count} {done}")),
    }
    Ok(())
}
