//! Making a wiring's topics and groups on a broker, and running its consumers.

use std::{fmt, time::Duration};

use futures_util::future::{join_all, try_join_all};
use yizhan_core::{
    ErrorKind, Filter, Result, TopicChange,
    operation::{Command, Declaration, DeclaredGroup, Request},
};

use super::{ConsumerEntry, Problem, Publisher, Queue, QueueName};
use crate::{Client, Consumer, Delivery, Listener, OnError, Slice, handler::Boxed};

const DECLARED_AT_ONCE: usize = 512;
const DEFAULT_BATCH_SIZE: usize = 32;

/// A started [`Wiring`](super::Wiring). Dropping it cancels the deliveries under way;
/// [`shutdown`](Self::shutdown) lets them finish.
#[must_use = "its consumers stop when it is dropped"]
pub struct App {
    mq: Client,
    queues: Vec<Queue>,
    listeners: Vec<Listener>,
    refused: Vec<Problem>,
}

/// What runs a consumer entry.
#[derive(Clone)]
pub(super) enum Runner {
    Each(Boxed<Delivery>),
    Batch(Boxed<Slice>, OnError),
    /// Commands are few at a time by default, as under `consume --exec`.
    Command(Boxed<Delivery>),
}

impl App {
    /// `runners` has those of each queue's consumers that this node runs.
    pub(super) async fn start(
        mq: &Client,
        queues: Vec<Queue>,
        runners: Vec<Vec<(ConsumerEntry, Runner)>>,
    ) -> Result<Self> {
        let refusals = declare(mq, &queues).await?;
        let allowed =
            queues.iter().zip(runners).zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let starting = allowed.flat_map(|((queue, runners), _)| {
            runners.into_iter().map(move |(entry, runner)| listen(mq, queue, entry, runner))
        });
        let listeners = try_join_all(Vec::from_iter(starting)).await?;
        let refused = refusals.into_iter().flatten().collect();
        Ok(Self { mq: mq.clone(), queues, listeners, refused })
    }

    /// Gives a publisher for `"name"` or for `("region", "name")`.
    pub fn publisher<'a>(&self, queue: impl Into<QueueName<'a>>) -> Result<Publisher> {
        Publisher::find(&self.queues, &self.mq, queue.into())
    }

    /// The consumers that it runs.
    pub fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    /// The custom queues that were left out because the broker has them as standard. The rest run.
    pub fn refused(&self) -> &[Problem] {
        &self.refused
    }

    /// Shuts all its consumers down together, as [`Listener::shutdown`] does.
    pub async fn shutdown(self, grace: Duration) -> Result<()> {
        let stopping = self.listeners.into_iter().map(|listener| listener.shutdown(grace));
        join_all(stopping).await.into_iter().collect()
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("App")
            .field("listeners", &self.listeners)
            .field("refused", &self.refused)
            .finish()
    }
}

/// Gives, for each queue, the broker's refusal if it has that queue as standard.
pub(super) async fn declare(mq: &Client, queues: &[Queue]) -> Result<Vec<Option<Problem>>> {
    let mut refusals = Vec::with_capacity(queues.len());
    for chunk in queues.chunks(DECLARED_AT_ONCE) {
        let tickets = Vec::from_iter(chunk.iter().map(|queue| mq.link.call(declaration(queue))));
        for (queue, ticket) in chunk.iter().zip(tickets) {
            refusals.push(match ticket.wait().await {
                Ok(_) => None,
                Err(refusal) if refusal.kind() == ErrorKind::StandardQueue => {
                    Some(queue.place.error(refusal.message()))
                }
                Err(error) => return Err(error.about(&queue.place)),
            });
        }
    }
    Ok(refusals)
}

fn declaration(queue: &Queue) -> Request {
    let groups = queue.consumers.iter().map(|consumer| DeclaredGroup {
        group: consumer.group.clone(),
        settings: consumer.settings.clone(),
        filter: (!consumer.broadcast)
            .then(|| consumer.filter.clone().unwrap_or_else(Filter::everything)),
    });
    Request::Command(Command::Declare(Box::new(Declaration {
        topic: queue.topic.clone(),
        change: TopicChange { standard: queue.standard.then_some(true), ..queue.settings.clone() },
        custom: !queue.standard,
        groups: groups.collect(),
    })))
}

async fn listen(
    mq: &Client,
    queue: &Queue,
    entry: ConsumerEntry,
    runner: Runner,
) -> Result<Listener> {
    let consumer = mq.consumer(entry.group.as_str());
    let consumer = consumer.declared(queue.topic.as_str(), entry.filter, !queue.standard);
    let consumer = if entry.broadcast { consumer.broadcast() } else { consumer };
    let concurrency = entry.concurrency.or(matches!(runner, Runner::Command(_)).then_some(1));
    let consumer = concurrency.into_iter().fold(consumer, Consumer::concurrency);
    let consumer = entry.timeout.into_iter().fold(consumer, Consumer::timeout);
    let consumer = entry.pull_interval.into_iter().fold(consumer, Consumer::pull_interval);
    let started = match runner {
        Runner::Each(handler) | Runner::Command(handler) => {
            consumer.start(move |one| handler(one)).await
        }
        Runner::Batch(handler, on_error) => {
            let size = entry.batch_size.unwrap_or(DEFAULT_BATCH_SIZE);
            let consumer = consumer.batch(size, entry.batch_wait.unwrap_or_default());
            consumer.on_error(on_error).start(move |slice| handler(slice)).await
        }
    };
    started.map_err(|error| error.about(&entry.place))
}
