//! Other topics on the same disk, which give its files something to be reclaimed around.
//!
//! | Topic | Its group | What else happens to it |
//! |---|---|---|
//! | `bulk` | keeps up, with a rival filter at times | it is purged, or deleted and made again |
//! | `quiet` | is stalled until the end | it has year-long timers, and a quota |
//! | `log` | is lazy, and has an idle expiry | it has a maximum age and size |

use super::*;

const TOPICS: [&str; 3] = ["bulk", "quiet", "log"];
const BULK: usize = 0;
const QUIET: usize = 1;
const LOG: usize = 2;

#[derive(Default)]
pub(super) struct Neighbours {
    sent: usize,
    /// For each topic, the confirmed messages that its group has not acked, and when each is due.
    owed: [BTreeMap<usize, Timestamp>; 3],
    /// Those that only a rival's filter matches, so that they may or may not come.
    optional: BTreeSet<usize>,
}

fn name<T: std::str::FromStr<Err = Error>>(topic: usize) -> T {
    TOPICS[topic].parse().unwrap()
}

/// A body that tells its number, and by which any mix-up of bytes would show.
fn body(number: usize) -> String {
    format!("{number} ").repeat(1 + number * 7919 % 900)
}

impl World {
    pub(super) fn found_neighbours(&mut self) {
        let quota = TopicChange { quota: Some(30_000), ..Default::default() };
        let limits =
            TopicChange { max_age: Some(HOUR), max_bytes: Some(12_000), ..Default::default() };
        let idle = GroupChange { idle_expiry: Some(2 * LEASE), ..Default::default() };
        self.machine.command(Command::SetTopic(name(QUIET), quota)).unwrap();
        self.machine.command(Command::SetTopic(name(LOG), limits)).unwrap();
        self.machine.command(Command::SetGroup(name(LOG), idle)).unwrap();
        (0..3).for_each(|topic| self.subscribe(topic));
    }

    pub(super) fn neighbours_step(&mut self) {
        match self.random.u8(..40) {
            0..22 => self.send_pipelined(),
            22..33 => drop(self.consume(BULK)),
            33..35 => drop(self.consume(LOG)),
            35..37 => self.join_neighbour(BULK, 1, "a||b"),
            37 => {
                let cancel =
                    Command::Reschedule(name(QUIET), Which::All, Due::At(self.now() + YEAR));
                self.machine.command(cancel).unwrap();
                let (now, due) = (self.now(), self.now() + YEAR);
                self.neighbours.owed[QUIET]
                    .values_mut()
                    .filter(|at| **at > now)
                    .for_each(|at| *at = due.min(*at));
            }
            38 => {
                self.machine.command(Command::PurgeTopic(name(BULK))).unwrap();
                self.neighbours.owed[BULK].clear();
            }
            _ => {
                (0..2)
                    .for_each(|which| _ = self.machine.ask(Request::Leave(neighbour(BULK, which))));
                self.machine.command(Command::DeleteTopic(name(BULK))).unwrap();
                self.neighbours.owed[BULK].clear();
                self.subscribe(BULK);
            }
        }
    }

    pub(super) fn drain_neighbours(&mut self) {
        // The rival's filter may have taken over, and counts for a while after it has gone.
        self.advance(2 * LEASE);
        for topic in 0..3 {
            while self.consume(topic) {}
            let Ok(Reply::Groups(groups)) =
                self.machine.ask(Request::Query(Query::Group(name(topic))))
            else {
                panic!()
            };
            let owed = self.neighbours.owed[topic]
                .keys()
                .filter(|n| !self.neighbours.optional.contains(n));
            let expired = groups[0].subscriptions[0].expired;
            assert_eq!(owed.count() as u64, expired, "messages were lost uncounted: {groups:?}");
            assert!(topic == LOG || expired == 0);
            self.machine.ask(Request::Leave(neighbour(topic, 0))).unwrap();
        }
    }

    fn subscribe(&mut self, topic: usize) {
        let filter = Some("a".parse().unwrap());
        self.machine
            .command(Command::Subscribe(name(topic), name(topic), filter, RewindTo::Start))
            .unwrap();
    }

    /// Makes a few calls together, each with messages for any of the topics.
    fn send_pipelined(&mut self) {
        let calls = Vec::from_iter((0..self.random.u8(1..3)).map(|_| {
            let mut batch = BatchBuilder::default();
            let sent = Vec::from_iter(
                (0..self.random.u8(1..4)).map(|_| self.compose_for_neighbour(&mut batch)),
            );
            let sender = format!("sender {}", sent[0].1 % 5).parse().unwrap();
            let then = sent[1..].iter().map(|(topic, ..)| (1, name(*topic))).collect();
            let sending = Sending { then, ..Sending::new(name(sent[0].0), sender, Manner::Each) };
            (self.machine.submit(Request::Send(sending), batch.finish()), sent)
        }));
        for (call, sent) in calls {
            let refused = match self.machine.wait(call).result {
                Ok(Reply::NotStored(refused)) => BTreeMap::from_iter(refused),
                Ok(_) => BTreeMap::new(),
                Err(error) => {
                    assert!(error.kind() == ErrorKind::DiskFull && self.machine.was_short);
                    continue;
                }
            };
            for ((topic, number, due), place) in sent.into_iter().zip(0..) {
                match refused.get(&place) {
                    None => drop(self.neighbours.owed[topic].insert(number, due)),
                    Some(why) => assert_eq!(
                        (topic, why.as_ref().unwrap_err().kind()),
                        (QUIET, ErrorKind::QuotaExceeded)
                    ),
                }
            }
        }
    }

    /// Returns its topic, its number and when it is due.
    fn compose_for_neighbour(&mut self, batch: &mut BatchBuilder) -> (usize, usize, Timestamp) {
        let topic = [BULK, BULK, BULK, LOG, LOG, QUIET][self.random.usize(..6)];
        let delay = if topic == QUIET && self.random.bool() { YEAR } else { Duration::ZERO };
        let tag = if topic == BULK && self.random.u8(..4) == 0 { "b" } else { "a" };
        let number = self.neighbours.sent;
        let message = Message::text(body(number)).tag(tag).delay(delay);
        let message =
            if number.is_multiple_of(3) { message.order_key(number % 2) } else { message };
        self.neighbours.sent += 1;
        self.neighbours.optional.extend((tag == "b").then_some(number));
        batch.push(id(1 << 32 | number), &message).unwrap();
        (topic, number, if delay.is_zero() { Timestamp::default() } else { self.now() + delay })
    }

    fn join_neighbour(&mut self, topic: usize, which: u8, filter: &str) {
        let topics = vec![(name(topic), Some(filter.parse().unwrap()))];
        let join = Join {
            settings: GroupChange { max_retries: Some(u32::MAX), ..Default::default() },
            ..Join::new(neighbour(topic, which), name(topic), name(topic), topics, LEASE)
        };
        self.machine.ask(Request::Join(Box::new(join))).unwrap();
    }

    /// Acks what one poll brings, and says whether it brought anything.
    fn consume(&mut self, topic: usize) -> bool {
        self.join_neighbour(topic, 0, "a");
        let poll = Request::Receive {
            member: neighbour(topic, 0),
            max: 12,
            wait: Duration::ZERO,
            term: None,
        };
        let answer = self.machine.call(poll, Batch::default());
        let Ok(Reply::Granted(grant)) = answer.result else { return false };
        for message in answer.messages.iter() {
            let text = message.text().unwrap();
            let number = text.split(' ').next().unwrap().parse().unwrap();
            let due = self.neighbours.owed[topic]
                .remove(&number)
                .expect("a message came that is not owed");
            assert!(text == body(number) && due <= self.model.latest);
        }
        let acks = grant
            .runs
            .iter()
            .map(|run| Settlement { receipts: run.receipts, verdict: Verdict::Ack });
        assert_eq!(self.machine.ask(Request::Settle(acks.collect())), Ok(Reply::Done));
        true
    }
}

fn neighbour(topic: usize, which: u8) -> MemberId {
    MemberId([100 + topic as u8 * 2 + which; 16])
}
