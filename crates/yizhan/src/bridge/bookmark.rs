//! How far a bridge has come in one lane. A Yizhan target keeps that with the messages, in one step,
//! so that none is stored twice.

use std::{fmt, ops::Range};

use yizhan_core::GroupName;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bookmark {
    /// The offsets that it has dealt with.
    pub done: Range<u64>,
    /// The target's queue for the lane's messages, which must not change.
    pub queue: u16,
    /// The id of the last of them, by which another log that has the same name is told.
    pub last: String,
}

/// What the names of the bookmarks for one other broker start with. The lane follows.
pub(super) fn prefix(is_inward: bool, broker: &str) -> String {
    format!("{} {broker} ", if is_inward { "from" } else { "to" })
}

pub(super) fn name(prefix: &str, lane: &str, bridge: &GroupName) -> String {
    format!("{prefix}{lane} {bridge}")
}

impl Bookmark {
    pub fn parse(text: &str) -> Option<Self> {
        let [start, end, queue, last] = Vec::from_iter(text.split(' ')).try_into().ok()?;
        Some(Self {
            done: start.parse().ok()?..end.parse().ok()?,
            queue: queue.parse().ok()?,
            last: last.into(),
        })
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.done.start, self.done.end, self.queue, self.last)
    }
}
