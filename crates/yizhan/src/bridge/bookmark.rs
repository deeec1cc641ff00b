//! How far a bridge has come in one lane. A Yizhan target keeps that with the messages, in one step,
//! so that none is stored twice.

use std::{collections::BTreeMap, fmt, ops::Range};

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

/// Those of a topic's bookmarks that are for what came from a broker, each with its lane and bridge.
pub(super) fn brought_from<'a>(
    kept: &'a BTreeMap<String, String>,
    broker: &str,
) -> impl Iterator<Item = (&'a str, &'a str, Bookmark)> + use<'a> {
    let prefix = prefix(true, broker);
    kept.iter().filter_map(move |(name, text)| {
        let (lane, bridge) = name.strip_prefix(&prefix)?.split_once(' ')?;
        Some((lane, bridge, Bookmark::parse(text)?))
    })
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
