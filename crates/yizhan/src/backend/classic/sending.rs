//! Sends. Those for one queue go in batches, one after another.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::{Duration, SystemTime},
};

use bytes::BytesMut;
use futures_util::future::join_all;
use tokio::time::Instant;
use yizhan_core::{
    Batch, Due, Envelope, Error, ErrorKind, Result, Timestamp,
    operation::{Manner, Sending, queue_of_key},
};
use yizhan_wire::remoting::{LEVELS, Outgoing, Packet, code};

use super::{Classic, Place, Route, only_sends};
use crate::backend::piecemeal::{self, Share, Work, persist, wait_for};

const BATCH_BYTES: usize = 512 << 10;
/// The ordinal of RocketMQ 5.0.0, which was the first to have timers.
const HAS_TIMERS: i32 = 413;
const PRODUCERS: &str = "yizhan";

/// A run of messages that has failed at this one.
pub(crate) type Halted = (usize, Error);

impl Route {
    /// The queue of an order key, or else the one that a number leads to.
    pub fn place_for(&self, key: Option<&str>, number: usize) -> Result<&Place> {
        let count = self.writable.len().clamp(1, u16::MAX.into());
        let place = self
            .writable
            .get(key.map_or(number % count, |key| queue_of_key(key, count as u16).into()));
        place.ok_or_else(|| {
            Error::new(
                ErrorKind::Denied,
                "no RocketMQ broker takes sends to the topic; check its perm",
            )
        })
    }
}

impl Classic {
    pub(super) fn send(self: Arc<Self>, sending: Sending, messages: Batch) -> Result<Work> {
        if matches!(sending.manner, Manner::Prepare(_)) {
            return Err(only_sends());
        }
        let (deadline, shares) = (self.deadline(), self.lanes.share_out(&sending, messages)?);
        Ok(Box::pin(async move {
            let sends = shares
                .into_iter()
                .map(|share| self.send_share(share, sending.manner == Manner::Ordered, deadline));
            piecemeal::conclude(&sending, join_all(sends).await)
        }))
    }

    /// With `stops`, a queue gets nothing more after a failure.
    async fn send_share(
        &self,
        Share { topic, lane: (earlier, entering), messages }: Share,
        stops: bool,
        deadline: Instant,
    ) -> Vec<(u32, Error)> {
        wait_for(earlier).await;
        let name = self.name(topic.as_str());
        let (route, mut failures) = (persist(deadline, || self.route(&name)).await, Vec::new());
        // Those with no key have no queue of their own, and all go to one.
        let mut runs = BTreeMap::<Option<Place>, (Vec<u32>, Vec<Envelope>)>::new();
        for (place, message) in messages {
            let queue = route.clone().and_then(|route| {
                piecemeal::check(&message, false)?;
                message.order_key().map(|key| route.place_for(Some(key), 0).cloned()).transpose()
            });
            match queue.map(|queue| runs.entry(queue).or_default()) {
                Ok(run) => _ = (run.0.push(place), run.1.push(message)),
                Err(refusal) => failures.push((place, refusal)),
            }
        }
        if stops && !failures.is_empty() {
            return failures;
        }
        let sends = Vec::from_iter(runs.into_iter().map(|(queue, (places, messages))| {
            let (lane, name) = (
                queue.as_ref().map(|queue| self.lanes.join(&topic, Some(&queue.to_string()))),
                &name,
            );
            async move {
                let ((earlier, _sending), mut failures, mut from) = (lane.unzip(), Vec::new(), 0);
                wait_for(earlier.flatten()).await;
                while let Err((at, error)) =
                    self.send_run(name, queue.as_ref(), &messages[from..], deadline).await
                {
                    let failed =
                        &places[from + at..][..batch_at(&messages[from + at..], self.is_ons).len()];
                    failures.extend(failed.iter().map(|place| (*place, error.clone())));
                    from = if stops { places.len() } else { from + at + failed.len() };
                }
                failures
            }
        }));
        drop(entering);
        failures.into_iter().chain(join_all(sends).await.into_iter().flatten()).collect()
    }

    /// Sends messages in order, to one queue or else to any.
    pub async fn send_run(
        &self,
        topic: &str,
        queue: Option<&Place>,
        messages: &[Envelope],
        deadline: Instant,
    ) -> Result<(), Halted> {
        let mut sent = 0;
        while sent < messages.len() {
            let batch = batch_at(&messages[sent..], self.is_ons);
            self.send_batch(topic, queue, batch, (0, &[]), deadline)
                .await
                .map_err(|error| (sent, error))?;
            sent += batch.len();
        }
        Ok(())
    }

    /// A single message can be one that has failed so often, and can get more properties.
    pub async fn send_batch(
        &self,
        topic: &str,
        queue: Option<&Place>,
        messages: &[Envelope],
        (failed, added): (u32, &[(&str, &str)]),
        deadline: Instant,
    ) -> Result<()> {
        let attempt = || async {
            if Instant::now() >= deadline {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "the sends before this one took all of its time",
                ));
            }
            let route = self.route(topic).await?;
            let present = Vec::from_iter(
                route.writable.iter().filter(|own| route.masters.contains_key(&own.broker)),
            );
            let any = || present.get(self.lanes.next_spread() % present.len().max(1)).copied();
            let queue = queue.or_else(any).map_or_else(|| route.place_for(None, 0), Ok)?;
            let address = route.master(&queue.broker)?;
            let (first, now) = (Outgoing(&messages[0]), Timestamp::from(SystemTime::now()));
            let born_ms = first.born_ms(now);
            // Outside a batch, a broker takes an empty body for none, and fails.
            let request = if messages.len() > 1
                || (messages[0].body().is_empty()
                    && added.is_empty()
                    && messages[0].due().is_none())
            {
                let mut body =
                    BytesMut::with_capacity(messages.iter().map(|own| own.size() + 128).sum());
                messages.iter().for_each(|message| Outgoing(message).put(born_ms, &mut body));
                Packet::request(code::SEND_BATCH, 0)
                    .with("i", "WAIT\u{1}true")
                    .with("m", true)
                    .with_body(body)
            } else {
                let timer = self.timer(messages[0].due(), now, (topic, queue), address).await?;
                let added = Vec::from_iter(
                    added
                        .iter()
                        .copied()
                        .chain(timer.as_ref().map(|(name, value)| (*name, value.as_str()))),
                );
                let request = Packet::request(code::SEND_SHORT, 0)
                    .with("i", first.properties(born_ms, &added));
                request.with("l", i32::MAX).with_body(messages[0].shared_body())
            };
            let request = request
                .with("a", self.name(PRODUCERS))
                .with("b", topic)
                .with("c", "TBW102")
                .with("d", 4);
            let request = request
                .with("e", queue.number)
                .with("f", 0)
                .with("g", born_ms)
                .with("h", first.flag())
                .with("j", failed);
            let late = Vec::from_iter(code::FLUSH_LATE..=code::REPLICA_LATE);
            self.ask(address, request, &late).await
        };
        let doubting = || async { attempt().await.inspect_err(|_| self.doubt_route(topic)) };
        match persist(deadline, doubting).await?.code {
            code::OK => Ok(()),
            // Another try would only store another copy.
            late => Err(Error::outcome_unknown(format_args!(
                "RocketMQ says {late}: it has the message, but not yet on disk or on a replica"
            ))),
        }
    }

    /// The property that delays a message. A broker that does not know one would deliver at once.
    async fn timer(
        &self,
        due: Option<Due>,
        now: Timestamp,
        (topic, queue): (&str, &Place),
        address: &str,
    ) -> Result<Option<(&'static str, String)>> {
        let Some(due) = due else { return Ok(None) };
        let time = due.resolve(now)?;
        let ms = time.as_micros().div_ceil(1000).to_string();
        if time <= now {
            return Ok(None);
        } else if self.is_ons {
            return Ok(Some(("__STARTDELIVERTIME", ms)));
        }
        let version = || self.peer(address).version.load(Ordering::Relaxed);
        if version() == 0 {
            self.ask(
                address,
                Packet::request(code::MAX_OFFSET, 0)
                    .with("topic", topic)
                    .with("queueId", queue.number),
                &[],
            )
            .await?;
        }
        if version() >= HAS_TIMERS {
            return Ok(Some(("TIMER_DELIVER_MS", ms)));
        }
        let level =
            LEVELS.iter().position(|seconds| due == Due::After(Duration::from_secs(*seconds)));
        level.map(|level| Some(("DELAY", (level + 1).to_string()))).ok_or_else(|| {
            let message = "RocketMQ 4 has no timers, only the delays 1, 5, 10 and 30 s, 1 to 10, 20 and 30 min, and 1 \
                           and 2 h; choose one of those";
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

/// The first messages that can go together. One with a delay goes alone, as all do to Aliyun.
fn batch_at(messages: &[Envelope], is_ons: bool) -> &[Envelope] {
    let mut bytes = 0;
    let fitting = messages.iter().take_while(|message| {
        bytes += message.size();
        !is_ons && bytes <= BATCH_BYTES && message.due().is_none()
    });
    &messages[..fitting.count().max(1)]
}
