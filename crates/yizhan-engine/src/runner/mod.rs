//! Runs the state machine against a disk and a clock.
//!
//! A caller's own thread takes the lock, decides its calls and appends them to the open frame.
//! The log thread closes that frame, syncs it, and only then lets its answers go. Two reader
//! threads fetch what is no longer in memory, and the keeper makes checkpoints and reclaims space.

mod backup;
mod committer;
mod connection;
mod core;
mod filling;
mod keeper;
mod parts;
mod readers;
mod shared;
mod trials;

use std::{
    sync::{Arc, Weak},
    thread,
};

pub use connection::{Answers, Connection, Room};
use futures_channel::oneshot;
use futures_util::{FutureExt, future};
pub(crate) use shared::panicked;
use yizhan_core::{Error, ErrorKind, Result, SessionId};

#[cfg(test)]
pub(crate) use self::{
    committer::{Committed, Extra},
    connection::open as connect,
    keeper::{Due, Pace},
    shared::closed,
};
use self::{keeper::Keeper, shared::Shared};
use crate::{Clock, clock::Watcher, disk::Disk, paged::Pager, state::Opening};
pub(crate) use parts::Parts;

/// How to open an [`Engine`].
#[derive(Clone)]
pub struct Options {
    /// Who is opening it.
    pub opening: Opening,
    /// Where it gets the time.
    pub clock: Clock,
    /// Its internal sizes.
    pub tuning: Tuning,
}

impl From<Opening> for Options {
    fn from(opening: Opening) -> Self {
        Self { opening, clock: Clock::default(), tuning: Tuning::default() }
    }
}

/// Internal sizes, which change no behaviour. Tests shrink them to make rare paths common.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The size that segments grow to as the data does, which is at most 1 GiB.
    pub segment_bytes: u32,
    /// How much of the log's end is served from memory, and how much is read ahead of backlogs.
    pub tail_bytes: usize,
    /// How much log there is between two checkpoints.
    pub checkpoint_bytes: u64,
    /// The memory for changes between two checkpoints, and again for pages that were read.
    pub memory_bytes: usize,
    /// Rows in a page of a table, which is at most 4,096.
    pub page_rows: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            segment_bytes: 256 << 20,
            tail_bytes: 8 << 20,
            checkpoint_bytes: 256 << 20,
            memory_bytes: 24 << 20,
            page_rows: 128,
        }
    }
}

/// An open message store. Clones share it, and it closes when the last one is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    log_thread: Option<thread::JoinHandle<()>>,
    outcome: future::Shared<oneshot::Receiver<Result<()>>>,
}

impl Engine {
    /// Recovers what is on the disk and starts serving. This blocks while the log since the last
    /// checkpoint is replayed.
    pub fn open(disk: impl Disk, options: impl Into<Options>) -> Result<Self> {
        let new_log = getrandom::u64().map_err(cannot_start)?;
        let Parts { shared, keeper, jobs } =
            Parts::assemble(Arc::new(disk), options.into(), new_log)?;
        shared.clock.watch(Arc::downgrade(&shared) as Weak<dyn Watcher>);
        jobs.start_threads().map_err(cannot_start)?;
        let (report, outcome) = oneshot::channel();
        let running = shared.clone();
        let log_thread = thread::Builder::new().name("yizhan-log".into()).spawn(move || {
            let outcome = run(&running, keeper);
            running.reader.shelf.disk.unlock();
            let _ = report.send(outcome);
        });
        let log_thread = Some(log_thread.map_err(cannot_start)?);
        Ok(Self(Arc::new(Running { shared, log_thread, outcome: outcome.shared() })))
    }

    /// Attaches a client. With a session, its resends are recognised, and any earlier connection
    /// of that session ends.
    #[doc(hidden)]
    pub fn connect(&self, session: Option<SessionId>) -> Result<(Connection, Answers)> {
        connection::open(self.0.shared.clone(), session)
    }

    /// The data directory, unless the store is in memory.
    pub fn directory(&self) -> Option<&std::path::Path> {
        self.0.shared.reader.shelf.disk.path()
    }

    /// How it is doing. It is an error if it has stopped or its disk has hung, and it can then block.
    pub fn vitals(&self) -> Result<crate::Vitals> {
        self.0.shared.vitals()
    }

    /// Waits until the engine has stopped: with `Ok` if it was closed, or else with why it failed.
    pub async fn stopped(&self) -> Result<()> {
        self.0.outcome.clone().await.unwrap_or_else(|_| Err(shared::panicked()))
    }

    /// Answers what has been decided, seals the log and unlocks the directory.
    pub async fn close(&self) -> Result<()> {
        self.0.shared.stop(shared::closed());
        self.stopped().await
    }
}

impl Drop for Running {
    /// Waits for the last sync, so that the directory can be opened again at once.
    fn drop(&mut self) {
        self.shared.stop(shared::closed());
        if let Some(thread) = self.log_thread.take() {
            let _ = thread.join();
        }
    }
}

/// Runs the log and the keeper until both have ended. If either ends, even by a panic, so does the
/// other, and so do all clients' answers.
fn run(shared: &Arc<Shared>, keeper: Keeper) -> Result<()> {
    let to_the_end = |work: Box<dyn FnOnce() -> Result<()> + '_>| {
        Pager::attempt(work).flatten().inspect_err(|failure| shared.stop(failure.clone()))
    };
    thread::scope(|scope| {
        let keep = || to_the_end(Box::new(|| keeper::run(keeper)));
        let keeper = thread::Builder::new().name("yizhan-keep".into()).spawn_scoped(scope, keep);
        let keeper =
            keeper.map_err(cannot_start).inspect_err(|failure| shared.stop(failure.clone()));
        let logged = to_the_end(Box::new(|| committer::run(shared)));
        shared.hang_up();
        logged.and(keeper?.join().unwrap_or_else(|_| Err(panicked())))
    })
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the engine can't start: {cause}"))
}
