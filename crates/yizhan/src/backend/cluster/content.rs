//! Our messages as a cluster carries them, and back.

use std::time::SystemTime;

use yizhan_core::{
    ClientName, Envelope, Message, Result, Timestamp,
    operation::{CheckBack, Past},
};
use yizhan_wire::{
    grpc::{Parcel, Time, kind},
    rocketmq::is_left_by_broker,
};

use super::routes::Route;
use crate::{MessageType, backend::piecemeal};

/// The property that names a half message's producer group, of which a cluster knows nothing.
pub(super) const PRODUCERS: &str = "__YIZHAN_PRODUCERS";

pub(super) fn outgoing(
    message: &Envelope,
    route: &Route,
    sender: &ClientName,
    half: Option<&CheckBack>,
) -> Result<Parcel> {
    let is = [message.order_key().is_some(), message.due().is_some(), half.is_some()];
    // The proxy refuses what else it can't carry.
    piecemeal::check(message, half.is_some())?;
    // On a mixed topic, a group need not keep order, and no producer is asked about a half message.
    let kind = match (is, route.takes) {
        ([true, ..] | [false, false, false], MessageType::Fifo) => kind::FIFO,
        ([true, ..], _) => return Err(route.misfit("an order key", MessageType::Fifo)),
        ([.., true], MessageType::Transaction) => kind::TRANSACTION,
        ([.., true], _) => return Err(route.misfit("a half message", MessageType::Transaction)),
        ([_, true, _], MessageType::Delay | MessageType::Mixed) => kind::DELAY,
        ([_, true, _], _) => return Err(route.misfit("a delay", MessageType::Delay)),
        (_, MessageType::Normal | MessageType::Mixed) => kind::NORMAL,
        _ => return Err(route.misfit("a plain message", MessageType::Normal)),
    };
    let mut parcel = Parcel::carrying(message, route.topic.clone(), SystemTime::now().into());
    let head = parcel.head.get_or_insert_default();
    (head.kind, head.born_host) = (kind, sender.to_string());
    if kind == kind::FIFO {
        // Such a topic takes no message without a key, so one that has none is its own.
        head.order_key.get_or_insert_with(|| head.id.clone());
    }
    // It counts in milliseconds and in seconds, and neither may be early.
    head.due = head.due.take().map(|due| rounded_up(&due, 1_000_000));
    if let Some(CheckBack { producers, after }) = half {
        head.first_check = Some(rounded_up(&(*after).into(), 1_000_000_000));
        parcel.properties.insert(PRODUCERS.into(), producers.to_string());
    }
    Ok(parcel)
}

fn rounded_up(time: &Time, nanos: u128) -> Time {
    std::time::Duration::from_nanos_u128(time.length().as_nanos().next_multiple_of(nanos)).into()
}

pub(super) fn past_of(parcel: &Parcel) -> Past {
    let head = parcel.head.as_ref();
    let attempt = head.and_then(|head| head.attempt).unwrap_or(1).max(1) as u32;
    let stored_at =
        head.and_then(|head| head.stored_at.as_ref()).map_or(Timestamp::default(), Time::moment);
    Past { stored_at, attempt, resend: attempt > 1 }
}

/// It fails for another client's message that is past our limits, or that can't be decompressed.
pub(super) fn incoming(mut parcel: Parcel) -> Result<Envelope> {
    parcel.properties.retain(|name, _| {
        name != PRODUCERS && !is_left_by_broker(name) && !Message::is_reserved(name)
    });
    let head = parcel.head.get_or_insert_default();
    head.keys.retain(|key| !key.is_empty());
    head.order_key.take_if(|key| *key == head.id);
    let (id, message) = parcel.content()?;
    message.into_envelope(id)
}
