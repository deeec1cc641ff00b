//! Light traffic on another connection, which shows whether heavy work holds it up.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use yizhan::{Client, Message};

use crate::block_on;

const PAUSE: Duration = Duration::from_millis(2);

pub struct Bystander(mpsc::Sender<()>, JoinHandle<Result<Vec<Duration>>>);

impl Bystander {
    pub fn start(url: String) -> Self {
        let (running, ended) = mpsc::channel();
        let watch = async move {
            let (mq, mut waits) = (Client::connect(url).await?, Vec::new());
            while waits.is_empty() || ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let start = Instant::now();
                mq.send("bystander", Message::text("hello")).await?;
                waits.push(start.elapsed());
            }
            Ok(waits)
        };
        Self(running, thread::spawn(|| block_on(watch)))
    }

    /// How long its sends took, in milliseconds: the 99th percentile, and the longest.
    pub fn finish(self) -> Result<[f64; 2]> {
        drop(self.0);
        let mut waits = self.1.join().ok().context("the bystander has panicked")??;
        waits.sort();
        Ok([waits.len() * 99 / 100, waits.len() - 1].map(|at| waits[at].as_secs_f64() * 1e3))
    }
}
