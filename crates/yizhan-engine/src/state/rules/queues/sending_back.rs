//! Send-backs. Each becomes a lease that fails at once, so the ladder has no second home.

use std::time::Duration;

use yizhan_core::{
    Batch, ClientName, Error, ErrorKind, MemberId, Reason, Result, Sequence, Span, TopicName,
    operation::{Manner, Mark, Place, Reply, Returned, RewindTo, SendBack, Sending, Verdict},
};

use super::{Halt, Turn};
use crate::state::{
    hashes::Term,
    ledger::{Grantee, SeatRecord, SubscriptionId, SubscriptionRecord, retry_member},
    rules::settle::Hint,
};

/// It holds a lease for no longer than one send-back takes.
const SENDER: MemberId = MemberId([0xFF; 16]);

impl Turn<'_> {
    pub(super) fn send_back(&mut self, back: &SendBack, copy: &Batch) -> Result<(), Halt> {
        back.verdict.check()?;
        let Returned::Copied { topic, attempt } = &back.message else {
            return Ok(self.send_back_marked(back).map(drop)?);
        };
        let id =
            copy.iter().next().ok_or_else(|| Error::invalid("the send-back has no copy"))?.id();
        let group = self
            .ledger
            .groups
            .get(&back.group)
            .map(|group| group.subscriptions.clone())
            .unwrap_or_default();
        let places = if *attempt > 0 {
            let term = Term::id(id.as_str().as_bytes());
            self.search(&[term], |_, topic, _| group.contains_key(&topic.name))?
        } else {
            Vec::new()
        };
        // A client strips its namespace from the name that it gives.
        let is_named = |own: &TopicName| {
            let rest = topic.as_ref().and_then(|topic| own.as_str().strip_suffix(topic.as_str()));
            rest.is_some_and(|namespace| namespace.is_empty() || namespace.ends_with('%'))
        };
        let originals = places.into_iter().filter_map(|place| match place {
            Place::Released(at) if is_named(&at.topic) || at.topic == back.group.resent_topic() => {
                Some((*group.get(&at.topic)?, at.sequence))
            }
            _ => None,
        });
        let Some((id, sequence)) =
            { originals }.find(|(id, sequence)| self.can_take(*id, *sequence))
        else {
            return self.store_resent(back, copy);
        };
        let failed = self.ledger.subscriptions[&id]
            .histories
            .get(sequence)
            .map_or(0, |history| history.failed);
        // One that keeps order counts its attempts in place, so its count says nothing of ours.
        let is_new = failed < *attempt || matches!(back.verdict, Verdict::DeadLetter(_));
        if (is_new && self.retry_lease_on(id, sequence, back))
            || self.awaits_send_back(id, sequence)
        {
            self.fail_pulled(id, sequence, back);
        }
        Ok(())
    }

    /// Says whether it failed an attempt, and was not a repeat.
    pub fn send_back_marked(&mut self, back: &SendBack) -> Result<bool> {
        let Returned::Marked(mark) = back.message else { return Ok(false) };
        let pulled = match mark.receipt() {
            Some(receipt) => {
                let run = self.ledger.leases.first_within(Span::one(receipt).range());
                let run = run.filter(|run| run.member == retry_member(&back.group));
                Some(
                    run.map(|run| (run.subscription, run.sequences.first))
                        .ok_or_else(|| gone(back))?,
                )
            }
            None => Some(self.find_marked(back, mark)?)
                .filter(|(id, sequence)| self.awaits_send_back(*id, *sequence)),
        };
        Ok(pulled.map(|(id, sequence)| self.fail_pulled(id, sequence, back)).is_some())
    }

    fn find_marked(&self, back: &SendBack, mark: Mark) -> Result<(SubscriptionId, Sequence)> {
        let mut found = self.group(&back.group)?.subscriptions.values().filter_map(|id| {
            let sequence = self.ledger.topic_of(&self.ledger.subscriptions[id]).marked(mark)?;
            self.can_take(*id, sequence).then_some((*id, sequence))
        });
        found.next().ok_or_else(|| gone(back))
    }

    /// One that is below the index's start and is finished may be let go at any moment. Another
    /// group's carried retry has its original's id, and must not be taken for that.
    fn can_take(&self, id: SubscriptionId, sequence: Sequence) -> bool {
        let subscription = &self.ledger.subscriptions[&id];
        let topic = self.ledger.topic_of(subscription);
        (sequence >= topic.index.start && !topic.is_for_another(sequence, id))
            || subscription.is_pending(sequence, &self.ledger.leases)
    }

    /// Whether the attempt that a pull from the topic began has yet to be failed. If it has been,
    /// this send-back is a repeat. A program may commit first and send back afterwards.
    fn awaits_send_back(&self, id: SubscriptionId, sequence: Sequence) -> bool {
        let subscription = &self.ledger.subscriptions[&id];
        let Some(entry) = self.ledger.topic_of(subscription).index.entry(sequence) else {
            return false;
        };
        if subscription.has_taken(sequence, &entry)
            && subscription.is_pending(sequence, &self.ledger.leases)
        {
            subscription.was_handed(sequence)
        } else {
            subscription.is_read_by_offset()
        }
    }

    fn retry_lease_on(&self, id: SubscriptionId, sequence: Sequence, back: &SendBack) -> bool {
        let mut runs = self.ledger.leases.of_subscription(id).into_iter();
        runs.any(|run| {
            run.member == retry_member(&back.group) && run.sequences.range().contains(&sequence)
        })
    }

    fn fail_pulled(&mut self, id: SubscriptionId, sequence: Sequence, back: &SendBack) {
        let (reason, hint) = match &back.verdict {
            Verdict::Retry { reason, after } => (reason, after.map_or(Hint::Ladder, Hint::After)),
            Verdict::DeadLetter(reason) => (reason, Hint::Dead),
            _ => return,
        };
        self.fail_unleased((id, sequence), &back.by, (reason, hint), back.max_retries);
    }

    pub(super) fn fail_unleased(
        &mut self,
        (id, sequence): (SubscriptionId, Sequence),
        by: &ClientName,
        (reason, hint): (&Reason, Hint),
        max_retries: Option<u32>,
    ) {
        self.seat(id, SeatRecord::TakenOut(sequence));
        let (to, first_receipt) = (
            Grantee { member: SENDER, name: by.clone(), lease: Duration::ZERO },
            self.next_receipt(),
        );
        self.ledger.commit_to(
            id,
            SubscriptionRecord::Granted { to, first_receipt, sequences: vec![Span::one(sequence)] },
        );
        self.end_leases(Span::one(first_receipt), |turn, run| {
            turn.fail(run, reason, hint, max_retries)
        });
    }

    fn store_resent(&mut self, back: &SendBack, copy: &Batch) -> Result<(), Halt> {
        let topic = back.group.resent_topic();
        let sending = Sending::new(topic.clone(), back.by.clone(), Manner::Atomic);
        let stored = self.as_consumer_in(&back.group, |turn| turn.send(&sending, copy))?;
        debug_assert!(matches!(stored, Reply::Done | Reply::NotStored(_)));
        self.set_group(&back.group, &Default::default())?;
        let id = self.ensure_subscription(&back.group, &topic, None, RewindTo::Start);
        self.live.stirred.insert(id);
        Ok(())
    }
}

/// A stock client sends a copy when its send-back is refused.
fn gone(back: &SendBack) -> Error {
    let message = format!("{} has no such message any more; send a copy of it", back.group);
    Error::new(ErrorKind::NotFound, message)
}
