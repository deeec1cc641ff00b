//! What a member can fetch from, and one receive there.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use tokio::time::Instant;
use yizhan_core::{Error, ErrorKind, Filter, OrderBy, Result, TopicName, operation::Join};
use yizhan_wire::grpc::{
    Consuming, Expression, Interest, Parcel, Queue, ReceiveMessage, Resource, Settings, code,
};

use super::{
    super::{
        Cluster, content,
        fault::Fault,
        proxy::{Caller, ONE_TRY},
        routes::Route,
        session::{Listeners, Session},
    },
    book::{Held, Line},
    lease::Lease,
    terms::{self, Terms},
};
use crate::MessageType;
use crate::backend::piecemeal::{Setback, persist};

/// The shortest that a proxy allows. A longer one would only make a member slower to leave.
pub(super) const WAIT: Duration = Duration::from_secs(5);

/// A topic and a broker's name.
pub(super) type Place = (TopicName, String);

/// One broker's part of a topic.
pub(super) struct Source {
    pub place: Place,
    session: Arc<Session>,
    request: ReceiveMessage,
    is_one_line: bool,
    /// Whether a message that has no key is ordered by its queue.
    orders_queues: bool,
}

/// All that a member can fetch from.
#[derive(Default)]
pub(super) struct Survey {
    routes: Vec<Arc<Route>>,
    pub sessions: Vec<Arc<Session>>,
    pub sources: Vec<Arc<Source>>,
}

/// What one receive brought.
pub(super) struct Catch {
    pub place: Place,
    pub max: usize,
    pub count: Result<usize>,
    pub lines: Vec<Line<Arc<Lease>>>,
}

impl Survey {
    /// It keeps the sessions of `earlier` that are still of use.
    pub async fn take(cluster: &Cluster, join: &Join, earlier: &[Arc<Session>]) -> Result<Self> {
        let (deadline, group) = (cluster.deadline(), cluster.access.resource(join.group.as_str()));
        let (mut survey, mut interests) = (Self::default(), Vec::new());
        for (topic, filter) in &join.topics {
            let route = cluster.fresh_route(topic, deadline).await?;
            let filter = filter.clone().unwrap_or_else(Filter::everything);
            let language = if filter.is_sql() { Expression::SQL } else { Expression::TAGS };
            let filter = Some(Expression { language, text: filter.as_str().into() });
            interests.push(Interest { topic: Some(route.topic.clone()), filter });
            survey.routes.push(route);
        }
        let consuming = Consuming {
            group: Some(group.clone()),
            interests: interests.clone(),
            wait: Some(WAIT.into()),
            ..Consuming::default()
        };
        let settings = Settings {
            role: Some(Settings::SIMPLE_CONSUMER),
            consuming: Some(consuming),
            ..Settings::default()
        };
        let refusal = |fault: Fault| {
            if fault.code != Some(code::NO_GROUP) && !fault.cause.contains("group not found") {
                return fault.of_query();
            }
            let is_ordered = survey.routes.iter().any(|route| route.takes == MessageType::Fifo);
            terms::no_group(&group.name, is_ordered, &join.settings)
        };
        for ((route, interest), (topic, _)) in survey.routes.iter().zip(interests).zip(&join.topics)
        {
            let brokers =
                route.readable.iter().filter_map(|own| Some((&own.0.broker.as_ref()?.name, own)));
            for (broker, (queue, proxy)) in BTreeMap::from_iter(brokers) {
                let serves = |session: &&Arc<Session>| Arc::ptr_eq(&session.caller.proxy, proxy);
                let session = match survey.sessions.iter().chain(earlier).find(serves) {
                    Some(session) => session.clone(),
                    None => {
                        let caller = cluster.new_caller(proxy);
                        let open = || {
                            Session::open(caller.clone(), settings.clone(), Listeners::default())
                        };
                        // A broker's own proxy is away with it, and the next survey tries it again.
                        let is_the_urls = Arc::ptr_eq(proxy, &cluster.caller.proxy);
                        match persist(if is_the_urls { deadline } else { Instant::now() }, open)
                            .await
                        {
                            Ok(session) => Arc::new(session),
                            Err(fault) if is_the_urls || !fault.is_passing() => {
                                return Err(refusal(fault));
                            }
                            Err(fault) => {
                                tracing::warn!("can't fetch {topic} at {broker}: {}", fault.cause);
                                continue;
                            }
                        }
                    }
                };
                if !survey.sessions.iter().any(|own| serves(&own)) {
                    survey.sessions.push(session.clone());
                }
                let request = ReceiveMessage {
                    group: Some(group.clone()),
                    queue: Some(Queue { number: Queue::ALL, ..queue.clone() }),
                    filter: interest.filter.clone(),
                    // It runs from an unknown moment in the wait.
                    term: Some((join.lease + WAIT).into()),
                    wait: Some(WAIT.into()),
                    ..ReceiveMessage::default()
                };
                let (place, is_one_line) = ((topic.clone(), broker.clone()), route.is_one_line());
                let orders_queues =
                    route.takes == MessageType::Fifo || join.settings.order == Some(OrderBy::Queue);
                survey.sources.push(Arc::new(Source {
                    place,
                    session,
                    request,
                    is_one_line,
                    orders_queues,
                }));
            }
        }
        Ok(survey)
    }

    pub fn terms(&self, cluster: &Cluster, join: &Join) -> Result<Terms> {
        let group = cluster.access.resource(join.group.as_str()).name;
        let session = self.sessions.first().ok_or_else(|| {
            let message = format!(
                "no broker of the RocketMQ cluster lets {group} read its topics; check them"
            );
            Error::new(ErrorKind::Unavailable, message)
        })?;
        Terms::agree(&join.settings, &group, &session.settings, self.routes.iter().map(Arc::as_ref))
    }
}

impl Source {
    pub fn caller(&self) -> &Caller {
        &self.session.caller
    }

    /// Its group and its topic.
    pub fn names(&self) -> (Option<Resource>, Option<Resource>) {
        (
            self.request.group.clone(),
            self.request.queue.as_ref().and_then(|queue| queue.topic.clone()),
        )
    }

    pub async fn receive(self: Arc<Self>, max: usize, is_ordered: bool) -> Catch {
        let until = Instant::now() + self.request.term.clone().unwrap_or_default().length();
        let request = ReceiveMessage { max: max as i32, ..self.request.clone() };
        let parcels = self.caller().receive(request, WAIT + ONE_TRY).await.and_then(|mut items| {
            let status = items.iter_mut().find_map(|item| item.status.take());
            let parcels = Vec::from_iter(items.into_iter().filter_map(|item| item.message));
            match Fault::check(status) {
                Err(fault) if parcels.is_empty() && fault.code != Some(code::NO_MESSAGE) => {
                    Err(fault)
                }
                _ => Ok(parcels),
            }
        });
        let (count, mut lines) = (
            parcels.as_ref().map(Vec::len).map_err(|fault| fault.clone().of_query()),
            Vec::<Line<_>>::new(),
        );
        for mut parcel in parcels.unwrap_or_default() {
            let (order, past) =
                (self.order_of(&parcel).filter(|_| is_ordered), content::past_of(&parcel));
            let head = parcel.head.get_or_insert_default();
            let lease = Lease::new(
                self.clone(),
                head.id.clone(),
                head.receipt.take().unwrap_or_default(),
                until,
            );
            let unreadable = |error: &Error| {
                tracing::error!("can't read {} from {self}: {}", lease.id, error.message())
            };
            let held = Held {
                message: content::incoming(parcel).inspect_err(unreadable).ok(),
                lease,
                past,
            };
            match lines.iter_mut().find(|line| order.is_some() && line.order == order) {
                Some(line) => line.held.push_back(held),
                None => {
                    lines.push(Line { topic: self.place.0.clone(), order, held: [held].into() })
                }
            }
        }
        Catch { place: self.place.clone(), max, count, lines }
    }

    /// Classic producers order messages by choosing their queue, and give them no key.
    fn order_of(&self, parcel: &Parcel) -> Option<String> {
        let head = parcel.head.as_ref()?;
        match head.order_key.as_ref().filter(|_| !self.is_one_line) {
            Some(key) if *key == head.id => None,
            Some(key) => Some(format!("the key {key:?}")),
            None => self
                .orders_queues
                .then(|| format!("what is behind it in queue {} of {}", head.queue, self.place.1)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.place.0, self.place.1)
    }
}
