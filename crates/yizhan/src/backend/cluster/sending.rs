//! Sends, and cancelling a delayed message.
//!
//! Each message is a request of its own. Up to RocketMQ 5.3.3, a batch that goes through a proxy is
//! stored with its first message's id, tag and properties on all the others, and no answer tells
//! which release a broker is.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

use futures_util::{FutureExt, StreamExt, stream};
use prost::Message;
use siphasher::sip::SipHasher24;
use tokio::{sync::oneshot, time::Instant};
use yizhan_core::{
    Batch, Envelope, Error, ErrorKind, MessageId, Result, Timestamp, TopicName,
    operation::{Manner, Reply, Sending},
};
use yizhan_wire::grpc::{Parcel, RecallMessage, Recalled, SendMessage, Sent};

use super::{Cluster, Work, content, done, only, proxy::Caller, routes::Route};
use crate::{Capability, capability::unsupported};

/// The messages of one call that are under way together.
const AT_ONCE: usize = 256;
const TIMERS_REMEMBERED: usize = 100_000;

/// It completes when the one before has ended, whether well or badly.
type Turn = oneshot::Receiver<()>;

/// Keeps the order of sends: each waits for the one before it in its lane.
#[derive(Default)]
pub(super) struct Lanes {
    /// Calls take turns to enter their messages, since that can wait for a route.
    last_call: Option<Turn>,
    /// By topic and order key.
    last: HashMap<(TopicName, String), Turn>,
    sweep_at: usize,
    /// Spreads the messages that have no lane.
    entered: usize,
}

/// What it takes to cancel the delayed messages that this client has sent. No one else can find them.
#[derive(Default)]
pub(super) struct Timers {
    by_id: HashMap<MessageId, (TopicName, Caller, String)>,
    by_time: BTreeSet<(Timestamp, MessageId)>,
}

/// A message that has its place in its lane.
struct Entered {
    id: MessageId,
    topic: TopicName,
    parcel: Parcel,
    caller: Caller,
    lane: Option<(Option<Turn>, oneshot::Sender<()>)>,
}

impl Cluster {
    pub(super) fn send(self: Arc<Self>, sending: Sending, messages: Batch) -> Result<Work> {
        if sending.manner == Manner::Atomic && messages.iter().nth(1).is_some() {
            return Err(Capability::AtomicBatches.refusal());
        }
        let (deadline, (entering, turn)) = (self.deadline(), oneshot::channel());
        let earlier = self.lanes.lock().last_call.replace(turn);
        Ok(Box::pin(async move {
            wait_for(earlier).await;
            let entered = self.enter_all(&sending, messages, deadline).await;
            drop(entering);
            let stops = sending.manner == Manner::Ordered;
            let refusal = entered.iter().find_map(|one| one.as_ref().err()).filter(|_| stops);
            if let Some(refusal) = refusal {
                return Err(refusal.clone());
            }
            let has_failed = stops.then(|| AtomicBool::new(false));
            let sends = (0..).zip(entered).map(|(place, one)| {
                let (cluster, has_failed) = (&self, has_failed.as_ref());
                async move {
                    (place, async { cluster.send_one(one?, has_failed, deadline).await }.await)
                }
                .boxed()
            });
            let outcomes: Vec<(u32, _)> =
                stream::iter(Vec::from_iter(sends)).buffer_unordered(AT_ONCE).collect().await;
            let mut failures = Vec::from_iter(
                outcomes.into_iter().filter_map(|(place, own)| Some((place, Err(own.err()?)))),
            );
            match failures.first() {
                None => done(),
                // The first to fail is the cause of the others.
                Some((_, Err(error))) if stops => Err(error.clone()),
                Some(_) => {
                    failures.sort_by_key(|(place, _)| *place);
                    only(Reply::NotStored(failures))
                }
            }
        }))
    }

    async fn enter_all(
        self: &Arc<Self>,
        sending: &Sending,
        messages: Batch,
        deadline: Instant,
    ) -> Vec<Result<Entered>> {
        let (mut messages, mut entered) = (messages.into_envelopes(), Vec::new());
        for (topic, count) in sending.topics() {
            let route = self.route(topic, deadline).await;
            let enter = |message| {
                self.enter(&message, topic, route.as_ref().map_err(Error::clone)?, sending)
            };
            entered.extend(messages.by_ref().take(count).map(enter));
        }
        entered
    }

    fn enter(
        &self,
        message: &Envelope,
        topic: &TopicName,
        route: &Route,
        sending: &Sending,
    ) -> Result<Entered> {
        let half =
            if let Manner::Prepare(check_back) = &sending.manner { Some(check_back) } else { None };
        let parcel = content::outgoing(message, route, &sending.sender, half)?;
        let mut lanes = self.lanes.lock();
        lanes.entered += 1;
        let Some(queues) = std::num::NonZero::new(route.writable.len()) else {
            let message = format!(
                "no broker of the RocketMQ cluster takes sends to {}; check them",
                route.topic.name
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let queue =
            message.order_key().map_or(lanes.entered % queues, |key| queue_of(key, queues.get()));
        let caller =
            Caller { proxy: route.writable[queue].clone(), client: self.caller.client.clone() };
        let key = if route.is_one_line() { Some("") } else { message.order_key() };
        let lane = key.map(|key| lanes.join(topic, key));
        Ok(Entered { id: message.id(), topic: topic.clone(), parcel, caller, lane })
    }

    /// With `has_failed`, it is not sent after another of its call has failed.
    async fn send_one(
        &self,
        entered: Entered,
        has_failed: Option<&AtomicBool>,
        deadline: Instant,
    ) -> Result<()> {
        let Entered { id, topic, parcel, caller, lane } = entered;
        let (earlier, _sending) = lane.unzip();
        wait_for(earlier.flatten()).await;
        if has_failed.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::new(ErrorKind::Unavailable, "an earlier message failed"));
        }
        let head = parcel.head.as_ref();
        let (due, is_half) = (
            head.and_then(|own| own.due.clone()),
            head.is_some_and(|own| own.first_check.is_some()),
        );
        let request = SendMessage { messages: vec![parcel.encode_to_vec().into()] };
        drop(parcel);
        let sent = caller.insist::<Sent>("SendMessage", request, deadline).await;
        let sent = sent.inspect_err(|_| {
            has_failed.into_iter().for_each(|flag| flag.store(true, Ordering::Relaxed))
        })?;
        let entry = sent.entries.into_iter().next().unwrap_or_default();
        if is_half {
            self.halves.lock().note(id, caller, entry.transaction);
        } else if let Some(due) = due.filter(|_| !entry.recall_handle.is_empty()) {
            self.timers.lock().note(id, due.moment(), (topic, caller, entry.recall_handle));
        }
        Ok(())
    }

    pub(super) async fn cancel(
        self: Arc<Self>,
        topic: TopicName,
        id: MessageId,
    ) -> Result<(Reply, Batch)> {
        let Some((_, caller, handle)) =
            self.timers.lock().find(id).filter(|(own, ..)| *own == topic)
        else {
            return Err(unsupported(format_args!(
                "cancels a delayed message only before it is due and only for the client that sent it, and this \
                 one has no such {id}; have the handler check that it is still wanted"
            )));
        };
        let request = RecallMessage { topic: Some(self.access.resource(topic.as_str())), handle };
        // A broker whose recallMessageEnable is off answers as if it had failed, so once is enough.
        caller.call::<Recalled>("RecallMessage", request, self.deadline()).await?;
        self.timers.lock().by_id.remove(&id);
        only(Reply::Changed(1))
    }
}

impl Lanes {
    /// Gives the turn to wait for, and what to drop to pass it on.
    fn join(&mut self, topic: &TopicName, key: &str) -> (Option<Turn>, oneshot::Sender<()>) {
        if self.last.len() >= self.sweep_at {
            self.last.retain(|_, turn| turn.try_recv() == Err(oneshot::error::TryRecvError::Empty));
            self.sweep_at = 2 * self.last.len() + 1024;
        }
        let (sending, turn) = oneshot::channel();
        (self.last.insert((topic.clone(), key.to_owned()), turn), sending)
    }
}

impl Timers {
    fn note(&mut self, id: MessageId, due: Timestamp, handle: (TopicName, Caller, String)) {
        self.by_id.insert(id, handle);
        self.by_time.insert((due, id));
        self.forget_old();
    }

    fn find(&mut self, id: MessageId) -> Option<(TopicName, Caller, String)> {
        self.forget_old();
        self.by_id.get(&id).cloned()
    }

    fn forget_old(&mut self) {
        let now = Timestamp::from(SystemTime::now());
        while let Some(&(due, id)) = self.by_time.first()
            && (due <= now || self.by_time.len() > TIMERS_REMEMBERED)
        {
            self.by_time.pop_first();
            self.by_id.remove(&id);
        }
    }
}

async fn wait_for(turn: Option<Turn>) {
    if let Some(turn) = turn {
        let _ = turn.await;
    }
}

/// As RocketMQ's Java client chooses, so that both send a key through the same broker's proxy.
fn queue_of(key: &str, queues: usize) -> usize {
    let hash = SipHasher24::new_with_keys(0x0706_0504_0302_0100, 0x0F0E_0D0C_0B0A_0908)
        .hash(key.as_bytes());
    (hash as i64).rem_euclid(queues as i64) as usize
}
