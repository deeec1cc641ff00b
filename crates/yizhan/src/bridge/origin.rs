//! The note on a carried message: where it was on its source, and the brokers that it was on before.

use std::fmt::Write;

use yizhan_core::{BatchBuilder, Carriage, Envelope, Result};
use yizhan_wire::rocketmq::ORIGIN;

/// What a message was on its source. Each is the first letter of a note.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Queued = b'q' as isize,
    Retry = b'r' as isize,
    Dead = b'd' as isize,
}

impl Kind {
    pub fn letter(self) -> char {
        self as u8 as char
    }
}

/// `KIND OFFSET LANE BROKER [EARLIER BROKER]…`
#[derive(Debug, PartialEq)]
pub(super) struct Origin<'a> {
    pub kind: Kind,
    pub offset: u64,
    pub lane: &'a str,
    brokers: &'a str,
}

impl<'a> Origin<'a> {
    pub fn of(message: &'a Envelope) -> Option<Self> {
        let mut parts = message.note(ORIGIN)?.splitn(4, ' ');
        let letter = parts.next()?;
        let kind = [Kind::Queued, Kind::Retry, Kind::Dead]
            .into_iter()
            .find(|kind| letter.as_bytes() == [*kind as u8])?;
        Some(Self {
            kind,
            offset: parts.next()?.parse().ok()?,
            lane: parts.next()?,
            brokers: parts.next()?,
        })
    }

    /// Whether a bridge brought it straight from this broker.
    pub fn is_from(&self, broker: &str) -> bool {
        self.brokers.split(' ').next() == Some(broker)
    }

    pub fn has_been_on(&self, broker: &str) -> bool {
        self.brokers.split(' ').any(|own| own == broker)
    }
}

/// Makes the note for a message that is at an offset of a lane on `broker`.
pub(super) fn write(
    note: &mut String,
    (kind, offset, lane): (Kind, u64, &str),
    broker: &str,
    earlier: Option<Origin>,
) {
    note.clear();
    let _ = write!(note, "{} {offset} {lane} {broker}", kind.letter());
    let earlier =
        earlier.iter().flat_map(|origin| origin.brokers.split(' ')).filter(|own| *own != broker);
    earlier.for_each(|own| note.extend([" ", own]));
}

/// Adds a message's copy to a batch, with its note and no timer.
pub(super) fn push_copy(
    batch: &mut BatchBuilder,
    message: &Envelope,
    note: &str,
    dedup_key: Option<&str>,
) -> Result<()> {
    batch.push_carried(message, Carriage { note: Some((ORIGIN, note)), due: None, dedup_key })
}
