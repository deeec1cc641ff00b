//! The processor time and memory that a run takes.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const SAMPLE_PERIOD: Duration = Duration::from_millis(50);

/// What one process used during the timed part of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// Processor time for each message, user and system together, in microseconds.
    pub cpu_us: f64,
    /// The largest resident size seen, sampled every 50 ms.
    pub peak_mib: f64,
}

#[derive(Clone, Copy)]
struct Sample {
    cpu_ms: u64,
    resident_bytes: u64,
}

/// Watches a client's process, and perhaps a broker's.
pub struct Meter {
    start: Instant,
    stop: mpsc::Sender<()>,
    sampler: JoinHandle<Vec<Vec<Sample>>>,
}

impl Meter {
    /// Starts the clock.
    pub fn start(client_pid: u32, broker_pid: Option<u32>) -> Self {
        let pids = Vec::from_iter([client_pid].into_iter().chain(broker_pid).map(Pid::from_u32));
        let mut system = System::new();
        let mut series = vec![Vec::new(); pids.len()];
        let mut sample = move |series: &mut Vec<Vec<Sample>>| {
            let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), false, wanted);
            for (samples, pid) in series.iter_mut().zip(&pids) {
                samples.extend(system.process(*pid).map(|process| Sample {
                    cpu_ms: process.accumulated_cpu_time(),
                    resident_bytes: process.memory(),
                }));
            }
        };
        sample(&mut series);
        let (stop, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            loop {
                let last = stopped.recv_timeout(SAMPLE_PERIOD) != Err(RecvTimeoutError::Timeout);
                sample(&mut series);
                if last {
                    return series;
                }
            }
        });
        Self { start: Instant::now(), stop, sampler }
    }

    /// The time taken, the client's usage, and the broker's.
    pub fn stop(self, messages: u64) -> Result<(Duration, Usage, Option<Usage>)> {
        let elapsed = self.start.elapsed();
        drop(self.stop);
        let series = self.sampler.join().map_err(|_| anyhow!("the sampler panicked"))?;
        let mut usages = series.iter().map(|samples| {
            let cpu_ms = samples.last()?.cpu_ms - samples.first()?.cpu_ms;
            let peak = samples.iter().map(|sample| sample.resident_bytes).max()?;
            let cpu_us = cpu_ms as f64 * 1e3 / messages as f64;
            Some(Usage { cpu_us, peak_mib: peak as f64 / f64::from(1 << 20) })
        });
        let client =
            usages.next().flatten().ok_or(anyhow!("this system shows no process usage"))?;
        Ok((elapsed, client, usages.next().flatten()))
    }
}
