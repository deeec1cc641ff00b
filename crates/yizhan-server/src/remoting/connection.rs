//! One client's connection: frames to calls, and answers to frames.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval, timeout},
};
use yizhan_core::{
    ClientName, Error, ErrorKind, GroupName, Result, TopicName, keeping, limits,
    operation::{Answer, Call, Query, Request, Source},
    rights::Right,
};
use yizhan_engine::{Answers, Connection};
use yizhan_wire::{
    make_room,
    remoting::{Format, Names, Packet},
};

use super::{
    Asked, Registry,
    members::Membership,
    outcome::{Outcome, Then},
    refusal,
    registry::{Mail, Mailbox, PeerId},
    routes::Whereabouts,
};
use crate::{
    caller::Caller,
    flow::{
        self, Claim, HANG_UP_PATIENCE, TURN_BYTES, UNANSWERED_BYTES, UNANSWERED_CALLS,
        UNWRITTEN_BYTES,
    },
    keys::Key,
};

/// A client sends a heartbeat every 30 s.
const SILENCE: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;
/// A connection gives back a buffer that large frames have grown past this.
const IDLE_BUFFER_BYTES: usize = 1 << 20;
/// Notices for a client that has this many unread are dropped.
const MAILBOX: usize = 4096;

/// Which request a response is for: its code, and unless it is one-way, its number and form.
#[derive(Clone, Copy, Default)]
struct Asker {
    code: i32,
    address: Option<(i32, Format)>,
}

struct Pending {
    asker: Asker,
    then: Then,
    /// The size of its messages, if it changes something and so is answered before the server stops.
    change: Option<usize>,
}

/// A connected client.
pub(super) struct Peer {
    pub id: PeerId,
    pub at: Whereabouts,
    pub registry: Arc<Registry>,
    pub mailbox: Mailbox,
    /// What it calls itself, once it has said, and until then its address.
    pub name: ClientName,
    pub is_named: bool,
    /// The client's address as text, which each of its messages keeps.
    pub address: String,
    /// The producer group of its last send, and what that is called as a sender.
    pub last_sender: Option<(String, ClientName)>,
    pub memberships: BTreeMap<GroupName, Membership>,
    /// The producer groups whose check-backs it gets, each with the number of its run of polls.
    pub producers: BTreeMap<GroupName, (Names, u64)>,
    /// The groups that it has asked for queue locks in.
    pub keeps_order: HashSet<GroupName>,
    /// The topics that it has sent traces to since the last tick.
    pub trace_topics: HashSet<TopicName>,
    /// Why it could not join a group, for the response to its heartbeat.
    pub refused_join: Option<Error>,
    /// That of its first request. A client signs all with the same.
    key: Option<Arc<Key>>,
    has_been_refused: bool,
    claim: Claim,
    deferred: Vec<Packet>,
    pub next_id: u128,
    out: BytesMut,
    calls: Vec<Call>,
    pending: HashMap<u64, Pending>,
    pub last_number: u64,
    /// The calls that change something, and the size of their messages.
    changes: (usize, usize),
}

/// Serves one client, until it leaves or the server stops.
pub(crate) async fn serve(
    (mut reader, mut writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    caller: Caller,
) {
    let Ok((connection, answers)) = caller.station.connect(None) else { return };
    let (mailbox, mail) = mpsc::channel(MAILBOX);
    let Ok(mut peer) = Peer::new(&caller, mailbox) else { return };
    if let Err(fault) =
        peer.converse((&mut reader, &mut writer), (connection, answers), mail, &caller).await
    {
        tracing::warn!("hanging up on {}: {}", peer.at.client, fault.message());
    }
    peer.registry.forget(peer.id, &peer.name, peer.memberships.keys());
    // Closing a socket that has unread input resets it, which can destroy the last responses.
    let hang_up = async {
        writer.write_all(&peer.out).await?;
        writer.shutdown().await?;
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
    };
    let _ = timeout(HANG_UP_PATIENCE, hang_up).await;
}

impl Peer {
    fn new(caller: &Caller, mailbox: Mailbox) -> Result<Self> {
        Ok(Self {
            id: caller.station.registry.admit(),
            at: Whereabouts::of(caller),
            registry: caller.station.registry.clone(),
            mailbox,
            name: caller.address.to_string().parse()?,
            is_named: false,
            address: caller.address.to_string(),
            last_sender: None,
            memberships: BTreeMap::new(),
            producers: BTreeMap::new(),
            keeps_order: HashSet::new(),
            trace_topics: HashSet::new(),
            deferred: Vec::new(),
            next_id: u128::from_le_bytes(crate::random_bytes()?),
            refused_join: None,
            key: None,
            has_been_refused: false,
            claim: caller.station.strangers.claim(),
            out: BytesMut::new(),
            calls: Vec::new(),
            pending: HashMap::new(),
            last_number: 0,
            changes: (0, 0),
        })
    }

    /// Does something that is no part of a response, after all that was started before it.
    pub fn start(&mut self, outcome: Outcome) {
        self.follow(Asker::default(), Ok(outcome));
    }

    /// Sends the client a request.
    pub fn tell(&mut self, request: &Packet, body: impl FnOnce(&mut BytesMut)) {
        request.put_with(&mut self.out, body);
    }

    pub fn send_deferred(&mut self) {
        self.deferred.drain(..).for_each(|response| response.put(&mut self.out));
    }

    async fn converse(
        &mut self,
        (reader, writer): (&mut (impl AsyncRead + Unpin), &mut (impl AsyncWrite + Unpin)),
        (mut engine, mut answers): (Connection, Answers),
        mut mail: mpsc::Receiver<Mail>,
        caller: &Caller,
    ) -> Result<()> {
        let (mut input, mut stopped) = (BytesMut::new(), std::pin::pin!(caller.station.stopped()));
        let [mut ticks, mut transfer_ticks] = [TICK, flow::TICK].map(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        transfer_ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut revoked = std::future::pending().boxed();
        let (mut open, mut heard_at, mut has_heard, mut is_unflushed) =
            (true, Instant::now(), false, false);
        let (mut turn_bytes, mut received) = (0, 0_usize);
        while open || self.changes.0 > 0 {
            let was_known = self.key.is_some();
            if open {
                self.take_requests(&mut input, caller)?;
            }
            if let Some(key) = self.key.as_ref().filter(|_| !was_known).cloned() {
                engine.restrict(key.pass.clone());
                revoked = async move { key.ended().await }.boxed();
            }
            if !self.calls.is_empty() {
                engine.submit_and_sync(self.calls.drain(..));
            }
            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let is_in_budget = self.claim.hold(input.len() + self.changes.1 + self.out.len());
            let can_answer = self.out.len() < UNWRITTEN_BYTES;
            let can_read = open && is_in_budget && self.can_take_more();
            let has_output = is_unflushed || !self.out.is_empty();
            let awaits_client = has_output || (!input.is_empty() && self.changes.0 == 0);
            shrink(&mut input);
            let missing = Packet::size_of(&input)?.unwrap_or(0).saturating_sub(input.len());
            make_room(&mut input, missing, received, READ_BYTES);
            let writing = async {
                // TLS can hold the end of a write.
                if self.out.is_empty() {
                    writer.flush().await.map(|()| 0)
                } else {
                    writer.write(&self.out).await
                }
            };
            tokio::select! {
                biased;
                written = writing, if has_output => {
                    let Ok(written) = written else { break };
                    self.out.advance(written);
                    (is_unflushed, turn_bytes) = (written > 0, turn_bytes + written);
                    if !is_unflushed {
                        self.claim.advance();
                    }
                }
                _ = &mut revoked, if open => open = false,
                answer = answers.next(), if can_answer => {
                    let Some(answer) = answer else { break };
                    self.take_answers(answer, &mut answers);
                }
                () = &mut stopped, if open => open = false,
                Some(mail) = mail.recv(), if can_answer => self.pass_on(mail),
                now = ticks.tick() => {
                    heard_at = if std::mem::take(&mut has_heard) { now } else { heard_at };
                    if now > heard_at + SILENCE {
                        break;
                    }
                    shrink(&mut self.out);
                    self.trace_topics.clear();
                    self.send_deferred();
                    self.renew();
                }
                read = reader.read_buf(&mut input), if can_read => match read {
                    Ok(0) | Err(_) => open = false,
                    Ok(read) => (has_heard, turn_bytes, received) = (true, turn_bytes + read, received.saturating_add(read)),
                },
                _ = transfer_ticks.tick(), if awaits_client => self.claim.tick()?,
            }
        }
        Ok(())
    }

    /// A copy of a body that is to wait for another client, and counts against the budget meanwhile.
    pub fn in_budget(&self, body: &[u8]) -> Result<Bytes> {
        limits::BODY.check(body.len())?;
        let mut claim = self.claim.sibling();
        claim.hold_or_refuse(flow::ALLOWANCE_BYTES + body.len())?;
        Ok(keeping(body.to_vec().into(), claim))
    }

    fn pass_on(&mut self, Mail { request, source }: Mail) {
        let Some(source) = source else {
            return request.put(&mut self.out);
        };
        let passing = self.provided(Right::ANY, source, move |peer| {
            request.put(&mut peer.out);
            Ok(Outcome::Done)
        });
        self.follow(Asker::default(), passing);
    }

    /// Does what needs no call of the engine, once that has found that the key has one of some rights.
    pub fn provided(
        &mut self,
        any_of: &[Right],
        source: Source,
        then: impl FnOnce(&mut Self) -> Result<Outcome> + Send + 'static,
    ) -> Result<Outcome> {
        if self.key.as_ref().is_some_and(|key| key.pass.is_total()) {
            return then(self);
        }
        Ok(Outcome::call(Request::Query(Query::May(any_of.into(), source)), |peer, _, _| {
            then(peer)
        }))
    }

    fn identify(&mut self, packet: &Packet, caller: &Caller) -> Result<()> {
        let key =
            caller.identify(packet.fields.get("AccessKey"), |secret| packet.is_signed_with(secret));
        let key = key.inspect_err(|refusal| {
            // Stock clients take a refused route for a missing one, and hide the reason.
            if !std::mem::replace(&mut self.has_been_refused, true) {
                tracing::warn!("refused {}: {}", self.at.client, refusal.message());
            }
        })?;
        if self.key.is_none() {
            self.claim = caller.station.budget.claim();
        }
        if Arc::ptr_eq(self.key.get_or_insert_with(|| key.clone()), &key) {
            return Ok(());
        }
        let message = "this connection has been used with another access key; give each key's client its own instance name";
        Err(Error::new(ErrorKind::Denied, message))
    }

    fn can_take_more(&self) -> bool {
        self.out.len() < UNWRITTEN_BYTES
            && self.pending.len() + self.deferred.len() < UNANSWERED_CALLS
            && self.changes.1 < UNANSWERED_BYTES
    }

    /// It checks before each frame, since a small one can hold a large body once decompressed.
    fn take_requests(&mut self, input: &mut BytesMut, caller: &Caller) -> Result<()> {
        while self.can_take_more()
            && let Some(packet) = Packet::take(input)?
        {
            self.claim.advance();
            if !packet.is_response() {
                let address = (!packet.is_one_way()).then_some((packet.opaque, packet.format));
                let (asker, names) = (Asker { code: packet.code, address }, packet.fields.names());
                let outcome = self
                    .identify(&packet, caller)
                    .and_then(|()| self.handle(Asked { packet, names }));
                self.follow(asker, outcome);
            }
        }
        Ok(())
    }

    /// Takes an answer and those that are ready behind it, so that their responses leave in one write.
    fn take_answers(&mut self, first: Answer, answers: &mut Answers) {
        let mut next = Some(first);
        while let Some(Answer { number, result, messages }) = next.take() {
            if let Some(Pending { asker, then, change }) = self.pending.remove(&number) {
                self.changes = change
                    .map_or(self.changes, |bytes| (self.changes.0 - 1, self.changes.1 - bytes));
                let outcome = then(self, result.map(|reply| (reply, messages)));
                self.follow(asker, outcome);
            }
            if self.out.len() < UNWRITTEN_BYTES {
                next = answers.next().now_or_never().flatten();
            }
        }
    }

    fn follow(&mut self, asker: Asker, outcome: Result<Outcome>) {
        let outcome = outcome.unwrap_or_else(|error| {
            // Nobody else would hear of it.
            if asker.address.is_none() && asker.code != 0 && self.key.is_some() {
                tracing::warn!(
                    "refused a one-way request of {} with the code {}: {error}",
                    self.name,
                    asker.code
                );
            }
            refusal(&error, asker.code).into()
        });
        match (outcome, asker.address) {
            (Outcome::Respond(response), Some(address)) => {
                response.answering(address).put(&mut self.out)
            }
            (Outcome::Defer(response), Some(address)) => {
                self.deferred.push(response.answering(address))
            }
            (Outcome::Stream(response, body), Some(address)) => {
                response.answering(address).put_with(&mut self.out, body)
            }
            (Outcome::Call(request, messages, then), _) => {
                let change = request.takes_effect_once().then(|| messages.bytes().len());
                self.changes = change
                    .map_or(self.changes, |bytes| (self.changes.0 + 1, self.changes.1 + bytes));
                self.last_number += 1;
                self.pending.insert(self.last_number, Pending { asker, then, change });
                self.calls.push(Call {
                    number: self.last_number,
                    answered_below: 0,
                    request,
                    messages,
                });
            }
            _ => {}
        }
    }
}

fn shrink(buffer: &mut BytesMut) {
    if buffer.is_empty() && buffer.try_reclaim(IDLE_BUFFER_BYTES) {
        *buffer = BytesMut::new();
    }
}
