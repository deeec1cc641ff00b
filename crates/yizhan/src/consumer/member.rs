//! The task that keeps a consumer in its group: it joins, polls, renews, cancels and leaves.

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{self, Instant, MissedTickBehavior},
};
use yizhan_core::{
    Batch, Error, ErrorKind, GroupChange, Result, Span, limits,
    operation::{Join, Reply, Request, Settlement},
};

use super::{
    Delivery, Status,
    delivery::retry,
    desk::{Desk, Papers, Probe},
};
use crate::link::{Link, Ticket};

/// Several small polls are kept under way, so that the broker reads one while another is handled.
const POLLS: usize = 8;
const POLL_MESSAGES: usize = 128;
const POLL_WAIT: Duration = Duration::from_secs(30);
const UNSTARTED_BYTES: usize = 16 << 20;

/// How often deadlines are checked, and the time over which the consumer's pace is measured.
const TICK: Duration = Duration::from_millis(100);
/// A prefetched message that nobody has started in this long goes back, for other members.
const HOARDING: Duration = Duration::from_secs(1);
/// A cancelled delivery is settled for its holder, if that has not let go in this long.
const LETTING_GO: Duration = Duration::from_secs(1);
const REJOIN_PAUSE: Duration = Duration::from_millis(500);
const LEAVE_PATIENCE: Duration = Duration::from_secs(5);

/// How a member fetches, and how long its deliveries may take.
#[derive(Clone, Copy)]
pub(super) struct Pacing {
    pub prefetch: usize,
    /// Unless this is zero, it makes one pull at a time, and pauses this long after each.
    pub pull_interval: Duration,
    pub timeout: Duration,
}

pub(super) struct Member {
    pub desk: Arc<Desk>,
    connected: watch::Receiver<bool>,
    join: Join,
    pacing: Pacing,
    joined: bool,
    /// The join or renewal under way, and when it was asked for.
    check_in: Option<(Ticket, Instant)>,
    next_check_in: Instant,
    /// Their answers are taken in this order, so that receipts reach the desk in theirs.
    polls: VecDeque<Poll>,
    /// When the pause after a pull ends, during one.
    next_pull: Option<Instant>,
    /// Deliveries finished in the last whole tick.
    pace: usize,
    pub status: watch::Sender<Status>,
}

struct Poll {
    ticket: Ticket,
    max: usize,
    probes: Vec<Probe>,
}

impl Member {
    pub fn new(link: Link, join: Join, pacing: Pacing) -> Self {
        Self {
            connected: link.connected(),
            desk: Desk::new(link, join.group.clone()),
            join,
            pacing,
            joined: false,
            check_in: None,
            next_check_in: Instant::now(),
            polls: VecDeque::new(),
            next_pull: None,
            pace: 0,
            status: watch::Sender::default(),
        }
    }

    pub async fn join_first(&mut self) -> Result<()> {
        let (ticket, asked_at) = self.ask_standing();
        // Whatever comes of it, another join is not due, and must not undo an operator's settings.
        self.next_check_in = asked_at + limits::DELAY;
        self.join.settings = GroupChange::default();
        self.stand(&ticket.wait().await?.0, asked_at)
    }

    pub async fn run(mut self) -> Result<()> {
        let mut ticks = time::interval(TICK.min(self.join.lease / 20));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let desk = self.desk.clone();
        while let Some(busy) = self.step(&desk) {
            let idle = !busy && self.check_in.is_none();
            tokio::select! {
                answer = answer(self.polls.front().map(|poll| &poll.ticket)) => self.polled(answer),
                answer = answer(self.check_in.as_ref().map(|c| &c.0)) => self.checked_in(answer),
                Ok(()) = self.connected.changed() => self.start_over(Duration::ZERO),
                // Those who are ready to settle or to wait get to do so first, and share a poll.
                () = desk.changed.notified() => tokio::task::yield_now().await,
                _ = ticks.tick(), if busy => self.keep_time(&mut desk.papers()),
                () = time::sleep_until(self.next_check_in), if idle => {}
                () = until(self.next_pull) => self.next_pull = None,
            }
        }
        self.status.send_replace(Status::default());
        let leave = desk.link.call(Request::Leave(self.join.member));
        // Its answer comes after those of the settlements. If none comes, the leases will expire.
        let _ = time::timeout(LEAVE_PATIENCE, leave.wait()).await;
        desk.papers().unconfirmed.outcome()
    }

    /// Asks the broker for what is due. Says whether there are deadlines to watch, or `None` when
    /// it is time to leave.
    fn step(&mut self, desk: &Desk) -> Option<bool> {
        if self.check_in.is_none() && Instant::now() >= self.next_check_in {
            self.check_in = Some(self.ask_standing());
        }
        let mut papers = desk.papers();
        if papers.closing.is_some() {
            papers.probes.clear();
            papers.idlers.clear();
            if self.polls.back().is_some_and(|last| last.max > 0) {
                self.poll(0, Duration::ZERO, Vec::new());
            }
            desk.hand_back_unstarted(&mut papers);
            return (!papers.holds_nothing()).then_some(true);
        }
        if self.joined {
            self.fetch(&mut papers);
        }
        Some(!papers.holds_nothing() || papers.finished + self.pace > 0)
    }

    /// Polls for what the program is waiting for, and for what it will soon be, at its pace.
    fn fetch(&mut self, papers: &mut Papers) {
        let Pacing { prefetch, pull_interval, .. } = self.pacing;
        let (ahead, polls, per_poll) = if pull_interval.is_zero() {
            let ahead = self.pace.max(papers.finished).min(prefetch);
            (ahead, POLLS, POLL_MESSAGES.max(prefetch / 4))
        } else {
            (0, usize::from(self.next_pull.is_none()), limits::LEASES.max)
        };
        let coming = papers.unstarted.len() + self.polls.iter().map(|poll| poll.max).sum::<usize>();
        let mut wanted = (papers.demand + ahead).saturating_sub(coming);
        while wanted > 0 && self.polls.len() < polls && papers.unstarted_bytes < UNSTARTED_BYTES {
            let max = wanted.min(per_poll);
            self.poll(max, POLL_WAIT, Vec::new());
            wanted -= max;
        }
        if papers.holds_nothing() {
            papers.probes.append(&mut papers.idlers);
        }
        if !papers.probes.is_empty() {
            self.poll(1, Duration::ZERO, std::mem::take(&mut papers.probes));
        }
    }

    fn poll(&mut self, max: usize, wait: Duration, probes: Vec<Probe>) {
        let request =
            Request::Receive { member: self.join.member, max: max as u32, wait, term: None };
        self.polls.push_back(Poll { ticket: self.desk.link.call(request), max, probes });
    }

    fn polled(&mut self, answer: Result<(Reply, Batch)>) {
        match answer {
            Ok((Reply::Granted(grant), messages)) => {
                if let Some(last) = grant.runs.last() {
                    self.join.unseen_from = last.receipts.end();
                }
                // What a crashed consumer held comes one at a time, and would take hours otherwise.
                let is_lone_resend = grant.leases().map(|(_, past)| past.resend).eq([true]);
                let pause = Some(self.pacing.pull_interval).filter(|pause| !pause.is_zero());
                self.next_pull =
                    pause.filter(|_| !is_lone_resend).map(|pause| Instant::now() + pause);
                let leased = grant.leases().zip(messages.into_envelopes());
                self.desk.put(leased.map(|((receipt, past), envelope)| {
                    let (topic, origin) = (grant.topic.clone(), self.desk.origin.clone());
                    Delivery { envelope, topic, past, receipt, origin }
                }));
            }
            Ok(_) => {}
            Err(error) => return self.failed(error),
        }
        let probes = self.polls.pop_front().into_iter().flat_map(|poll| poll.probes);
        probes.for_each(|probe| drop(probe.send(Ok(()))));
    }

    fn ask_standing(&self) -> (Ticket, Instant) {
        let request = match self.joined {
            true => Request::Renew(self.join.member),
            false => Request::Join(Box::new(self.join.clone())),
        };
        let asked_at = Instant::now();
        (self.desk.link.call(request), asked_at)
    }

    fn checked_in(&mut self, answer: Result<(Reply, Batch)>) {
        let Some((_, asked_at)) = self.check_in.take() else { return };
        if let Err(error) = answer.and_then(|(reply, _)| self.stand(&reply, asked_at)) {
            self.failed(error);
        }
    }

    fn stand(&mut self, reply: &Reply, asked_at: Instant) -> Result<()> {
        let Reply::Standing(standing) = reply else { return Err(Reply::unexpected()) };
        let lease = self.join.lease;
        (self.joined, self.next_check_in) = (true, asked_at + lease / 3);
        let mut papers = self.desk.papers();
        // The broker's term began after the request left. The margin is the time to stop in.
        papers.leased_until = asked_at + lease - lease / 10;
        self.desk.cancel_below(&mut papers, standing.holds_from, &retry("the lease ended", None));
        self.desk.wake_takers(&papers);
        drop(papers);

        self.status.send_modify(|status| {
            if (&status.conflicts, &status.hindrances)
                != (&standing.conflicts, &standing.hindrances)
            {
                standing.reasons(&self.join.group).for_each(|reason| tracing::warn!("{reason}"));
                (status.conflicts, status.hindrances) =
                    (standing.conflicts.clone(), standing.hindrances.clone());
            }
            status.subscribed_since.get_or_insert_with(std::time::Instant::now);
        });
        Ok(())
    }

    fn failed(&mut self, error: Error) {
        if error.kind() == ErrorKind::NotJoined {
            return self.start_over(Duration::ZERO);
        }
        self.start_over(REJOIN_PAUSE);
        if error.kind() == ErrorKind::StandardQueue {
            tracing::error!("a consumer of {} has stopped: {error}", self.join.group);
            return self.desk.close(error, Instant::now());
        }
        match self.desk.link.closed() {
            Some(reason) => self.desk.close(reason, Instant::now()),
            None => tracing::warn!("a consumer of {} will join again: {error}", self.join.group),
        }
        self.desk.papers().probes.drain(..).for_each(|probe| drop(probe.send(Err(error.clone()))));
    }

    /// Gives up the polls under way and joins again, which hands back whatever they were granted.
    fn start_over(&mut self, pause: Duration) {
        (self.joined, self.check_in, self.next_check_in) = (false, None, Instant::now() + pause);
        self.status.send_modify(|status| status.subscribed_since = None);
        self.desk.papers().probes.extend(self.polls.drain(..).flat_map(|poll| poll.probes));
    }

    fn keep_time(&mut self, papers: &mut Papers) {
        let (desk, now) = (&self.desk, Instant::now());
        self.pace = std::mem::take(&mut papers.finished);

        let expired = now >= papers.leased_until;
        if expired || papers.unstarted.front().is_some_and(|(_, at)| now >= *at + HOARDING) {
            desk.hand_back_unstarted(papers);
        }
        let overdue =
            papers.started.iter().take_while(|(_, at)| now >= **at + self.pacing.timeout).last();
        if let Some((&last, _)) = overdue {
            let reason = format!("the handler timed out after {:?}", self.pacing.timeout);
            desk.cancel_below(papers, last + 1, &retry(&reason, None));
        }
        let shut_down = papers.closing.as_ref().is_some_and(|(_, deadline)| now >= *deadline);
        if let Some((&last, _)) = papers.started.last_key_value().filter(|_| expired || shut_down) {
            let why = if expired { "its lease could not be renewed" } else { "of a shutdown" };
            let reason = format!("the handler was cancelled because {why}");
            desk.cancel_below(papers, last + 1, &retry(&reason, Some(Duration::ZERO)));
        }
        let stubborn = papers.cancelled.extract_if(.., |_, (at, _)| now >= *at + LETTING_GO);
        for (receipt, (_, verdict)) in stubborn {
            desk.link.settle(Settlement { receipts: Span::one(receipt), verdict });
        }
    }
}

/// The answer to a call, if there is one to wait for.
async fn answer(ticket: Option<&Ticket>) -> Result<(Reply, Batch)> {
    match ticket {
        Some(ticket) => ticket.wait().await.cloned(),
        None => pending().await,
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => time::sleep_until(deadline).await,
        None => pending().await,
    }
}
