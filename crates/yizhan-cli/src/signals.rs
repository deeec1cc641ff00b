//! Requests to stop.

use std::io;

use crate::platform::{self, Signals};

/// Ctrl-C, and SIGTERM or on Windows Ctrl-Break. From the moment this is made, neither kills the process.
pub struct StopSignals(Signals);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        platform::catch_signals().map(Self)
    }

    pub async fn next(&mut self) {
        let Self((terminate, interrupt)) = self;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
