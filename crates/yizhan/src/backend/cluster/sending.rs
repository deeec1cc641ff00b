//! Sends. Each message is a request of its own, unless it is plain and the cluster takes batches.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use siphasher::sip::SipHasher24;
use tokio::time::Instant;
use yizhan_core::{
    Batch, Envelope, Error, ErrorKind, MessageId, Result, TopicName,
    operation::{Manner, Sending},
};
use yizhan_wire::grpc::{SendParcels, Sent, kind};

use super::{Cluster, Work, content, fault::Fault, proxy::Caller, routes::Route};
use crate::backend::piecemeal::{self, Lane, Setback, Share, persist, wait_for};

/// The requests of one call that are under way together.
const AT_ONCE: usize = 256;
/// The most that share a request. A proxy that has all its turns full of them still answers in time.
const BATCH_MESSAGES: usize = 32;
const BATCH_BYTES: usize = 128 << 10;

/// The messages of one request.
struct Consignment {
    /// Each one's place in its call, and its id.
    messages: Vec<(u32, MessageId)>,
    request: SendParcels,
    /// Its size, if it can be part of a batch.
    batch_bytes: Option<usize>,
    /// Which of the route's proxies to try first. One that has no lane can go through any.
    queue: usize,
    lane: Option<Lane>,
}

/// What the requests of one share have in common.
struct Trip<'a> {
    topic: &'a TopicName,
    route: &'a Route,
    /// If there is one, no request leaves after another has failed.
    has_failed: Option<AtomicBool>,
    deadline: Instant,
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
        let (mut failures, mut requests) = (Vec::new(), Vec::<Consignment>::new());
        for (place, message) in messages {
            match (self.enter(place, &message, (&topic, &route), sending), requests.last_mut()) {
                (Ok(next), Some(last)) if last.has_room_for(&next) => last.absorb(next),
                (Ok(next), _) => requests.push(next),
                (Err(refusal), _) => failures.push((place, refusal)),
            }
        }
        drop(entering);
        let has_failed = (sending.manner == Manner::Ordered).then(|| (!failures.is_empty()).into());
        let trip = Trip { topic: &topic, route: &route, has_failed, deadline };
        let mut sends =
            Vec::from_iter(requests.into_iter().map(|own| self.deliver_boxed(own, &trip)));
        let outcomes = match &mut sends[..] {
            [only] => vec![only.await],
            _ => stream::iter(sends).buffer_unordered(AT_ONCE).collect().await,
        };
        failures.into_iter().chain(outcomes.into_iter().flatten()).collect()
    }

    /// Gives a message its place in its lane.
    fn enter(
        &self,
        place: u32,
        message: &Envelope,
        (topic, route): (&TopicName, &Route),
        sending: &Sending,
    ) -> Result<Consignment> {
        let half =
            if let Manner::Prepare(check_back) = &sending.manner { Some(check_back) } else { None };
        let parcel = content::outgoing(message, route, &sending.sender, half)?;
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
        // A proxy puts a batch in any queue, and a broker neither delays it nor holds it back.
        let is_plain = parcel.head.as_ref().is_some_and(|head| head.kind == kind::NORMAL);
        Ok(Consignment {
            messages: vec![(place, message.id())],
            batch_bytes: (is_plain && self.access.takes_batches)
                .then(|| prost::Message::encoded_len(&parcel)),
            request: SendParcels { parcels: vec![parcel] },
            queue,
            lane: key.map(|key| self.lanes.join(topic, Some(key))),
        })
    }

    /// Gives the places of the messages that fail.
    async fn deliver(&self, mut consignment: Consignment, trip: &Trip<'_>) -> Vec<(u32, Error)> {
        let (earlier, _sending) = consignment.lane.take().unzip();
        let keeps_queue = earlier.is_some();
        wait_for(earlier.flatten()).await;
        let has_failed = trip.has_failed.as_ref();
        if has_failed.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return consignment
                .failed(&Error::new(ErrorKind::Unavailable, "another message failed"));
        }
        let (mut queue, writable) = (consignment.queue, &trip.route.writable);
        let attempt = || {
            let proxy = writable[queue % writable.len()].clone();
            queue += usize::from(!keeps_queue);
            let (caller, request) =
                (Caller { proxy, client: self.caller.client.clone() }, &consignment.request);
            async move {
                Ok::<_, Fault>((caller.call("SendMessage", request, trip.deadline).await?, caller))
            }
        };
        match persist(trip.deadline, attempt).await {
            Ok((sent, caller)) => {
                self.note_handle(&consignment, trip.topic, sent, caller);
                Vec::new()
            }
            // The proxy refuses a batch whole, for any one of its messages.
            Err(fault)
                if consignment.messages.len() > 1 && !fault.is_passing() && !fault.is_in_doubt =>
            {
                let singles = consignment.split().map(|single| self.deliver_boxed(single, trip));
                join_all(singles).await.concat()
            }
            Err(fault) => {
                has_failed.into_iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
                consignment.failed(&fault.into())
            }
        }
    }

    fn deliver_boxed<'a>(
        &'a self,
        consignment: Consignment,
        trip: &'a Trip<'_>,
    ) -> BoxFuture<'a, Vec<(u32, Error)>> {
        self.deliver(consignment, trip).boxed()
    }

    /// Keeps what it takes to decide a half message, or to cancel a delayed one. Each goes alone.
    fn note_handle(
        &self,
        consignment: &Consignment,
        topic: &TopicName,
        sent: Sent,
        caller: Caller,
    ) {
        let (id, parcel) = (consignment.messages[0].1, &consignment.request.parcels[0]);
        let (Some(head), entry) =
            (&parcel.head, sent.entries.into_iter().next().unwrap_or_default())
        else {
            return;
        };
        if head.first_check.is_some() {
            self.halves.lock().note(id, caller, entry.transaction);
        } else if let Some(due) = head.due.as_ref().filter(|_| !entry.recall_handle.is_empty()) {
            self.timers.lock().note(id, due.moment(), (topic.clone(), caller, entry.recall_handle));
        }
    }
}

impl Consignment {
    fn has_room_for(&self, next: &Self) -> bool {
        let bytes = self.batch_bytes.zip(next.batch_bytes).map(|(own, more)| own + more);
        self.messages.len() < BATCH_MESSAGES && bytes.is_some_and(|bytes| bytes <= BATCH_BYTES)
    }

    fn absorb(&mut self, next: Self) {
        self.batch_bytes = self.batch_bytes.zip(next.batch_bytes).map(|(own, more)| own + more);
        self.messages.extend(next.messages);
        self.request.parcels.extend(next.request.parcels);
    }

    fn split(self) -> impl Iterator<Item = Self> {
        self.messages.into_iter().zip(self.request.parcels).map(move |(message, parcel)| Self {
            messages: vec![message],
            request: SendParcels { parcels: vec![parcel] },
            batch_bytes: None,
            queue: self.queue,
            lane: None,
        })
    }

    fn failed(&self, error: &Error) -> Vec<(u32, Error)> {
        self.messages.iter().map(|(place, _)| (*place, error.clone())).collect()
    }
}

/// As RocketMQ's Java client chooses, so that both send a key through the same broker's proxy.
fn queue_of(key: &str, queues: usize) -> usize {
    let hash = SipHasher24::new_with_keys(0x0706_0504_0302_0100, 0x0F0E_0D0C_0B0A_0908)
        .hash(key.as_bytes());
    (hash as i64).rem_euclid(queues as i64) as usize
}
