//! A bare, blocking client, with none of the SDK's renewing or resending.

use std::time::Duration;

use crate::{Answers, Connection, Engine, ManualClock, Opening, Options, Tuning, disk::Disk};
use futures_executor::block_on;
use futures_util::StreamExt;
use yizhan_core::{
    Batch, BatchBuilder, Error, Filter, MemberId, Message, MessageId, Reason, Receipt, Result,
    SessionId, Span, operation::*,
};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
pub const LEASE: Duration = Duration::from_secs(30);

/// Tiny, so that segments roll, reads go to the disk and tables have many pages.
pub const TINY: Tuning = Tuning {
    segment_bytes: 24 << 10,
    tail_bytes: 0,
    checkpoint_bytes: 1 << 30,
    memory_bytes: 1 << 30,
    page_rows: 2,
};

pub fn open(disk: impl Disk, opening: Opening, clock: &ManualClock) -> Result<Engine> {
    Engine::open(disk, Options { opening, clock: clock.clone().into(), tuning: TINY })
}

pub struct Client {
    connection: Connection,
    pub answers: Answers,
    pub last_number: u64,
    _engine: Engine,
}

#[derive(Debug)]
pub struct Got {
    pub body: String,
    pub receipt: Receipt,
    pub past: Past,
}

impl Client {
    pub fn new(engine: &Engine) -> Self {
        Self::in_session(engine, None)
    }

    pub fn in_session(engine: &Engine, session: Option<SessionId>) -> Self {
        let (connection, answers) = engine.connect(session).unwrap();
        Self { connection, answers, last_number: 0, _engine: engine.clone() }
    }

    pub fn submit(&mut self, request: Request, messages: Batch) {
        self.last_number += 1;
        let call = Call { number: self.last_number, answered_below: 0, request, messages };
        self.connection.submit([call]);
    }

    pub fn answer(&mut self) -> Result<(Reply, Batch)> {
        let answer = block_on(self.answers.next()).ok_or(Error::outcome_unknown("hung up"))?;
        Ok((answer.result?, answer.messages))
    }

    pub fn call(&mut self, request: Request) -> Result<(Reply, Batch)> {
        self.submit(request, Batch::default());
        self.answer()
    }

    pub fn command(&mut self, command: Command) -> Reply {
        self.call(Request::Command(command)).unwrap().0
    }

    pub fn submit_send(&mut self, message: &Message) {
        let mut batch = BatchBuilder::default();
        batch.push(MessageId::from_number(self.last_number.into()), message).unwrap();
        self.submit(
            Request::Send(Sending::new(
                TOPIC.parse().unwrap(),
                "test".parse().unwrap(),
                Manner::Each,
            )),
            batch.finish(),
        );
    }

    pub fn send(&mut self, body: &str) -> Result<()> {
        self.submit_send(&Message::text(body));
        self.answer().map(drop)
    }

    /// Sends messages whose bodies are their tags.
    pub fn send_tagged(&mut self, tags: &[&str]) {
        for tag in tags {
            self.submit_send(&Message::text(*tag).tag(*tag));
            self.answer().unwrap();
        }
    }

    pub fn join_as(
        &mut self,
        number: u8,
        filter: Filter,
        unseen_from: Receipt,
    ) -> Result<MemberId> {
        let member = MemberId([number; 16]);
        let (name, topics) =
            (format!("member-{number}").parse()?, vec![(TOPIC.parse()?, Some(filter))]);
        let join = Join::new(member, name, GROUP.parse()?, topics, LEASE);
        self.call(Request::Join(Box::new(Join { unseen_from, ..join })))?;
        Ok(member)
    }

    pub fn join(&mut self, number: u8, filter: &str) -> MemberId {
        self.join_as(number, filter.parse().unwrap(), Receipt(0)).unwrap()
    }

    /// Lets time pass, with these members renewing as they should.
    pub fn live_through(&mut self, clock: &ManualClock, time: Duration, members: &[MemberId]) {
        let end = clock.now() + time;
        while clock.now() < end {
            members.iter().for_each(|member| drop(self.call(Request::Renew(*member)).unwrap()));
            clock.advance(end.since(clock.now()).min(LEASE / 2));
        }
    }

    pub fn leave(&mut self, member: MemberId) {
        self.call(Request::Leave(member)).unwrap();
    }

    pub fn try_receive(&mut self, member: MemberId, max: u32) -> Result<Vec<Got>> {
        self.receive_for(member, max, None)
    }

    pub fn receive_for(
        &mut self,
        member: MemberId,
        max: u32,
        term: Option<OwnTerm>,
    ) -> Result<Vec<Got>> {
        let request = Request::Receive { member, max, wait: Duration::ZERO, term };
        let (Reply::Granted(grant), messages) = self.call(request)? else { return Ok(Vec::new()) };
        assert_eq!(grant.leases().count(), messages.iter().count());
        let got = grant.leases().zip(messages.iter()).map(|((receipt, past), message)| Got {
            body: message.text().unwrap().into(),
            receipt,
            past,
        });
        Ok(got.collect())
    }

    /// All that the member can get now.
    pub fn receive(&mut self, member: MemberId) -> Vec<Got> {
        let polls = std::iter::repeat_with(|| self.try_receive(member, 100).unwrap());
        polls.take_while(|got| !got.is_empty()).flatten().collect()
    }

    /// Receives and acks until nothing is left, and returns the bodies.
    pub fn drain(&mut self, member: MemberId) -> Vec<String> {
        let mut bodies = Vec::new();
        while let got @ [_, ..] = &self.receive(member)[..] {
            for message in got {
                assert_eq!(self.settle(message, Verdict::Ack).unwrap(), Reply::Done);
                bodies.push(message.body.clone());
            }
        }
        bodies
    }

    pub fn settle(&mut self, got: &Got, verdict: Verdict) -> Result<Reply> {
        let settlement = Settlement { receipts: Span::one(got.receipt), verdict };
        Ok(self.call(Request::Settle(vec![settlement]))?.0)
    }

    pub fn progress(&mut self) -> SubscriptionReport {
        match self.call(Request::Query(Query::Group(GROUP.parse().unwrap()))).unwrap().0 {
            Reply::Groups(mut groups) => groups.remove(0).subscriptions.remove(0),
            other => panic!("{other:?}"),
        }
    }

    pub fn first_dead_letters(&mut self) -> Vec<Listing> {
        match self.call(Request::Query(Query::DeadLetters(GROUP.parse().unwrap(), None))).unwrap().0
        {
            Reply::Listed(listings) => listings,
            other => panic!("{other:?}"),
        }
    }

    /// The bodies in the topic, whoever has consumed them.
    pub fn stored(&mut self) -> Vec<String> {
        self.command(Command::SetTopic(TOPIC.parse().unwrap(), Default::default()));
        let mut bodies = Vec::new();
        loop {
            let sequence = yizhan_core::Sequence(bodies.len() as u64);
            let from = Position { topic: TOPIC.parse().unwrap(), sequence };
            let (_, page) = self.call(Request::Query(Query::Peek(from))).unwrap();
            if page.bytes().is_empty() {
                return bodies;
            }
            bodies.extend(page.iter().map(|message| message.text().unwrap().to_owned()));
        }
    }
}

pub fn retry(reason: &str) -> Verdict {
    Verdict::Retry { reason: Reason::new(reason), after: None }
}

pub fn bodies(got: &[Got]) -> Vec<&str> {
    got.iter().map(|got| got.body.as_str()).collect()
}
