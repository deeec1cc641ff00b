//! How the engine and its disk are doing, for metrics and health checks.

use std::time::Duration;

/// What [`Engine::vitals`](crate::Engine::vitals) gives. Its counts are since the engine opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vitals {
    /// About how much more the disk could store.
    pub free_bytes: u64,
    /// About how much the data directory holds.
    pub stored_bytes: u64,
    /// Whether the disk will soon be full.
    pub is_low: bool,
    /// Whether sends are refused for want of space.
    pub is_full: bool,
    /// How long each write and sync of the log took.
    pub syncs: Durations,
    /// How long after its due time each delayed message was released.
    pub timer_lateness: Durations,
}

/// A histogram.
#[derive(Clone, Copy, Debug, Default)]
pub struct Durations {
    /// How many were within each of the [bounds](Self::BOUNDS) and no lower one, and then how many were longer.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    /// All of them together.
    pub sum: Duration,
}

impl Durations {
    /// In seconds.
    pub const BOUNDS: [f64; 11] =
        [0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0];

    pub(crate) fn add(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.sum = self.sum.saturating_add(duration);
    }
}
