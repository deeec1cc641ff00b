//! Copying one topic. It reads a page while the last is being written, and after any failure it
//! starts again from what the target has confirmed.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream::FuturesOrdered};
use tokio::{
    sync::mpsc,
    time::{self, Instant},
};
use yizhan_core::{Error, ErrorKind, Result, TopicName};

use super::{
    Bridge, Until, is_blameless,
    loading::{Leg, Loader, unfit},
    log::{Item, Lane, Log},
    tracks::{Track, reached},
};

const PAGE: u32 = 1000;
/// Only Yizhan can take a load before it has confirmed the last.
const LOADS_AT_ONCE: usize = 3;
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// How often the source is told how far Yizhan has confirmed. For another target it is after each
/// load, since a crash repeats all that is not settled.
const SETTLING_PERIOD: Duration = Duration::from_millis(500);
/// How often RocketMQ is asked for new queues.
const LANES_PERIOD: Duration = Duration::from_secs(30);

impl Bridge {
    pub(super) async fn pump(&self, topic: &TopicName, until: Until) -> Result<()> {
        if let Some(platform) = &self.source.platform {
            return self.pump_from_ezviz(&mut *platform.lock().await, topic, until).await;
        }
        let Some(source) = &self.source.log else { return self.pump_by_leases(topic, until).await };
        let mut careful = 0;
        loop {
            let tracks = self.begin(source, topic).await?;
            self.tally.confirmed(topic, reached(&tracks).iter().sum());
            let (pages, arrived) = mpsc::channel(1);
            let reading = self.read(source, topic, tracks.clone(), until, pages);
            let (read, written) =
                tokio::join!(reading, self.write(source, topic, tracks, arrived, careful));
            match written {
                Ok(()) if until == Until::CaughtUp || read.is_err() => return read,
                Ok(()) => careful = 0,
                // One message at a time finds the one that is refused, and carries all before it.
                Err((count @ 2.., refusal)) if !is_blameless(&refusal) => {
                    careful = count * LOADS_AT_ONCE as u64
                }
                Err((_, error)) => return Err(error),
            }
        }
    }

    /// It ends when it has caught up if it is to, when the lanes have changed, or when nobody writes.
    async fn read(
        &self,
        source: &Log,
        topic: &TopicName,
        mut tracks: Vec<Track>,
        until: Until,
        pages: mpsc::Sender<Vec<Item>>,
    ) -> Result<()> {
        let goals = Vec::from_iter(tracks.iter().map(|track| track.lane.end));
        let (mut rest, mut next_look) = (SHORTEST_REST, Instant::now() + LANES_PERIOD);
        while !pages.is_closed() {
            self.tally.seen(topic, tracks.iter().map(|track| track.lane.end).sum());
            if until == Until::CaughtUp
                && tracks.iter().zip(&goals).all(|(track, goal)| track.mark.done.end >= *goal)
            {
                break;
            } else if until == Until::Stopped && Instant::now() >= next_look {
                if source.lanes(topic).await.is_ok_and(|lanes| lanes.len() != tracks.len()) {
                    break;
                }
                next_look = Instant::now() + LANES_PERIOD;
            }
            let cursors = Vec::from_iter(
                tracks.iter().map(|track| (track.lane.name.as_str(), track.mark.done.end)),
            );
            let page = source.read(topic, &cursors, PAGE, true).await?;
            page.items.iter().for_each(|item| tracks[item.lane].mark.done.end = item.offset + 1);
            let mut outcome = Ok(());
            for (track, now) in tracks.iter_mut().zip(page.lanes) {
                match now {
                    Ok(now) if now.end < track.mark.done.end => {
                        return Err(Error::new(ErrorKind::Unavailable, "a queue has shrunk"));
                    }
                    Ok(now) => self.follow_lane(topic, track, now),
                    Err(error) => {
                        outcome = Err(error.about(format_args!("queue {}", track.lane.name)))
                    }
                }
            }
            // The other lanes go on while a broker is away.
            self.tally.note(&format!("reading {topic}"), &outcome);
            if page.items.is_empty() {
                outcome
                    .or_else(|error| if until == Until::Stopped { Ok(()) } else { Err(error) })?;
                time::sleep(rest).await;
                rest = (rest * 2).min(LONGEST_REST);
            } else {
                (rest, _) = (SHORTEST_REST, pages.send(page.items).await);
            }
        }
        Ok(())
    }

    fn follow_lane(&self, topic: &TopicName, track: &mut Track, now: Lane) {
        let (from, to) = (track.mark.done.end, now.first);
        if from < to {
            let message = format!(
                "the source has dropped its offsets {from} to {to} before they were carried"
            );
            self.tally.note(
                &format!("queue {} of {topic}", now.name),
                &Err(Error::new(ErrorKind::NotFound, message)),
            );
            track.mark.done.end = to;
        }
        track.lane = now;
    }

    /// The first `careful` messages go one at a time. An error comes with the size of its load.
    async fn write(
        &self,
        source: &Log,
        topic: &TopicName,
        tracks: Vec<Track>,
        mut pages: mpsc::Receiver<Vec<Item>>,
        mut careful: u64,
    ) -> Result<(), (u64, Error)> {
        let at_once =
            if self.target.yizhan().is_some() && careful == 0 { LOADS_AT_ONCE } else { 1 };
        let (mut loader, mut writes) = (Loader::new(self, topic, tracks), FuturesOrdered::new());
        let (mut unsettled, mut next_settling, mut is_open) = (Vec::new(), Instant::now(), true);
        let outcome = loop {
            while writes.len() < at_once
                && let Some((load, leg)) = loader.next(if careful > 0 { 1 } else { u64::MAX })
            {
                careful = careful.saturating_sub(leg.count);
                writes.push_back(self.target.write(topic, load).map(|written| (written, leg)));
            }
            if writes.is_empty() && (!is_open || loader.refusal.is_some()) {
                break loader.refusal.take().map_or(Ok(()), |error| Err((1, error)));
            }
            tokio::select! {
                biased;
                Some((written, Leg { count, reached, first })) = writes.next() => {
                    match written {
                        Err(error) if count == 1 && !is_blameless(&error) => {
                            break Err((1, unfit(&first, &error)));
                        }
                        Err(error) => break Err((count, error)),
                        Ok(()) => self.tally.counts().carried += count,
                    }
                    self.tally.confirmed(topic, reached.iter().sum());
                    self.tally.note(topic.as_str(), &Ok(()));
                    unsettled = reached;
                }
                () = time::sleep_until(next_settling), if !unsettled.is_empty() => {
                    let settled = self.settle(source, topic, &loader.tracks, &unsettled).await;
                    unsettled.retain(|_| settled.is_err());
                    let is_urgent = settled.is_ok() && self.target.yizhan().is_none();
                    let period = if is_urgent { Duration::ZERO } else { SETTLING_PERIOD };
                    next_settling = Instant::now() + period;
                }
                page = pages.recv(), if is_open && loader.items.is_empty() => match page {
                    Some(page) => loader.items = page.into(),
                    None => is_open = false,
                },
            }
        };
        drop(pages);
        let settled = self.settle(source, topic, &loader.tracks, &unsettled).await;
        outcome.and(settled.map_err(|error| (0, error)))
    }
}
