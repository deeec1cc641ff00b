//! A client's two ends: calls go in, and answers come out with their messages filled in.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_channel::{mpsc, oneshot};
use futures_util::{Stream, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use yizhan_core::{
    Batch, Result, SessionId,
    operation::{Answer, Call},
    rights::Pass,
};

use super::{
    backup::{self, Backup},
    filling::fill,
    shared::Shared,
};
use crate::state::{ConnectionId, Response};

/// Reads from the disk that one client can have under way.
const READS_AHEAD: usize = 2;

pub(crate) fn open(
    shared: Arc<Shared>,
    session: Option<SessionId>,
) -> Result<(Connection, Answers)> {
    let (outlet, incoming) = mpsc::unbounded();
    let id = shared.enter(|core, now| core.connect(session, outlet, now))?;
    let (ready, unread, reading, backup, ration, awaited) = Default::default();
    let answers = Answers {
        shared: shared.clone(),
        incoming,
        ready,
        unread,
        reading,
        backup,
        ration,
        awaited,
    };
    Ok((Connection { shared, id, pass: None }, answers))
}

/// Where a client's calls go in. Dropping it disconnects the client.
pub struct Connection {
    shared: Arc<Shared>,
    id: ConnectionId,
    pass: Option<Arc<Pass>>,
}

impl Connection {
    /// Holds its calls against an access key from now on, and logs those that administer.
    pub fn restrict(&mut self, pass: Arc<Pass>) {
        let _ = self.shared.enter(|core, now| core.turn(now).restrict(self.id, pass.clone()));
        self.pass = Some(pass);
    }

    /// Decides calls in order, on this thread and without waiting for the disk. The caller limits
    /// how much it leaves unanswered. If the engine has stopped, the [`Answers`] end instead.
    pub fn submit(&self, calls: impl IntoIterator<Item = Call>) {
        let mut notes = Vec::new();
        let calls = self.noting(calls, &mut notes);
        let _ = self.shared.enter(|core, now| core.submit(self.id, calls, now));
        self.log(notes);
    }

    /// The same, for a thread that may block briefly. If the engine is idle and its disk is fast,
    /// this thread syncs the calls itself, which answers a lone call about a third sooner.
    pub fn submit_and_sync(&self, calls: impl IntoIterator<Item = Call>) {
        let mut notes = Vec::new();
        let calls = self.noting(calls, &mut notes);
        let _ = self.shared.enter_and_commit(|core, now| core.submit(self.id, calls, now));
        self.log(notes);
    }

    /// They are logged afterwards, since a log can block and the lock is held meanwhile.
    fn noting(
        &self,
        calls: impl IntoIterator<Item = Call>,
        notes: &mut Vec<String>,
    ) -> impl Iterator<Item = Call> {
        calls.into_iter().inspect(|call| match &call.request {
            _ if self.pass.is_none() => {}
            request => notes.extend(request.as_administration()),
        })
    }

    fn log(&self, notes: Vec<String>) {
        let access_key = self.pass.as_deref().map(Pass::name);
        notes.iter().for_each(|note| tracing::info!(access_key, "asked to {note}"));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.shared.enter(|core, now| core.disconnect(self.id, now));
    }
}

/// A client's answers, each of which is durable. They end when the connection or the engine does.
///
/// Messages are fetched only as this is polled, so a client that stops reading holds no bodies.
pub struct Answers {
    shared: Arc<Shared>,
    incoming: mpsc::UnboundedReceiver<Vec<Response>>,
    ready: VecDeque<Response>,
    unread: VecDeque<Response>,
    reading: FuturesUnordered<oneshot::Receiver<Answer>>,
    backup: Arc<Mutex<Option<Arc<Backup>>>>,
    ration: Option<Ration>,
    /// Room for the first that is unread.
    awaited: Option<Room>,
}

/// Waits for room in memory, and gives what holds that room until it is dropped.
pub type Room = BoxFuture<'static, Box<dyn Send>>;
type Ration = Box<dyn Fn(usize) -> Option<Room> + Send>;

impl Stream for Answers {
    type Item = Answer;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Answer>> {
        let this = &mut *self;
        let ended = loop {
            match this.incoming.poll_next_unpin(cx) {
                Poll::Ready(Some(responses)) => this.sort(responses),
                other => break other.is_ready(),
            }
        };
        if let Some(response) = this.ready.pop_front() {
            return Poll::Ready(Some(without_messages(response)));
        }
        while this.reading.len() < READS_AHEAD
            && let Poll::Ready(room) = this.poll_room(cx)
            && let Some(response) = this.unread.pop_front()
        {
            this.shared.read_ahead(&response.extents);
            if response.backup.is_none()
                && let Some(fetched) = this.shared.reader.fetch_at_once(&response.extents)
            {
                let answer = fill(&this.shared, without_messages(response), Ok(fetched));
                return Poll::Ready(Some(within(room, answer)));
            }
            this.read_from_disk(response, room);
        }
        match this.reading.poll_next_unpin(cx) {
            Poll::Ready(Some(answer)) => Poll::Ready(answer.ok()),
            Poll::Ready(None) if ended && this.unread.is_empty() => Poll::Ready(None),
            _ => Poll::Pending,
        }
    }
}

impl Answers {
    /// Fetches an answer's messages only once `ask` has given room for so many bytes, if it wants to.
    pub fn ration(&mut self, ask: impl Fn(usize) -> Option<Room> + Send + 'static) {
        self.ration = Some(Box::new(ask));
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Option<Box<dyn Send>>> {
        if let (None, Some(ask), Some(next)) = (&self.awaited, &self.ration, self.unread.front()) {
            self.awaited = ask(next.extents.iter().map(|extent| extent.size as usize).sum());
        }
        let Some(awaited) = &mut self.awaited else { return Poll::Ready(None) };
        let room = ready!(awaited.as_mut().poll(cx));
        self.awaited = None;
        Poll::Ready(Some(room))
    }

    fn sort(&mut self, responses: Vec<Response>) {
        for response in responses {
            let is_ready = response.extents.is_empty() && response.backup.is_none();
            let queue = if is_ready { &mut self.ready } else { &mut self.unread };
            queue.push_back(response);
        }
    }

    fn read_from_disk(&mut self, response: Response, room: Option<Box<dyn Send>>) {
        let (done, answer) = oneshot::channel();
        let (shared, under_way) = (self.shared.clone(), self.backup.clone());
        self.shared.readers.run(move |buffer| {
            let answer = if let Some(step) = response.backup {
                let outcome = backup::step(step, &mut under_way.lock(), &shared, buffer);
                let messages = outcome.as_ref().map(|(_, piece)| piece.clone()).unwrap_or_default();
                Answer {
                    number: response.number,
                    result: outcome.map(|(reply, _)| reply),
                    messages,
                }
            } else {
                let fetched = shared.reader.fetch(&response.extents, buffer);
                fill(&shared, without_messages(response), fetched)
            };
            let _ = done.send(within(room, answer));
        });
        self.reading.push(answer);
    }
}

fn within(room: Option<Box<dyn Send>>, answer: Answer) -> Answer {
    if room.is_none() {
        answer
    } else {
        Answer { messages: answer.messages.keeping(room), ..answer }
    }
}

fn without_messages(response: Response) -> Answer {
    Answer { number: response.number, result: response.result, messages: Batch::default() }
}
