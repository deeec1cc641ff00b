//! Leasing messages to a request. It is a member of its group only while it waits, and its leases have
//! a term of their own.

use std::{sync::Arc, time::Duration};

use yizhan_core::{
    Batch, Envelope, Filter, GroupName, MemberId, Receipt, Result, Span, TopicName,
    operation::{Join, OwnTerm, Past, Reply, Request, Verdict},
};

use super::front::Asker;
use crate::line::Line;

/// How long the member lasts beyond its wait.
const MARGIN: Duration = Duration::from_secs(60);
/// A member can have no more polls than this.
const MOST_POLLS: usize = 64;
/// No more is asked for once this much has come.
const ENOUGH_BYTES: usize = 4 << 20;

pub(super) struct Wish {
    pub group: GroupName,
    pub topic: TopicName,
    pub filter: Option<Filter>,
    pub max: u32,
    pub wait: Duration,
    pub lease: Duration,
}

pub(super) struct Lease {
    pub receipt: Receipt,
    pub past: Past,
    pub message: Envelope,
}

/// When a request is cut off, its member leaves and hands back what it has got so far.
struct Member<'a> {
    line: &'a Arc<Line>,
    id: MemberId,
    leases: Vec<Lease>,
}

impl Asker {
    pub async fn lease(
        &self,
        Wish { group, topic, filter, max, wait, lease }: Wish,
    ) -> Result<Vec<Lease>> {
        let (line, id) = (&self.desk.work, MemberId(self.station.new_id().to_le_bytes()));
        let join = Join {
            defers: true,
            ..Join::new(id, self.name()?, group, vec![(topic, filter)], wait + MARGIN)
        };
        let term = Some(OwnTerm { length: lease, is_renewed: false });
        let poll = |max, wait| {
            line.call_with(Request::Receive { member: id, max, wait, term }, Batch::default())
        };

        let mut member = Member { line, id, leases: Vec::new() };
        let (joining, first) = (line.call(Request::Join(Box::new(join))), poll(max, wait));
        joining.await?;
        tokio::select! {
            biased;
            answer = first => drop(member.take(answer.or_else(|error| self.desk.key.pass.check().and(Err(error)))?)),
            () = self.station.stopped() => {}
        }
        // Those whose leases have lapsed together come one to a grant.
        let mut at_once = 1;
        while member.leases.last().is_some_and(|last| last.past.resend)
            && member.size() < ENOUGH_BYTES
        {
            let polls = Vec::from_iter(
                (member.leases.len()..max as usize).take(at_once).map(|_| poll(1, Duration::ZERO)),
            );
            let mut has_more = !polls.is_empty();
            for answer in polls {
                has_more &= answer.await.is_ok_and(|answer| member.take(answer));
            }
            if !has_more {
                break;
            }
            at_once = (at_once * 2)
                .min(MOST_POLLS)
                .min(1 + ENOUGH_BYTES * member.leases.len() / member.size());
        }
        Ok(std::mem::take(&mut member.leases))
    }
}

impl Member<'_> {
    /// Says whether the answer had any.
    fn take(&mut self, (reply, messages): (Reply, Batch)) -> bool {
        let Reply::Granted(grant) = reply else { return false };
        let leases = grant.leases().zip(messages.into_envelopes());
        self.leases.extend(leases.map(|((receipt, past), message)| Lease {
            receipt,
            past,
            message,
        }));
        true
    }

    fn size(&self) -> usize {
        self.leases.iter().map(|lease| lease.message.size()).sum()
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        drop(self.line.call(Request::Leave(self.id)));
        if !self.leases.is_empty() {
            drop(self.line.settle(&spans_of(&self.leases), Verdict::HandBack { seen: false }));
        }
    }
}

pub(super) fn spans_of(leases: &[Lease]) -> Vec<Span<Receipt>> {
    let mut spans = Vec::new();
    leases.iter().for_each(|lease| Span::one(lease.receipt).append_to(&mut spans));
    spans
}
