//! The log, on standard error.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Options {
    /// The least level to log: off, error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "YIZHAN_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
    /// How each line of the log is written
    #[arg(
        long,
        global = true,
        env = "YIZHAN_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn start(Options { log_level, log_format }: Options) {
    // Libraries log what passes through them, and the relay reports a database's failures without the SQL.
    let sources = Targets::new().with_target("yizhan", log_level);
    // A log line that can't be written must not stop the work that it is about.
    let log = tracing_subscriber::fmt()
        .with_max_level(log_level)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match log_format {
        Format::Text => log.finish().with(sources).init(),
        Format::Json => log.json().flatten_event(true).finish().with(sources).init(),
    }
}
