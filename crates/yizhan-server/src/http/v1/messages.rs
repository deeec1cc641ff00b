//! Sending, receiving and settling.

use std::{collections::HashSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use yizhan_core::{
    BatchBuilder, Error, GroupName, Message, MessageId, Reason, Receipt, Result, Span, TopicName,
    json::{Delivered, Outgoing},
    limits,
    operation::{Manner, Request, Sending, Settlement, Verdict},
    rights::Right,
};

use super::{OfGroup, OfTopic, Results, filter_of};
use crate::{
    http::{
        api::{Input, Nothing},
        body::Each,
        front::Asker,
        leasing::{Lease, Wish},
    },
    line::lease_lost,
};

const USUAL_LEASE_MS: u64 = 30_000;
const LONGEST_WAIT_MS: u64 = 300_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sends {
    #[schemars(with = "Vec<Outgoing>")]
    messages: Each<Outgoing>,
}

impl Input for Sends {
    const MOST_BYTES: usize = limits::FRAME.max;
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Sent {
    /// For a duplicate, that of the first message with its de-duplication key.
    id: MessageId,
}

pub(super) async fn send(
    asker: Asker,
    OfTopic { topic }: OfTopic,
    Sends { messages }: Sends,
) -> Result<Results<Sent>> {
    let line = &asker.desk.work;
    // So that a key for another topic fails the request, and not each message.
    asker.desk.key.pass.on_topic(&[Right::Send], &topic)?;
    let messages =
        Vec::from_iter(messages.0.into_iter().map(|own| own.and_then(Message::try_from)));
    let mut batch =
        BatchBuilder::with_capacity(messages.iter().flatten().map(BatchBuilder::size_of).sum());
    let mut count = 0;
    let places = Vec::from_iter(messages.into_iter().map(|message| {
        let id = MessageId::from_number(asker.station.new_id());
        batch.push(id, &message?)?;
        count += 1;
        Ok((count - 1, id))
    }));
    // Ids and lengths can take a request that is within its limit past that of a frame.
    limits::ATOMIC_BATCH.check(batch.size())?;
    let sending = Sending::new(topic, asker.name()?, Manner::Each);
    let (reply, _) = line.call_with(Request::Send(sending), batch.finish()).await?;
    let outcome =
        |(place, id)| reply.not_stored(place).cloned().unwrap_or(Ok(id)).map(|id| Sent { id });
    Ok(places.into_iter().map(|own: Result<_>| own.and_then(outcome)).collect())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Receive {
    topic: TopicName,
    /// `*` or `TagA||TagB`. It becomes the filter of a new subscription, and must otherwise be the group's.
    filter: Option<String>,
    /// A SQL92 condition, in place of `filter`.
    sql: Option<String>,
    /// The most messages. The default is 1.
    #[schemars(range(min = 1, max = 16_384))]
    max: Option<u32>,
    /// How long to wait for the first. The default is not at all.
    #[schemars(range(max = LONGEST_WAIT_MS))]
    wait_ms: Option<u64>,
    /// How long until they come again, unless they are settled. The default is 30 s.
    #[schemars(range(min = 100))]
    lease_ms: Option<u64>,
}

impl Input for Receive {}

#[derive(Serialize, JsonSchema)]
pub(super) struct Received {
    #[schemars(with = "Vec<Leased>")]
    messages: Leases,
}

struct Leases(Vec<Lease>, TopicName, Seal);

#[derive(Serialize, JsonSchema)]
struct Leased<'a> {
    #[serde(flatten)]
    message: Delivered<'a>,
    /// What settles it, in the same group.
    receipt: String,
}

impl Serialize for Leases {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(leases, topic, seal) = self;
        serializer.collect_seq(leases.iter().map(|Lease { receipt, past, message }| Leased {
            message: Delivered::new(message, topic.as_str(), *past),
            receipt: format!("{receipt}{}", seal.0),
        }))
    }
}

/// The end of each of a group's receipts, so that a slip of the path can't settle another's message.
struct Seal(String);

impl Seal {
    fn of(group: &GroupName) -> Self {
        Self(format!("-{:08x}", xxhash_rust::xxh3::xxh3_64(group.as_str().as_bytes()) as u32))
    }
}

pub(super) async fn receive(
    asker: Asker,
    OfGroup { group }: OfGroup,
    asked: Receive,
) -> Result<Received> {
    let (max, wait_ms) = (asked.max.unwrap_or(1), asked.wait_ms.unwrap_or(0));
    let lease = Duration::from_millis(asked.lease_ms.unwrap_or(USUAL_LEASE_MS));
    limits::check_lease(lease)?;
    limits::REQUEST_ITEMS.check(max as usize)?;
    if max == 0 || wait_ms > LONGEST_WAIT_MS {
        return Err(Error::invalid(format!(
            "max must be at least 1, and wait_ms at most {LONGEST_WAIT_MS}"
        )));
    }
    let (topic, seal, filter) =
        (asked.topic, Seal::of(&group), filter_of(asked.filter, asked.sql)?);
    let wish = Wish {
        group,
        topic: topic.clone(),
        filter,
        max,
        wait: Duration::from_millis(wait_ms),
        lease,
    };
    Ok(Received { messages: Leases(asker.lease(wish).await?, topic, seal) })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Settle {
    #[schemars(with = "Vec<Settling>")]
    settlements: Each<Settling>,
}

impl Input for Settle {
    const MOST_BYTES: usize = limits::FRAME.max;
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settling {
    receipt: String,
    outcome: Ending,
    /// Why it failed, for `retry` and `dead`.
    reason: Option<String>,
    /// For `retry`, a wait in place of the ladder's. For `extend`, the lease from now, which is 30 s by default.
    after_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Ack,
    Retry,
    Discard,
    Dead,
    Extend,
}

impl Settling {
    fn convert(self, seal: &Seal) -> Result<Settlement> {
        let number = self.receipt.strip_suffix(&seal.0).and_then(|number| number.parse().ok());
        let foreign =
            || Error::invalid("that is not a receipt of this group's; give it as it came");
        let receipts =
            Span::one(Receipt(number.filter(|own| *own < u64::MAX).ok_or_else(foreign)?));
        let reason =
            || Reason::new(self.reason.as_deref().unwrap_or("the consumer gave no reason"));
        let verdict = match self.outcome {
            Ending::Ack => Verdict::Ack,
            Ending::Discard => Verdict::Discard,
            Ending::Dead => Verdict::DeadLetter(reason()),
            Ending::Retry => {
                Verdict::Retry { reason: reason(), after: self.after_ms.map(Duration::from_millis) }
            }
            Ending::Extend => {
                Verdict::Extend(Duration::from_millis(self.after_ms.unwrap_or(USUAL_LEASE_MS)))
            }
        };
        verdict.check().map(|()| Settlement { receipts, verdict })
    }
}

pub(super) async fn settle(
    asker: Asker,
    OfGroup { group }: OfGroup,
    asked: Settle,
) -> Result<Results<Nothing>> {
    let (seal, mut settlements, mut seen) = (Seal::of(&group), Vec::new(), HashSet::new());
    let receipts = Vec::from_iter(asked.settlements.0.into_iter().map(|own| {
        let settlement = own?.convert(&seal)?;
        let receipt = settlement.receipts.first;
        if !seen.insert(receipt) {
            return Err(Error::invalid(
                "the receipt is in the request twice, and only the first counts",
            ));
        }
        settlement.append_to(&mut settlements);
        Ok(receipt)
    }));
    let stale = asker.desk.work.settle_each(settlements).await?;
    Ok(receipts
        .into_iter()
        .map(|own| if stale.contains(&own?) { Err(lease_lost()) } else { Ok(Nothing {}) })
        .collect())
}
