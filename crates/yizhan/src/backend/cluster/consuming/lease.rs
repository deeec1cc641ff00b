//! A message that the cluster hides from the rest of its group, and the calls that change that.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::Instant,
};
use yizhan_wire::grpc::{
    AckEntry, AckMessage, Acked, ChangeInvisibleDuration, Changed, Done, ForwardToDeadLetters,
};

use super::{super::fault::Fault, sources::Source};
use crate::backend::piecemeal::{Setback, persist};

/// A proxy passes them to the broker one by one, and all at once.
const ACKS_PER_CALL: usize = 64;

pub(super) struct Lease {
    pub source: Arc<Source>,
    pub id: String,
    /// Each change gives a new handle, so changes take turns. A lease that has ended has none.
    handle: Arc<Mutex<Option<String>>>,
    /// It lasts at least until then.
    until: parking_lot::Mutex<Instant>,
}

/// How a lease ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Ack,
    DeadLetter,
    /// The message comes again after this wait, as its next attempt.
    Retry(Duration),
    /// It comes again as the same attempt, on a broker that is new enough.
    HandBack,
}

impl Lease {
    pub fn new(source: Arc<Source>, id: String, handle: String, until: Instant) -> Arc<Self> {
        Arc::new(Self {
            source,
            id,
            handle: Arc::new(Mutex::new(Some(handle))),
            until: until.into(),
        })
    }

    pub fn until(&self) -> Instant {
        *self.until.lock()
    }

    /// If it fails, the lease is as it was.
    pub async fn extend(&self, term: Duration, deadline: Instant) {
        let (mut handle, asked_at) = (self.handle.lock().await, Instant::now());
        let Some(old) = handle.clone() else { return };
        match self.hide(old, term, false, deadline.min(self.until())).await {
            Ok(new) => (*handle, *self.until.lock()) = (Some(new), asked_at + term),
            Err(fault) => tracing::debug!("can't renew the lease on {}: {}", self.id, fault.cause),
        }
    }

    async fn hide(
        &self,
        receipt: String,
        term: Duration,
        is_free: bool,
        deadline: Instant,
    ) -> Result<String, Fault> {
        let (group, topic) = self.source.names();
        let (id, term, costs_no_attempt) =
            (self.id.clone(), Some(term.into()), is_free.then_some(true));
        let request = ChangeInvisibleDuration { group, topic, receipt, term, id, costs_no_attempt };
        let changed: Changed =
            self.source.caller().insist("ChangeInvisibleDuration", request, deadline).await?;
        Ok(changed.receipt)
    }

    async fn end(&self, ending: Ending) -> Result<(), Fault> {
        let receipt = self.handle.lock().await.take().unwrap_or_default();
        match ending {
            Ending::Retry(wait) => self.hide(receipt, wait, false, self.until()).await.map(drop),
            Ending::HandBack => {
                self.hide(receipt, Duration::ZERO, true, self.until()).await.map(drop)
            }
            Ending::Ack | Ending::DeadLetter => {
                let (group, topic) = self.source.names();
                let request = ForwardToDeadLetters { group, topic, receipt, id: self.id.clone() };
                let method = "ForwardMessageToDeadLetterQueue";
                self.source.caller().insist::<Done>(method, request, self.until()).await.map(drop)
            }
        }
    }
}

/// Ends leases, trying for as long as they last. It gives the mark of each that it could not end.
pub(super) async fn end_all<T>(leases: Vec<(T, Arc<Lease>, Ending)>) -> Vec<(T, Fault)> {
    let (mut acks, mut others) = (BTreeMap::<usize, Vec<Vec<_>>>::new(), Vec::new());
    for (mark, lease, ending) in leases {
        if ending != Ending::Ack {
            others.push(async move { Some((mark, lease.end(ending).await.err()?)) });
            continue;
        }
        let calls = acks.entry(Arc::as_ptr(&lease.source).addr()).or_default();
        match calls.last_mut().filter(|call| call.len() < ACKS_PER_CALL) {
            Some(call) => call.push((mark, lease)),
            None => calls.push(vec![(mark, lease)]),
        }
    }
    let (acks, others) =
        tokio::join!(join_all(acks.into_values().flatten().map(ack)), join_all(others));
    acks.into_iter().flatten().chain(others.into_iter().flatten()).collect()
}

/// They have one source.
async fn ack<T>(leases: Vec<(T, Arc<Lease>)>) -> Vec<(T, Fault)> {
    let mut handles = Vec::<OwnedMutexGuard<_>>::with_capacity(leases.len());
    for (_, lease) in &leases {
        handles.push(lease.handle.clone().lock_owned().await);
    }
    let entries = leases.iter().zip(handles).map(|((_, lease), mut handle)| AckEntry {
        id: lease.id.clone(),
        receipt: handle.take().unwrap_or_default(),
        status: None,
    });
    let entries = Vec::from_iter(entries);
    let (source, acked) = (leases[0].1.source.clone(), parking_lot::Mutex::new(HashSet::new()));
    let deadline = leases.iter().map(|(_, lease)| lease.until()).max().unwrap_or_else(Instant::now);
    let attempt = || async {
        let (group, topic) = source.names();
        let open = Vec::from_iter(
            entries.iter().filter(|own| !acked.lock().contains(&own.receipt)).cloned(),
        );
        let told: Acked = source
            .caller()
            .call("AckMessage", &AckMessage { group, topic, entries: open }, deadline)
            .await?;
        let mut outcome = Ok(());
        for entry in told.entries {
            match Fault::check(entry.status) {
                Ok(()) => drop(acked.lock().insert(entry.receipt)),
                Err(fault) if fault.is_passing() || outcome.is_ok() => outcome = Err(fault),
                Err(_) => {}
            }
        }
        outcome
    };
    let Err(fault) = persist(deadline, attempt).await else { return Vec::new() };
    let acked = acked.into_inner();
    let failed =
        leases.into_iter().zip(&entries).filter(|(_, entry)| !acked.contains(&entry.receipt));
    failed.map(|((mark, _), _)| (mark, fault.clone())).collect()
}
