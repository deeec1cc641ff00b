//! What a search or a pull finds out about the messages that it meets, for one record.

use std::collections::BTreeSet;

use yizhan_core::{Sequence, Span};

use crate::state::{
    OrderHash,
    ledger::{Sequences, Subscription, SubscriptionRecord},
};

pub(super) struct Scan {
    passed: Sequences,
    /// For each rival.
    held: Vec<Sequences>,
    ordered: Vec<(Sequence, OrderHash)>,
    keys_taken: BTreeSet<OrderHash>,
}

impl Scan {
    pub fn of(subscription: &Subscription) -> Self {
        let (passed, ordered, keys_taken) = Default::default();
        Self { passed, held: vec![Vec::new(); subscription.rivals.len()], ordered, keys_taken }
    }

    /// Keeps a message for the rivals at these places.
    pub fn hold(&mut self, sequence: Sequence, rivals: &[usize]) {
        rivals.iter().for_each(|place| Span::one(sequence).append_to(&mut self.held[*place]));
    }

    /// The same, for one that was ready and that the group's filter no longer matches.
    pub fn pass(&mut self, sequence: Sequence, rivals: &[usize]) {
        self.hold(sequence, rivals);
        Span::one(sequence).append_to(&mut self.passed);
    }

    pub fn has_passed_any(&self) -> bool {
        !self.passed.is_empty()
    }

    pub fn enter_line(&mut self, sequence: Sequence, key: OrderHash) {
        self.keys_taken.insert(key);
        self.ordered.push((sequence, key));
    }

    /// Whether it has put a message in a key's line.
    pub fn has_entered(&self, key: OrderHash) -> bool {
        self.keys_taken.contains(&key)
    }

    pub fn into_record(self, cursor: Sequence) -> SubscriptionRecord {
        let Self { passed, held, ordered, .. } = self;
        SubscriptionRecord::Scanned { cursor, passed, held, ordered }
    }
}
