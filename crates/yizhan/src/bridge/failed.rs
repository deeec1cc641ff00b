//! Carrying a group's retries and dead letters. Each becomes a new message that only that group gets.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use yizhan_core::{
    BatchBuilder, Error, ErrorKind, GroupName, Result, Sequence, Timestamp, TopicName,
    operation::{BookmarkMove, GroupPlace},
};

use super::{
    Bridge, Until, bookmark,
    classic::RocketMq,
    is_blameless,
    loading::unfit,
    log::{Failed, Log},
    native::Yizhan,
    origin::{self, Kind, Origin},
};

/// A group's retries are its own to handle, until it has been away from the source for this long.
/// A classic consumer commits every 5 s.
const ABSENCE: Duration = Duration::from_secs(15);

/// What is remembered from one pass to the next.
#[derive(Default)]
pub(super) struct Memory {
    /// When each group last had a consumer of each topic on the source.
    last_seen: Mutex<BTreeMap<(GroupName, TopicName), Instant>>,
}

/// A pass over what failed on Yizhan in a span of microseconds. All before that span is carried.
/// Its bookmark is the start alone, or with the end and the last sequence if it broke off.
struct Pass {
    times: Range<u64>,
    after: Option<Sequence>,
}

impl Pass {
    fn from_bookmark(text: Option<&str>, now: Timestamp) -> Self {
        let numbers = text.unwrap_or_default().split(' ').filter_map(|number| number.parse().ok());
        match Vec::from_iter(numbers)[..] {
            [start, end, last] => Self { times: start..end, after: Some(Sequence(last)) },
            [start] => Self { times: start..now.as_micros().max(start), after: None },
            _ => Self { times: 0..now.as_micros(), after: None },
        }
    }
}

impl Bridge {
    pub(super) async fn carry_failed_of_yizhan(
        &self,
        logs @ (source, _): (&Yizhan, &Log),
        of @ (group, topic): (&GroupName, &TopicName),
        until: Until,
    ) -> Result<()> {
        let Some(place) = source.place(group, topic).await? else { return Ok(()) };
        let is_away = self.absence(of, place.is_live) > ABSENCE || until == Until::CaughtUp;
        let dead = self.carry_kind(logs, of, Kind::Dead, place.at).await;
        // RocketMQ has no place for the retries of a consumer that acks, so those stay in their queues.
        if is_away && (self.target.yizhan().is_some() || place.is_read_by_offset) {
            self.carry_kind(logs, of, Kind::Retry, place.at).await?;
        } else if is_away {
            self.check_retries_are_queued(source, of, &place).await?;
        }
        if place.is_stranded {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "it holds an order key in {topic} with messages that are too old to be read in order; \
                     redrive or drop its dead letters on the source first"
                ),
            ));
        }
        dead
    }

    fn absence(&self, (group, topic): (&GroupName, &TopicName), is_live: bool) -> Duration {
        let (mut all, now) = (self.memory.last_seen.lock(), Instant::now());
        let seen = all.entry((group.clone(), topic.clone())).or_insert(now);
        *seen = if is_live { now } else { *seen };
        now - *seen
    }

    async fn carry_kind(
        &self,
        (source, target): (&Yizhan, &Log),
        of @ (group, topic): (&GroupName, &TopicName),
        kind: Kind,
        now: Timestamp,
    ) -> Result<()> {
        let prefix = bookmark::prefix(false, &self.target.identity);
        let name = bookmark::name(&prefix, &format!("{}:{group}", kind.letter()), &self.name);
        let mut kept = source.bookmarks(topic).await?.remove(&name);
        loop {
            let Pass { times, mut after } = Pass::from_bookmark(kept.as_deref(), now);
            let (is_resumed, mut last, mut outcome) = (after.is_some(), None, Ok(()));
            'pages: loop {
                for (sequence, failed) in source.failed(of, &mut after, now).await? {
                    if failed.at.0 == kind && times.contains(&failed.at.1) {
                        outcome = self.carry_failed(target, group, &failed).await;
                        if outcome.is_err() {
                            break 'pages;
                        }
                        last = Some(sequence);
                    }
                }
                if after.is_none() {
                    break;
                }
            }
            let to = match (&outcome, last) {
                (Err(_), Some(last)) => format!("{} {} {last}", times.start, times.end),
                (Ok(()), _) if is_resumed || last.is_some() => times.end.to_string(),
                _ => return outcome,
            };
            let moved = BookmarkMove { name: name.clone(), from: kept.replace(to.clone()), to };
            source.move_bookmarks(topic, vec![moved]).await?;
            if outcome.is_err() || !is_resumed {
                return outcome;
            }
        }
    }

    /// One that is older than its queue, or that a bridge has brought as a retry, is not pumped.
    async fn check_retries_are_queued(
        &self,
        source: &Yizhan,
        of @ (_, topic): (&GroupName, &TopicName),
        place: &GroupPlace,
    ) -> Result<()> {
        let mut after = None;
        loop {
            for (sequence, failed) in source.failed(of, &mut after, place.at).await? {
                let origin = failed.message.as_ref().ok().and_then(Origin::of);
                let origin = origin.filter(|own| own.kind != Kind::Queued);
                let is_there = origin.as_ref().is_some_and(|own| {
                    own.kind == Kind::Retry && own.is_from(&self.target.identity)
                });
                if failed.at.0 == Kind::Retry
                    && !is_there
                    && (origin.is_some() || sequence < place.floor)
                {
                    let message = format!(
                        "it has retries in {topic} that RocketMQ has no place for; let it finish those on the source"
                    );
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
            }
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// The bridge's own group has its offset in each topic of retries and dead letters.
    pub(super) async fn carry_failed_of_rocketmq(
        &self,
        (source, target): (&RocketMq, &Log),
        group: &GroupName,
        until: Until,
    ) -> Result<()> {
        let (own, mut outcome) = (source.classic.name(self.name.as_str()), Ok(()));
        for topic @ (name, kind, _) in &source.failure_topics(group, &self.options.topics) {
            let is_due = |(stored_at, _): &(Timestamp, Failed)| {
                *kind == Kind::Dead
                    || until == Until::CaughtUp
                    || Timestamp::from(SystemTime::now()).since(*stored_at) > ABSENCE
            };
            let carrying = async {
                for mut lane in source.unread(name, &[group, &self.name]).await? {
                    while lane.first < lane.end {
                        let (start, mut carried) = (lane.first, Ok(()));
                        let page = source.failed(group, topic, (&lane.name, start)).await?;
                        for (_, failed) in page.into_iter().take_while(is_due) {
                            carried = self.carry_failed(target, group, &failed).await;
                            if carried.is_err() {
                                break;
                            }
                            lane.first = failed.at.1 + 1;
                        }
                        if lane.first > start {
                            source.commit(&own, name, (&lane.name, lane.first)).await?;
                        }
                        carried?;
                        if lane.first == start {
                            break;
                        }
                    }
                }
                Ok(())
            };
            outcome = outcome.and(carrying.await);
        }
        outcome
    }

    async fn carry_failed(&self, target: &Log, group: &GroupName, failed: &Failed) -> Result<()> {
        let (kind, offset, lane) = &failed.at;
        let place = format!("{group}/{}/{lane}/{offset}", kind.letter());
        if self.options.skips.contains(&place) {
            return Ok(());
        }
        let carrying = async {
            let (message, mut note) =
                (failed.message.as_ref().map_err(Error::clone)?, String::new());
            let earlier = Origin::of(message);
            // The target still has the one that this is a copy of.
            if earlier
                .as_ref()
                .is_some_and(|own| own.kind == *kind && own.is_from(&self.target.identity))
            {
                return Ok(());
            }
            origin::write(&mut note, (*kind, *offset, lane), &self.source.identity, earlier);
            let key = self.target.yizhan().map(|_| format!("{group} {} {note}", message.id()));
            let mut batch = BatchBuilder::default();
            origin::push_copy(&mut batch, message, &note, key.as_deref())?;
            target.adopt(group, failed, batch.finish()).await?;
            let counts = &mut *self.tally.counts();
            *if *kind == Kind::Dead { &mut counts.dead_letters } else { &mut counts.retries } += 1;
            Ok(())
        };
        carrying
            .await
            .map_err(|error| if is_blameless(&error) { error } else { unfit(&place, &error) })
    }
}
