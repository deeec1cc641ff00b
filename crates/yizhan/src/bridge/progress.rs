//! What a bridge has done, and what is in its way.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use yizhan_core::{Result, TopicName};

/// How a bridge stands. The counts are since it opened.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// Messages that the target has confirmed.
    pub carried: u64,
    /// For each topic, the messages on the source that it has yet to carry, as far as it knows.
    pub lag: BTreeMap<TopicName, u64>,
    /// Waiting timers that it has carried.
    pub timers: u64,
    /// Retries that it has carried.
    pub retries: u64,
    /// Dead letters that it has carried.
    pub dead_letters: u64,
    /// What it can't do now, by topic or group, each with its cause and fix.
    pub problems: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Tally {
    progress: Mutex<Progress>,
    /// For each topic, the sum of the offsets that the target has confirmed.
    confirmed: Mutex<BTreeMap<TopicName, u64>>,
}

impl Tally {
    pub fn snapshot(&self) -> Progress {
        self.progress.lock().clone()
    }

    pub fn counts(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    pub fn confirmed(&self, topic: &TopicName, offsets: u64) {
        let earlier = self.confirmed.lock().insert(topic.clone(), offsets).unwrap_or(offsets);
        if let Some(lag) = self.counts().lag.get_mut(topic) {
            *lag = (*lag + earlier).saturating_sub(offsets);
        }
    }

    /// Takes the sum of the offsets at which a topic's lanes end.
    pub fn seen(&self, topic: &TopicName, ends: u64) {
        let lag =
            ends.saturating_sub(self.confirmed.lock().get(topic).copied().unwrap_or_default());
        self.counts().lag.insert(topic.clone(), lag);
        if lag == 0 {
            self.note(topic.as_str(), &Ok(()));
        }
    }

    /// A problem stands until the same subject goes well.
    pub fn note(&self, subject: &str, outcome: &Result<()>) {
        let problems = &mut self.progress.lock().problems;
        match outcome {
            Ok(()) => problems.remove(subject),
            Err(error) => problems.insert(subject.into(), error.message().into()),
        };
    }
}
