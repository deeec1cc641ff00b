//! The engine with no threads, and one client that resends as the SDK does. So a call takes effect
//! once whatever fails meanwhile, and the model need not know that anything did.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use xxhash_rust::xxh3::Xxh3;
use yizhan_core::{Batch, ErrorKind, Result, SessionId, Timestamp, operation::*, rights::Pass};

use super::{disk::SimulatedDisk, planted::Bug};
use crate::{
    Answers, Connection, ManualClock, Opening, Options, Tuning,
    disk::SectorBuffer,
    runner::{self, Due, Extra, Pace, Parts},
    state::{KEPT, Ledger},
};

const SESSION: SessionId = SessionId([1; 16]);

/// Far more turns than any call needs.
const PATIENCE: usize = 3000;

pub struct Machine {
    pub disk: SimulatedDisk,
    pub clock: ManualClock,
    pub tuning: Tuning,
    pub(super) parts: Parts,
    pub(super) random: fastrand::Rng,
    pub(super) bug: Option<Bug>,
    /// No more faults are to come.
    pub(super) calm: bool,
    /// Whether the keeper works during calls, and not only when it is told to.
    pub keeper_runs: bool,
    /// Whether the disk has ever been short of space, and if it is now, whether the engine had its
    /// whole reserve when that began.
    pub was_short: bool,
    pub(super) has_reserve: bool,
    /// Each start gives a rate limit a fresh allowance.
    pub starts: usize,
    pub digest: Xxh3,
    client: (Connection, Answers),
    last_number: u64,
    unanswered: BTreeMap<u64, Call>,
    answered: BTreeMap<u64, Answer>,
}

impl Machine {
    pub const START: Timestamp = Timestamp::from_micros(1 << 50);

    /// With sizes so small that the rare paths are common.
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let tuning = Tuning {
            segment_bytes: random.u32(16..96) << 10,
            tail_bytes: random.usize(..3) << 13,
            checkpoint_bytes: random.u64(32..256) << 10,
            memory_bytes: 2048 << random.u8(..6),
            page_rows: random.usize(2..9),
        };
        Self::with(tuning, seed, bug)
    }

    pub fn with(tuning: Tuning, seed: u64, bug: Option<Bug>) -> Self {
        let random = fastrand::Rng::with_seed(seed ^ 1 << 63);
        let (disk, clock) = (SimulatedDisk::default(), ManualClock::new());
        clock.set_wall_time(Self::START);
        let options = Options { opening: Opening::Server, clock: clock.clone().into(), tuning };
        let parts = Parts::assemble(Arc::new(disk.clone()), options, 7).unwrap();
        let client = runner::connect(parts.shared.clone(), Some(SESSION)).unwrap();
        let (calm, was_short, has_reserve, digest, last_number, unanswered, answered) =
            Default::default();
        let machine = Self {
            disk,
            clock,
            tuning,
            parts,
            random,
            bug,
            calm,
            was_short,
            has_reserve,
            digest,
            client,
            starts: 1,
            keeper_runs: true,
            last_number,
            unanswered,
            answered,
        };
        machine.plant_in_disk();
        machine
    }

    /// Looks at the ledger, with no fault in the way.
    pub fn look<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        let failing_read = self.disk.machine().failing_read.take();
        let seen = self.parts.shared.enter(|core, _| look(core.state.ledger()));
        self.disk.machine().failing_read = failing_read;
        seen.unwrap()
    }

    /// Holds the client's calls against an access key, until the next start.
    pub fn restrict(&mut self, pass: Pass) {
        self.client.0.restrict(pass.into());
    }

    /// Makes a call without waiting, so that it shares a frame and a fate with the next.
    pub fn submit(&mut self, request: Request, messages: Batch) -> u64 {
        self.last_number += 1;
        let number = self.last_number;
        let answered_below = self.unanswered.keys().next().copied().unwrap_or(number);
        let call = Call { number, answered_below, request, messages };
        self.client.0.submit([call.clone()]);
        self.unanswered.insert(number, call);
        number
    }

    pub fn wait(&mut self, number: u64) -> Answer {
        self.settle();
        let answer = self.answered.remove(&number).expect("a call is waited for once");
        self.digest.update(&minicbor::to_vec(&answer).unwrap());
        answer
    }

    /// A call that could not read its messages changed nothing, and is made again.
    pub fn call(&mut self, request: Request, messages: Batch) -> Answer {
        loop {
            let number = self.submit(request.clone(), messages.clone());
            let answer = self.wait(number);
            match &answer.result {
                Err(error) if error.kind() == ErrorKind::Storage && !self.calm => {}
                _ => return answer,
            }
        }
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply> {
        self.call(request, Batch::default()).result
    }

    pub fn command(&mut self, command: Command) -> Result<Reply> {
        self.ask(Request::Command(command))
    }

    /// Runs until every call is answered, and all that is due has happened and is durable.
    pub fn settle(&mut self) {
        for turn in 0.. {
            if turn == PATIENCE {
                let capacity = self.disk.machine().capacity.take();
                assert!(capacity.is_some(), "the engine is stuck");
                assert!(
                    !self.has_reserve,
                    "the engine is stuck on a full disk, despite its reserve"
                );
            }
            assert!(turn < 2 * PATIENCE, "the engine is stuck, though space was freed");
            if self.turn() && self.unanswered.is_empty() {
                return;
            }
        }
    }

    /// Lets the keeper work, for so many steps or until it has nothing to do.
    pub fn keep(&mut self, steps: usize) -> bool {
        let done = (0..steps).any(|_| self.keeper_step() == Pace::Done);
        self.settle();
        done
    }

    /// Tidies the state, and reclaims nothing.
    pub fn tidy(&mut self) {
        while self.parts.shared.enter(|core, now| core.tidy(KEPT, now)).unwrap() {}
    }

    pub fn checkpoint(&mut self) {
        for _ in 0..2 {
            self.parts.keeper.checkpoint.get_or_insert(Due::Snapshot(Extra::Snapshot));
            (0..3).for_each(|_| {
                _ = self.parts.keeper.checkpoint.is_some().then(|| self.parts.keeper.step())
            });
        }
    }

    pub(super) fn replace_parts(&mut self, parts: Parts) {
        self.client = runner::connect(parts.shared.clone(), Some(SESSION)).unwrap();
        (self.parts, self.starts) = (parts, self.starts + 1);
        self.client.0.submit(self.unanswered.values().cloned());
    }

    /// Gives each of the engine's threads a turn, and says whether the log is then idle.
    fn turn(&mut self) -> bool {
        for _ in 0..self.random.usize(..8).saturating_sub(4) * usize::from(self.keeper_runs) {
            self.keeper_step();
        }
        let shared = self.parts.shared.clone();
        let committed = shared.committer.lock().commit(&shared, Extra::None);
        self.collect_answers();
        // The keeper may reclaim messages that a reader has yet to fetch.
        (self.random.u8(..8) == 0 && self.keeper_runs).then(|| self.keeper_step());
        let jobs =
            self.parts.jobs.0.try_iter().map(|job| job(&mut SectorBuffer::default())).count();
        self.collect_answers();
        match shared.enter(|core, now| core.idle_for(now)) {
            Ok(idle) if !self.disk.machine().is_dead() => {
                committed == Ok(runner::Committed::Yes) && idle > Duration::ZERO && jobs == 0
            }
            _ => {
                self.recover();
                false
            }
        }
    }

    fn keeper_step(&mut self) -> Pace {
        self.plant_in_keeper();
        match self.parts.shared.is_stopped() {
            true => Pace::Stuck,
            false => self.parts.keeper.step().unwrap_or(Pace::Stuck),
        }
    }

    /// A dead machine's answers never leave it.
    fn collect_answers(&mut self) {
        while !self.disk.machine().is_dead()
            && let Some(Some(answer)) = self.client.1.next().now_or_never()
        {
            assert!(self.unanswered.remove(&answer.number).is_some(), "a call was answered twice");
            self.answered.insert(answer.number, answer);
        }
    }
}
