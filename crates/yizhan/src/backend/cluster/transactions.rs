//! Deciding half messages, and being asked about them.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::ready};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{self, Instant},
};
use yizhan_core::{
    Batch, BatchBuilder, Error, GroupName, MessageId, Result, TopicName,
    operation::{Handle, Reply, Waiting},
};
use yizhan_wire::grpc::{Check, Done, EndTransaction, Publishing};

use super::{
    Cluster, Work,
    content::{self, PRODUCERS},
    done, producer,
    proxy::Caller,
    routes::REFRESH,
    session::{Asked, Listeners, Session},
};

const UNREAD_CHECKS: usize = 1024;
/// Only the proxy that took a half message, or that has asked about it, can decide it. It forgets
/// after half of this.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// For each half message that was lately sent or asked about: the proxy, its name for it, and when.
#[derive(Default)]
pub(super) struct Halves {
    known: HashMap<MessageId, (Caller, String, Instant)>,
    sweep_at: usize,
}

/// What is being asked of each producer group, about its topics.
#[derive(Default)]
pub(super) struct Checkers(BTreeMap<(GroupName, Vec<TopicName>), Checker>);

struct Checker {
    checks: Arc<Mutex<mpsc::Receiver<Asked>>>,
    _in_use: oneshot::Sender<()>,
}

impl Halves {
    pub fn note(&mut self, id: MessageId, caller: Caller, transaction: String) {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, (.., since)| since.elapsed() < REMEMBERED_FOR);
            self.sweep_at = 2 * self.known.len() + 1024;
        }
        self.known.insert(id, (caller, transaction, Instant::now()));
    }
}

impl Cluster {
    /// The proxy passes it on without waiting for the broker, so only the check-back makes it sure.
    pub(super) async fn decide(
        self: Arc<Self>,
        topic: TopicName,
        id: MessageId,
        resolution: i32,
    ) -> Result<(Reply, Batch)> {
        let known = self.halves.lock().known.remove(&id);
        let (caller, transaction) = known.map_or_else(
            || (self.caller.clone(), id.to_string()),
            |(caller, name, _)| (caller, name),
        );
        let request = EndTransaction {
            topic: Some(self.access.resource(topic.as_str())),
            id: id.to_string(),
            transaction,
            resolution,
            // From any other source, a broker ignores one that comes after the first check is due.
            source: EndTransaction::CHECKED,
        };
        caller.call::<Done>("EndTransaction", &request, self.deadline()).await.map_err(
            |fault| {
                let cause = fault.of_query();
                Error::outcome_unknown(format_args!(
                    "{}. The check-back will settle it",
                    cause.message()
                ))
            },
        )?;
        done()
    }

    /// Keeps a session with each proxy that serves one of the topics.
    async fn await_checks(self: Arc<Self>, topics: Vec<TopicName>, checks: mpsc::Sender<Asked>) {
        let mut sessions = BTreeMap::new();
        loop {
            for topic in &topics {
                let warn = |cause: &str| {
                    tracing::warn!("can't be asked about the half messages of {topic}: {cause}")
                };
                let route = self.fresh_route(topic, self.deadline()).await;
                let Ok(route) = route.inspect_err(|error| warn(error.message())) else { continue };
                for (address, proxy) in BTreeMap::from_iter(
                    route.writable.iter().map(|own| (Arc::as_ptr(own).addr(), own)),
                ) {
                    let Entry::Vacant(vacant) = sessions.entry((topic, address)) else { continue };
                    let settings = producer(Publishing {
                        topics: vec![route.topic.clone()],
                        ..Publishing::default()
                    });
                    let listeners =
                        Listeners { is_open: None, checks: Some((topic.clone(), checks.clone())) };
                    match Session::open(self.new_caller(proxy), settings, listeners).await {
                        Ok(session) => _ = vacant.insert(session),
                        Err(fault) => warn(&fault.cause),
                    }
                }
            }
            time::sleep(REFRESH).await;
        }
    }
}

impl Checkers {
    /// A poll for none ends the asking, and any poll that waits.
    pub fn poll(
        &mut self,
        cluster: Arc<Cluster>,
        group: GroupName,
        topics: Vec<TopicName>,
        max: u32,
        wait: Duration,
    ) -> Work {
        let key = (group.clone(), topics.clone());
        if max == 0 {
            self.0.remove(&key);
            return ready(done()).boxed();
        }
        let checker = self.0.entry(key).or_insert_with(|| {
            let ((sender, checks), (in_use, unused)) =
                (mpsc::channel(UNREAD_CHECKS), oneshot::channel());
            let asking = cluster.clone().await_checks(topics, sender);
            tokio::spawn(futures_util::future::select(asking.boxed(), unused).map(drop));
            Checker { checks: Arc::new(Mutex::new(checks)), _in_use: in_use }
        });
        let checks = checker.checks.clone();
        Box::pin(async move {
            let (mut asked, mut list, mut messages) =
                (Vec::new(), Vec::new(), BatchBuilder::default());
            let _ = time::timeout(wait, async {
                checks.lock().await.recv_many(&mut asked, max as usize).await
            })
            .await;
            for (topic, caller, Check { message, transaction }) in asked {
                // A checker that is asked about another program's transaction would roll it back.
                let is_ours = |name: &String| name == group.as_str();
                let Some(parcel) =
                    message.filter(|own| own.properties.get(PRODUCERS).is_some_and(is_ours))
                else {
                    tracing::warn!(
                        "{topic} has half messages of another producer group than {group}, which uses up their checks; give each group a topic"
                    );
                    continue;
                };
                let stored_at = content::past_of(&parcel).stored_at;
                let Ok(message) = content::incoming(parcel) else { continue };
                cluster.halves.lock().note(message.id(), caller, transaction);
                messages.push_envelope(&message);
                let producers = Some(group.clone());
                list.push(Waiting {
                    topic,
                    handle: Handle(0),
                    stored_at,
                    due: None,
                    producers,
                    checks: 0,
                    damaged: false,
                });
            }
            Ok((Reply::Waiting(list), messages.finish()))
        })
    }
}
