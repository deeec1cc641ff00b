//! The open leases, as runs: a thousand granted together cost as much as one.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use rangemap::{RangeMap, RangeSet};
use yizhan_core::{ClientName, MemberId, Receipt, Sequence, Span};

use super::{Grantee, SubscriptionId};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Leases {
    runs: RangeMap<Receipt, Lease>,
    /// The members that hold at least one.
    pub holders: BTreeMap<MemberId, Holder>,
    pub next_receipt: Receipt,
}

/// The same for every lease of a run, however the run is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
struct Lease {
    #[n(0)]
    member: MemberId,
    #[n(1)]
    subscription: SubscriptionId,
    #[n(2)]
    sequence_minus_receipt: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Holder {
    pub grantee: Grantee,
    pub receipts: RangeSet<Receipt>,
    pub count: u64,
    /// The lease on the one suspect message that it may hold.
    pub suspect: Option<Receipt>,
}

/// Consecutive receipts of one member, for consecutive messages of one subscription.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseRun {
    pub receipts: Span<Receipt>,
    pub sequences: Span<Sequence>,
    pub member: MemberId,
    pub subscription: SubscriptionId,
}

impl Grantee {
    /// The holder of leases that have a term of their own. It is never a live member.
    pub fn of_own_term(receipts: Span<Receipt>, name: ClientName, lease: Duration) -> Self {
        let id = u128::from(receipts.first.0) << 64 | u128::from(receipts.count);
        Self { member: MemberId(id.to_le_bytes()), name, lease }
    }
}

impl LeaseRun {
    /// The first `count` leases of the run.
    pub fn prefix(mut self, count: u64) -> Self {
        (self.receipts.count, self.sequences.count) = (count, count);
        self
    }

    /// The leases of the run whose messages are in a range, if there are any.
    pub fn within(mut self, range: &Range<Sequence>) -> Option<Self> {
        let sequences = self.sequences.first.max(range.start)..self.sequences.end().min(range.end);
        self.receipts.first = self.receipts.first + (sequences.start - self.sequences.first);
        self.sequences.first = sequences.start;
        (!sequences.is_empty()).then(|| self.prefix(sequences.end - sequences.start))
    }
}

impl Leases {
    /// The first open leases among these receipts.
    pub fn first_within(&self, receipts: Range<Receipt>) -> Option<LeaseRun> {
        if receipts.is_empty() {
            return None;
        }
        let (open, lease) = self.runs.overlapping(&receipts).next()?;
        Some(lease.run(open.start.max(receipts.start)..open.end.min(receipts.end)))
    }

    /// A member's open receipts, from one on.
    pub fn held_by(&self, member: MemberId, from: Receipt) -> Vec<Span<Receipt>> {
        let ranges = self.holders.get(&member).into_iter().flat_map(|h| h.receipts.iter());
        ranges.filter(|range| range.end > from).map(|r| (r.start.max(from)..r.end).into()).collect()
    }

    /// Who holds a message, if anyone does.
    pub fn holder_of(
        &self,
        id: SubscriptionId,
        sequence: Sequence,
    ) -> Option<(MemberId, &ClientName)> {
        let runs = self.of_subscription(id);
        let run = runs.iter().find(|run| run.sequences.range().contains(&sequence))?;
        Some((run.member, &self.holders[&run.member].grantee.name))
    }

    pub fn of_subscription(&self, id: SubscriptionId) -> Vec<LeaseRun> {
        let runs = self.runs.iter().filter(|(_, lease)| lease.subscription == id);
        runs.map(|(receipts, lease)| lease.run(receipts.clone())).collect()
    }

    pub(super) fn grant(
        &mut self,
        grantee: Grantee,
        subscription: SubscriptionId,
        first_receipt: Receipt,
        sequences: &[Span<Sequence>],
        starts_with_suspect: bool,
    ) {
        let member = grantee.member;
        let mut receipt = first_receipt;
        for span in sequences {
            let sequence_minus_receipt = span.first.0.wrapping_sub(receipt.0);
            let lease = Lease { member, subscription, sequence_minus_receipt };
            self.runs.insert(receipt..receipt + span.count, lease);
            receipt = receipt + span.count;
        }
        self.next_receipt = receipt;
        let fresh = || Holder { grantee, receipts: RangeSet::new(), count: 0, suspect: None };
        let holder = self.holders.entry(member).or_insert_with(fresh);
        holder.receipts.insert(first_receipt..receipt);
        holder.count += receipt - first_receipt;
        if starts_with_suspect {
            holder.suspect = Some(first_receipt);
        }
    }

    pub(super) fn pass_on(&mut self, receipts: Span<Receipt>, to: Grantee) -> Option<()> {
        let run = self.first_within(receipts.range()).filter(|run| run.receipts == receipts)?;
        let suspect =
            self.holders.get(&run.member)?.suspect.filter(|at| receipts.range().contains(at));
        let next_receipt = self.next_receipt;
        self.end(run);
        self.grant(to.clone(), run.subscription, receipts.first, &[run.sequences], false);
        self.next_receipt = next_receipt;
        let holder = self.holders.get_mut(&to.member)?;
        (holder.grantee, holder.suspect) = (to, suspect.or(holder.suspect));
        Some(())
    }

    pub(super) fn end(&mut self, run: LeaseRun) {
        let receipts = run.receipts.range();
        self.runs.remove(receipts.clone());
        let Some(holder) = self.holders.get_mut(&run.member) else { return };
        holder.suspect.take_if(|suspect| receipts.contains(suspect));
        holder.receipts.remove(receipts);
        holder.count -= run.receipts.count;
        if holder.count == 0 {
            self.holders.remove(&run.member);
        }
    }
}

impl Lease {
    fn run(&self, receipts: Range<Receipt>) -> LeaseRun {
        let receipts = Span::from(receipts);
        let first = Sequence(receipts.first.0.wrapping_add(self.sequence_minus_receipt));
        let sequences = Span { first, count: receipts.count };
        LeaseRun { receipts, sequences, member: self.member, subscription: self.subscription }
    }
}

/// The next receipt, each holder with its suspect, and the runs.
type Stored<G> = (Receipt, Vec<(G, Option<Receipt>)>, Vec<(Span<Receipt>, Lease)>);

impl<C> Encode<C> for Leases {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        let holders = self.holders.values().map(|holder| (&holder.grantee, holder.suspect));
        let runs = self.runs.iter().map(|(receipts, lease)| (receipts.clone().into(), *lease));
        let stored: Stored<&Grantee> = (self.next_receipt, holders.collect(), runs.collect());
        stored.encode(encoder, context)
    }
}

impl<C> Decode<'_, C> for Leases {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        let (next_receipt, holders, runs): Stored<Grantee> = decoder.decode()?;
        let holders = holders.into_iter().map(|(grantee, suspect)| {
            (grantee.member, Holder { grantee, receipts: RangeSet::new(), count: 0, suspect })
        });
        let mut leases = Self { runs: RangeMap::new(), holders: holders.collect(), next_receipt };
        for (receipts, lease) in runs {
            let holder = leases.holders.get_mut(&lease.member).filter(|_| receipts.count > 0);
            let holder = holder.ok_or_else(|| decode::Error::message("a lease has no holder"))?;
            holder.receipts.insert(receipts.range());
            holder.count += receipts.count;
            leases.runs.insert(receipts.range(), lease);
        }
        Ok(leases)
    }
}
