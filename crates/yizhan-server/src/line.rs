//! A connection to the engine that any number of tasks can call on.

use std::{
    collections::HashMap,
    pin::{Pin, pin},
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rangemap::RangeSet;
use tokio::sync::oneshot;
use yizhan_core::{
    Batch, Error, ErrorKind, Receipt, Result, Span,
    operation::{Answer, Call, Reply, Request, Settlement, Verdict},
};
use yizhan_engine::{Answers, Connection};

use crate::{flow::UNANSWERED_CALLS, keys::Key, station::Station};

pub(crate) struct Line {
    calls: Mutex<Calls>,
    most_bytes: usize,
}

struct Calls {
    /// Or why there is none any more.
    connection: Result<Connection>,
    last: u64,
    unanswered: HashMap<u64, (oneshot::Sender<Answer>, usize)>,
    /// The size of their messages. A call stays here even if its caller has gone.
    bytes: usize,
}

/// An answer that is on its way. If it is dropped with leases in it, they are handed back.
pub(crate) struct Coming {
    answer: oneshot::Receiver<Answer>,
    /// Only a poll has this.
    line: Option<Arc<Line>>,
}

impl Calls {
    fn take(&mut self, number: u64) -> Option<oneshot::Sender<Answer>> {
        let (caller, size) = self.unanswered.remove(&number)?;
        self.bytes -= size;
        Some(caller)
    }
}

impl Line {
    /// It ends with its key. Sends are refused while it has `most_bytes` of them unconfirmed.
    pub fn open(station: &Station, key: Arc<Key>, most_bytes: usize) -> Result<Arc<Self>> {
        let (mut connection, answers) = station.connect(None)?;
        connection.restrict(key.pass.clone());
        let calls = Mutex::new(Calls {
            connection: Ok(connection),
            last: 0,
            unanswered: HashMap::new(),
            bytes: 0,
        });
        let line = Arc::new(Self { calls, most_bytes });
        tokio::spawn(pass_on(answers, key, Arc::downgrade(&line)));
        Ok(line)
    }

    /// Makes a call at once, so calls are decided in the order that they are made.
    pub fn call_with(self: &Arc<Self>, request: Request, messages: Batch) -> Coming {
        let ((caller, answer), calls) = (oneshot::channel(), &mut *self.calls.lock());
        let (size, line) = (
            messages.bytes().len(),
            matches!(request, Request::Receive { .. }).then(|| self.clone()),
        );
        let is_busy = size > 0
            && (calls.bytes > self.most_bytes || calls.unanswered.len() > UNANSWERED_CALLS);
        let refusal = match &calls.connection {
            Ok(_) if is_busy => Error::new(
                ErrorKind::Unavailable,
                "too much of this client's is unconfirmed; slow down",
            ),
            Ok(connection) => {
                (calls.last, calls.bytes) = (calls.last + 1, calls.bytes + size);
                calls.unanswered.insert(calls.last, (caller, size));
                connection.submit([Call {
                    number: calls.last,
                    answered_below: 0,
                    request,
                    messages,
                }]);
                return Coming { answer, line };
            }
            Err(ending) => ending.clone(),
        };
        let _ = caller.send(Answer { number: 0, result: Err(refusal), messages: Batch::default() });
        Coming { answer, line: None }
    }

    pub fn call(self: &Arc<Self>, request: Request) -> impl Future<Output = Result<Reply>> + use<> {
        self.call_with(request, Batch::default()).map(|answer| Ok(answer?.0))
    }

    /// Ends leases, and gives the receipts that were stale.
    pub fn settle_each(
        self: &Arc<Self>,
        settlements: Vec<Settlement>,
    ) -> impl Future<Output = Result<RangeSet<Receipt>>> + use<> {
        self.call(Request::Settle(settlements)).map(|reply| match reply? {
            Reply::Stale(stale) => Ok(stale.into_iter().map(Span::range).collect()),
            _ => Ok(RangeSet::new()),
        })
    }

    /// The same, with one verdict for all.
    pub fn settle(
        self: &Arc<Self>,
        spans: &[Span<Receipt>],
        verdict: Verdict,
    ) -> impl Future<Output = Result<RangeSet<Receipt>>> + use<> {
        let settlements =
            spans.iter().map(|&receipts| Settlement { receipts, verdict: verdict.clone() });
        self.settle_each(settlements.collect())
    }

    fn hand_back(self: &Arc<Self>, unwanted: Answer) {
        if let Ok(Reply::Granted(grant)) = unwanted.result {
            let receipts = Vec::from_iter(grant.runs.iter().map(|run| run.receipts));
            drop(self.settle(&receipts, Verdict::HandBack { seen: false }));
        }
    }
}

impl Future for Coming {
    type Output = Result<(Reply, Batch)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(context).map(|answer| {
            let cause = "the broker has stopped, or the access key has been revoked";
            let answer = answer.map_err(|_| Error::outcome_unknown(cause))?;
            Ok((answer.result?, answer.messages))
        })
    }
}

impl Drop for Coming {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            self.answer.close();
            self.answer.try_recv().into_iter().for_each(|unwanted| line.hand_back(unwanted));
        }
    }
}

/// The refusal of a receipt that is stale.
pub(crate) fn lease_lost() -> Error {
    Error::new(
        ErrorKind::LeaseLost,
        "the lease has ended, so the message is settled or will come again",
    )
}

/// Gives each answer to its caller.
async fn pass_on(mut answers: Answers, key: Arc<Key>, line: Weak<Line>) {
    let mut revoked = pin!(key.ended());
    let ending = loop {
        tokio::select! {
            biased;
            refusal = &mut revoked => break refusal,
            answer = answers.next() => {
                let Some((answer, line)) = answer.zip(line.upgrade()) else {
                    break Error::new(ErrorKind::Unavailable, "the broker has stopped");
                };
                let caller = line.calls.lock().take(answer.number);
                if let Some(Err(unwanted)) = caller.map(|own| own.send(answer)) {
                    line.hand_back(unwanted);
                }
            }
        }
    };
    if let Some(line) = line.upgrade() {
        let calls = &mut *line.calls.lock();
        calls.connection = Err(ending);
        calls.unanswered.clear();
    }
}
