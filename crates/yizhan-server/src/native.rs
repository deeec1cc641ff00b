//! One connection of the native protocol: frames to calls, and answers to frames.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use minicbor::Decode;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{self, Instant, MissedTickBehavior, timeout},
};
use yizhan_core::{
    Batch, Error, ErrorKind, Result, limits,
    operation::{Answer, Call, KeyCall, Reply, Request},
};
use yizhan_engine::{Answers, Connection};
use yizhan_wire::{Frame, FrameReader, FrameWriter, Hello, NO_CALL, Proof, VERSION, signature};

use crate::{
    caller::Caller,
    flow::{
        Claim, HANG_UP_PATIENCE, TICK, TURN_BYTES, UNANSWERED_BYTES, UNANSWERED_CALLS,
        UNWRITTEN_BYTES,
    },
    keys::Key,
    station::Station,
};

/// The most in a frame from a client that has yet to say who it is.
const HELLO_BYTES: usize = 4096;
/// A connection is closed within twice this of its last call. The SDK opens another.
const IDLE: Duration = Duration::from_secs(30 * 60);
/// A client that has ended its own key gets this long to leave by itself.
const LEAVE: Duration = Duration::from_secs(1);

/// Serves one client, until it leaves or the server stops.
pub(crate) async fn serve(
    (reader, writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    caller: Caller,
) {
    let (peer, station) = (caller.address, &caller.station);
    let mut client = Client {
        reader: FrameReader::new(reader),
        writer: FrameWriter::new(writer),
        claim: station.budget.claim(),
        unanswered: Unanswered::default(),
        key_calls: Vec::new(),
        turn_bytes: 0,
        overrun: None,
    };
    let greeted = tokio::select! {
        greeted = client.greet(&caller) => greeted,
        () = station.stopped() => return,
    };
    let outcome = match greeted {
        Ok((key, ends)) => client.converse(station, &key, ends).await,
        Err(refusal) => Err(refusal),
    };
    if let Err(refusal) = outcome {
        if refusal.kind() != ErrorKind::Unavailable {
            tracing::warn!("hanging up on {peer}: {}", refusal.message());
        }
        client.put(NO_CALL, Err(refusal));
    }
    let _ = timeout(HANG_UP_PATIENCE, client.hang_up()).await;
}

struct Client<R, W> {
    reader: FrameReader<R>,
    writer: FrameWriter<W>,
    claim: Claim,
    unanswered: Unanswered,
    /// Those that the server answers itself, by number.
    key_calls: Vec<(u64, KeyCall)>,
    turn_bytes: usize,
    /// A call was past the resend window. Those before it are answered first, or the client could
    /// never move that window on.
    overrun: Option<Error>,
}

/// What the engine has been given and has not answered.
#[derive(Default)]
struct Unanswered {
    calls: usize,
    bytes: usize,
    /// The calls that change something, with the size of their messages.
    changes: BTreeMap<u64, usize>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Client<R, W> {
    async fn greet(&mut self, caller: &Caller) -> Result<(Arc<Key>, (Connection, Answers))> {
        let Hello { version, session, key: name } = self.read_small().await?;
        if version != VERSION {
            let message = format!(
                "the client speaks protocol {version} and the server {VERSION}; upgrade the older"
            );
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        caller.check_tls()?;
        let (challenge, mut proof) = (crate::random_bytes()?, None::<Proof>);
        if name.is_some() && caller.station.keys.are_needed() {
            self.put(NO_CALL, Ok(Reply::Challenge(challenge)));
            self.writer.flush().await.map_err(lost)?;
            proof = Some(self.read_small().await?);
        }
        let proves = |secret: &str| {
            proof.is_some_and(|own| signature::is_same(own.0, Proof::new(secret, &challenge).0))
        };
        let key = caller.identify(name.as_deref(), proves)?;
        let (mut connection, answers) = caller.station.connect(Some(session))?;
        connection.restrict(key.pass.clone());
        self.put(NO_CALL, Ok(Reply::Done));
        Ok((key, (connection, answers)))
    }

    async fn read_small<T: for<'a> Decode<'a, ()>>(&mut self) -> Result<T> {
        loop {
            if let Some(frame) = self.reader.take()? {
                return Ok(frame.head);
            } else if self.reader.announced() > HELLO_BYTES {
                return Err(Error::new(
                    ErrorKind::Protocol,
                    "a hello is at most 4 KiB; send that first",
                ));
            }
            self.reader.fill().await.map_err(lost)?;
        }
    }

    /// An error is one that the client should be told.
    async fn converse(
        &mut self,
        station: &Station,
        key: &Key,
        (connection, mut answers): (Connection, Answers),
    ) -> Result<()> {
        let (mut stopped, mut revoked) = (pin!(station.stopped()), key.ended().boxed());
        let (mut ticks, mut idle) =
            (time::interval(TICK), time::interval_at(Instant::now() + IDLE, IDLE));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut open, mut has_heard, mut outcome) = (true, false, Ok(()));
        self.submit_calls(&connection)?;
        while open || !self.unanswered.changes.is_empty() {
            for (number, call) in std::mem::take(&mut self.key_calls) {
                let answer = station.manage_keys(key, call).await;
                self.put(number, answer);
                revoked = key.ended().then(|refusal| time::sleep(LEAVE).map(|()| refusal)).boxed();
            }
            if let Some(refusal) = self.overrun.take() {
                (open, outcome) = (false, Err(refusal));
                continue;
            }
            if self.turn_bytes >= TURN_BYTES {
                self.turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let (unread, unwritten) = (self.reader.buffered(), self.writer.unwritten());
            let is_in_budget = self.claim.hold(unread + self.unanswered.bytes + unwritten);
            let can_answer = unwritten < UNWRITTEN_BYTES;
            let can_read = open && can_answer && is_in_budget && self.unanswered.has_room();
            let awaits_client = unwritten > 0 || (unread > 0 && self.unanswered.changes.is_empty());
            tokio::select! {
                biased;
                written = self.writer.flush(), if unwritten > 0 => match written {
                    Ok(()) => self.claim.advance(),
                    Err(_) => break,
                },
                refusal = &mut revoked, if open => (open, outcome) = (false, Err(refusal)),
                answer = answers.next(), if can_answer => {
                    let Some(answer) = answer else { break };
                    self.put_answers(answer, &mut answers);
                }
                () = &mut stopped, if open => open = false,
                filled = self.reader.fill(), if can_read => match filled {
                    Ok(()) => has_heard |= self.submit_calls(&connection)?,
                    Err(_) => open = false,
                },
                _ = ticks.tick(), if awaits_client => self.claim.tick()?,
                _ = idle.tick() => open &= std::mem::take(&mut has_heard) || self.unanswered.calls > 0,
            }
        }
        outcome
    }

    /// Gives the engine all that one read brought, as one batch. Checksums and limits are checked
    /// here, outside the engine's lock. It says whether there was any.
    ///
    /// A bad message ends the connection. Refusing only its call would leave a gap below the
    /// session's watermark, and an intact resend of it would then be confirmed and not stored.
    fn submit_calls(&mut self, connection: &Connection) -> Result<bool> {
        let mut calls = Vec::new();
        while let Some(Frame { head, messages }) = self.reader.take::<Call>()? {
            self.turn_bytes += messages.len();
            if head.request.takes_effect_once() {
                let window = head.number.saturating_sub(head.answered_below);
                let window = window.try_into().unwrap_or(usize::MAX);
                self.overrun = limits::RESEND_WINDOW.check(window).err();
                if self.overrun.is_some() {
                    break;
                }
            }
            match head.request {
                Request::Key(call) => self.key_calls.push((head.number, *call)),
                _ => calls.push(Call { messages: Batch::parse(messages)?, ..head }),
            }
        }
        let has_any = !calls.is_empty();
        if has_any {
            self.claim.advance();
            calls.iter().for_each(|call| self.unanswered.add(call));
            connection.submit_and_sync(calls);
        }
        Ok(has_any)
    }

    /// Queues an answer and those that are ready behind it, to leave in one write.
    fn put_answers(&mut self, first: Answer, answers: &mut Answers) {
        let mut next = Some(first);
        while let Some(answer) = next.take() {
            self.unanswered.remove(answer.number);
            self.turn_bytes += answer.messages.bytes().len();
            if let Err(too_large) = self.writer.put(&answer, answer.messages.bytes()) {
                self.put(answer.number, Err(too_large));
            }
            if self.writer.unwritten() < UNWRITTEN_BYTES {
                next = answers.next().now_or_never().flatten();
            }
        }
    }

    fn put(&mut self, number: u64, result: Result<Reply>) {
        let answer = Answer { number, result, messages: Batch::default() };
        let _ = self.writer.put(&answer, answer.messages.bytes());
    }

    /// Closing a socket that has unread input resets it, which can destroy the last answers on
    /// their way. So this reads on until the client has closed its side.
    async fn hang_up(mut self) -> std::io::Result<u64> {
        self.writer.finish().await?;
        tokio::io::copy(&mut self.reader.into_inner(), &mut tokio::io::sink()).await
    }
}

fn lost(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, cause.to_string())
}

impl Unanswered {
    fn has_room(&self) -> bool {
        self.calls < UNANSWERED_CALLS && self.bytes < UNANSWERED_BYTES
    }

    fn add(&mut self, call: &Call) {
        self.calls += 1;
        let bytes = call.messages.bytes().len();
        if call.request.takes_effect_once() || bytes > 0 {
            self.bytes += bytes;
            *self.changes.entry(call.number).or_default() += bytes;
        }
    }

    fn remove(&mut self, number: u64) {
        self.calls -= 1;
        self.bytes -= self.changes.remove(&number).unwrap_or(0);
    }
}
