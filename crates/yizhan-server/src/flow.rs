//! How much one connection may have under way, and all of them together, whatever their protocols.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use yizhan_core::{Error, ErrorKind, Result};
use yizhan_engine::Answers;

/// The server stops reading from a client that has this much unanswered...
pub(crate) const UNANSWERED_CALLS: usize = 65_536;
pub(crate) const UNANSWERED_BYTES: usize = 32 << 20;
/// ...and stops fetching messages for one that has this much unread.
pub(crate) const UNWRITTEN_BYTES: usize = 128 << 10;

/// A connection lets the others run after moving this much. The runtime would let it go on for 128
/// reads or writes, which at this size is some 20 ms.
pub(crate) const TURN_BYTES: usize = 256 << 10;

pub(crate) const HANG_UP_PATIENCE: Duration = Duration::from_secs(2);

/// How often a transfer that is not finished is looked at.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// How long one frame may take to arrive, or one answer to be read...
const TRANSFER_PATIENCE: Duration = Duration::from_secs(60);
/// ...and how long a large one may while the budget is nearly spent.
const SHORTAGE_PATIENCE: Duration = Duration::from_secs(2);

/// What a connection can hold outside the budget, so that large transfers never hold up small ones.
pub(crate) const ALLOWANCE_BYTES: usize = 64 << 10;

/// The bytes in flight on all connections.
pub(crate) struct Budget {
    most: usize,
    used: AtomicUsize,
    /// For messages that are being fetched or written. It is half, so that readers can't shut senders out.
    outward: Arc<Semaphore>,
}

/// One connection's or one request's part of the budget.
pub(crate) struct Claim {
    budget: Arc<Budget>,
    bytes: usize,
    /// For how long its present transfer has been unfinished.
    waited: Duration,
}

impl Budget {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self {
            most,
            used: AtomicUsize::new(0),
            outward: Semaphore::new((most / 2).min(Semaphore::MAX_PERMITS)).into(),
        })
    }

    /// Has large answers wait their turn, so that clients which don't read can hold only so much.
    pub fn ration(&self, answers: &mut Answers) {
        let (outward, most) = (self.outward.clone(), self.most / 2);
        answers.ration(move |bytes| {
            let room = || {
                outward
                    .clone()
                    .acquire_many_owned(bytes.min(most) as u32)
                    .map(|permit| Box::new(permit) as _)
            };
            (bytes > ALLOWANCE_BYTES).then(|| room().boxed())
        });
    }

    pub fn claim(self: &Arc<Self>) -> Claim {
        Claim { budget: self.clone(), bytes: 0, waited: Duration::ZERO }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// How long a transfer may take.
    pub fn patience(&self) -> Duration {
        if self.used() > self.most / 4 * 3 || self.outward.available_permits() == 0 {
            SHORTAGE_PATIENCE
        } else {
            TRANSFER_PATIENCE
        }
    }
}

impl Claim {
    pub fn sibling(&self) -> Self {
        self.budget.claim()
    }

    /// Notes all that its owner holds, and says whether that may read on.
    pub fn hold(&mut self, bytes: usize) -> bool {
        let bytes = bytes.saturating_sub(ALLOWANCE_BYTES);
        if bytes != self.bytes {
            self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
        bytes == 0 || self.budget.used() <= self.budget.most
    }

    /// The same, for bytes that are in memory already, and so can't wait for room.
    pub fn hold_or_refuse(&mut self, bytes: usize) -> Result<()> {
        if self.hold(bytes) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unavailable, "the server is short of memory; try again"))
    }

    /// A frame has arrived whole, or all output has been taken.
    pub fn advance(&mut self) {
        self.waited = Duration::ZERO;
    }

    /// A [`TICK`] has passed with a transfer unfinished.
    pub fn tick(&mut self) -> Result<()> {
        self.waited += TICK;
        let patience = if self.bytes > 0 { self.budget.patience() } else { TRANSFER_PATIENCE };
        if self.waited <= patience {
            return Ok(());
        }
        let cause =
            if patience < TRANSFER_PATIENCE { " while the server is short of memory" } else { "" };
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("a transfer has taken over {patience:?}{cause}; try again"),
        ))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.hold(0);
    }
}
