//! The clients, by their ids. One can have several connections, and outlast any of them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use yizhan_core::{
    ClientName, Filter, GroupName, MemberId, Receipt, Span, TopicName, limits,
    operation::{Join, Reply, Request, Standing, Verdict},
    rights::KeyName,
};
use yizhan_wire::{
    grpc::{Notice, Status, code},
    rocketmq::client_name,
};

use super::{Refusal, Result};
use crate::{flow::UNANSWERED_BYTES, keys::Key, line::Line, standing, station::Station};

const MOST_CLIENTS: usize = 20_000;
const TICK: Duration = Duration::from_secs(5);
/// A client sends a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(60);
/// The term of a member, and of a push consumer's leases, which are both renewed at each tick.
pub(super) const TERM: Duration = Duration::from_secs(30);
/// A push consumer has no time-out of its own, and may have a thousand messages waiting.
const LONGEST_HOLD: Duration = Duration::from_secs(3 * 3600);
/// A member that receives nothing for this long has been unsubscribed, or has stopped.
const LONGEST_IDLE: Duration = Duration::from_secs(300);

/// The key is part of it, so that none can act as another key's client.
type Id = (Option<KeyName>, ClientName);

pub(crate) struct Clients {
    stopping: watch::Receiver<()>,
    all: Mutex<HashMap<Id, Arc<Client>>>,
}

pub(super) struct Client {
    pub name: ClientName,
    key: Arc<Key>,
    pub line: Arc<Line>,
    pub state: Mutex<State>,
    is_over: watch::Sender<bool>,
}

pub(super) struct State {
    heard_at: Instant,
    members: HashMap<MemberId, Member>,
    pub held: Vec<Held>,
    /// Its `Telemetry` stream.
    pub notices: Option<mpsc::Sender<Notice>>,
    /// The topics whose half messages it is asked about.
    pub checked: HashSet<TopicName>,
}

struct Member {
    group: GroupName,
    filter: yizhan_core::Result<Filter>,
    standing: Option<Standing>,
    used_at: Instant,
}

/// What one receive has leased to a push consumer.
pub(super) struct Held {
    pub receipts: Span<Receipt>,
    /// The client repeats this if it did not get the answer.
    pub attempt: Option<String>,
    /// Whether it has done so already.
    pub is_repeat: bool,
    pub since: Instant,
}

impl Clients {
    pub fn new(stopping: watch::Receiver<()>) -> Arc<Self> {
        Arc::new(Self { stopping, all: Mutex::default() })
    }

    /// The client with this id, which has just been heard from.
    pub(super) fn named(
        self: &Arc<Self>,
        station: &Station,
        key: Arc<Key>,
        id: &str,
    ) -> Result<Arc<Client>> {
        if id.is_empty() {
            return Err(Refusal(Status::new(code::NO_CLIENT_ID, "x-mq-client-id is missing")));
        }
        let name = client_name(id)?;
        let (mut all, id) = (self.all.lock(), (key.pass.key.clone(), name.clone()));
        if let Some(client) = all.get(&id).filter(|client| !*client.is_over.borrow()) {
            client.state.lock().heard_at = Instant::now();
            return Ok(client.clone());
        }
        if all.len() >= MOST_CLIENTS {
            return Err(Refusal(Status::new(
                code::BUSY,
                format_args!("there are {MOST_CLIENTS} clients already"),
            )));
        }
        // One whose stream has broken is still at work on what it held.
        let held = all.get(&id).map(|earlier| std::mem::take(&mut earlier.state.lock().held));
        let (held, (members, notices, checked)) = (held.unwrap_or_default(), Default::default());
        let state = Mutex::new(State { heard_at: Instant::now(), members, held, notices, checked });
        let (line, is_over) =
            (Line::open(station, key.clone(), UNANSWERED_BYTES)?, watch::Sender::new(false));
        let client = Arc::new(Client { name, key, line, state, is_over });
        all.insert(id, client.clone());
        tokio::spawn(self.clone().keep(client.clone()));
        Ok(client)
    }

    async fn keep(self: Arc<Self>, client: Arc<Client>) {
        let renewing = async {
            while client.state.lock().heard_at.elapsed() < SILENCE {
                sleep(TICK).await;
                client.renew_members().await;
                client.renew_leases().await;
            }
        };
        let mut stopping = self.stopping.clone();
        tokio::select! {
            () = renewing => {}
            () = client.over() => {}
            _ = client.key.ended() => {}
            _ = stopping.changed() => {}
        }
        client.end();
        let _ = timeout(TERM, stopping.changed()).await;
        let (mut all, id) = (self.all.lock(), (client.key.pass.key.clone(), client.name.clone()));
        if all.get(&id).is_some_and(|latest| Arc::ptr_eq(latest, &client)) {
            all.remove(&id);
        }
    }
}

impl Client {
    /// Ends its polls and its stream. Its leases run on, since its handlers may.
    pub fn end(&self) {
        let mut state = self.state.lock();
        state.members.drain().for_each(|(id, _)| drop(self.line.call(Request::Leave(id))));
        state.notices = None;
        self.is_over.send_replace(true);
    }

    pub async fn over(&self) {
        let _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    /// Its member for a topic, which joins if it is new or its filter is. If that can't be read, the
    /// topic's messages are kept for it all the same.
    pub async fn member(
        &self,
        group: GroupName,
        topic: TopicName,
        filter: yizhan_core::Result<Filter>,
    ) -> Result<MemberId> {
        let text = format!("{group} {topic} {}", self.name);
        let id = MemberId(xxhash_rust::xxh3::xxh3_128(text.as_bytes()).to_le_bytes());
        let joining = {
            let (members, used_at) = (&mut self.state.lock().members, Instant::now());
            match members.get_mut(&id).filter(|known| known.filter == filter) {
                Some(known) => {
                    known.used_at = used_at;
                    None
                }
                None => {
                    let join = self.join(id, group.clone(), topic, &filter);
                    members.insert(
                        id,
                        Member { group, filter: filter.clone(), standing: None, used_at },
                    );
                    Some(self.line.call(Request::Join(Box::new(join))))
                }
            }
        };
        if let Some(joining) = joining {
            self.note_standing(id, joining.await)?;
        }
        filter.map(|_| id).map_err(|fault| Refusal(Status::new(code::BAD_FILTER, fault)))
    }

    /// So that its next receive joins again.
    pub fn forget(&self, member: MemberId) {
        self.state.lock().members.remove(&member);
    }

    fn join(
        &self,
        member: MemberId,
        group: GroupName,
        topic: TopicName,
        filter: &yizhan_core::Result<Filter>,
    ) -> Join {
        let fault = filter.as_ref().err().map(|fault| fault.message().to_owned());
        if let Some(fault) = &fault {
            tracing::warn!("{} of {group} gets nothing from {topic}: {fault}", self.name);
        }
        let topics = vec![(topic, filter.clone().ok())];
        Join { fault, skips_old: true, ..Join::new(member, self.name.clone(), group, topics, TERM) }
    }

    fn note_standing(&self, id: MemberId, reply: yizhan_core::Result<Reply>) -> Result<()> {
        let reply = reply.inspect_err(|_| self.forget(id))?;
        if let (Reply::Standing(standing), Some(member)) =
            (reply, self.state.lock().members.get_mut(&id))
        {
            standing::note(&mut member.standing, standing, &self.name, &member.group);
        }
        Ok(())
    }

    async fn renew_members(&self) {
        let renewals = {
            let members = &mut self.state.lock().members;
            let idle = members.extract_if(|_, member| member.used_at.elapsed() > LONGEST_IDLE);
            idle.for_each(|(id, _)| drop(self.line.call(Request::Leave(id))));
            Vec::from_iter(members.keys().map(|id| (*id, self.line.call(Request::Renew(*id)))))
        };
        for (id, renewal) in renewals {
            let _ = self.note_standing(id, renewal.await);
        }
    }

    /// Extends what is held, and so learns which of it has been settled.
    async fn renew_leases(&self) {
        let spans = {
            let held = &mut self.state.lock().held;
            held.retain(|own| own.since.elapsed() < LONGEST_HOLD);
            Vec::from_iter(held.iter().map(|own| own.receipts))
        };
        for spans in spans.chunks(limits::LEASES.max) {
            let stale = self.line.settle(spans, Verdict::Extend(TERM)).await.unwrap_or_default();
            self.state.lock().held.retain(|own| stale.gaps(&own.receipts.range()).next().is_some());
        }
    }
}
