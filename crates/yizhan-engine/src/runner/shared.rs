//! What the engine's threads and its callers share, and the one way in to the core.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use yizhan_core::{Error, ErrorKind, Result};

use super::{
    backup::{Backup, Published},
    committer::{Committer, Extra},
    core::Core,
    readers::Readers,
};
use crate::{
    Clock, Durations, Vitals,
    address::Extent,
    clock::Watcher,
    log::Mark,
    paged::Pager,
    reserve::Reserve,
    state::{KEPT, Now},
    store::Reader,
};

/// A disk that takes this long over one sync has hung.
const HUNG: Duration = Duration::from_secs(10);

pub(crate) struct Shared {
    /// Whoever holds this does the next commit. Take it before the core's lock, never after.
    pub committer: Mutex<Committer>,
    pub(super) guarded: Mutex<Guarded>,
    /// What the log thread and the keeper sleep on.
    pub(super) work: Condvar,
    pub(super) chores: Condvar,
    pub clock: Clock,
    pub reader: Reader,
    pub readers: Readers,
    pub reserve: Arc<Reserve>,
    /// The end of the durable log, and the latest durable checkpoint.
    pub synced: Mutex<Mark>,
    pub published: Mutex<Arc<Published>>,
    /// The backups under way, whose files are not to be removed.
    pub backups: Mutex<Vec<Weak<Backup>>>,
    /// How long the log's syncs have taken, and when the one under way began.
    pub syncs: Mutex<(Durations, Option<Duration>)>,
}

pub(super) struct Guarded {
    core: Core,
    /// Work on the core failed part-way, so nothing more of it may be believed or written.
    broken: Option<Error>,
    /// While the log thread sleeps, the uptime at which it will wake unaided.
    asleep_until: Option<Duration>,
}

impl Guarded {
    pub fn new(core: Core) -> Self {
        Self { core, broken: None, asleep_until: None }
    }
}

impl Shared {
    /// Works on the core, unless the engine has stopped, and has the other threads follow it up.
    pub fn enter<T>(&self, work: impl FnOnce(&mut Core, Now) -> T) -> Result<T> {
        let mut guarded = self.lock_running()?;
        let result = self.attempt(&mut guarded, work);
        self.leave(guarded, drop);
        result
    }

    /// The same for one step of long work. The lock then goes to whoever waits, since the next step
    /// would take it first.
    pub fn enter_for_a_step<T>(&self, work: impl FnOnce(&mut Core, Now) -> T) -> Result<T> {
        let mut guarded = self.lock_running()?;
        let result = self.attempt(&mut guarded, work);
        self.leave(guarded, MutexGuard::unlock_fair);
        result
    }

    /// The same for a commit, which also follows a stop. It wakes only the keeper.
    pub fn enter_to_commit<T>(&self, work: impl FnOnce(&mut Core, Now) -> T) -> Result<T> {
        let mut guarded = self.guarded.lock();
        let result = self.attempt(&mut guarded, work);
        if guarded.core.needs_keeper() {
            self.chores.notify_one();
        }
        MutexGuard::unlock_fair(guarded);
        result
    }

    /// Like [`enter`](Self::enter), but if the log is idle and the commit will be quick, this
    /// thread does it.
    ///
    /// Handing a commit to the log thread and its answer back takes about as long as a fast sync.
    pub fn enter_and_commit(self: &Arc<Self>, work: impl FnOnce(&mut Core, Now)) -> Result<()> {
        let committer = self.committer.try_lock().filter(|committer| committer.is_quick());
        let mut guarded = self.lock_running()?;
        self.attempt(&mut guarded, work)?;
        match committer {
            Some(mut committer) if guarded.asleep_until.is_some() && guarded.core.is_light() => {
                drop(guarded);
                committer.commit(self, Extra::None).map(drop)
            }
            busy => {
                drop(busy);
                self.leave(guarded, drop);
                Ok(())
            }
        }
    }

    /// Puts the log thread to sleep until there is something to do, or for `limit`.
    pub fn sleep(&self, limit: Duration) {
        let mut guarded = self.guarded.lock();
        let now = self.clock.now();
        let idle = self.clock.real_wait(guarded.core.idle_for(now)).min(limit);
        if !idle.is_zero() {
            guarded.asleep_until = Some(now.uptime.saturating_add(idle));
            self.work.wait_for(&mut guarded, idle);
            guarded.asleep_until = None;
        }
    }

    /// Lets the keeper rest for `limit`, unless someone is waiting for it.
    pub fn rest(&self, limit: Duration) {
        let mut guarded = self.guarded.lock();
        if !guarded.core.needs_keeper() && guarded.core.stopped.is_none() {
            self.chores.wait_for(&mut guarded, limit);
        }
    }

    /// Takes no more calls. The first reason given is the one that is kept.
    pub fn stop(&self, reason: Error) {
        self.guarded.lock().core.stopped.get_or_insert(reason);
        self.work.notify_one();
        self.chores.notify_one();
    }

    pub fn vitals(&self) -> Result<Vitals> {
        let hung = || {
            Error::new(
                ErrorKind::Storage,
                format!("the disk has not answered for {HUNG:?}; check it"),
            )
        };
        let (syncs, began) = *self.syncs.lock();
        if began.is_some_and(|began| self.clock.real().saturating_sub(began) > HUNG) {
            return Err(hung());
        }
        // Pages are read under the lock.
        let guarded = self.guarded.try_lock_for(HUNG).ok_or_else(hung)?;
        guarded.core.stopped.clone().map_or(Ok(()), Err)?;
        let (is_full, timer_lateness) =
            (guarded.core.state.is_full(), guarded.core.state.timer_lateness());
        drop(guarded);
        let unreadable = |cause| {
            Error::new(ErrorKind::Storage, format!("can't ask the disk: {cause}; check it"))
        };
        let (free_bytes, stored_bytes, is_low) = self.reserve.standing().map_err(unreadable)?;
        Ok(Vitals { free_bytes, stored_bytes, is_low, is_full, syncs, timer_lateness })
    }

    /// Has the reader threads go on ahead, if these messages look like a step through a backlog.
    pub fn read_ahead(&self, extents: &[Extent]) {
        for block in self.reader.plan_ahead(extents, || self.synced.lock().address) {
            let shelf = self.reader.shelf.clone();
            self.readers.run(move |buffer| block.load(&shelf, buffer));
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.guarded.lock().core.stopped.is_some()
    }

    /// Ends every client's answers.
    pub fn hang_up(&self) {
        self.guarded.lock().core.hang_up();
    }

    fn attempt<T>(
        &self,
        guarded: &mut Guarded,
        work: impl FnOnce(&mut Core, Now) -> T,
    ) -> Result<T> {
        if let Some(failure) = &guarded.broken {
            return Err(failure.clone());
        }
        Pager::attempt(|| work(&mut guarded.core, self.clock.now())).inspect_err(|failure| {
            guarded.broken = Some(failure.clone());
            guarded.core.stopped = Some(failure.clone());
            self.work.notify_one();
        })
    }

    /// Unlocks the core, and wakes a thread that would sleep through something.
    fn leave<'a>(&self, mut guarded: MutexGuard<'a, Guarded>, unlock: fn(MutexGuard<'a, Guarded>)) {
        let Guarded { core, asleep_until, .. } = &mut *guarded;
        let too_late = |until: &mut Duration| {
            let now = self.clock.now();
            let idle = core.idle_for(now);
            idle.is_zero() || now.uptime.saturating_add(idle) < *until
        };
        let (wake, wake_keeper) = (asleep_until.take_if(too_late).is_some(), core.needs_keeper());
        unlock(guarded);
        if wake {
            self.work.notify_one();
        }
        if wake_keeper {
            self.chores.notify_one();
        }
    }

    fn lock_running(&self) -> Result<MutexGuard<'_, Guarded>> {
        let guarded = self.guarded.lock();
        guarded.core.stopped.clone().map_or(Ok(guarded), Err)
    }
}

impl Watcher for Shared {
    fn time_moved(&self) {
        let _ = self.enter(Core::tick);
        while self.enter(|core, now| core.tidy(KEPT, now)) == Ok(true) {}
    }

    fn next_event(&self) -> Duration {
        self.enter(|core, now| core.state.next_tick(now)).unwrap_or(Duration::MAX)
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the engine has been closed")
}

pub(crate) fn panicked() -> Error {
    let message = "the engine stopped on an internal error; open it again, and report the panic";
    Error::new(ErrorKind::Unavailable, message)
}

/// Why the engine stops after a failed write.
pub(super) fn write_failed(file: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!(
        "the engine stopped because writing {file} failed: {cause}; nothing confirmed is lost, so \
         check the disk and start it again"
    );
    Error::new(ErrorKind::Storage, message)
}
