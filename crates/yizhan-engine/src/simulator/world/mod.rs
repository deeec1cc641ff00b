//! The random steps, each done to the machine and to the model, which must agree.

mod backups;
mod checks;
mod damage;
mod neighbours;
mod readers;
mod senders;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use yizhan_core::{operation::*, *};

use self::{neighbours::Neighbours, readers::Readers};
use super::{
    machine::Machine,
    model::{self, BROADCAST, DEDUP_WINDOW, Model, SEQUENTIAL, SKIPPING, Sent, Stage::*, WANTS},
    planted::Bug,
};
use crate::{
    Opening,
    disk::SECTOR,
    state::{KEPT, Subscription},
};

const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(365 * 86_400);
const LEASE: Duration = Duration::from_secs(30);
const RETRY_WAIT: Duration = Duration::from_secs(10);

/// At this rate a group may be granted five messages at one instant.
const RATE: u32 = 500;
const BURST: usize = 5;

/// Two for each group, in turn, but the last is the broadcast one and is alone.
const MEMBERS: usize = 7;

pub struct World {
    pub machine: Machine,
    model: Model,
    neighbours: Neighbours,
    readers: Readers,
    random: fastrand::Rng,
    /// The group, message and attempt of every lease that the test has not settled, lapsed or not.
    leases: BTreeMap<Receipt, (usize, usize, u32)>,
    /// Every receipt that has come. One whose answer was lost has not.
    seen: BTreeSet<Receipt>,
    burst: usize,
    floor: usize,
}

fn topic() -> TopicName {
    "t".parse().unwrap()
}

fn id(number: usize) -> MessageId {
    MessageId::from_number(number as u128)
}

fn member(number: usize) -> MemberId {
    MemberId([number as u8; 16])
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let (machine, random) = (Machine::new(seed, bug), fastrand::Rng::with_seed(seed));
        let (model, neighbours, readers, leases, seen, burst, floor) = Default::default();
        let mut world =
            Self { machine, model, neighbours, readers, random, leases, seen, burst, floor };
        let change = TopicChange { dedup_window: Some(DEDUP_WINDOW), ..Default::default() };
        world.machine.command(Command::SetTopic(topic(), change)).unwrap();
        world.pass(Duration::ZERO);
        world.found_neighbours();
        world.found_readers();
        (0..3).for_each(|_| world.send());
        world.model.groups[SKIPPING].unfinished.clear();
        (0..MEMBERS).for_each(|number| world.join(number));
        world
    }

    pub fn step(&mut self) {
        let (number, seconds) = (self.random.usize(..MEMBERS), self.random.u64(..20));
        match self.random.u8(..180) {
            0..12 => self.send(),
            12..17 => self.decide(),
            17..20 => self.cancel_or_reschedule(),
            20..48 => drop(self.receive(number)),
            48..73 => self.settle_some(),
            73..79 => self.advance(Duration::from_secs(seconds)),
            79..81 => self.send_before_the_tick(Duration::from_secs(seconds)),
            81..86 => self.check_backlog(number % 4),
            86..91 => self.check_story(),
            91..94 => self.decide_dead(number % 4, seconds > 4),
            94 => self.rewind(number % 4),
            95..97 => self.pause(number % 3, seconds < 5),
            97..99 => self.restart(),
            99..101 => self.check_back(),
            101..103 => drop(self.machine.ask(Request::Renew(member(number)))),
            103 => {
                self.be_present();
                self.advance([LEASE, KEPT, KEPT + HOUR, 10 * KEPT][number % 4]);
            }
            104 => self.set_the_clock([HOUR, KEPT + HOUR, YEAR][number % 3], seconds < 10),
            105..113 => self.machine.set_a_fault(),
            113..121 => drop(self.machine.keep(self.random.usize(..200))),
            121 => self.check_backup(),
            122 => self.stall(),
            123..140 => self.neighbours_step(),
            _ => self.readers_step(),
        }
        self.check_floor();
    }

    /// Once the faults stop, all that is owed is delivered, and nothing of it stays behind. Returns
    /// a digest of the history.
    pub fn drain(mut self) -> u64 {
        self.machine.stop_faults();
        self.machine.settle();
        (0..3).for_each(|group| self.pause(group, false));
        self.decide_all();
        self.be_present();
        let until_latest = self.model.latest.since(self.now());
        self.advance(until_latest + YEAR + HOUR);
        for group in 0..4 {
            self.decide_dead(group, true);
            while self.receive(group) {
                while let Some(&first) = self.leases.keys().next() {
                    self.settle(Span::one(first), &Verdict::Ack);
                }
                self.advance(Duration::from_millis(10));
            }
            let unfinished = &self.model.groups[group].unfinished;
            assert!(unfinished.is_empty(), "group {group} never got {unfinished:?}");
            self.check_backlog(group);
        }
        self.drain_neighbours();
        self.drain_readers();
        self.machine.restart(Opening::Server);
        self.check_bounds();
        self.machine.digest.digest()
    }

    fn now(&self) -> Timestamp {
        self.machine.clock.now()
    }

    fn name(&self, group: usize) -> GroupName {
        let own = self.machine.look(|ledger| ledger.broadcasts.get(&member(group)).cloned());
        own.unwrap_or_else(|| format!("g{}", group % BROADCAST).parse().unwrap())
    }

    fn look<T>(&self, group: usize, look: impl FnOnce(&Subscription) -> T) -> T {
        let name = self.name(group);
        self.machine.look(|ledger| {
            look(&ledger.subscriptions[&ledger.groups[&name].subscriptions[&topic()]])
        })
    }

    fn dead(&self, group: usize) -> Vec<(Sequence, usize)> {
        let dead = self.look(group, |subscription| Vec::from_iter(subscription.dead.keys(..)));
        dead.into_iter().map(|at| (at, self.model.released[at.0 as usize])).collect()
    }

    fn joining(&self, number: usize) -> Join {
        let group = number % 4;
        let filter = match group {
            SKIPPING => "third".parse().unwrap(),
            SEQUENTIAL => Filter::sql("half BETWEEN 0 AND 0.25").unwrap(),
            _ => Filter::everything(),
        };
        let settings = GroupChange {
            ladder: Ladder::new([RETRY_WAIT]).ok(),
            max_retries: Some(2),
            order: (group == SEQUENTIAL).then_some(OrderBy::Topic),
            on_dead: (group == SKIPPING).then_some(OnDead::Skip),
            rate: (group == SKIPPING).then_some(RATE),
            idle_expiry: None,
        };
        Join {
            member: member(number),
            name: number.to_string().parse().unwrap(),
            group: format!("g{}", group % BROADCAST).parse().unwrap(),
            topics: vec![(topic(), Some(filter))],
            settings,
            lease: LEASE,
            unseen_from: self.seen.last().map_or(Receipt(0), |last| *last + 1),
            start: if group == SKIPPING { RewindTo::End } else { RewindTo::Start },
            broadcast: group == BROADCAST,
            custom: false,
            reading: None,
            fault: None,
            skips_old: false,
            defers: false,
        }
    }

    fn join(&mut self, number: usize) {
        let (group, join) = (number % 4, self.joining(number));
        let is_new = group == BROADCAST && self.machine.look(|ledger| ledger.broadcasts.is_empty());
        self.machine.ask(Request::Join(Box::new(join))).unwrap();
        if is_new {
            let paused = self.model.groups[0].paused;
            self.model.groups[group] = model::Group { paused, ..Default::default() };
            self.model.replay_from(group, self.look(group, |own| own.cursor.0 as usize));
        }
    }

    /// Says whether anything came.
    fn receive(&mut self, number: usize) -> bool {
        let (group, max) = (number % 4, self.random.u32(1..8));
        let request =
            Request::Receive { member: member(number), max, wait: Duration::ZERO, term: None };
        let response = self.machine.call(request, Batch::default());
        let grant = match response.result {
            Ok(Reply::Granted(grant)) => grant,
            Ok(_) => return false,
            Err(_) => {
                self.join(number);
                return self.receive(number);
            }
        };
        self.note_the_dead();
        assert_eq!(grant.leases().count(), response.messages.iter().count());
        for (lease, message) in grant.leases().zip(response.messages.iter()) {
            let message = message.text().unwrap().parse().unwrap();
            self.model.deliver(group, message, lease, self.now());
            self.seen.insert(lease.0);
            assert!(
                self.leases.insert(lease.0, (group, message, lease.1.attempt)).is_none(),
                "a receipt was reused"
            );
            self.burst += usize::from(group == SKIPPING);
        }
        assert!(self.burst <= BURST * self.machine.starts, "the rate limit was passed");
        true
    }

    fn note_the_dead(&mut self) {
        let dead = self.dead(SKIPPING).into_iter().map(|(_, number)| number);
        self.model.groups[SKIPPING].overtaken.extend(dead);
    }

    fn settle(&mut self, receipts: Span<Receipt>, verdict: &Verdict) {
        let request = Request::Settle(vec![Settlement { receipts, verdict: verdict.clone() }]);
        let stale = if let Ok(Reply::Stale(stale)) = self.machine.ask(request) {
            stale
        } else {
            Vec::new()
        };
        for receipt in receipts.iter() {
            let lease = self.leases.remove(&receipt);
            if stale.iter().any(|span| span.range().contains(&receipt)) {
                continue;
            }
            let (group, number, attempt) = lease.expect("a receipt was settled twice");
            let (line, due) = (self.model.line(group, number), self.now() + RETRY_WAIT);
            let owed = &mut self.model.groups[group];
            assert_eq!(owed.latest[&line], receipt, "a message or an order key had two leases");
            match verdict {
                Verdict::Ack | Verdict::Discard => {
                    assert!(owed.unfinished.remove(&number));
                    owed.acked.remove(&number);
                    owed.acked.extend((*verdict == Verdict::Ack).then_some(number));
                }
                Verdict::Retry { .. } => drop(owed.seen.insert(number, (attempt + 1, due))),
                Verdict::DeadLetter(_) | Verdict::HandBack { .. } | Verdict::Extend(_) => {}
            }
        }
    }

    fn settle_some(&mut self) {
        let Some(&first) = self.random.choice(self.leases.keys()) else { return };
        let verdicts = [
            Verdict::Ack,
            Verdict::Ack,
            Verdict::Discard,
            Verdict::Retry { reason: Reason::new("no"), after: None },
            Verdict::DeadLetter(Reason::new("never")),
            Verdict::HandBack { seen: true },
        ];
        let (verdict, count) = (self.random.choice(verdicts).unwrap(), self.random.u64(1..6));
        let count =
            (0..count).take_while(|next| self.seen.contains(&(first + *next))).count() as u64;
        self.settle(Span { first, count }, &verdict);
    }

    fn decide_dead(&mut self, group: usize, redrive: bool) {
        self.note_the_dead();
        let dead = self.dead(group);
        let positions =
            dead.iter().map(|(sequence, _)| Position { topic: topic(), sequence: *sequence });
        let decision = if redrive { Command::Redrive } else { Command::DropDead };
        assert_eq!(
            self.machine.command(decision(self.name(group), positions.collect())),
            Ok(Reply::Done)
        );
        let owed = &mut self.model.groups[group];
        for (_, number) in dead {
            owed.seen.entry(number).and_modify(|seen| {
                *seen = (if redrive { seen.0 } else { 1 }, Timestamp::default())
            });
            if !redrive {
                owed.dropped.insert(number);
                owed.unfinished.remove(&number);
                owed.acked.remove(&number);
            }
        }
    }

    fn rewind(&mut self, group: usize) {
        self.machine.command(Command::Rewind(self.name(group), topic(), RewindTo::Start)).unwrap();
        self.model.replay_from(group, self.look(group, |own| own.cursor.0 as usize));
    }

    fn pause(&mut self, group: usize, paused: bool) {
        self.machine.command(Command::PauseGroup(self.name(group), paused)).unwrap();
        self.model.groups[group].paused = paused;
        self.model.groups[BROADCAST].paused = self.model.groups[0].paused;
    }

    fn advance(&mut self, by: Duration) {
        self.pass(by);
        self.machine.settle();
        self.keep_broadcasting();
    }

    /// Time passes, and a send is decided before any timer has fired.
    fn send_before_the_tick(&mut self, by: Duration) {
        self.pass(by);
        self.send();
    }

    /// A sync takes as long as a lease lasts, so nobody could renew. No lease may end for that.
    fn stall(&mut self) {
        let holders = |world: &Self| world.machine.look(|ledger| ledger.leases.holders.len());
        let before = holders(self);
        self.pass(LEASE);
        self.machine.note_stall();
        assert_eq!(holders(self), before);
    }

    fn pass(&mut self, by: Duration) {
        self.machine.clock.advance(by);
        self.model.fire_timers(self.now());
        if !by.is_zero() {
            (self.burst, self.machine.starts) = (0, 1);
        }
    }

    fn set_the_clock(&mut self, by: Duration, back: bool) {
        self.be_present();
        let earlier = Timestamp::from_micros(self.now().as_micros() - by.as_micros() as u64);
        self.machine.clock.set_wall_time(if back { earlier } else { self.now() + by });
        self.advance(Duration::ZERO);
    }

    fn restart(&mut self) {
        self.machine.restart(if self.random.bool() { Opening::Server } else { Opening::Embedded });
        self.keep_broadcasting();
    }

    /// Before days pass, so that the broadcast member is not away for long enough to idle out.
    fn be_present(&mut self) {
        loop {
            let starts = self.machine.starts;
            self.join(BROADCAST);
            if self.machine.starts == starts {
                return;
            }
        }
    }

    /// A broadcast member that has lost its place starts again as a new one.
    fn keep_broadcasting(&mut self) {
        if self.machine.look(|ledger| ledger.broadcasts.is_empty()) {
            self.join(BROADCAST);
        }
    }
}
