//! The calls that the driver has not yet taken, where sends and settlements are coalesced.

use yizhan_core::{
    Batch, BatchBuilder, ClientName, Error, Message, MessageId, Result, limits,
    operation::{Manner, Request, Sending, Settlement},
};

use super::Ticket;

/// A send is closed at this size, so that the broker works on one while the next is being filled.
const SEND_BYTES: usize = 128 << 10;
const SETTLEMENTS_PER_CALL: usize = 1024;

pub(super) struct Queued {
    pub request: Request,
    pub messages: Batch,
    pub ticket: Ticket,
}

struct OpenSend {
    sending: Sending,
    batch: BatchBuilder,
    /// Its messages in all, and since the last change of topic.
    count: u32,
    run: u32,
    ticket: Ticket,
}

pub(super) struct Queue {
    ready: Vec<Queued>,
    /// The calls that can still grow.
    sending: Option<OpenSend>,
    settling: Option<(Vec<Settlement>, Ticket)>,
    /// The next send is likely to be as large as the last.
    last_send_bytes: usize,
    /// Whether a message may share its call.
    coalesces: fn(&Message) -> bool,
    next_id: u128,
    pub closed: Option<Error>,
}

impl Queue {
    pub fn new(next_id: u128, coalesces: fn(&Message) -> bool) -> Self {
        let ready = Vec::new();
        Self {
            ready,
            sending: None,
            settling: None,
            last_send_bytes: 0,
            coalesces,
            next_id,
            closed: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.sending.is_none() && self.settling.is_none()
    }

    pub fn take(&mut self) -> Vec<Queued> {
        self.close_settling();
        self.close_sending();
        std::mem::take(&mut self.ready)
    }

    pub fn call(&mut self, request: Request, messages: Batch) -> Ticket {
        if let Some(reason) = &self.closed {
            return Ticket::refused(reason);
        }
        self.close_settling();
        self.close_sending();
        let ticket = Ticket::default();
        self.ready.push(Queued { request, messages, ticket: ticket.clone() });
        ticket
    }

    pub fn new_id(&mut self) -> MessageId {
        self.next_id = self.next_id.wrapping_add(1);
        MessageId::from_number(self.next_id)
    }

    /// Also gives the message's place in its call.
    pub fn send(
        &mut self,
        sender: &ClientName,
        topic: &str,
        message: &Message,
    ) -> Result<(MessageId, u32, Ticket)> {
        if let Some(reason) = &self.closed {
            return Err(reason.clone());
        }
        let id = self.new_id();
        let room = SEND_BYTES.saturating_sub(BatchBuilder::size_of(message));
        let may_share = (self.coalesces)(message);
        if let Some(open) = &mut self.sending
            && may_share
            && open.batch.size() <= room
            && open.sending.sender == *sender
            && open.sending.then.len() < limits::TOPIC_CHANGES.max
        {
            let last = open.sending.then.last().map_or(&open.sending.topic, |(_, last)| last);
            let other = (last.as_str() != topic).then(|| topic.parse()).transpose()?;
            open.batch.push(id, message)?;
            open.sending.then.extend(other.map(|other| (std::mem::take(&mut open.run), other)));
            (open.count, open.run) = (open.count + 1, open.run + 1);
            return Ok((id, open.count - 1, open.ticket.clone()));
        }
        let sending = Sending::new(topic.parse()?, sender.clone(), Manner::Each);
        self.close_sending();
        let likely_bytes = if may_share { self.last_send_bytes.min(SEND_BYTES) } else { 0 };
        let mut batch = BatchBuilder::with_capacity(likely_bytes);
        batch.push(id, message)?;
        let ticket = Ticket::default();
        self.sending = Some(OpenSend { sending, batch, count: 1, run: 1, ticket: ticket.clone() });
        if !may_share {
            self.close_sending();
        }
        Ok((id, 0, ticket))
    }

    pub fn settle(&mut self, settlement: Settlement) -> Ticket {
        if let Some(reason) = &self.closed {
            return Ticket::refused(reason);
        }
        if self.settling.as_ref().is_some_and(|(open, _)| open.len() == SETTLEMENTS_PER_CALL) {
            self.close_settling();
        }
        let (open, ticket) = self.settling.get_or_insert_default();
        settlement.append_to(open);
        ticket.clone()
    }

    fn close_sending(&mut self) {
        if let Some(OpenSend { sending, batch, ticket, .. }) = self.sending.take() {
            self.last_send_bytes = batch.size();
            let (request, messages) = (Request::Send(sending), batch.finish());
            self.ready.push(Queued { request, messages, ticket });
        }
    }

    fn close_settling(&mut self) {
        if let Some((settlements, ticket)) = self.settling.take() {
            let (request, messages) = (Request::Settle(settlements), Batch::default());
            self.ready.push(Queued { request, messages, ticket });
        }
    }
}
