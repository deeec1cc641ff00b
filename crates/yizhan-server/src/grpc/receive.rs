//! Receiving, and ending leases. A simple consumer names each term itself. A push consumer's leases
//! are renewed for it, and it changes a term only to say that its listener has failed.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use yizhan_core::{
    Error, ErrorKind, Filter, Reason, Receipt, Span, Timestamp, limits,
    operation::{OwnTerm, Reply, Request, Verdict},
};
use yizhan_wire::grpc::{
    AckMessage, Acked, Bare, ChangeInvisibleDuration, Changed, Done, Expression,
    ForwardToDeadLetters, Parcel, ReceiveMessage, Received, Status, Time, code,
};

use super::{
    Asker, Refusal, Result,
    client::{Held, TERM},
};
use crate::line::lease_lost;

/// For a client that names no wait.
const USUAL_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The one step of the backoff that a push consumer is given. Go's listeners can ask for more time
/// with the same call, which their renewed leases do not need, so it is no time that they would pick.
pub(super) const FAILED: Duration = Duration::from_secs(4321);

/// What a receipt handle starts with.
const RENEWED: char = 'R';
const TIMED: char = 'T';

pub(super) fn filter_of(expression: Option<&Expression>) -> yizhan_core::Result<Filter> {
    let is_sql = expression.is_some_and(|own| own.language == Expression::SQL);
    Filter::of(expression.map_or("", |own| &own.text), is_sql)
}

impl Asker {
    pub(super) async fn receive(self, asked: ReceiveMessage) -> Result<Vec<Received>> {
        let (client, resource) = (&self.client, asked.queue.and_then(|queue| queue.topic));
        let (group, topic) = (self.group(asked.group.as_ref())?, self.topic(resource.as_ref())?);
        let member = client.member(group, topic, filter_of(asked.filter.as_ref())).await?;
        let is_repeat = self.take_back(asked.attempt.as_deref()).await?;
        let length = asked.term.as_ref().filter(|_| !asked.is_renewed).map_or(TERM, Time::length);
        let term = OwnTerm { length, is_renewed: asked.is_renewed };
        let wait = asked.wait.as_ref().map_or(USUAL_WAIT, Time::length).min(LONGEST_WAIT);
        let poll =
            Request::Receive { member, max: asked.max.max(1) as u32, wait, term: Some(term) };
        let (grant, messages) = match client.line.call_with(poll, Default::default()).await {
            Ok((Reply::Granted(grant), messages)) => (grant, messages),
            Err(refusal) if refusal.kind() != ErrorKind::NotJoined => return Err(refusal.into()),
            other => {
                other.err().into_iter().for_each(|_| client.forget(member));
                return Err(Refusal(Status::new(code::NO_MESSAGE, "no message came")));
            }
        };
        if let (true, Some(first), Some(last)) =
            (asked.is_renewed, grant.runs.first(), grant.runs.last())
        {
            let receipts = (first.receipts.first..last.receipts.end()).into();
            client.state.lock().held.push(Held {
                receipts,
                attempt: asked.attempt,
                is_repeat,
                since: Instant::now(),
            });
        }

        let (resource, now) = (resource.unwrap_or_default(), Timestamp::from(SystemTime::now()));
        let mut items = vec![Received { status: Some(Status::ok()), ..Received::default() }];
        for ((receipt, past), message) in grant.leases().zip(messages.into_envelopes()) {
            let mut parcel = Parcel::of(&message, resource.clone(), past.stored_at);
            let head = parcel.head.get_or_insert_default();
            head.receipt =
                Some(format!("{}{}", if asked.is_renewed { RENEWED } else { TIMED }, receipt.0));
            head.attempt = Some(past.attempt.try_into().unwrap_or(i32::MAX));
            items.push(Received { message: Some(parcel), ..Received::default() });
        }
        items.push(Received { sent_at: Some(now.into()), ..Received::default() });
        Ok(items)
    }

    pub(super) async fn ack(self, AckMessage { mut entries, .. }: AckMessage) -> Result<Acked> {
        limits::LEASES.check(entries.len())?;
        let acks =
            Vec::from_iter(entries.iter().map(|entry| self.settle(&entry.receipt, Verdict::Ack)));
        for (entry, ack) in entries.iter_mut().zip(acks) {
            entry.status = Some(ack.await.map_or_else(|Refusal(status)| status, |()| Status::ok()));
        }
        Ok(Acked {
            status: Some(Status::of_all(entries.iter().flat_map(|entry| &entry.status))),
            entries,
        })
    }

    /// A push consumer's wait is set aside for the group's ladder, which its client may not know.
    pub(super) async fn change_term(self, asked: ChangeInvisibleDuration) -> Result<Changed> {
        let term = asked.term.unwrap_or_default().length();
        if !asked.receipt.starts_with(RENEWED) {
            self.settle(&asked.receipt, Verdict::Extend(term)).await?;
        } else if term == FAILED || !self.is_go {
            let reason = Reason::new("the consumer's listener failed");
            match self.settle(&asked.receipt, Verdict::Retry { reason, after: None }).await {
                // The message comes again as it asks, and Go's client would repeat this for ever.
                Err(Refusal(Status { code: code::BAD_RECEIPT, .. })) => {}
                other => other?,
            }
        }
        Ok(Changed { status: None, receipt: asked.receipt })
    }

    pub(super) async fn give_up(self, asked: ForwardToDeadLetters) -> Result<Done> {
        self.settle(&asked.receipt, Verdict::DeadLetter(Reason::new("the consumer gave it up")))
            .await?;
        Ok(Done::default())
    }

    /// A client says this once its listeners have finished.
    pub(super) async fn terminate(self, _: Bare) -> Result<Done> {
        self.client.end();
        let held = std::mem::take(&mut self.client.state.lock().held);
        let spans = Vec::from_iter(held.into_iter().map(|held| held.receipts));
        self.client.line.settle(&spans, Verdict::HandBack { seen: true }).await?;
        Ok(Done::default())
    }

    /// Ends the leases of an answer that was lost, and says whether there was one. If the client loses
    /// it twice, it may be unable to read some message, so they lapse as in a crash.
    async fn take_back(&self, attempt: Option<&str>) -> Result<bool> {
        let is_lost = |held: &mut Held| held.attempt.as_deref() == attempt && attempt > Some("");
        let Some(lost) = self.client.state.lock().held.extract_if(.., is_lost).next() else {
            return Ok(false);
        };
        let verdict = if lost.is_repeat {
            Verdict::Extend(Duration::ZERO)
        } else {
            Verdict::HandBack { seen: false }
        };
        self.client.line.settle(&[lost.receipts], verdict).await?;
        Ok(true)
    }

    fn settle(&self, handle: &str, verdict: Verdict) -> impl Future<Output = Result<()>> + use<> {
        let receipt = handle.strip_prefix([RENEWED, TIMED]).and_then(|number| number.parse().ok());
        let receipt = receipt.filter(|number| *number < u64::MAX).map(Receipt);
        let settling =
            receipt.map(|receipt| self.client.line.settle(&[Span::one(receipt)], verdict));
        async move {
            let refusal = match settling {
                Some(settling) => match settling.await?.is_empty() {
                    true => return Ok(()),
                    false => lease_lost(),
                },
                None => Error::new(
                    ErrorKind::LeaseLost,
                    "that is not a receipt handle of this broker's",
                ),
            };
            Err(Refusal(Status::new(code::BAD_RECEIPT, refusal)))
        }
    }
}
