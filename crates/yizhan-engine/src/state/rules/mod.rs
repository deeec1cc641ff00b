//! The rules: given a request or the passing of time, which records to write and what to answer.
//!
//! A rule checks everything before it commits what was asked, so a request that is refused has
//! changed nothing. One that would hold others up does a step of its work and waits for its next
//! turn, and each such step is safe to repeat.

mod access;
mod admin;
mod broadcast;
mod checks;
mod declarations;
mod dispatch;
mod explain;
mod filters;
mod idleness;
mod list;
mod making;
mod members;
mod queues;
mod rate;
mod reports;
mod retention;
mod scan;
mod search;
mod selection;
mod send;
mod sessions;
mod settle;
mod space;
mod time;
mod unreleased;

use std::{collections::BTreeSet, ops::Deref, sync::Arc, time::Duration};

use yizhan_core::{
    Error, ErrorKind, Receipt, TopicName, limits,
    operation::{Call, QueueCall, Reply, Request},
    rights::Pass,
};

use super::{
    ConnectionId, Journal, Need, Now, Opening, Response, State,
    ledger::{Ledger, Record, SubscriptionId, SubscriptionRecord, retry_member},
    live::{Live, Poll, Progress},
};
use crate::address::{Address, Extent};

/// How far receipts jump when a backup is restored: as far as the clock takes them in 200 days.
const RECEIPT_JUMP: u64 = 1 << 48;

const USUAL_RECORD_BYTES: usize = 256;

/// The state at one instant, open for decisions.
pub(crate) struct Turn<'a> {
    ledger: Books<'a>,
    live: &'a mut Live,
    responses: &'a mut Vec<(ConnectionId, Response)>,
    now: Now,
    /// How far the call in hand came in its earlier turns.
    progress: Progress,
    /// The key of the call in hand. A program that embeds the engine has none, and may do anything.
    pass: Option<Arc<Pass>>,
    /// A topic that the call in hand may send to, whatever its key.
    own_topic: Option<TopicName>,
}

/// The ledger as the rules see it: free to read, and changed only by committing a record.
struct Books<'a> {
    ledger: &'a mut Ledger,
    journal: &'a mut dyn Journal,
    commits: usize,
}

impl Deref for Books<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        self.ledger
    }
}

impl Books<'_> {
    fn commit(&mut self, record: Record) {
        self.commit_with(record, &[]);
    }

    fn commit_to(&mut self, subscription: SubscriptionId, record: SubscriptionRecord) {
        self.commit(Record::Subscription(subscription, record));
    }

    /// Returns the address of the messages.
    fn commit_with(&mut self, record: Record, messages: &[u8]) -> Address {
        let mut head = Vec::with_capacity(USUAL_RECORD_BYTES);
        minicbor::encode(&record, &mut head).expect("writing to a Vec can't fail");
        let address = self.journal.append(&head, messages);
        // This panic stops the engine before the frame is written, so the log stays sound.
        let applied = self.ledger.apply(record, messages, address);
        applied.expect("a decision fits the ledger that it was made from");
        self.commits += 1;
        address
    }

    fn tidy_lookups(&mut self, turn: &mut usize) -> bool {
        self.ledger.tidy_lookups(turn)
    }
}

/// Why a rule stopped short.
enum Halt {
    Refused(Error),
    Wait(Need),
}

impl From<Error> for Halt {
    fn from(refusal: Error) -> Self {
        Self::Refused(refusal)
    }
}

impl<'a> Turn<'a> {
    pub(super) fn new(state: &'a mut State, now: Now, journal: &'a mut dyn Journal) -> Self {
        let State { ledger, live, responses } = state;
        let ledger = Books { ledger, journal, commits: 0 };
        let (progress, pass, own_topic) = Default::default();
        Self { ledger, live, responses, now, progress, pass, own_topic }
    }

    /// Picks up from the replayed log, which may be that of a backup.
    pub fn start(&mut self, opening: Opening, restored: bool) {
        // A client can outlive the data directory, if that is wiped or replaced by an older copy.
        // Receipts that rise with the clock keep the ones it holds from naming new leases.
        self.live.least_receipt = Receipt(self.now.wall.as_micros().saturating_mul(16));
        (self.live.started, self.live.terms_began) = (self.now.uptime, self.now.uptime);
        if restored {
            self.ledger.commit(Record::Restored(self.now.wall, self.next_receipt() + RECEIPT_JUMP));
        }
        self.expect_sessions();
        self.expect_filters(opening);
        match opening {
            Opening::Server => self.refresh_leases(),
            Opening::Embedded => {
                let mut holders = BTreeSet::from_iter(self.ledger.leases.holders.keys().copied());
                self.ledger
                    .groups
                    .keys()
                    .for_each(|group| _ = holders.remove(&retry_member(group)));
                holders.into_iter().for_each(|member| self.lose_member(member));
            }
        }
        self.plan_checks(Address(0));
        for group in Vec::from_iter(self.ledger.groups.keys().cloned()) {
            self.review_idleness(&group);
        }
        self.expect_broadcasts(opening);
    }

    /// Decides a call. Its answer is added to the responses, now or, for a poll, at a later tick.
    pub fn decide(&mut self, connection: ConnectionId, call: &Call) -> Result<(), Need> {
        if let Some(result) = self.earlier_answer(connection, call) {
            self.respond(connection, call.number, result, Vec::new());
            return Ok(());
        }
        self.pass = self.live.clients.get(&connection).and_then(|client| client.pass.clone());
        let commits_before = self.ledger.commits;
        let mut extents = Vec::new();
        self.progress = self.live.progress.remove(&connection).unwrap_or_default();
        let decision = match &call.request {
            request if let Err(refusal) = self.authorise(request) => Err(refusal.into()),
            Request::Key(_) => {
                let message = "only a server has access keys; give its URL, or its --data-dir";
                Err(Error::new(ErrorKind::Unsupported, message).into())
            }
            Request::Send(sending) => self.send(sending, &call.messages),
            Request::Join(join) => self.join(connection, join),
            Request::Receive { member, max, wait, term } => {
                match self.poll(call, *max, *wait).and_then(|poll| {
                    self.receive(connection, *member, Poll { term: *term, ..poll })
                }) {
                    Ok(()) => return Ok(()),
                    Err(refusal) => Err(refusal.into()),
                }
            }
            Request::AwaitChecks { producers, max, wait, .. } => {
                match self
                    .poll(call, *max, *wait)
                    .map(|poll| self.await_checks(connection, producers, poll))
                {
                    Ok(()) => return Ok(()),
                    Err(refusal) => Err(refusal.into()),
                }
            }
            Request::Queue(queue_call) => match &**queue_call {
                QueueCall::Pull(pull) if let Some(member) = pull.member => {
                    match self.pull((connection, call.number), member, pull) {
                        Ok(()) => return Ok(()),
                        Err(halt) => Err(halt),
                    }
                }
                other => self.queue_call(other, &call.messages, &mut extents),
            },
            Request::Bridge(own) => self.bridge_call(own, &call.messages, &mut extents),
            Request::Renew(member) => self.renew(connection, *member),
            Request::Settle(settlements) => self.settle(settlements).map_err(Halt::from),
            Request::Leave(member) => Ok(self.leave(*member)),
            Request::Query(query) => self.query(query, &mut extents),
            Request::Command(command) => self.command(command),
            Request::Goodbye => Ok(self.goodbye(connection)),
            Request::Backup(step) => {
                let (number, result, backup) = (call.number, Ok(Reply::Done), Some(*step));
                self.responses.push((connection, Response { number, result, extents, backup }));
                return Ok(());
            }
        };
        let result = match decision {
            Ok(reply) => Ok(reply),
            Err(Halt::Refused(refusal)) => Err(refusal),
            Err(Halt::Wait(need)) => {
                self.live.progress.insert(connection, std::mem::take(&mut self.progress));
                return Err(need);
            }
        };
        self.remember_answer(connection, call, &result, self.ledger.commits > commits_before);
        self.respond(connection, call.number, result, extents);
        Ok(())
    }

    fn poll(&self, call: &Call, max: u32, wait: Duration) -> Result<Poll, Error> {
        limits::check_delay("the wait", wait)?;
        Ok(Poll {
            number: call.number,
            max: max as usize,
            deadline: self.now.uptime + wait,
            term: None,
            is_probe: wait.is_zero(),
        })
    }

    fn next_receipt(&self) -> Receipt {
        self.ledger.leases.next_receipt.max(self.live.least_receipt)
    }

    fn respond(
        &mut self,
        connection: ConnectionId,
        number: u64,
        result: Result<Reply, Error>,
        extents: Vec<Extent>,
    ) {
        self.responses.push((connection, Response { number, result, extents, backup: None }));
    }
}
