//! The state machine: every delivery rule, with time as an argument. It does no I/O, though its
//! [tables](crate::paged) read their pages as they need them.
//!
//! The state has two parts. The [`Ledger`] is what the log remembers, and changes only when a
//! record is applied, so replay rebuilds it exactly. [`Live`] is who is connected and what they
//! wait for, and starts empty. The `rules` read both and decide which records to write.
//!
//! The log holds decisions, not requests, so a changed policy can't rewrite history.

mod alarms;
mod audit;
mod entry;
mod hashes;
mod index;
mod ledger;
mod live;
mod rules;
mod tally;
mod verdicts;

use std::time::Duration;

pub(crate) use entry::Entry;
pub(crate) use hashes::{OrderHash, SenderHash, TagHash};
#[cfg(test)]
pub(crate) use ledger::Subscription;
pub(crate) use ledger::{Holdings, Ledger, Record, TopicId};
use live::Live;
pub(crate) use rules::Turn;
pub(crate) use verdicts::Trial;
use yizhan_core::{
    Result, Timestamp,
    operation::{BackupStep, Reply},
};

use crate::{
    address::{Address, Extent},
    paged::Pages,
};

/// How long a consumed message is kept for replay, while there is space.
pub(crate) const KEPT: Duration = Duration::from_secs(72 * 3600);

/// The time, on both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// Retries fall due by this one, which survives a restart and can jump.
    pub wall: Timestamp,
    /// Leases and polls run on this one, which does neither.
    pub uptime: Duration,
}

/// Who is opening the engine, which decides the fate of the leases that were open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// A program for its own use. Its earlier consumers died with it, so their leases end.
    Embedded,
    /// A server. Its clients may still be at work, so each lease gets a fresh term.
    Server,
}

/// One client's attachment to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId(pub u64);

/// Where records go. The log's open frame is one; appending to it is not I/O.
pub(crate) trait Journal {
    /// Appends a record, and returns the address of its messages.
    fn append(&mut self, head: &[u8], messages: &[u8]) -> Address;
    /// Whether that many bytes of messages may be appended.
    fn room_for(&mut self, bytes: usize) -> Room;
    /// Whether so much has changed since the last checkpoint that no more should be added.
    fn is_behind(&self) -> bool;
}

pub(crate) enum Room {
    Now,
    Later,
    /// The disk is full.
    None,
}

/// What a call must wait for before it is made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// The next frame: this one is full, or the call has done enough for now.
    Turn,
    /// A checkpoint, or space to be reclaimed.
    Keeper,
}

/// An answer that may leave once everything appended so far is durable.
#[derive(Debug)]
pub(crate) struct Response {
    pub number: u64,
    pub result: Result<Reply>,
    /// The messages to send with it, which the state never holds.
    pub extents: Vec<Extent>,
    /// A step of a backup, which concerns files and is the runner's to answer.
    pub backup: Option<BackupStep>,
}

pub(crate) struct State {
    ledger: Ledger,
    live: Live,
    /// The answers given since the runner last took them.
    pub responses: Vec<(ConnectionId, Response)>,
}

/// What a table is decoded with.
struct Context<'a>(&'a Pages);

impl AsRef<Pages> for Context<'_> {
    fn as_ref(&self) -> &Pages {
        self.0
    }
}

impl State {
    pub fn new(pages: &Pages) -> Self {
        Self::of(Ledger::new(pages))
    }

    /// The state that [`freeze`](Self::freeze) encoded.
    pub fn thaw(frozen: &[u8], pages: &Pages) -> Result<Self, minicbor::decode::Error> {
        minicbor::decode_with(frozen, &mut Context(pages)).map(Ledger::thawed).map(Self::of)
    }

    fn of(ledger: Ledger) -> Self {
        Self { ledger, live: Live::default(), responses: Vec::new() }
    }

    /// Hands every changed page to the pager, and returns the rest of the ledger, which is small.
    pub fn freeze(&mut self) -> Vec<u8> {
        self.ledger.freeze();
        minicbor::to_vec_with(&self.ledger, &mut Context(self.pages())).expect("a Vec takes all")
    }

    pub fn pages(&self) -> &Pages {
        self.ledger.pages()
    }

    #[cfg(test)]
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// For an audit or a repair, which work on a directory that no engine has open.
    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn topic_count(&self) -> usize {
        self.ledger.topics.count()
    }

    pub fn timer_lateness(&self) -> crate::Durations {
        self.live.timer_lateness
    }

    pub fn is_full(&self) -> bool {
        self.live.full.is_some()
    }

    pub fn holdings(&self) -> &Holdings {
        &self.ledger.common.holdings
    }

    /// Lets idle pages go, if too many are in memory.
    pub fn trim(&mut self) {
        self.pages().clone().trim(|| {
            let mut left = 0;
            self.ledger.tables(&mut |table| left += table.sweep());
            left
        });
    }

    /// Applies a record from the log, or says what is wrong with it.
    pub fn replay(&mut self, head: &[u8], messages: &[u8], at: Address) -> Result<(), String> {
        let record =
            minicbor::decode(head).map_err(|cause| format!("this version can't read ({cause})"))?;
        self.ledger
            .apply(record, messages, at)
            .ok_or_else(|| "contradicts the ones before it".into())
    }

    /// Starts making decisions, all at one instant.
    pub fn turn<'a>(&'a mut self, now: Now, journal: &'a mut dyn Journal) -> Turn<'a> {
        Turn::new(self, now, journal)
    }

    /// How long until [`Turn::tick`] has something to do.
    pub fn next_tick(&self, now: Now) -> Duration {
        if !self.live.stirred.is_empty() {
            return Duration::ZERO;
        }
        let timer = self.ledger.agenda.first().map(|(due, _)| due.since(now.wall));
        let alarm = self.live.alarms.next().map(|at| at.saturating_sub(now.uptime));
        timer.into_iter().chain(alarm).min().unwrap_or(Duration::MAX)
    }

    /// Takes in which of a trial's messages match.
    pub fn trial_ended(&mut self, trial: Trial, matches: Vec<bool>) {
        let id = trial.subscription;
        self.live.on_trial.remove(&id);
        if let (Some(audience), Some(subscription)) =
            (self.live.audiences.get_mut(&id), self.ledger.subscriptions.get(&id))
        {
            audience.verdicts.add(trial, matches, subscription.rivals.len());
            self.live.stirred.insert(id);
        }
    }
}
