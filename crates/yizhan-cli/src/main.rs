//! The `yizhan` binary. Data goes to standard output and everything else to standard error. It
//! exits with 0 on success, 1 on failure and 2 on wrong usage.

mod command;
mod examples;
mod exec;
mod lines;
mod log;
mod output;
mod platform;
mod prompt;
mod signals;
mod time;
mod wiring;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind, parser::ValueSource,
};
use command::{
    Shared, apply, backup, bench, bridge, check, consume, dead, explain, group, key, relay, repair,
    run, scheduled, send, serve, top, topic, transaction, verify,
};
use yizhan::Client;

/// Buffers are made on one thread and freed on another, at which the C libraries' allocators are slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable business message queue.
#[derive(Parser)]
#[command(name = "yizhan", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    log: log::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Arguments),
    #[command(flatten)]
    Client(ClientCommand),
    /// Make, list or revoke access keys
    Key(key::Arguments),
    /// Send the rows that programs commit to a database's table yizhan_outbox
    Relay(relay::Arguments),
    /// Carry topics, and groups with their places, from one broker to another
    Bridge(bridge::Arguments),
    /// Print what wiring files declare, and every problem in them. It needs no server
    Check(check::Arguments),
    /// Check every file and message of a data directory that no server has open
    Verify(verify::Arguments),
    /// Save what can be saved of a damaged data directory, keeping the original
    Repair(verify::Arguments),
    /// Measure the standard workloads on this machine
    Bench(bench::Arguments),
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
}

/// The commands that work through one client.
#[derive(Subcommand)]
enum ClientCommand {
    /// Send a message, or one for each line, and print the ids once they are on disk
    Send(send::Arguments),
    /// Print a topic's messages as a member of a group, or run a command for each
    Consume(consume::Arguments),
    /// Inspect and change topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Inspect and change consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// List, redrive, drop or export a group's dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// List, cancel or reschedule delayed messages
    #[command(subcommand)]
    Scheduled(scheduled::Command),
    /// List or decide undecided half messages
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Tell what has become of a message, and why it is waiting
    Explain(explain::Arguments),
    /// Watch each group's rates, backlog and dead letters
    Top(top::Arguments),
    /// Make the topics and groups that wiring files declare. It can be repeated
    Apply(wiring::Arguments),
    /// Run the consumers of wiring files that name a command
    Run(run::Arguments),
    /// Copy the broker's data to a directory on this machine, while it serves
    Backup(backup::Arguments),
}

impl ClientCommand {
    async fn run(self, mq: &Client, json: bool) -> Result<()> {
        match self {
            Self::Send(arguments) => send::run(arguments, mq, json).await,
            Self::Consume(arguments) => consume::run(arguments, mq, json).await,
            Self::Topic(command) => topic::run(command, &mq.admin(), json).await,
            Self::Group(command) => group::run(command, &mq.admin(), json).await,
            Self::Dead(command) => dead::run(command, mq, json).await,
            Self::Scheduled(command) => scheduled::run(command, mq, json).await,
            Self::Transaction(command) => transaction::run(command, &mq.admin(), json).await,
            Self::Explain(arguments) => explain::run(arguments, mq, json).await,
            Self::Top(arguments) => top::run(arguments, &mq.admin(), json).await,
            Self::Apply(arguments) => apply::run(arguments, mq, json).await,
            Self::Run(arguments) => run::run(arguments, mq, json).await,
            Self::Backup(arguments) => backup::run(arguments, &mq.admin(), json).await,
        }
    }
}

fn main() -> ExitCode {
    platform::allow_huge_pages();
    let Arguments { command, shared, log } = parse();
    log::start(log);
    let Err(error) = run(command, &shared) else { return ExitCode::SUCCESS };
    // A reader that has seen enough, as `head` has, needs no message.
    if !matches!(error.downcast_ref::<io::Error>(), Some(e) if e.kind() == io::ErrorKind::BrokenPipe)
    {
        output::note(format_args!("yizhan: {error:#}"));
    }
    ExitCode::FAILURE
}

fn parse() -> Arguments {
    let mut parser = examples::add(Arguments::command(), "");
    let matches = parser.get_matches_mut();
    let given = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
    if matches.subcommand_name() == Some("serve") && (given("url") || given("json")) {
        parser
            .error(ErrorKind::ArgumentConflict, "serve takes --listen, not --url or --json")
            .exit();
    }
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // YIZHAN_URL usually names a broker that is in service, which must not be loaded by accident.
    if matches!(arguments.command, Command::Bench(_)) && !given("url") {
        arguments.shared.url = None;
    }
    arguments
}

fn run(command: Command, shared: &Shared) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // A client has one connection, and more threads would only pass its work back and forth. The
    // server leaves one core to the engine's threads.
    if matches!(command, Command::Serve(_)) {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(cores.saturating_sub(1).max(1));
    }
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve::run(arguments).await,
            Command::Check(arguments) => check::run(arguments, shared.json),
            Command::Verify(arguments) => verify::run(&arguments, shared.json),
            Command::Repair(arguments) => repair::run(&arguments, shared.json),
            Command::Bench(arguments) => bench::run(arguments, shared).await,
            Command::Bridge(arguments) => bridge::run(arguments, shared.json).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "yizhan", &mut script);
                Ok(io::Write::write_all(&mut io::stdout(), &script)?)
            }
            Command::Key(arguments) => key::run(arguments, shared).await,
            Command::Relay(arguments) => relay::run(arguments, shared).await,
            Command::Client(command) => {
                shared.with_client(async |mq| command.run(mq, shared.json).await).await
            }
        }
    });
    // A thread that is blocked on standard input or output must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
