//! Ending transactions, and asking producers about those that stay undecided.

use std::time::Duration;

use yizhan_core::{
    Envelope, GroupName, Result, limits,
    operation::{Mark, QueueCall, Queued, Reply, Request, Waiting},
};
use yizhan_wire::remoting::{Names, Packet, Record, code, offset_id};

use super::{Asked, Outcome, Peer};
use crate::check_back;

const COMMIT: i32 = 8;
const ROLL_BACK: i32 = 12;

/// Every Java client has this producer, which sends no half message.
const INNER: &str = "CLIENT_INNER_PRODUCER";

pub(super) fn end(asked: &Asked) -> Result<Outcome> {
    let fields = &asked.packet.fields;
    let decision @ (COMMIT | ROLL_BACK) = fields.need("commitOrRollback")? else {
        return Ok(Packet::ok().into());
    };
    let decide = QueueCall::Decide(
        Mark(fields.need("commitLogOffset")?),
        fields.need("msgId")?,
        decision == COMMIT,
    );
    // The answer to a check can cross the producer's own.
    Ok(Outcome::unless_missing(decide))
}

impl Peer {
    /// Has the client asked about a producer group's half messages from now on.
    pub(super) fn await_checks(&mut self, group: GroupName, names: &Names) {
        if self.producers.len() < limits::PRODUCERS.max
            && !group.as_str().ends_with(INNER)
            && !self.producers.contains_key(&group)
        {
            let poll = self.last_number;
            self.producers.insert(group.clone(), (names.clone(), poll));
            self.poll_for_checks(group, poll);
        }
    }

    pub(super) fn stop_checks(&mut self, group: &GroupName) {
        if self.producers.remove(group).is_some() {
            self.start(Outcome::confirm(Request::AwaitChecks {
                topics: Vec::new(),
                producers: group.clone(),
                max: 0,
                wait: Duration::ZERO,
            }));
        }
    }

    fn poll_for_checks(&mut self, group: GroupName, poll: u64) {
        let request = check_back::poll(group.clone());
        self.start(Outcome::attempt(request, move |peer, answer| {
            let Some((names, _)) =
                peer.producers.get(&group).filter(|(_, latest)| *latest == poll).cloned()
            else {
                return Ok(Outcome::Done);
            };
            if let Ok((Reply::Waiting(halves), messages)) = answer {
                for (half, message) in messages.pair_with(halves, |half| half.damaged) {
                    message
                        .into_iter()
                        .for_each(|message| peer.check(&names, &group, &half, &message));
                }
            }
            peer.poll_for_checks(group, poll);
            Ok(Outcome::Done)
        }));
    }

    fn check(&mut self, names: &Names, group: &GroupName, half: &Waiting, message: &Envelope) {
        let (mark, topic, broker) =
            (Mark::unreleased(half.handle), names.outward(half.topic.as_str()), self.at.broker);
        let request = Packet::notice(code::CHECK_TRANSACTION)
            .with("topic", &topic)
            .with("tranStateTableOffset", 0)
            .with("commitLogOffset", mark.0);
        let request = request
            .with("msgId", message.id())
            .with("transactionId", message.id())
            .with("offsetMsgId", offset_id(broker, mark));
        let place = &Queued {
            topic: half.topic.clone(),
            queue: 0,
            offset: 0,
            mark,
            stored_at: half.stored_at,
            failed: 0,
            damaged: false,
        };
        let (group, checks) = (names.outward(group.as_str()), (half.checks + 1).to_string());
        let id = message.id();
        let added = &[
            ("PGROUP", group.as_str()),
            ("TRAN_MSG", "true"),
            ("__transactionId__", id.as_str()),
            ("TRANSACTION_CHECK_TIMES", &checks),
        ];
        self.tell(&request, |out| {
            Record { place, message: message.borrowed(), topic: &topic, broker, added }.put(out)
        });
    }
}
