//! The task of one member: it answers polls from its book, and has the cluster follow that.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{self, Instant},
};
use yizhan_core::{
    Error, ErrorKind, Filter, Receipt, Result, Span,
    operation::{Join, Reply, Settlement, Standing},
};
use yizhan_wire::grpc::code;

use super::{
    super::{Cluster, done, fault::Fault, only, routes::REFRESH, session::Session},
    Answering, Order,
    book::Book,
    lease::{self, Lease},
    sources::{Catch, Place, Survey},
    taps::Taps,
    terms,
};

/// A cluster can't be asked what it has now, so a poll that is not to wait gets this long.
const SHORTEST_POLL: Duration = Duration::from_millis(500);

/// What has been fetched and not asked for in this long goes back.
const HOARDING: Duration = Duration::from_secs(1);

struct Member {
    cluster: Arc<Cluster>,
    join: Arc<Join>,
    book: Book<Arc<Lease>>,
    taps: Taps,
    sessions: Vec<Arc<Session>>,
    /// Why it fetches nothing, if the cluster has changed so that it could not join now.
    misfit: Option<Error>,
    polls: VecDeque<Poll>,
    /// The consumer counts on all that it is granted lasting until then.
    promised: Instant,
    /// When to hand back what is left over, unless a poll comes.
    spare_at: Option<Instant>,
    /// When to look at the routes again, unless that is under way.
    next_survey: Option<Instant>,
    errands: JoinSet<Event>,
}

struct Poll {
    max: usize,
    deadline: Instant,
    answering: Answering,
}

enum Event {
    Caught(Catch),
    /// So many leases of each place.
    Ended(BTreeMap<Place, isize>),
    /// For a renewal that was asked for then.
    Extended(Instant, Answering),
    Surveyed(Result<Survey>),
}

pub(super) async fn run(
    cluster: Arc<Cluster>,
    join: Join,
    first_receipt: Receipt,
    mut orders: mpsc::UnboundedReceiver<(Order, Answering)>,
    joining: Answering,
) {
    let (_at_work, asked_at) = (cluster.members_at_work.subscribe(), Instant::now());
    let mut member = match Member::join(cluster, join, first_receipt).await {
        Ok(member) => member,
        Err(refusal) => return drop(joining.send(Err(refusal))),
    };
    if let Err(refusal) = member.try_filters().await {
        let _ = joining.send(Err(refusal));
        return member.leave(None).await;
    }
    member.stand(asked_at, joining);
    let leaving = loop {
        let wake_at = member.step(Instant::now());
        tokio::select! {
            order = orders.recv() => match order {
                Some((Order::Renew(unseen_from), answering)) => member.renew(unseen_from, answering),
                Some((Order::Poll(max, wait), answering)) => member.poll(max, wait, answering),
                Some((Order::Settle(settlements), answering)) => member.settle(&settlements, answering),
                Some((Order::Leave, answering)) => break Some(answering),
                None => break None,
            },
            Some(Ok(event)) = member.errands.join_next() => member.take_in(event),
            () = time::sleep_until(wake_at) => {}
        }
    };
    member.leave(leaving).await;
}

impl Member {
    async fn join(cluster: Arc<Cluster>, join: Join, first_receipt: Receipt) -> Result<Self> {
        terms::check(&join)?;
        let survey = Survey::take(&cluster, &join, &[]).await?;
        let terms = survey.terms(&cluster, &join)?;
        let (now, mut taps) = (Instant::now(), Taps::default());
        taps.follow(Some(&survey));
        Ok(Self {
            cluster,
            join: Arc::new(join),
            book: Book::new(terms, first_receipt),
            taps,
            sessions: survey.sessions,
            misfit: None,
            polls: VecDeque::new(),
            promised: now,
            spare_at: None,
            next_survey: Some(now + REFRESH),
            errands: JoinSet::new(),
        })
    }

    /// Only a receive shows whether a broker can parse a SQL filter.
    async fn try_filters(&mut self) -> Result<()> {
        if !self.join.topics.iter().flat_map(|(_, filter)| filter).any(Filter::is_sql) {
            return Ok(());
        }
        self.fetch(1, Instant::now());
        if let Some(Ok(Event::Caught(catch))) = self.errands.join_next().await {
            let refusal =
                catch.count.clone().err().filter(|error| error.kind() != ErrorKind::Unavailable);
            self.take_in(Event::Caught(catch));
            return refusal.map_or(Ok(()), Err);
        }
        Ok(())
    }

    fn fetch(&mut self, wanted: usize, now: Instant) {
        for (source, max) in self.taps.open(wanted, now) {
            let catching = source.receive(max, self.book.is_ordered());
            self.errands.spawn(async { Event::Caught(catching.await) });
        }
    }

    /// Does what is due, and says when more will be.
    fn step(&mut self, now: Instant) -> Instant {
        if self.next_survey.take_if(|due| now >= *due).is_some() {
            let (cluster, join, sessions) =
                (self.cluster.clone(), self.join.clone(), self.sessions.clone());
            self.errands.spawn(async move {
                Event::Surveyed(Survey::take(&cluster, &join, &sessions).await)
            });
        }
        let asked_for: usize = self.polls.iter().map(|poll| poll.max).sum();
        let wanted = asked_for.saturating_sub(self.book.available(now));
        self.fetch(wanted, now);
        // An orderly group's backlog can't come until what is here has been handled.
        let lingering =
            self.taps.lingering().filter(|until| now < *until && !self.book.is_ordered());
        // A poll that runs out of time ends the earlier ones too.
        let mut overdue =
            self.polls.iter().rposition(|poll| now >= poll.deadline).map_or(0, |last| last + 1);
        let is_ready = |poll: &mut Poll, available| {
            available >= poll.max || (available > 0 && lingering.is_none())
        };
        while let Some(poll) =
            self.polls.pop_front_if(|poll| overdue > 0 || is_ready(poll, self.book.available(now)))
        {
            overdue = overdue.saturating_sub(1);
            let granted = self
                .book
                .grant(poll.max)
                .map(|(grant, messages)| Ok((Reply::Granted(grant), messages.finish())));
            let _ = poll.answering.send(granted.unwrap_or_else(done));
        }
        if self.spare_at.take_if(|due| now >= *due).is_some() {
            self.book.spare();
        }
        self.end_leases(None);
        let times = [
            lingering,
            self.book.next_retry(),
            self.taps.next_retry(now),
            self.spare_at,
            self.next_survey,
        ];
        let deadlines = self.polls.iter().map(|poll| poll.deadline);
        times.into_iter().flatten().chain(deadlines).min().unwrap_or(now + REFRESH)
    }

    fn poll(&mut self, max: usize, wait: Duration, answering: Answering) {
        let wait = if max == 0 { Duration::ZERO } else { wait.max(SHORTEST_POLL) };
        self.spare_at = Some(Instant::now() + HOARDING);
        self.polls.push_back(Poll { max, deadline: Instant::now() + wait, answering });
    }

    fn settle(&mut self, settlements: &[Settlement], answering: Answering) {
        let (now, mut stale) = (Instant::now(), Vec::new());
        for Settlement { receipts, verdict } in settlements {
            stale.extend(
                receipts.iter().filter(|receipt| !self.book.settle(*receipt, verdict, now)),
            );
        }
        self.end_leases(Some((stale, answering)));
    }

    /// Carries out the book's endings, and then answers with those that failed too.
    fn end_leases(&mut self, asker: Option<(Vec<Receipt>, Answering)>) {
        if asker.is_none() && self.book.endings.is_empty() {
            return;
        }
        let (endings, mut counts) =
            (std::mem::take(&mut self.book.endings), BTreeMap::<Place, isize>::new());
        for run in endings.chunk_by(|a, b| Arc::ptr_eq(&a.1.source, &b.1.source)) {
            let place = &run[0].1.source.place;
            *counts.entry(place.clone()).or_default() += run.len() as isize;
            self.taps.note_ending(place, run.len() as isize);
        }
        self.errands.spawn(async move {
            let failed = lease::end_all(endings).await;
            let has_lapsed =
                |fault: &Fault| fault.code == Some(code::BAD_RECEIPT) && !fault.is_in_doubt;
            let trouble = failed
                .iter()
                .find(|(_, fault)| !has_lapsed(fault))
                .map(|(_, fault)| fault.clone().of_query());
            trouble.iter().for_each(|error| tracing::warn!("can't settle: {}", error.message()));
            if let Some((stale, answering)) = asker {
                let stale =
                    stale.into_iter().chain(failed.into_iter().filter_map(|(receipt, _)| receipt));
                // One answer is for all, and the others may have taken effect.
                let _ = answering.send(match trouble {
                    Some(error) => Err(Error::outcome_unknown(error.message())),
                    None => only(Reply::Stale(stale.map(Span::one).collect())),
                });
            }
            Event::Ended(counts)
        });
    }

    fn renew(&mut self, unseen_from: Option<Receipt>, answering: Answering) {
        if let Some(receipt) = unseen_from {
            self.polls.drain(..).for_each(|poll| drop(poll.answering.send(done())));
            self.book.take_back(receipt);
        }
        let (now, term) = (Instant::now(), self.join.lease);
        let short = self.book.leases().filter(|lease| lease.until() < now + term);
        // The consumer must hear before the leases that it has now run out.
        let (short, deadline) =
            (Vec::from_iter(short.cloned()), self.cluster.deadline().min(now + term / 3));
        self.errands.spawn(async move {
            join_all(short.iter().map(|lease| lease.extend(term, deadline))).await;
            Event::Extended(now, answering)
        });
    }

    /// Answers a join or a renewal. The consumer stops its work after nine tenths of the term.
    fn stand(&mut self, asked_at: Instant, answering: Answering) {
        let promised = self.promised.max(asked_at + self.join.lease - self.join.lease / 10);
        let holds_from = self.book.lose(|lease| lease.until() < promised);
        let misfit = self.misfit.iter().map(|error| error.message().to_owned());
        let hindrances = misfit.chain(self.taps.troubles()).chain(self.book.stoppages()).collect();
        self.promised = promised;
        let _ = answering.send(only(Reply::Standing(Standing {
            holds_from,
            conflicts: Vec::new(),
            hindrances,
        })));
    }

    fn take_in(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Caught(catch) => {
                self.taps.close(&catch, now);
                self.spare_at =
                    self.spare_at.max((!catch.lines.is_empty()).then_some(now + HOARDING));
                let lasting = catch
                    .lines
                    .into_iter()
                    .filter(|line| line.held[0].lease.until() >= self.promised);
                lasting.for_each(|line| self.book.add(line));
            }
            Event::Ended(counts) => {
                counts.iter().for_each(|(place, count)| self.taps.note_ending(place, -count))
            }
            Event::Extended(asked_at, answering) => self.stand(asked_at, answering),
            Event::Surveyed(survey) => {
                self.next_survey = Some(now + REFRESH);
                match survey {
                    Ok(survey) => {
                        self.misfit = survey.terms(&self.cluster, &self.join).err();
                        self.taps.follow(Some(&survey).filter(|_| self.misfit.is_none()));
                        self.sessions = survey.sessions;
                    }
                    Err(error) => tracing::warn!(
                        "can't refresh the routes of {}: {}",
                        self.join.group,
                        error.message()
                    ),
                }
            }
        }
    }

    /// Hands back what it holds, answers, and then hands back what the receives under way bring.
    async fn leave(mut self, mut leaving: Option<Answering>) {
        self.polls.drain(..).for_each(|poll| drop(poll.answering.send(done())));
        loop {
            self.book.release(Instant::now());
            self.end_leases(leaving.take().map(|answering| (Vec::new(), answering)));
            match self.errands.join_next().await {
                Some(event) => event.into_iter().for_each(|event| self.take_in(event)),
                None => return,
            }
        }
    }
}
