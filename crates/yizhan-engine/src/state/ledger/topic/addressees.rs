//! The few messages of a topic that are for one subscription alone: the retries and dead letters
//! that a bridge has carried in. They are noted beside the index, so other messages pay nothing.

use std::ops::Range;

use minicbor::{Decode, Encode};
use yizhan_core::Sequence;

use super::Topic;
use crate::{
    paged::{Pages, Spans, Value, Visit},
    state::ledger::{Subscription, SubscriptionId},
};

/// Whose each of them is, for as long as the topic keeps it.
#[derive(Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "AsRef<Pages>")]
pub(crate) struct Addressees(#[n(0)] Spans<Sequence, SubscriptionId>);

impl Value for SubscriptionId {}

impl Addressees {
    pub fn tables(&mut self, visit: Visit) {
        self.0.tables(visit);
    }
}

impl Topic {
    /// Whether a message is for one subscription alone, and that is not this one.
    pub fn is_for_another(&self, sequence: Sequence, id: SubscriptionId) -> bool {
        self.addressees.as_ref().and_then(|all| all.0.get(sequence)).is_some_and(|own| own != id)
    }

    /// How many such messages in a range would otherwise count as a subscription's backlog.
    pub fn count_for_others(&self, range: Range<Sequence>, subscription: &Subscription) -> u64 {
        let Some(all) = &self.addressees else { return 0 };
        let spans = all.0.within(range).filter(|(_, own)| *own != subscription.id);
        let counted = spans.flat_map(|(span, _)| self.index.walk(span)).filter(|(at, entry)| {
            subscription.matcher.may_match(entry) && !subscription.has_taken(*at, entry)
        });
        counted.count() as u64
    }

    pub(super) fn address(&mut self, sequence: Sequence, id: SubscriptionId) {
        let new = || Addressees(Spans::new(self.unreleased.pages())).into();
        self.addressees.get_or_insert_with(new).0.insert(sequence..sequence + 1, id);
    }

    pub(super) fn forget_addressees(&mut self, sequences: Range<Sequence>) {
        if let Some(all) = &mut self.addressees {
            all.0.remove(sequences);
        }
    }
}
