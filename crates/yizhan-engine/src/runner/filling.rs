//! Putting fetched messages into an answer, and what becomes of those that are damaged.

use std::collections::BTreeMap;

use yizhan_core::{
    Error, ErrorKind, Reason, Result, Span,
    operation::{Answer, Grant, LeaseRun, Pulled, Reply, Returned, SendBack, Settlement, Verdict},
};

use super::shared::Shared;
use crate::{
    files::Flaw,
    store::{Damage, Fetched},
};

/// Completes an answer. A damaged message is marked in a list. In a grant, it is taken out and
/// failed, so that it is neither forgotten nor in the way of the others.
pub(super) fn fill(shared: &Shared, mut answer: Answer, fetched: Result<Fetched, Flaw>) -> Answer {
    let mut withdrawn = Vec::new();
    match (fetched, &mut answer.result) {
        (Ok(Fetched { messages, damaged }), result) => {
            answer.messages = messages;
            match result {
                Ok(Reply::Listed(list)) => damaged.keys().for_each(|at| list[*at].damaged = true),
                Ok(Reply::Waiting(list)) => damaged.keys().for_each(|at| list[*at].damaged = true),
                Ok(Reply::Pulled(pulled)) => {
                    if let Err(unreadable) = cut_at_damage(shared, pulled, &damaged) {
                        *result = Err(unreadable);
                    }
                }
                Ok(Reply::Story(story)) => {
                    answer.messages.iter().for_each(|m| story.apply_filters(&m))
                }
                Ok(Reply::Granted(grant)) if !damaged.is_empty() => {
                    withdrawn = withdraw(grant, |at| damaged.get(&at).map(verdict_on));
                }
                _ => {}
            }
        }
        (Err(cause), result) => {
            if let Ok(Reply::Granted(grant)) = result {
                withdrawn = withdraw(grant, |_| Some(Verdict::HandBack { seen: false }));
            }
            let message = format!("can't read stored messages: {cause}; check the broker's disk");
            tracing::error!("{message}");
            *result = Err(Error::new(ErrorKind::Storage, message));
        }
    }
    if !withdrawn.is_empty() {
        let _ = shared.enter(|core, now| core.turn(now).settle(&withdrawn));
    }
    answer
}

/// Ends a pull before its first damaged message, and fails that one unless a later read may get it.
/// So no commit can pass it until a later pull has, whose answer waits for the failure to be durable.
fn cut_at_damage(
    shared: &Shared,
    pulled: &mut Pulled,
    damaged: &BTreeMap<usize, Damage>,
) -> Result<()> {
    for (at, damage) in damaged {
        let (item, by) = (&mut pulled.items[*at], "the broker".parse().expect("it is a name"));
        item.damaged = true;
        let Some(group) = pulled.owed_by.clone() else { continue };
        let (message, verdict) = (Returned::Marked(item.mark), verdict_on(damage));
        let may_pass = matches!(verdict, Verdict::Retry { .. });
        if may_pass && *at == 0 {
            return Err(Error::new(ErrorKind::Storage, damage.to_string()));
        }
        let back = SendBack { group, message, by, verdict, max_retries: None };
        let fail = || shared.enter(|core, now| core.turn(now).send_back_marked(&back));
        if may_pass || !matches!(fail(), Ok(Ok(false) | Err(_))) {
            pulled.next = item.offset;
            pulled.items.truncate(*at);
            break;
        }
    }
    Ok(())
}

/// A read error may pass, so it gets the ladder. A wrong checksum will not.
fn verdict_on(damage: &Damage) -> Verdict {
    let reason = Reason::new(&damage.to_string());
    match damage {
        Damage::Checksum | Damage::Gone => Verdict::DeadLetter(reason),
        Damage::Unreadable(_) => Verdict::Retry { reason, after: None },
    }
}

/// Takes the leases that `judge` has a verdict on out of a grant, and returns their settlements.
fn withdraw(grant: &mut Grant, judge: impl Fn(usize) -> Option<Verdict>) -> Vec<Settlement> {
    let (mut kept, mut settlements) = (Vec::new(), Vec::new());
    for (at, (receipt, past)) in grant.leases().enumerate() {
        let receipts = Span::one(receipt);
        match judge(at) {
            Some(verdict) => settlements.push(Settlement { receipts, verdict }),
            None => kept.push(LeaseRun { receipts, past }),
        }
    }
    grant.runs = kept;
    settlements
}
