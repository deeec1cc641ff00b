//! Fetching. A receive asks one broker for one topic, so a member that wants anything keeps one under
//! way at each, and several where there is a backlog.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use yizhan_core::Error;

use super::sources::{Catch, Place, Source, Survey};

const MOST_MESSAGES: usize = 32;
const MOST_CALLS: usize = 8;
/// No more is fetched from a broker while this many of its leases are being ended.
const MOST_ENDING: usize = 1024;
/// How long a broker with a backlog is given to fill a poll.
const LINGER: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Taps(BTreeMap<Place, Tap>);

#[derive(Default)]
struct Tap {
    /// There is none once the routes have left it out.
    source: Option<Arc<Source>>,
    /// The receives under way, and the most that they can bring.
    calls: usize,
    coming: usize,
    ending: usize,
    /// If its latest answer was full: until when the next is worth waiting for.
    backlog: Option<Instant>,
    /// If that was a fault: when to try again.
    trouble: Option<(Instant, Error)>,
}

impl Taps {
    pub fn follow(&mut self, survey: Option<&Survey>) {
        self.0.values_mut().for_each(|tap| tap.source = None);
        for source in survey.iter().flat_map(|survey| &survey.sources) {
            self.0.entry(source.place.clone()).or_default().source = Some(source.clone());
        }
    }

    /// Gives the receives to start, each with the most that it may bring.
    pub fn open(&mut self, wanted: usize, now: Instant) -> Vec<(Arc<Source>, usize)> {
        let with_backlog = self.0.values().filter(|tap| tap.backlog.is_some());
        let (mut coming, mut receives) =
            (with_backlog.map(|tap| tap.coming).sum::<usize>(), Vec::new());
        for calls in 0..MOST_CALLS {
            for tap in
                self.0.values_mut().filter(|tap| tap.calls == calls && tap.ending < MOST_ENDING)
            {
                let max = match calls {
                    _ if tap.trouble.as_ref().is_some_and(|(retry, _)| now < *retry) => 0,
                    0 => wanted,
                    _ => tap.backlog.map_or(0, |_| wanted.saturating_sub(coming)),
                };
                let (Some(source), max @ 1..) = (&tap.source, max.min(MOST_MESSAGES)) else {
                    continue;
                };
                (tap.calls, tap.coming) = (calls + 1, tap.coming + max);
                coming += tap.backlog.map_or(0, |_| max);
                tap.backlog = tap.backlog.map(|_| now + LINGER);
                receives.push((source.clone(), max));
            }
        }
        receives
    }

    pub fn close(&mut self, Catch { place, max, count, .. }: &Catch, now: Instant) {
        let Some(tap) = self.0.get_mut(place) else { return };
        (tap.calls, tap.coming) = (tap.calls - 1, tap.coming - max);
        tap.backlog = (*count == Ok(*max)).then_some(now + LINGER);
        tap.trouble = count.clone().err().map(|error| (now + PAUSE_AFTER_ERROR, error));
    }

    /// Counts leases that are being ended, or with a negative number, that have been.
    pub fn note_ending(&mut self, place: &Place, count: isize) {
        self.0
            .get_mut(place)
            .into_iter()
            .for_each(|tap| tap.ending = tap.ending.saturating_add_signed(count));
    }

    /// Until when a poll that can't be filled is worth keeping.
    pub fn lingering(&self) -> Option<Instant> {
        self.0.values().filter(|tap| tap.calls > 0).filter_map(|tap| tap.backlog).max()
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.0
            .values()
            .filter_map(|tap| Some(tap.trouble.as_ref()?.0))
            .filter(|retry| *retry > now)
            .min()
    }

    pub fn troubles(&self) -> impl Iterator<Item = String> {
        self.0.values().filter_map(|tap| {
            Some(format!(
                "can't fetch {}: {}",
                tap.source.as_ref()?,
                tap.trouble.as_ref()?.1.message()
            ))
        })
    }
}
