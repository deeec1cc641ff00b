//! What a batch handler is given, and how it deals with part of that.

use std::{collections::BTreeMap, fmt, ops::Deref, sync::Arc};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use yizhan_core::Reason;

use crate::consumer::{Delivery, Outcome, handler::decode};

/// Deliveries that one worker handles together. It dereferences to them, and is never empty.
///
/// No two have the same order key, so they can be handled in any order.
#[derive(Clone)]
pub struct Slice(Arc<Contents>);

struct Contents {
    /// In the order of their receipts, unless a test has made the slice.
    deliveries: Vec<Delivery>,
    /// Why each failed, if this is a slice that did.
    errors: Vec<Reason>,
    /// What the handler has said of single deliveries, by their places.
    marks: Mutex<BTreeMap<usize, Mark>>,
}

/// An outcome, or the reason for a failure.
pub(super) type Mark = Result<Outcome, Reason>;

impl Slice {
    pub(crate) fn new(deliveries: Vec<Delivery>) -> Self {
        Self::failed(deliveries, Vec::new())
    }

    pub(super) fn failed(deliveries: Vec<Delivery>, errors: Vec<Reason>) -> Self {
        Self(Arc::new(Contents { deliveries, errors, marks: Mutex::default() }))
    }

    /// Fails one delivery, whatever the handler returns. All that fail go to the
    /// [error strategy](crate::OnError) together.
    ///
    /// # Panics
    /// If the delivery is not one of this slice's, so that the whole slice fails.
    pub fn fail(&self, delivery: &Delivery, reason: impl fmt::Display) {
        self.mark(delivery, Err(Reason::new(&reason.to_string())));
    }

    /// Gives one delivery an outcome of its own, whatever the handler returns. It takes effect
    /// when the handler ends.
    ///
    /// # Panics
    /// As [`fail`](Self::fail) does.
    pub fn settle(&self, delivery: &Delivery, outcome: Outcome) {
        self.mark(delivery, Ok(outcome));
    }

    /// Decodes each body as JSON. One that can't be decoded is left out, and becomes a dead letter
    /// with the reason.
    pub fn json<T: DeserializeOwned>(&self) -> Vec<(T, &Delivery)> {
        let decoded = |delivery| match decode(delivery) {
            Ok(body) => Some((body, delivery)),
            Err(outcome) => {
                self.settle(delivery, outcome);
                None
            }
        };
        self.iter().filter_map(decoded).collect()
    }

    /// Why a delivery has failed, if it has: just now, or in the handler that had it before an
    /// error strategy did.
    pub fn error(&self, delivery: &Delivery) -> Option<String> {
        let place = self.place_of(delivery)?;
        let marked = self.0.marks.lock().get(&place).and_then(|mark| mark.clone().err());
        marked.as_ref().or(self.earlier_error(place)).map(Reason::to_string)
    }

    pub(super) fn earlier_error(&self, place: usize) -> Option<&Reason> {
        self.0.errors.get(place)
    }

    pub(super) fn take_marks(&self) -> BTreeMap<usize, Mark> {
        std::mem::take(&mut self.0.marks.lock())
    }

    fn mark(&self, delivery: &Delivery, mark: Mark) {
        let place = self.place_of(delivery).expect("the delivery is not one of this slice's");
        self.0.marks.lock().insert(place, mark);
    }

    fn place_of(&self, delivery: &Delivery) -> Option<usize> {
        let found = self.binary_search_by_key(&delivery.receipt, |own| own.receipt).ok();
        found.or_else(|| self.iter().position(|own| own.receipt == delivery.receipt))
    }
}

impl Deref for Slice {
    type Target = [Delivery];

    fn deref(&self) -> &[Delivery] {
        &self.0.deliveries
    }
}

impl<'a> IntoIterator for &'a Slice {
    type Item = &'a Delivery;
    type IntoIter = std::slice::Iter<'a, Delivery>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}
