//! The task that carries a client's calls: it numbers them, matches the answers, times them out,
//! and after a lost connection sends the unanswered ones again, in order and under their numbers.

use std::{collections::BTreeMap, future::poll_fn, pin::pin, sync::Arc, time::Duration};

use tokio::time::{self, Instant, Interval, MissedTickBehavior};
use yizhan_core::{
    Batch, Error, ErrorKind, Result,
    operation::{Answer, Call, Reply, Request},
};

use super::{Line, Ticket, queue::Queued};
use crate::backend::{Backend, Channel};

const FIRST_REDIAL: Duration = Duration::from_millis(10);
const SLOWEST_REDIAL: Duration = Duration::from_millis(500);

const LARGE_SEND_BYTES: usize = 32 << 10;

/// A goodbye only saves the broker some memory, so it is not waited for long.
const GOODBYE_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Driver {
    line: Arc<Line>,
    timeout: Duration,
    unanswered: BTreeMap<u64, Unanswered>,
    last_number: u64,
    /// No call below this that changes something is unanswered.
    answered_below: u64,
    deadline_checks: Interval,
    /// Whether an answer has come since the last check, and the last check at which one had.
    heard: bool,
    last_heard: Instant,
    closing: bool,
    /// What went wrong with the connection, while there is none.
    trouble: Option<Error>,
}

struct Unanswered {
    call: Call,
    ticket: Ticket,
    deadline: Instant,
    /// Whether a broker may have seen it.
    left: bool,
    /// Whether it has already been given a new connection.
    doubted: bool,
}

impl Driver {
    pub fn new(line: Arc<Line>, timeout: Duration) -> Self {
        let period = (timeout / 10).clamp(Duration::from_millis(1), Duration::from_millis(500));
        let mut deadline_checks = time::interval(period);
        deadline_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (unanswered, last_number, answered_below, heard, closing, trouble) = Default::default();
        let last_heard = Instant::now();
        Self {
            line,
            timeout,
            unanswered,
            last_number,
            answered_below,
            deadline_checks,
            heard,
            last_heard,
            closing,
            trouble,
        }
    }

    pub async fn run(mut self, backend: impl Backend, mut channel: Box<dyn Channel>) {
        loop {
            let carried = self.carry(&mut *channel, backend.reconnects()).await;
            drop(channel);
            self.line.connected.send_replace(false);
            let Err(trouble) = carried else { break };
            if !backend.reconnects() {
                let _ = self.line.failure.set(trouble.clone());
                self.line.close(trouble);
                break;
            }
            // A server closes a connection that has long been idle.
            let was_in_use = !self.unanswered.is_empty();
            if was_in_use {
                tracing::warn!(
                    "lost the connection to the broker: {}; redialling",
                    trouble.message()
                );
            }
            self.trouble = Some(trouble);
            let Some(fresh) = self.redial(&backend).await else { break };
            if was_in_use {
                tracing::info!("connected to the broker again");
            }
            (channel, self.trouble) = (fresh, None);
            self.line.connected.send_replace(true);
        }
        let settled = self.abandon_all();
        let _ = self.line.ended.set(backend.close().await.and(settled));
    }

    /// Works one channel, until it fails or the link has closed.
    async fn carry(&mut self, channel: &mut dyn Channel, remote: bool) -> Result<()> {
        self.heard = true;
        self.transmit(channel, 0);
        while !self.is_finished() {
            tokio::select! {
                // Answers first: after the process has been stopped, they are what is not late.
                biased;
                answer = poll_fn(|cx| channel.poll_answer(cx)) => {
                    // Those who shared a large send make their next ones now, which leave before the
                    // next answer is taken. The broker would otherwise idle until all had had their turn.
                    if self.answered(answer?) >= LARGE_SEND_BYTES {
                        self.gather(channel).await;
                    }
                }
                _ = self.deadline_checks.tick(), if !self.unanswered.is_empty() => {
                    let (expired, doubted) = (self.expire(), self.doubt_connection());
                    if remote && (expired || doubted) {
                        return Err(Error::new(ErrorKind::Unavailable, "the broker fell silent"));
                    }
                }
                () = self.line.queued.notified() => self.gather(channel).await,
            }
        }
        if remote {
            let _ = time::timeout(GOODBYE_PATIENCE, self.say_goodbye(channel)).await;
        }
        Ok(())
    }

    /// Sends what is queued, once the other tasks that are ready to run have added to it.
    async fn gather(&mut self, channel: &mut dyn Channel) {
        tokio::task::yield_now().await;
        let first_new = self.take_queued();
        self.transmit(channel, first_new);
    }

    /// Dials until it gets through, or the link has closed.
    async fn redial(&mut self, backend: &impl Backend) -> Option<Box<dyn Channel>> {
        let mut pause = FIRST_REDIAL;
        loop {
            let mut attempt = pin!(async move {
                time::sleep(pause).await;
                backend.connect().await
            });
            self.trouble = Some(loop {
                if self.is_finished() {
                    return None;
                }
                tokio::select! {
                    dialled = &mut attempt => match dialled {
                        Ok(channel) => return Some(channel),
                        Err(trouble) => break trouble,
                    },
                    () = self.line.queued.notified() => drop(self.take_queued()),
                    _ = self.deadline_checks.tick() => drop(self.expire()),
                }
            });
            // Waiting would not mend it, though the key may be made again.
            if let Some(refusal) =
                self.trouble.clone().filter(|own| own.kind() == ErrorKind::Denied)
            {
                self.unanswered.retain(|_, waiting| {
                    waiting.left |= waiting.is_settlement();
                    waiting.fail(&refusal);
                    waiting.is_settlement()
                });
            }
            pause = (pause * 2).min(SLOWEST_REDIAL);
        }
    }

    /// Numbers the calls that have been queued, and returns the first number.
    fn take_queued(&mut self) -> u64 {
        let first = self.last_number + 1;
        let mut queue = self.line.queue.lock();
        self.closing = queue.closed.is_some();
        let taken = queue.take();
        drop(queue);
        let now = Instant::now();
        for Queued { request, messages, ticket } in taken {
            let deadline = now + self.timeout + request.wait();
            let call = self.number(request, messages);
            self.unanswered.insert(
                call.number,
                Unanswered { call, ticket, deadline, left: false, doubted: false },
            );
        }
        first
    }

    fn number(&mut self, request: Request, messages: Batch) -> Call {
        self.last_number += 1;
        Call { number: self.last_number, answered_below: self.answered_below, request, messages }
    }

    fn transmit(&mut self, channel: &mut dyn Channel, from: u64) {
        let now = Instant::now();
        let mut refused = Vec::new();
        let mut open = self.unanswered.range(self.answered_below..);
        let oldest_change = open.find(|(_, waiting)| waiting.call.request.takes_effect_once());
        self.answered_below = oldest_change.map_or(self.last_number + 1, |(number, _)| *number);
        for (number, waiting) in self.unanswered.range_mut(from..) {
            // One that is out of time stays behind: the broker may have forgotten its first try.
            if now < waiting.deadline || waiting.is_settlement() {
                (waiting.left, waiting.call.answered_below) = (true, self.answered_below);
                refused.extend(channel.put(&waiting.call).err().map(|refusal| (*number, refusal)));
            }
        }
        for (number, refusal) in refused {
            self.answered(Answer { number, result: Err(refusal), messages: Batch::default() });
        }
    }

    /// Gives the size of the messages that the call carried.
    fn answered(&mut self, answer: Answer) -> usize {
        self.heard = true;
        let Some(waiting) = self.unanswered.remove(&answer.number) else { return 0 };
        if let Ok(Reply::Stale(receipts)) = &answer.result {
            let count: u64 = receipts.iter().map(|span| span.count).sum();
            tracing::warn!("{count} deliveries were settled after their leases had ended");
        }
        waiting.ticket.answer(answer.result.map(|reply| (reply, answer.messages)));
        waiting.call.messages.bytes().len()
    }

    /// Fails the calls that are out of time, and says whether there were any.
    fn expire(&mut self) -> bool {
        let now = Instant::now();
        let trouble = self.trouble.clone().unwrap_or_else(|| self.silence());
        let mut any = false;
        self.unanswered.retain(|_, waiting| {
            if now < waiting.deadline || waiting.ticket.is_answered() {
                return true;
            }
            any = true;
            // A settlement stays queued, so even one that has not left may yet take effect.
            waiting.left |= waiting.is_settlement();
            waiting.fail(&trouble);
            waiting.is_settlement()
        });
        any
    }

    /// A connection can die without a sign. So a call that has used a third of its time with
    /// nothing heard gets one new connection, while there is still time to send it again.
    fn doubt_connection(&mut self) -> bool {
        let (now, patience) = (Instant::now(), self.timeout / 3);
        if std::mem::take(&mut self.heard) {
            self.last_heard = now;
        }
        let stale = |w: &Unanswered| !w.doubted && now + self.timeout >= w.deadline + patience;
        let doubt = now >= self.last_heard + patience && self.unanswered.values().any(stale);
        self.unanswered.values_mut().for_each(|waiting| waiting.doubted |= doubt);
        doubt
    }

    fn silence(&self) -> Error {
        let message = format!("the broker did not answer within {:?}", self.timeout);
        Error::new(ErrorKind::Unavailable, message)
    }

    fn is_finished(&self) -> bool {
        let matters =
            |w: &Unanswered| w.call.request.takes_effect_once() && !w.ticket.is_answered();
        self.closing && !self.unanswered.values().any(matters)
    }

    async fn say_goodbye(&mut self, channel: &mut dyn Channel) -> Result<()> {
        let goodbye = self.number(Request::Goodbye, Batch::default());
        channel.put(&goodbye)?;
        loop {
            match poll_fn(|cx| channel.poll_answer(cx)).await? {
                answer if answer.number == goodbye.number => return Ok(()),
                answer => drop(self.answered(answer)),
            }
        }
    }

    /// Fails every call. It is an error if there were settlements, which nobody may be awaiting.
    fn abandon_all(&mut self) -> Result<()> {
        self.line.close(Error::new(ErrorKind::Unavailable, "the client's runtime has shut down"));
        self.take_queued();
        let abandoned = std::mem::take(&mut self.unanswered);
        if let Some(reason) = self.line.queue.lock().closed.clone() {
            abandoned.values().for_each(|waiting| waiting.fail(&reason));
        }
        match abandoned.values().any(Unanswered::is_settlement) {
            true => Err(Error::outcome_unknown("the broker did not confirm the last settlements")),
            false => Ok(()),
        }
    }
}

/// If the runtime goes away under the driver, callers on other runtimes must not wait for ever.
impl Drop for Driver {
    fn drop(&mut self) {
        #[cfg(feature = "embedded")]
        drop(self.line.engine.lock().take());
        let settled = self.abandon_all();
        let _ = self.line.ended.set(settled);
    }
}

impl Unanswered {
    fn is_settlement(&self) -> bool {
        matches!(self.call.request, Request::Settle(_))
    }

    fn fail(&self, trouble: &Error) {
        let request = &self.call.request;
        let unknown =
            self.left && (request.takes_effect_once() || matches!(request, Request::Join(_)));
        let error =
            if unknown { Error::outcome_unknown(trouble.message()) } else { trouble.clone() };
        self.ticket.answer(Err(error));
    }
}
