//! One file for each command.

pub mod apply;
pub mod backup;
pub mod bench;
pub mod bridge;
pub mod check;
pub mod consume;
pub mod dead;
pub mod explain;
pub mod group;
pub mod key;
pub mod relay;
pub mod repair;
pub mod resend;
pub mod run;
pub mod scheduled;
pub mod send;
pub mod serve;
pub mod top;
pub mod topic;
pub mod transaction;
pub mod verify;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use yizhan::Client;
use yizhan_core::notation::Choice;

use crate::signals::StopSignals;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9876";

/// The options of every command but `serve`.
#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command but serve")]
pub struct Shared {
    /// The broker: yizhan://HOST:PORT, or file:DIR for a data directory that no server has open
    /// [default: yizhan://127.0.0.1:9876]
    #[arg(long, global = true, env = "YIZHAN_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Shared {
    /// Connects to the broker for some work, and then waits for what that has left under way.
    pub async fn with_client(&self, work: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        let url = self.url.clone().unwrap_or_else(|| format!("yizhan://{DEFAULT_ADDRESS}"));
        let mq = Client::connect(&url).await?;
        let outcome = work(&mq).await;
        let mut signals = StopSignals::catch()?;
        tokio::select! {
            closed = mq.close() => outcome.and(closed.map_err(Into::into)),
            () = signals.next() => outcome.and(Err(anyhow!("interrupted while closing"))),
        }
    }
}

/// Parses a choice by its word, and lists the words in the help.
fn one_of<T: Choice + Send + Sync>() -> impl TypedValueParser<Value = T> {
    let words = PossibleValuesParser::new(T::WORDS.iter().map(|(word, _)| word));
    words.try_map(|word| T::from_word(&word))
}
