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

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use siphasher::sip::SipHasher24;
use tokio::time::Instant;
use yizhan_core::{
    Batch, Envelope, Error, ErrorKind, MessageId, Result, Timestamp, TopicName,
    operation::{Manner, Reply, Sending},
};
use yizhan_wire::grpc::{Parcel, RecallMessage, Recalled, SendOne, Sent};

use super::{Cluster, Work, content, only, proxy::Caller, routes::Route};
use crate::backend::piecemeal::{self, Lane, Share, persist, wait_for};
use crate::capability::unsupported;

/// The messages of one call that are under way together.
const AT_ONCE: usize = 256;
const TIMERS_REMEMBERED: usize = 100_000;

/// What it takes to cancel the delayed messages that this client has sent. No one else can find them.
#[derive(Default)]
pub(super) struct Timers {
    by_id: HashMap<MessageId, (TopicName, Caller, String)>,
    by_time: BTreeSet<(Timestamp, MessageId)>,
}

/// A message that has its place in its lane.
struct Entered {
    id: MessageId,
    parcel: Box<Parcel>,
    /// Which of the route's proxies to try first. One that has no lane can go through any.
    queue: usize,
    lane: Option<Lane>,
}

impl Cluster {
    pub(super) fn send(self: Arc<Self>, sending: Sending, messages: Batch) -> Result<Work> {
        let (deadline, shares) = (self.deadline(), self.lanes.share_out(&sending, messages)?);
        Ok(Box::pin(async move {
            let sends = shares.into_iter().map(|share| self.send_share(share, &sending, deadline));
            piecemeal::conclude(&sending, join_all(sends).await)
        }))
    }

    /// Sends a call's messages for one topic, and gives the places of those that fail.
    async fn send_share(
        self: &Arc<Self>,
        Share { topic, lane: (earlier, entering), messages }: Share,
        sending: &Sending,
        deadline: Instant,
    ) -> Vec<(u32, Error)> {
        wait_for(earlier).await;
        let route = match self.route(&topic, deadline).await {
            Ok(route) => route,
            Err(error) => {
                return messages.iter().map(|(place, _)| (*place, error.clone())).collect();
            }
        };
        let has_failed = (sending.manner == Manner::Ordered).then(|| AtomicBool::new(false));
        let (mut failures, mut sends) = (Vec::new(), Vec::new());
        for (place, message) in messages {
            match self.enter(&message, &topic, &route, sending) {
                Ok(entered) => {
                    let sent =
                        self.send_one(entered, (&topic, &route), has_failed.as_ref(), deadline);
                    sends
                        .push(sent.map(move |sent| sent.err().map(|error| (place, error))).boxed());
                }
                Err(refusal) => failures.push((place, refusal)),
            }
        }
        drop(entering);
        has_failed.iter().for_each(|flag| flag.store(!failures.is_empty(), Ordering::Relaxed));
        let outcomes = match &mut sends[..] {
            [only] => vec![only.await],
            _ => stream::iter(sends).buffer_unordered(AT_ONCE).collect().await,
        };
        failures.into_iter().chain(outcomes.into_iter().flatten()).collect()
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
        let parcel = Box::new(content::outgoing(message, route, &sending.sender, half)?);
        if route.writable.is_empty() {
            let message = format!(
                "no broker of the RocketMQ cluster takes sends to {}; check them",
                route.topic.name
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }

        let queue = message
            .order_key()
            .map_or_else(|| self.lanes.next_spread(), |key| queue_of(key, route.writable.len()));
        let key = if route.is_one_line() { Some("") } else { message.order_key() };
        Ok(Entered {
            id: message.id(),
            parcel,
            queue,
            lane: key.map(|key| self.lanes.join(topic, Some(key))),
        })
    }

    /// With `has_failed`, it is not sent after another of its call has failed.
    async fn send_one(
        &self,
        Entered { id, parcel, mut queue, lane }: Entered,
        (topic, route): (&TopicName, &Route),
        has_failed: Option<&AtomicBool>,
        deadline: Instant,
    ) -> Result<()> {
        let (earlier, sending) = lane.unzip();
        wait_for(earlier.flatten()).await;
        if has_failed.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::new(ErrorKind::Unavailable, "another message failed"));
        }
        let head = parcel.head.as_ref();
        let (due, is_half) = (
            head.and_then(|own| own.due.clone()),
            head.is_some_and(|own| own.first_check.is_some()),
        );
        let request = SendOne { parcel: Some(parcel) };
        let attempt = || {
            let proxy = route.writable[queue % route.writable.len()].clone();
            queue += usize::from(sending.is_none());
            let (caller, request) =
                (Caller { proxy, client: self.caller.client.clone() }, &request);
            async move {
                Ok::<_, super::fault::Fault>((
                    caller.call::<Sent>("SendMessage", request, deadline).await?,
                    caller,
                ))
            }
        };
        let (sent, caller) = persist(deadline, attempt).await.inspect_err(|_| {
            has_failed.into_iter().for_each(|flag| flag.store(true, Ordering::Relaxed))
        })?;
        let entry = sent.entries.into_iter().next().unwrap_or_default();
        if is_half {
            self.halves.lock().note(id, caller, entry.transaction);
        } else if let Some(due) = due.filter(|_| !entry.recall_handle.is_empty()) {
            self.timers.lock().note(id, due.moment(), (topic.clone(), caller, entry.recall_handle));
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
        caller.call::<Recalled>("RecallMessage", &request, self.deadline()).await?;
        self.timers.lock().by_id.remove(&id);
        only(Reply::Changed(1))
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

/// As RocketMQ's Java client chooses, so that both send a key through the same broker's proxy.
fn queue_of(key: &str, queues: usize) -> usize {
    let hash = SipHasher24::new_with_keys(0x0706_0504_0302_0100, 0x0F0E_0D0C_0B0A_0908)
        .hash(key.as_bytes());
    (hash as i64).rem_euclid(queues as i64) as usize
}
