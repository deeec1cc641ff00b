//! Fetching. A receive asks one broker for one topic, so a member that wants anything keeps one under
//! way at each, and several where there is a backlog.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use tokio::time::Instant;
use yizhan_core::{Error, Filter, Result, TopicName, operation::Join};
use yizhan_wire::grpc::{
    Consuming, Expression, Interest, Parcel, Queue, ReceiveMessage, Resource, Settings, code,
};

use super::{
    super::{
        Cluster, content,
        fault::Fault,
        proxy::{Caller, ONE_TRY, persist},
        routes::Route,
        session::{Listeners, Session},
    },
    book::{Held, Line},
    lease::Lease,
    terms,
};
use crate::MessageType;

/// The shortest that a proxy allows. A longer one would only make a member slower to leave.
pub(super) const WAIT: Duration = Duration::from_secs(5);
const MOST_MESSAGES: usize = 32;
const MOST_CALLS: usize = 8;
/// No more is fetched from a broker while this many of its leases are being ended.
const MOST_ENDING: usize = 1024;
/// How long a broker with a backlog is given to fill a poll.
const LINGER: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// A topic and a broker's name.
pub(super) type Place = (TopicName, String);

/// One broker's part of a topic.
pub(super) struct Source {
    pub place: Place,
    session: Arc<Session>,
    request: ReceiveMessage,
    is_one_line: bool,
}

/// All that a member can fetch from.
#[derive(Clone, Default)]
pub(super) struct Survey {
    pub routes: Vec<Arc<Route>>,
    pub sessions: Vec<Arc<Session>>,
    sources: Vec<Arc<Source>>,
}

#[derive(Default)]
pub(super) struct Taps(BTreeMap<Place, Tap>);

#[derive(Default)]
struct Tap {
    /// There is none once the routes have left it out.
    source: Option<Arc<Source>>,
    /// The receives under way, and the most that they can bring.
    calls: usize,
    coming: usize,
    ending: usize,
    /// If its latest answer was full: until when the next is worth waiting for.
    backlog: Option<Instant>,
    /// If that was a fault: when to try again.
    trouble: Option<(Instant, Error)>,
}

/// What one receive brought.
pub(super) struct Catch {
    place: Place,
    max: usize,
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
                        Arc::new(persist(deadline, open).await.map_err(refusal)?)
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
                survey.sources.push(Arc::new(Source { place, session, request, is_one_line }));
            }
        }
        Ok(survey)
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
            None => Some(format!("what is behind it in queue {} of {}", head.queue, self.place.1)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.place.0, self.place.1)
    }
}

impl Taps {
    pub fn follow(&mut self, survey: &Survey) {
        self.0.values_mut().for_each(|tap| tap.source = None);
        for source in &survey.sources {
            self.0.entry(source.place.clone()).or_default().source = Some(source.clone());
        }
    }

    /// Gives the receives to start, each with the most that it may bring.
    pub fn open(&mut self, wanted: usize, now: Instant) -> Vec<(Arc<Source>, usize)> {
        let with_backlog = self.0.values().filter(|tap| tap.backlog.is_some());
        let (mut coming, mut receives) =
            (with_backlog.map(|tap| tap.coming).sum::<usize>(), Vec::new());
        for calls in 0..MOST_CALLS {
            for tap in
                self.0.values_mut().filter(|tap| tap.calls == calls && tap.ending < MOST_ENDING)
            {
                let max = match calls {
                    _ if tap.trouble.as_ref().is_some_and(|(retry, _)| now < *retry) => 0,
                    0 => wanted,
                    _ => tap.backlog.map_or(0, |_| wanted.saturating_sub(coming)),
                };
                let (Some(source), max @ 1..) = (&tap.source, max.min(MOST_MESSAGES)) else {
                    continue;
                };
                (tap.calls, tap.coming) = (calls + 1, tap.coming + max);
                coming += tap.backlog.map_or(0, |_| max);
                tap.backlog = tap.backlog.map(|_| now + LINGER);
                receives.push((source.clone(), max));
            }
        }
        receives
    }

    pub fn close(&mut self, Catch { place, max, count, .. }: &Catch, now: Instant) {
        let Some(tap) = self.0.get_mut(place) else { return };
        (tap.calls, tap.coming) = (tap.calls - 1, tap.coming - max);
        tap.backlog = (*count == Ok(*max)).then_some(now + LINGER);
        tap.trouble = count.clone().err().map(|error| (now + PAUSE_AFTER_ERROR, error));
    }

    /// Counts leases that are being ended, or with a negative number, that have been.
    pub fn note_ending(&mut self, place: &Place, count: isize) {
        self.0
            .get_mut(place)
            .into_iter()
            .for_each(|tap| tap.ending = tap.ending.saturating_add_signed(count));
    }

    /// Until when a poll that can't be filled is worth keeping.
    pub fn lingering(&self) -> Option<Instant> {
        self.0.values().filter(|tap| tap.calls > 0).filter_map(|tap| tap.backlog).max()
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.0
            .values()
            .filter_map(|tap| Some(tap.trouble.as_ref()?.0))
            .filter(|retry| *retry > now)
            .min()
    }

    pub fn troubles(&self) -> impl Iterator<Item = String> {
        self.0.values().filter_map(|tap| {
            Some(format!(
                "can't fetch {}: {}",
                tap.source.as_ref()?,
                tap.trouble.as_ref()?.1.message()
            ))
        })
    }
}
