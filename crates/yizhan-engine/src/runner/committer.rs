//! A commit: close the open frame, sync it, and let its answers go. The log thread does one after
//! another while callers fill the next frame, so batching needs no timer.

use std::{io, sync::Arc, thread, time::Duration};

use parking_lot::MutexGuard;
use yizhan_core::{Error, Result};

use super::{
    core::Commit,
    shared::{self, Shared},
    trials,
};
use crate::{
    files::is_shortage,
    log::{Mark, Writer},
    reserve::Claim,
    store::Snapshot,
};

/// The longest sleep. It bounds how late a jump of the wall clock is noticed, and an engine that
/// has been idle for this long seals its log.
const NAP: Duration = Duration::from_secs(1);

/// This long between two commits means that the process or the disk stood still. Clients could not
/// renew meanwhile, so their leases get a fresh term.
const STALL: Duration = Duration::from_secs(3);

/// On a disk that syncs within this, a caller's thread can afford to wait for it.
const QUICK_SYNC: Duration = Duration::from_micros(500);

const SHORTAGE_RETRY: Duration = Duration::from_millis(20);

/// The log thread. It runs until the engine is closed, or fails.
pub(super) fn run(shared: &Arc<Shared>) -> Result<()> {
    loop {
        let mut committer = shared.committer.lock();
        let committed = committer.commit(shared, Extra::None)?;
        // Otherwise a busy log would take it straight back, and no checkpoint could begin.
        MutexGuard::unlock_fair(committer);
        match committed {
            Committed::Yes => shared.sleep(NAP),
            Committed::NotYet => thread::sleep(SHORTAGE_RETRY),
            Committed::AndClosed => return Ok(()),
        }
    }
}

/// What else a commit is to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extra {
    None,
    /// Takes a snapshot at the frame's end, unless one is waiting to be collected.
    Snapshot,
    /// The same, and the frame ends its segment.
    SnapshotAndRoll,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Committed {
    Yes,
    /// There is no space for the frame, and all answers wait until there is.
    NotYet,
    AndClosed,
}

pub(crate) struct Committer {
    writer: Writer,
    /// Once set, nothing more is written.
    failure: Option<Error>,
    closed: bool,
    waiting: Option<Commit>,
    /// Handed over only once the log is durable up to its mark, so no checkpoint runs ahead of it.
    snapshot: Option<(Snapshot, Mark)>,
    last_commit: Duration,
    last_frame: Duration,
    last_sync_took: Duration,
}

impl Committer {
    pub fn new(writer: Writer, now: Duration) -> Self {
        let (failure, closed, waiting, snapshot) = Default::default();
        let (last_commit, last_frame, last_sync_took) = (now, now, Duration::MAX);
        Self { writer, failure, closed, waiting, snapshot, last_commit, last_frame, last_sync_took }
    }

    /// Whether the next commit is likely to take next to no time.
    pub fn is_quick(&self) -> bool {
        self.last_sync_took < QUICK_SYNC && self.writer.has_headroom()
    }

    pub fn collect_snapshot(&mut self) -> Option<(Snapshot, Mark)> {
        self.snapshot.take()
    }

    /// Commits what has been decided. An error stops the engine.
    pub fn commit(&mut self, shared: &Arc<Shared>, extra: Extra) -> Result<Committed> {
        if self.closed {
            return Ok(Committed::AndClosed);
        }
        let committed = match self.failure.clone() {
            Some(failure) => Err(failure),
            None => crate::paged::Pager::attempt(|| self.try_commit(shared, extra)).flatten(),
        };
        committed.inspect_err(|failure| {
            self.failure = Some(failure.clone());
            shared.stop(failure.clone());
        })
    }

    fn try_commit(&mut self, shared: &Arc<Shared>, extra: Extra) -> Result<Committed> {
        let waited = self.waiting.is_some();
        let (commit, stopping) = match self.waiting.take() {
            Some(commit) => (commit, shared.is_stopped()),
            None => self.take_commit(shared, extra)?,
        };
        let claim = if stopping || extra != Extra::None { Claim::Checkpoint } else { Claim::Log };
        let prepared =
            commit.frame.as_ref().map_or(Ok(()), |frame| self.writer.prepare(frame, claim));
        if let Err(cause) = &prepared
            && is_shortage(cause)
            && !stopping
        {
            if !waited {
                tracing::warn!("can't extend {}: {cause}; all work waits", self.writer.location());
            }
            self.waiting = Some(commit);
            shared.chores.notify_one();
            return Ok(Committed::NotYet);
        }
        self.closed = stopping && commit.frame.is_none();
        let done = prepared.and_then(|()| self.carry_out(commit, shared));
        let done = done.and_then(|()| if self.closed { self.writer.close() } else { Ok(()) });
        done.map_err(|cause| shared::write_failed(&self.writer.location(), cause))?;
        Ok(if self.closed { Committed::AndClosed } else { Committed::Yes })
    }

    /// Also says whether the engine is stopping.
    fn take_commit(&mut self, shared: &Shared, extra: Extra) -> Result<(Commit, bool)> {
        let extra = if self.snapshot.is_some() { Extra::None } else { extra };
        shared.enter_to_commit(|core, now| {
            let real = shared.clock.real();
            if real.saturating_sub(std::mem::replace(&mut self.last_commit, real)) > STALL {
                core.turn(now).refresh_leases();
            }
            let stopping = core.stopped.is_some();
            // An idle seal is not worth the last of a full disk's space.
            let idle = real.saturating_sub(self.last_frame) >= NAP && self.writer.has_headroom();
            let seal = !self.writer.mark().sealed && (stopping || idle);
            (core.take_commit(seal, extra, now), stopping)
        })
    }

    fn carry_out(&mut self, commit: Commit, shared: &Arc<Shared>) -> io::Result<()> {
        let Commit { frame, responses, trials, snapshot, wanted_bytes, changed_bytes } = commit;
        let uses_space = frame.is_some() || wanted_bytes > 0;
        if let Some(frame) = frame {
            let start = shared.clock.real();
            shared.syncs.lock().1 = Some(start);
            let written = self.writer.write(frame);
            shared.syncs.lock().1 = None;
            let (address, bytes) = written?;
            self.last_frame = shared.clock.real();
            self.last_sync_took = self.last_frame - start;
            shared.syncs.lock().0.add(self.last_sync_took);
            shared.reader.remember(address, bytes);
            *shared.synced.lock() = self.writer.mark();
        }
        if let Some(snapshot) = snapshot {
            self.snapshot = Some((snapshot, self.writer.mark()));
        }
        trials.into_iter().for_each(|trial| trials::hold(shared, trial));
        for (outlet, responses) in responses {
            let _ = outlet.unbounded_send(responses);
        }
        shared.reserve.note(|sizes| sizes.changed = changed_bytes as u64);
        let space = uses_space.then(|| self.writer.top_up(wanted_bytes));
        let _ = shared.enter(|core, now| space.map(|space| core.space_changed(space, now)));
        Ok(())
    }
}
