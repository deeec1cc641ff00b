//! A client's line to its broker, the same for every backend.
//!
//! Callers queue calls here and wait on a [`Ticket`]. One task, the driver, carries them. Sends and
//! settlements that arrive while it is busy share a call, so they are batched with no timer.

mod driver;
mod queue;

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::{Notify, SetOnce, mpsc, oneshot, watch},
};
use yizhan_core::{
    Batch, BatchBuilder, ClientName, Error, ErrorKind, Message, MessageId, Result, TopicName,
    limits,
    operation::{Manner, Reply, Request, Sending, Settlement},
};

use self::{driver::Driver, queue::Queue};
use crate::{Capability, backend::Backend};

/// Keeps the driver running. When the last clone goes, it finishes what was queued and closes.
#[derive(Clone)]
pub(crate) struct Link {
    handle: Arc<Handle>,
    name: ClientName,
}

struct Handle(Arc<Line>);

/// What the callers and the driver share.
struct Line {
    queue: Mutex<Queue>,
    /// Tells the driver that the queue has changed.
    queued: Notify,
    connected: watch::Sender<bool>,
    lacks: fn(Capability) -> bool,
    ended: SetOnce<Result<()>>,
    /// The first thing that has gone wrong for good.
    failure: SetOnce<Error>,
    /// It is let go at the end, so that nothing here keeps a directory locked.
    #[cfg(feature = "embedded")]
    engine: Mutex<Option<yizhan_engine::Engine>>,
    activities: Mutex<Vec<Weak<dyn Activity>>>,
    /// The one that the driver runs on.
    runtime: runtime::Handle,
    in_hand: Mutex<BTreeSet<MessageId>>,
    is_backing_up: AtomicBool,
}

/// Something that works by itself on what the broker gives it, and that a test can wait for.
#[cfg_attr(not(feature = "embedded"), expect(dead_code, reason = "only the test kit waits"))]
pub(crate) trait Activity: Send + Sync {
    /// Waits until it has nothing in hand and has asked the broker for more. Returns how many
    /// pieces of work it has been given so far.
    fn rest(&self) -> BoxFuture<'_, u64>;
}

/// Asks a task to say when it is at rest. Dropping it ends the task.
pub(crate) struct Idlers(mpsc::UnboundedSender<oneshot::Sender<u64>>);

impl Activity for Idlers {
    fn rest(&self) -> BoxFuture<'_, u64> {
        let (idler, rested) = oneshot::channel();
        let _ = self.0.send(idler);
        rested.map(Result::unwrap_or_default).boxed()
    }
}

/// The coming answer to one call, which all who share the call can wait for.
#[derive(Clone, Default)]
pub(crate) struct Ticket(Arc<SetOnce<Result<(Reply, Batch)>>>);

impl Ticket {
    pub async fn wait(&self) -> Result<&(Reply, Batch)> {
        self.0.wait().await.as_ref().map_err(Error::clone)
    }

    /// What became of the message with `id` at a place in a send: its id, or that of the message
    /// that it duplicates.
    pub async fn stored(&self, place: u32, id: MessageId) -> Result<MessageId> {
        self.wait().await?.0.not_stored(place).cloned().unwrap_or(Ok(id))
    }

    /// The answer, if it has come.
    pub fn peek(&self) -> Option<&Result<(Reply, Batch)>> {
        self.0.get()
    }

    /// Whether both are for the same call.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn is_answered(&self) -> bool {
        self.peek().is_some()
    }

    /// The first answer given stands.
    fn answer(&self, result: Result<(Reply, Batch)>) {
        let _ = self.0.set(result);
    }

    fn refused(reason: &Error) -> Self {
        Self(Arc::new(SetOnce::from(Err(reason.clone()))))
    }
}

impl Link {
    /// Connects, or fails at once. After that the link reconnects by itself.
    pub async fn open(backend: impl Backend, name: ClientName, timeout: Duration) -> Result<Self> {
        let channel = backend.connect().await?;
        let first_id = crate::random_number()?;
        let line = Arc::new(Line {
            queue: Mutex::new(Queue::new(first_id, backend.coalesces())),
            queued: Notify::new(),
            connected: backend.is_connected(),
            lacks: backend.lacks(),
            ended: SetOnce::new(),
            failure: SetOnce::new(),
            #[cfg(feature = "embedded")]
            engine: Mutex::new(backend.engine()),
            activities: Mutex::default(),
            runtime: runtime::Handle::current(),
            in_hand: Mutex::default(),
            is_backing_up: AtomicBool::new(false),
        });
        tokio::spawn(Driver::new(line.clone(), timeout).run(backend, channel));
        Ok(Self { handle: Arc::new(Handle(line)), name })
    }

    /// The same line, under another name.
    #[cfg(feature = "wiring")]
    pub fn renamed(&self, name: ClientName) -> Self {
        Self { handle: self.handle.clone(), name }
    }

    /// Queues a call behind all that was queued before.
    pub fn call(&self, request: Request) -> Ticket {
        self.call_with(request, Batch::default())
    }

    /// Queues a call that carries messages.
    pub fn call_with(&self, request: Request, messages: Batch) -> Ticket {
        self.line().enqueue(|queue| queue.call(request, messages))
    }

    /// Makes a call, and waits for its answer.
    pub async fn ask(&self, request: Request) -> Result<(Reply, Batch)> {
        self.call(request).wait().await.cloned()
    }

    /// Queues a settlement. It is carried to the broker however long that takes, even after its
    /// ticket has timed out: the member renews the lease for as long as it is open.
    pub fn settle(&self, settlement: Settlement) -> Ticket {
        self.line().enqueue(|queue| queue.settle(settlement))
    }

    /// Queues a message. It never waits, so sends keep the order in which they were made. It has
    /// no limit: a queued message stands in for one that its caller was holding, or if the caller has
    /// stopped waiting, stays no longer than the client's time-out.
    pub fn send(&self, topic: &str, message: &Message) -> Result<(MessageId, u32, Ticket)> {
        self.line().enqueue(|queue| queue.send(&self.name, topic, message))
    }

    /// Queues messages as one call of their own.
    pub fn send_together(
        &self,
        topic: TopicName,
        manner: Manner,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<(Vec<MessageId>, Ticket)> {
        let (mut ids, mut batch) = (Vec::new(), BatchBuilder::default());
        for message in messages {
            let id = self.line().queue.lock().new_id();
            let atomic = |refusal: Error| {
                if manner == Manner::Atomic { refusal.of_batch(ids.len()) } else { refusal }
            };
            batch.push(id, &crate::trace::carrying(message)).map_err(atomic)?;
            limits::ATOMIC_BATCH.check(batch.size())?;
            ids.push(id);
        }
        let request = Request::Send(Sending::new(topic, self.name().clone(), manner));
        Ok((ids, self.call_with(request, batch.finish())))
    }

    /// What people see this client called.
    pub fn name(&self) -> &ClientName {
        &self.name
    }

    pub fn can(&self, capability: Capability) -> bool {
        !(self.line().lacks)(capability)
    }

    pub fn require(&self, capability: Capability) -> Result<()> {
        if self.can(capability) { Ok(()) } else { Err(capability.refusal()) }
    }

    pub fn register(&self, activity: &Arc<impl Activity + 'static>) {
        let mut activities = self.line().activities.lock();
        activities.retain(|activity| activity.strong_count() > 0);
        activities.push(Arc::downgrade(activity) as _);
    }

    /// Registers a task as an activity. The task is to answer each idler that it receives.
    pub fn register_task(&self) -> (Arc<Idlers>, mpsc::UnboundedReceiver<oneshot::Sender<u64>>) {
        let (idlers, waiting) = mpsc::unbounded_channel();
        let idlers = Arc::new(Idlers(idlers));
        self.register(&idlers);
        (idlers, waiting)
    }

    /// Where a plain function starts a task: on its caller's runtime, or on the link's if the caller
    /// has none.
    pub fn runtime(&self) -> runtime::Handle {
        runtime::Handle::try_current().unwrap_or_else(|_| self.line().runtime.clone())
    }

    /// The half messages whose transactions this client is still running. None of its checkers is
    /// asked about them, since it could not yet see their outcome.
    pub fn in_hand(&self) -> &Mutex<BTreeSet<MessageId>> {
        &self.line().in_hand
    }

    /// The broker keeps one backup for each connection.
    pub fn is_backing_up(&self) -> &AtomicBool {
        &self.line().is_backing_up
    }

    #[cfg(feature = "embedded")]
    pub fn activities(&self) -> Vec<Arc<dyn Activity>> {
        self.line().activities.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn connected(&self) -> watch::Receiver<bool> {
        self.line().connected.subscribe()
    }

    pub fn failure(&self) -> &SetOnce<Error> {
        &self.line().failure
    }

    #[cfg(feature = "embedded")]
    pub fn engine(&self) -> Option<yizhan_engine::Engine> {
        self.line().engine.lock().clone()
    }

    /// Why no more calls are taken, once that is so.
    pub fn closed(&self) -> Option<Error> {
        self.line().queue.lock().closed.clone()
    }

    /// Takes no more calls, and waits until those that change something have been answered.
    pub async fn close(&self) -> Result<()> {
        self.line().close(closed());
        self.line().ended.wait().await.clone()
    }

    fn line(&self) -> &Line {
        &self.handle.0
    }
}

impl Line {
    fn enqueue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let was_empty = queue.is_empty();
        let result = change(&mut queue);
        drop(queue);
        if was_empty {
            self.queued.notify_one();
        }
        result
    }

    fn close(&self, reason: Error) {
        self.queue.lock().closed.get_or_insert(reason);
        self.queued.notify_one();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close(closed());
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the client has been closed; connect a new one")
}
