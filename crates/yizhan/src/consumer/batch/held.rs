//! The leases of a slice. They stay open, and so hold their order keys, until it is settled.

use std::sync::Arc;

use yizhan_core::{
    Reason, Span,
    operation::{Settlement, Verdict},
};

use super::{Slice, slice::Mark};
use crate::consumer::{
    Outcome, delivery::admissible, desk::Desk, handler::Handled, supervise::supervise,
};

#[must_use]
pub(super) struct Held {
    desk: Arc<Desk>,
    pub slice: Slice,
}

impl Held {
    pub fn new(desk: Arc<Desk>, slice: Slice) -> Self {
        Self { desk, slice }
    }

    /// Completes when work on it should stop, which is as soon as work on its oldest should.
    pub async fn cancelled(&self) {
        self.desk.cancelled(self.slice[0].receipt).await;
    }

    /// Runs a handler, settles as that decides, and returns the part that failed.
    pub async fn attempt<F>(self, handler: impl FnOnce(Slice) -> F) -> Option<Self>
    where
        F: Future<Output = Handled>,
    {
        let (first, count) = (&self.slice[0], self.slice.len());
        let span =
            tracing::debug_span!("slice", topic = first.topic(), group = first.group(), count);
        let handling =
            tracing::Instrument::instrument(async { handler(self.slice.clone()).await }, span);
        match supervise(handling, self.cancelled()).await {
            Some(ending) => self.conclude(&ending.map_err(|reason| Reason::new(&reason))),
            None => {
                self.give_up();
                None
            }
        }
    }

    /// Gives all the same outcome. A retry or a dead letter keeps each one's error as its reason.
    pub fn settle(self, outcome: Outcome) {
        self.conclude(&Ok(outcome));
    }

    /// Lets go of a slice that has been cancelled. The outcomes that single deliveries have stand.
    pub fn give_up(self) {
        let (cause, after) = match self.desk.cancellation(self.slice[0].receipt) {
            Some(Verdict::Retry { reason, after }) => (reason, after),
            _ => (Reason::new("the handler was cancelled"), None),
        };
        let marks = self.slice.take_marks();
        for (place, delivery) in self.slice.iter().enumerate() {
            let retry = |cause: &Reason| Verdict::Retry {
                reason: self.reason(place, cause.as_str()),
                after,
            };
            let verdict = match marks.get(&place) {
                Some(Ok(outcome)) => self.verdict(place, outcome),
                Some(Err(reason)) => retry(reason),
                None => retry(&cause),
            };
            self.desk.abandon(delivery.receipt, verdict);
        }
    }

    /// `rest` goes for the deliveries that have no mark of their own.
    fn conclude(self, rest: &Mark) -> Option<Self> {
        let marks = self.slice.take_marks();
        let (mut settlements, mut failed, mut errors) = (Vec::<Settlement>::new(), vec![], vec![]);
        for (place, delivery) in self.slice.iter().enumerate() {
            match marks.get(&place).unwrap_or(rest) {
                Ok(outcome) => {
                    let (receipts, verdict) =
                        (Span::one(delivery.receipt), self.verdict(place, outcome));
                    Settlement { receipts, verdict }.append_to(&mut settlements);
                }
                Err(reason) => {
                    failed.push(delivery.clone());
                    errors.push(self.reason(place, reason.as_str()));
                }
            }
        }
        for Settlement { receipts, verdict } in settlements {
            self.desk.settle(receipts, verdict);
        }
        (!failed.is_empty()).then(|| Self::new(self.desk, Slice::failed(failed, errors)))
    }

    fn verdict(&self, place: usize, outcome: &Outcome) -> Verdict {
        match (
            admissible(outcome.clone().verdict(), &self.desk.link).0,
            self.slice.earlier_error(place),
        ) {
            (Verdict::Retry { after, .. }, Some(error)) => {
                Verdict::Retry { reason: error.clone(), after }
            }
            (Verdict::DeadLetter(reason), _) => {
                Verdict::DeadLetter(self.reason(place, reason.as_str()))
            }
            (verdict, _) => verdict,
        }
    }

    /// The first error is what a person most needs to see, so it is never replaced.
    fn reason(&self, place: usize, latest: &str) -> Reason {
        match self.slice.earlier_error(place) {
            Some(first) if latest.is_empty() => first.clone(),
            Some(first) => Reason::new(&format!("{first}; then: {latest}")),
            None => Reason::new(latest),
        }
    }
}
