//! `yizhan check`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;

use crate::{
    output::{self, inert},
    wiring,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: wiring::Arguments,
    /// In place of the table, print the shell commands that make the topics and groups on the Apache
    /// RocketMQ cluster of this name
    #[arg(long, value_name = "CLUSTER", num_args = 0..=1, require_equals = true, default_missing_value = "DefaultCluster")]
    mqadmin: Option<String>,
}

pub fn run(Arguments { files, mqadmin }: Arguments, json: bool) -> Result<()> {
    let mut report = files.files()?.check();
    match mqadmin.map(|cluster| report.mqadmin(&cluster)) {
        Some((commands, refusals)) => {
            report.problems.extend(refusals);
            match json {
                true => output::print_json(
                    commands.iter().map(|command| json!({ "command": command })),
                )?,
                false => {
                    commands.iter().try_for_each(|command| writeln!(io::stdout(), "{command}"))?
                }
            }
        }
        None => wiring::print(&report.queues, json)?,
    }
    if let Some(url) = &report.broker.url {
        output::note(format_args!("the files name the broker {}", inert(url)));
    }
    wiring::report_problems(&report.problems, json)
}
