//! Sends, recalls and the ends of transactions. A message's id names it in all of them.

use prost::Message;
use yizhan_core::{
    BatchBuilder, Error, MessageId, limits,
    operation::{CheckBack, Command, Manner, Request, Sending, Which},
};
use yizhan_wire::{
    grpc::{
        Done, EndTransaction, Parcel, RecallMessage, Recalled, SendMessage, Sent, SentEntry,
        Status, Time, kind,
    },
    rocketmq::FIRST_CHECK,
};

use super::{Asker, Result, telemetry::producers_of};

impl Asker {
    /// Stores all of a request's messages, or none.
    pub(super) async fn send(self, SendMessage { messages }: SendMessage) -> Result<Sent> {
        limits::REQUEST_ITEMS.check(messages.len())?;
        let received_bytes: usize = messages.iter().map(|bytes| bytes.len()).sum();
        let messages = messages
            .into_iter()
            .map(|bytes| Parcel::decode(bytes).map_err(|cause| Error::invalid(cause.to_string())));
        let messages = messages.collect::<yizhan_core::Result<Vec<_>>>()?;
        let first = messages.first().ok_or_else(|| Error::invalid("the request has no message"))?;
        let (resource, head) = (first.topic.clone(), first.head.clone().unwrap_or_default());
        let (topic, is_half) = (self.topic(resource.as_ref())?, head.kind == kind::TRANSACTION);
        let (mut batch, mut entries) = (BatchBuilder::default(), Vec::new());
        for parcel in messages {
            let own = parcel.head.as_ref();
            if parcel.topic != resource
                || own.is_some_and(|own| own.kind == kind::TRANSACTION) != is_half
            {
                return Err(Error::invalid(
                    "a request's messages differ in their topic or kind; send them apart",
                )
                .into());
            }
            let is_delayed = own.is_some_and(|own| own.due.is_some());
            let (id, message) = parcel.convert(self.caller.address)?;
            batch.push(id, &message)?;
            limits::ATOMIC_BATCH.check(batch.size())?;
            let id_if = |holds: bool| if holds { id.to_string() } else { String::new() };
            let (transaction, recall_handle) = (id_if(is_half), id_if(is_delayed));
            entries.push(SentEntry {
                status: Some(Status::ok()),
                id: id.to_string(),
                transaction,
                recall_handle,
            });
        }
        // The request's own claim has only its size as it came, which may be compressed.
        let mut claim = self.caller.station.budget.claim();
        claim.hold_or_refuse(batch.size().saturating_sub(received_bytes))?;
        let manner = if is_half {
            self.await_checks(resource.unwrap_or_default())?;
            let after =
                head.first_check.as_ref().map(Time::length).filter(|after| !after.is_zero());
            Manner::Prepare(CheckBack {
                producers: producers_of(&topic),
                after: after.unwrap_or(FIRST_CHECK),
            })
        } else {
            Manner::Atomic
        };
        let sending = Sending::new(topic, self.client.name.clone(), manner);
        let (reply, _) = self.client.line.call_with(Request::Send(sending), batch.finish()).await?;
        for (place, entry) in (0..).zip(&mut entries) {
            // A half message is refused by itself, and not with the rest.
            if let Some(Err(refusal)) = reply.not_stored(place) {
                entry.status = Some(super::Refusal::from(refusal.clone()).0);
            }
        }
        Ok(Sent {
            status: Some(Status::of_all(entries.iter().flat_map(|entry| &entry.status))),
            entries,
        })
    }

    pub(super) async fn recall(self, asked: RecallMessage) -> Result<Recalled> {
        let cancel =
            Command::Cancel(self.topic(asked.topic.as_ref())?, Which::Id(asked.handle.parse()?));
        self.client.line.call(Request::Command(cancel)).await?;
        Ok(Recalled { status: None, id: asked.handle })
    }

    pub(super) async fn end_transaction(self, asked: EndTransaction) -> Result<Done> {
        let (topic, id) = (self.topic(asked.topic.as_ref())?, asked.id.parse::<MessageId>()?);
        let decision = match asked.resolution {
            EndTransaction::COMMIT => Command::Commit(topic, id),
            EndTransaction::ROLL_BACK => Command::RollBack(topic, id),
            _ => return Ok(Done::default()),
        };
        self.client.line.call(Request::Command(decision)).await?;
        Ok(Done::default())
    }
}
