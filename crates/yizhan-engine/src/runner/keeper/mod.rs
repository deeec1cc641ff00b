//! The keeper: the background work that bounds memory, restart time and disk use.
//!
//! It goes round: tidy the state, drop or pack the files that this has emptied, and look at the
//! disk. A checkpoint comes in between whenever one is due, and is what makes the rest take effect.
//! While space is short it keeps consumed messages for ever less time, and only when that is no
//! time at all does it declare the disk full.

mod checkpointing;
mod reclaiming;
mod remains;

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use yizhan_core::{Error, Result};

use self::remains::Remains;
use super::{
    committer::Extra,
    shared::{self, Shared},
};
use crate::{
    disk::SECTOR,
    files::{FileId, Flaw, is_shortage},
    log::Mark,
    reserve::Pressure,
    state::KEPT,
    store::{Packing, Snapshot},
};

const REST: Duration = Duration::from_secs(1);
const REST_WHEN_FULL: Duration = Duration::from_millis(50);

/// How often sends that wait for space try again, and how long before they are refused.
const REPORT_PERIOD: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(1);

/// Even a quiet engine makes a checkpoint this often, since a repair is surest from a recent one.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(10 * 60);

/// After this many steps of tidying, what they have freed is reclaimed before there are more.
const TIDYING_STEPS: usize = 256;

/// The keeper's thread. It runs until the engine stops, and fails only if it stops the engine.
pub(super) fn run(mut keeper: Keeper) -> Result<()> {
    let shared = keeper.shared.clone();
    while !shared.is_stopped() {
        let start = Instant::now();
        match keeper.step()? {
            // Work that nobody waits for gets half of the time.
            Pace::Working if keeper.pressure == Pressure::None => shared.rest(start.elapsed()),
            Pace::Working | Pace::Urgent => {}
            Pace::Done if keeper.pressure == Pressure::Full => shared.rest(REST_WHEN_FULL),
            Pace::Done => shared.rest(REST),
            Pace::Stuck => thread::sleep(REST_WHEN_FULL),
        }
    }
    if let Some(Due::Writing(..)) = keeper.checkpoint {
        keeper.step()?;
    }
    Ok(())
}

/// What a step leaves to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    Working,
    Urgent,
    /// A round is over.
    Done,
    /// It lacks space or descriptors.
    Stuck,
}

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    /// The log between two checkpoints, which the waste that is worth reclaiming follows from.
    checkpoint_bytes: u64,
    task: Task,
    /// Until it is durable the shelf loses nothing, since it may name what has died since.
    pub(crate) checkpoint: Option<Due>,
    /// The highest number that a pack or a checkpoint has had.
    last_number: u32,
    /// Where the latest checkpoint is, and when it was made.
    checkpoint_mark: Mark,
    last_checkpoint: Duration,
    /// Whether there may be files that no checkpoint needs.
    has_litter: bool,
    remains: Remains,
    /// What the next checkpoint will free.
    reclaimable: u64,
    /// Each file's live bytes, and a count that changes whenever they may have.
    live: BTreeMap<FileId, (u64, u64)>,
    /// The files that could not be read whole, and when. They are not packed for a while.
    spoilt: BTreeMap<FileId, Duration>,
    pressure: Pressure,
    last_report: Duration,
    full_since: Option<Duration>,
    /// How long consumed messages are kept.
    keep: Duration,
    /// Whether this round has done all the tidying that there was.
    tidy: bool,
    written_last_round: u64,
}

enum Task {
    Tidying { steps: usize },
    Planning,
    Packing(Box<Packing>),
}

pub(crate) enum Due {
    Snapshot(Extra),
    Writing(Snapshot, Mark),
}

/// Why a step was not done.
enum Setback {
    Stopped(Error),
    Flaw(Flaw),
}

impl From<Error> for Setback {
    fn from(reason: Error) -> Self {
        Self::Stopped(reason)
    }
}

impl From<Flaw> for Setback {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

impl From<std::io::Error> for Setback {
    fn from(cause: std::io::Error) -> Self {
        Self::Flaw(cause.into())
    }
}

impl Keeper {
    /// Unless the copies of the checkpoint at `mark` agree, it starts by writing them again.
    pub(super) fn new(
        shared: Arc<Shared>,
        checkpoint_bytes: u64,
        (mark, copies_agree): (Mark, bool),
        last_number: u32,
    ) -> Self {
        let (full_since, reclaimable, live, spoilt) = Default::default();
        let (now, pressure) = (shared.clock.real(), shared.reserve.review());
        let written_last_round = shared.synced.lock().written;
        Self {
            shared,
            checkpoint_bytes,
            task: Task::Tidying { steps: 0 },
            checkpoint: (!copies_agree).then_some(Due::Snapshot(Extra::Snapshot)),
            last_number,
            checkpoint_mark: mark,
            last_checkpoint: now,
            last_report: now,
            full_since,
            has_litter: true,
            remains: Remains::default(),
            reclaimable,
            live,
            spoilt,
            pressure,
            keep: KEPT,
            tidy: false,
            written_last_round,
        }
    }

    /// Does one short piece of work. An error has stopped the engine.
    pub fn step(&mut self) -> Result<Pace> {
        let failure = match self.try_step() {
            Ok(pace) => return Ok(pace),
            // Whoever stopped the engine reports why.
            Err(Setback::Stopped(reason)) => {
                self.shared.stop(reason);
                return Ok(Pace::Done);
            }
            Err(Setback::Flaw(Flaw::Io(cause))) if is_shortage(&cause) => {
                return Ok(self.give_way(&cause));
            }
            Err(Setback::Flaw(Flaw::Io(cause))) => {
                let file = format!("a checkpoint or a pack in {}", self.shelf().disk.location());
                shared::write_failed(&file, cause)
            }
            Err(Setback::Flaw(flaw)) => flaw.explain(&self.shelf().disk.location()),
        };
        self.shared.stop(failure.clone());
        Err(failure)
    }

    fn try_step(&mut self) -> Result<Pace, Setback> {
        let (is_due, is_awaited) =
            self.shared.enter(|core, _| (core.is_checkpoint_due(), core.awaits_keeper()))?;
        if is_awaited
            && self.checkpoint.is_none()
            && self.shared.clock.real() > self.last_report + REPORT_PERIOD
        {
            self.report(false)?;
        }
        if self.checkpoint.is_none() && is_due {
            self.checkpoint = Some(Due::Snapshot(Extra::Snapshot));
        }
        if self.checkpoint.is_some() {
            return self.advance_checkpoint();
        }
        if self.remains.shrink() {
            return Ok(Pace::Working);
        }
        match &mut self.task {
            Task::Tidying { steps } => {
                self.tidy = !self.shared.enter_for_a_step(|core, now| core.tidy(self.keep, now))?;
                *steps += 1;
                if self.tidy || *steps == TIDYING_STEPS {
                    self.task = Task::Planning;
                }
            }
            Task::Planning => {
                if !self.plan()? {
                    return self.end_round(true);
                }
            }
            Task::Packing(_) => self.advance_packing()?,
        }
        Ok(Pace::Working)
    }

    /// Looks at the disk, and starts the next round. It is `exhausted` if no file is worth packing.
    fn end_round(&mut self, exhausted: bool) -> Result<Pace, Setback> {
        self.task = Task::Tidying { steps: 0 };
        self.remove_litter()?;
        let before = self.pressure;
        let tidy = std::mem::take(&mut self.tidy);
        let is_over = tidy && exhausted;
        self.report(is_over && before == Pressure::Full && self.keep.is_zero())?;
        let mut pace = if is_over && self.pressure <= before { Pace::Done } else { Pace::Working };
        // What a backup holds on to would not be freed by keeping less.
        let must_let_go =
            (pace == Pace::Done && !self.has_litter) || (tidy && before == Pressure::Full);
        if self.pressure == Pressure::None {
            self.keep = KEPT;
        } else if must_let_go && !self.keep.is_zero() {
            (self.keep, pace) = (Duration::from_secs(self.keep.as_secs() / 2), Pace::Working);
        }
        if pace == Pace::Done {
            self.written_last_round = self.shared.synced.lock().written;
            let is_stale = self.shared.clock.real() > self.last_checkpoint + CHECKPOINT_PERIOD;
            if is_stale && self.written_last_round > self.checkpoint_mark.written + SECTOR as u64 {
                self.checkpoint = Some(Due::Snapshot(Extra::Snapshot));
            }
        }
        Ok(pace)
    }

    /// Looks at the disk, and has the sends that wait for space try again. They are refused if the
    /// disk is full and there is nothing more to reclaim, or that is taking long.
    fn report(&mut self, is_final: bool) -> Result<()> {
        self.review();
        let full = self.pressure == Pressure::Full;
        self.full_since = full.then(|| self.full_since.unwrap_or(self.last_report));
        let is_long = self.full_since.is_some_and(|since| self.last_report > since + PATIENCE);
        let verdict = (is_final || is_long || !full).then_some(full);
        self.shared.enter(|core, now| core.keeper_reported(verdict, now))
    }

    /// Frees what it can for work that is short of space or descriptors. While a checkpoint can't be
    /// written, no send may wait long for it.
    fn give_way(&mut self, cause: &dyn Display) -> Pace {
        (self.task, self.has_litter) = (Task::Tidying { steps: 0 }, true);
        self.review();
        let _ = self.remove_litter();
        self.remains.clear();
        let is_long =
            self.last_report > *self.full_since.get_or_insert(self.last_report) + PATIENCE;
        let _ = self.shared.enter(|core, now| {
            match self.pressure {
                Pressure::Full => core.turn(now).set_full(true),
                _ if is_long => core.turn(now).set_stuck(cause),
                _ => {}
            }
            core.keeper_reported(None, now);
        });
        Pace::Stuck
    }

    /// Looks at the disk. Removed files keep their space only while there is plenty.
    fn review(&mut self) {
        self.pressure = self.shared.reserve.review();
        if self.pressure != Pressure::None && self.remains.clear() {
            self.pressure = self.shared.reserve.review();
        }
        self.last_report = self.shared.clock.real();
    }

    fn shelf(&self) -> &crate::store::Shelf {
        &self.shared.reader.shelf
    }

    fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }
}
