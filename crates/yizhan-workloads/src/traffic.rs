//! The messages of one run: making them, timing them, and checking that each arrives once, whole.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SetOnce};

use crate::{DRAIN_WINDOW, FLOW_WINDOW, Workload};

/// Each body is a different stretch of this much noise, so that nothing compresses.
const NOISE_BYTES: usize = 1 << 20;
/// A paced run leaves its consumer this long to start.
pub(crate) const LEAD: Duration = Duration::from_millis(100);
const STUCK: Duration = Duration::from_secs(20);

/// A run's messages. A body starts with its number and the time that it was sent.
pub struct Traffic {
    pub(crate) workload: Workload,
    body_bytes: usize,
    most: u64,
    duration: Duration,
    noise: Vec<u8>,
    start: Instant,
    /// The messages that may be sent now. In flow each arrival adds one, and in paced the clock does.
    allowed: Semaphore,
    complete: SetOnce<()>,
    tally: Mutex<Tally>,
}

struct Tally {
    sent: u64,
    sending: bool,
    arrived: u64,
    /// One bit for each message.
    seen: Vec<u64>,
    wrong: u64,
    recent_arrivals: VecDeque<Duration>,
    latencies_us: Histogram<u64>,
}

impl Traffic {
    pub(crate) const SMALLEST_BODY: usize = 16;

    pub(crate) fn new(
        workload: Workload,
        body_bytes: usize,
        most: u64,
        duration: Duration,
    ) -> Self {
        let mut noise = vec![0; NOISE_BYTES + body_bytes];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let tally = Mutex::new(Tally {
            sent: 0,
            sending: true,
            arrived: 0,
            seen: Vec::new(),
            wrong: 0,
            recent_arrivals: VecDeque::new(),
            latencies_us: Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid"),
        });
        let allowed = Semaphore::new(if workload == Workload::Flow { FLOW_WINDOW } else { 0 });
        let complete = SetOnce::new();
        let start = Instant::now();
        Self { workload, body_bytes, most, duration, noise, start, allowed, complete, tally }
    }

    /// Checks a message that a consumer got.
    pub fn arrived(&self, body: &[u8]) {
        let now = self.start.elapsed();
        let header = self.read(body);
        let tally = &mut *self.tally.lock();
        let Some((number, sent_at)) = header.filter(|(number, _)| *number < tally.sent) else {
            tally.wrong += 1;
            return;
        };
        let (word, bit) = (&mut tally.seen[number as usize / 64], 1 << (number % 64));
        if *word & bit != 0 {
            tally.wrong += 1;
            return;
        }
        *word |= bit;
        tally.arrived += 1;
        match self.workload {
            Workload::Send(_) | Workload::Batches => {}
            Workload::Paced(_) => tally.record(now.saturating_sub(sent_at)),
            Workload::Flow => {
                tally.record(now - sent_at);
                self.allowed.add_permits(1);
            }
            Workload::Drain => {
                tally.recent_arrivals.push_back(now);
                let full = tally.recent_arrivals.len() > DRAIN_WINDOW;
                if let Some(earlier) = tally.recent_arrivals.pop_front_if(|_| full) {
                    tally.record(now.saturating_sub(earlier));
                }
            }
        }
        self.check_complete(tally);
    }

    /// Completes when every message of the run has arrived.
    pub async fn all_arrived(&self) {
        self.complete.wait().await;
    }

    /// In a paced run, a thread allows each message at its time. The runtime's timers are too coarse.
    pub(crate) fn start_pacing(self: &Arc<Self>) {
        let Workload::Paced(rate) = self.workload else { return };
        let (weak, start, most) = (Arc::downgrade(self), self.start, self.most);
        thread::spawn(move || {
            // One more than is sent, which tells the senders that the run is over.
            for number in 0..=most {
                thread::sleep(paced_time(number, rate).saturating_sub(start.elapsed()));
                let Some(traffic) = weak.upgrade() else { return };
                traffic.allowed.add_permits(1);
            }
        });
    }

    /// The next body and the time, or `None` when the run has sent enough.
    pub(crate) async fn next_body(&self) -> Option<(Vec<u8>, Duration)> {
        if matches!(self.workload, Workload::Flow | Workload::Paced(_)) {
            self.allowed.acquire().await.ok()?.forget();
        }
        let (numbers, now) = self.take_numbers(1)?;
        Some((self.body(numbers.start, now), now))
    }

    /// The same for up to `count` bodies.
    pub(crate) fn next_bodies(&self, count: usize) -> Option<(Vec<Vec<u8>>, Duration)> {
        let (numbers, now) = self.take_numbers(count as u64)?;
        Some((numbers.map(|number| self.body(number, now)).collect(), now))
    }

    pub(crate) fn confirmed(&self, sent_at: Duration) {
        if self.workload.only_sends() {
            let latency = self.start.elapsed() - sent_at;
            self.tally.lock().record(latency);
        }
    }

    pub(crate) fn sending_ended(&self) {
        let tally = &mut *self.tally.lock();
        tally.sending = false;
        self.check_complete(tally);
    }

    pub(crate) fn sent(&self) -> u64 {
        self.tally.lock().sent
    }

    /// Runs a consumer, and fails if messages stop arriving before all have.
    pub(crate) async fn unless_stuck(
        &self,
        consumer: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut consumer = std::pin::pin!(consumer);
        loop {
            let before = self.tally.lock().arrived;
            if let Ok(ended) = tokio::time::timeout(STUCK, &mut consumer).await {
                return ended;
            }
            if self.tally.lock().arrived == before {
                self.verify()?;
                bail!("the consumer did not finish");
            }
        }
    }

    /// Latency's median, 99th and 99.9th percentiles and maximum, if every message arrived as it should.
    pub(crate) fn verify(&self) -> Result<[u64; 4]> {
        let Tally { sent, arrived, wrong, latencies_us, .. } = &*self.tally.lock();
        ensure!(arrived == sent, "{sent} messages were confirmed, and {arrived} arrived");
        ensure!(*wrong == 0, "{wrong} messages arrived twice or changed");
        Ok([0.5, 0.99, 0.999, 1.0].map(|quantile| latencies_us.value_at_quantile(quantile)))
    }

    fn take_numbers(&self, count: u64) -> Option<(Range<u64>, Duration)> {
        let now = self.start.elapsed();
        let tally = &mut *self.tally.lock();
        if tally.sent == self.most || (now > self.duration && tally.sent > 0) {
            self.allowed.close();
            return None;
        }
        let numbers = tally.sent..self.most.min(tally.sent + count);
        tally.sent = numbers.end;
        tally.seen.resize(numbers.end.div_ceil(64) as usize, 0);
        Some((numbers, now))
    }

    fn body(&self, number: u64, now: Duration) -> Vec<u8> {
        let sent_at =
            if let Workload::Paced(rate) = self.workload { paced_time(number, rate) } else { now };
        let sent_at = sent_at.as_nanos() as u64;
        [&number.to_le_bytes(), &sent_at.to_le_bytes(), self.filler(number)].concat()
    }

    fn check_complete(&self, tally: &Tally) {
        if !tally.sending && tally.arrived == tally.sent {
            let _ = self.complete.set(());
        }
    }

    fn filler(&self, number: u64) -> &[u8] {
        let start = (number as usize).wrapping_mul(1031) % NOISE_BYTES;
        &self.noise[start..][..self.body_bytes - Self::SMALLEST_BODY]
    }

    /// A body's number and sending time, if the rest of it is as it was sent.
    fn read(&self, body: &[u8]) -> Option<(u64, Duration)> {
        let (number, rest) = body.split_first_chunk()?;
        let (sent_at, filler) = rest.split_first_chunk()?;
        let (number, sent_at) = (u64::from_le_bytes(*number), u64::from_le_bytes(*sent_at));
        (filler == self.filler(number)).then_some((number, Duration::from_nanos(sent_at)))
    }
}

fn paced_time(number: u64, rate: u32) -> Duration {
    LEAD + Duration::from_secs(number) / rate
}

impl Tally {
    fn record(&mut self, latency: Duration) {
        self.latencies_us.saturating_record(latency.as_micros() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lost_repeated_or_changed_message_fails_the_run() {
        for (deliveries, flip, complaint) in
            [(0, 0, "0 arrived"), (2, 0, "twice or changed"), (1, 1, "0 arrived")]
        {
            let traffic = Traffic::new(Workload::Drain, 100, 1, Duration::MAX);
            let (mut body, _) = traffic.next_body().await.unwrap();
            body[99] ^= flip;
            (0..deliveries).for_each(|_| traffic.arrived(&body));
            assert!(traffic.verify().unwrap_err().to_string().contains(complaint));
        }
    }
}
