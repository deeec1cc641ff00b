//! What the backends for RocketMQ share. They carry out each call by requests of their own, which
//! they try again by themselves.

use std::{
    collections::{BTreeMap, HashMap},
    sync::atomic::{AtomicUsize, Ordering},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{self, Instant},
};
use yizhan_core::{
    Batch, Envelope, Error, Result, TopicName,
    operation::{Answer, Call, Manner, Reply, Sending},
};
use yizhan_wire::rocketmq::check_carried;

use super::Channel;
use crate::Capability;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// What comes of one call.
pub(super) type Work = BoxFuture<'static, Result<(Reply, Batch)>>;

/// A channel that never ends. What must keep the order of the calls happens in `start`, and the rest
/// in the work that it gives.
pub(super) struct Piecemeal<S> {
    start: S,
    work: FuturesUnordered<BoxFuture<'static, Answer>>,
}

impl<S: FnMut(&Call) -> Result<Work> + Send + 'static> Piecemeal<S> {
    pub fn channel(start: S) -> Box<dyn Channel> {
        Box::new(Self { start, work: FuturesUnordered::new() })
    }
}

impl<S: FnMut(&Call) -> Result<Work> + Send> Channel for Piecemeal<S> {
    fn put(&mut self, call: &Call) -> Result<()> {
        let (number, work) = (call.number, (self.start)(call)?);
        self.work.push(Box::pin(work.map(move |outcome| match outcome {
            Ok((reply, messages)) => Answer { number, result: Ok(reply), messages },
            Err(error) => Answer { number, result: Err(error), messages: Batch::default() },
        })));
        Ok(())
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer>> {
        match self.work.poll_next_unpin(cx) {
            Poll::Ready(Some(answer)) => Poll::Ready(Ok(answer)),
            // The link polls again after it has put a call.
            _ => Poll::Pending,
        }
    }
}

pub(super) fn done() -> Result<(Reply, Batch)> {
    only(Reply::Done)
}

pub(super) fn only(reply: Reply) -> Result<(Reply, Batch)> {
    Ok((reply, Batch::default()))
}

/// Refuses a message that RocketMQ would change, or whose promise it would not keep.
pub(super) fn check(message: &Envelope, is_half: bool) -> Result<()> {
    let kinds = [message.order_key().is_some(), message.due().is_some(), is_half];
    if kinds.into_iter().filter(|is| *is).count() > 1 {
        return Err(Capability::CombinedKinds.refusal());
    }
    // A relay uses the id as the key, and the inbox stands in for that.
    if message.dedup_key().is_some_and(|key| key != message.id().as_str()) {
        return Err(Capability::Deduplication.refusal());
    }
    check_carried(message)
}

/// How long a call is tried for. It ends before the link's time-out, and so can give its cause.
pub(super) fn patience(timeout: Duration) -> Duration {
    timeout - timeout / 8
}

/// How one try fails.
pub(super) trait Setback {
    /// Whether another could go better.
    fn is_passing(&self) -> bool;

    /// The same, as the end of tries of which an earlier one may have taken effect.
    fn after(self, earlier: Self) -> Self;
}

/// Tries something until it succeeds, is refused or runs out of time.
pub(super) async fn persist<T, E: Setback, F>(
    deadline: Instant,
    mut attempt: impl FnMut() -> F,
) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let (mut pause, mut earlier) = (FIRST_PAUSE, None);
    loop {
        let setback = match attempt().await {
            Ok(done) => return Ok(done),
            Err(setback) => earlier.into_iter().fold(setback, E::after),
        };
        // The next try needs time too, or its silence would hide this cause.
        if !setback.is_passing() || Instant::now() + pause * 2 >= deadline {
            return Err(setback);
        }
        time::sleep(pause).await;
        (pause, earlier) = ((pause * 2).min(LONGEST_PAUSE), Some(setback));
    }
}

/// It completes when the one before has ended, whether well or badly.
type Turn = oneshot::Receiver<()>;

/// The turn to wait for, and what to drop to pass it on.
pub(super) type Lane = (Option<Turn>, oneshot::Sender<()>);

/// Keeps the order of sends: each waits for the one before it in its lane.
#[derive(Default)]
pub(super) struct Lanes {
    last: Mutex<Turns>,
    spread: AtomicUsize,
}

#[derive(Default)]
struct Turns {
    by_lane: HashMap<(TopicName, Option<String>), Turn>,
    sweep_at: usize,
}

/// A call's messages for one topic, each with its place in the call.
pub(super) struct Share {
    pub topic: TopicName,
    /// Shares take turns to put their messages in lanes, since that can wait for a route.
    pub lane: Lane,
    pub messages: Vec<(u32, Envelope)>,
}

impl Lanes {
    pub fn share_out(&self, sending: &Sending, messages: Batch) -> Result<Vec<Share>> {
        if sending.manner == Manner::Atomic && messages.iter().nth(1).is_some() {
            return Err(Capability::AtomicBatches.refusal());
        }
        let (mut messages, mut shares) = ((0..).zip(messages.into_envelopes()), BTreeMap::new());
        for (topic, count) in sending.topics() {
            let empty = || Share {
                topic: topic.clone(),
                lane: self.join(topic, None),
                messages: Vec::new(),
            };
            shares
                .entry(topic)
                .or_insert_with(empty)
                .messages
                .extend(messages.by_ref().take(count));
        }
        Ok(shares.into_values().collect())
    }

    /// The lane with no name is that of a topic's shares.
    pub fn join(&self, topic: &TopicName, name: Option<&str>) -> Lane {
        let Turns { by_lane, sweep_at } = &mut *self.last.lock();
        if by_lane.len() >= *sweep_at {
            by_lane.retain(|_, turn| turn.try_recv() == Err(oneshot::error::TryRecvError::Empty));
            *sweep_at = 2 * by_lane.len() + 1024;
        }
        let (sending, turn) = oneshot::channel();
        (by_lane.insert((topic.clone(), name.map(str::to_owned)), turn), sending)
    }

    /// A number that rises, to spread the messages that have no lane.
    pub fn next_spread(&self) -> usize {
        self.spread.fetch_add(1, Ordering::Relaxed)
    }
}

pub(super) async fn wait_for(turn: Option<Turn>) {
    if let Some(turn) = turn {
        let _ = turn.await;
    }
}

/// A send's answer, from the failures of each share in the order that they happened.
pub(super) fn conclude(
    sending: &Sending,
    failures: Vec<Vec<(u32, Error)>>,
) -> Result<(Reply, Batch)> {
    let mut failures = Vec::from_iter(failures.into_iter().flatten());
    match failures.first() {
        None => done(),
        // The first is the cause of the others.
        Some((_, error)) if sending.manner == Manner::Ordered => Err(error.clone()),
        Some(_) => {
            failures.sort_by_key(|(place, _)| *place);
            only(Reply::NotStored(
                failures.into_iter().map(|(place, error)| (place, Err(error))).collect(),
            ))
        }
    }
}
