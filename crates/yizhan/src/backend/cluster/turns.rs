//! The limit on the calls that one proxy has under way.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Semaphore;

/// More would only wait in the proxy, whose own time-out on a broker then causes repeats.
const CALLS_AT_ONCE: usize = 256;
/// Turns come free this many at a time, so that the calls which wait for them leave in one write.
const TOGETHER: usize = 64;

pub(super) struct Turns {
    free: Semaphore,
    ended: AtomicUsize,
}

/// It ends when it is dropped.
pub(super) struct Turn<'a>(&'a Turns);

impl Default for Turns {
    fn default() -> Self {
        Self { free: Semaphore::new(CALLS_AT_ONCE + TOGETHER), ended: AtomicUsize::new(0) }
    }
}

impl Turns {
    pub async fn take(&self) -> Turn<'_> {
        self.free.acquire().await.expect("it is never closed").forget();
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.0.ended.fetch_add(1, Ordering::Relaxed) % TOGETHER == TOGETHER - 1 {
            self.0.free.add_permits(TOGETHER);
        }
    }
}
