//! A broker as a bridge sees it, whatever its kind.

use std::{collections::BTreeMap, time::Duration};

use yizhan_core::{Batch, Envelope, GroupName, Reason, Result, TopicName, operation::BookmarkMove};

use super::{classic::RocketMq, native::Yizhan, origin::Kind};

pub(super) enum Log {
    Yizhan(Yizhan),
    RocketMq(RocketMq),
}

/// One queue of a topic.
#[derive(Clone, Debug)]
pub(super) struct Lane {
    pub name: String,
    pub first: u64,
    /// The offset that its next message will get.
    pub end: u64,
}

/// A lane, and the offset to read it from.
pub(super) type Cursor<'a> = (&'a str, u64);

/// What one read gives.
#[derive(Default)]
pub(super) struct Page {
    /// Those of one lane are in its order, and on Yizhan all are in the topic's.
    pub items: Vec<Item>,
    /// For each cursor, its lane now, or why that can't be read.
    pub lanes: Vec<Result<Lane>>,
}

pub(super) struct Item {
    /// Which cursor it is for.
    pub lane: usize,
    pub offset: u64,
    /// When it was stored, in microseconds.
    pub stored_at: u64,
    pub message: Result<Envelope>,
}

/// A group's offset in each lane. All below it is finished, or is among the group's [`Failed`].
pub(super) type Places = BTreeMap<String, u64>;

/// A retry or a dead letter.
pub(super) struct Failed {
    pub topic: TopicName,
    pub message: Result<Envelope>,
    /// Where it is on the source. Another attempt at the same message has another offset, which on
    /// Yizhan is the time of the failure.
    pub at: (Kind, u64, String),
    pub failures: Vec<Reason>,
    pub retry_after: Duration,
}

/// Messages for one topic, in order.
#[derive(Default)]
pub(super) struct Load {
    pub messages: Batch,
    /// So many at a time, each time with a number that stands for their lane.
    pub runs: Vec<(u32, u16)>,
    /// For a Yizhan target.
    pub bookmarks: Vec<BookmarkMove>,
}

/// Each kind has the same methods, which are described here.
macro_rules! on_either {
    ($($(#[$about:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        impl Log {$(
            $(#[$about])*
            pub async fn $name(&self, $($argument: $type),*) -> Result<$result> {
                match self {
                    Self::Yizhan(own) => own.$name($($argument),*).await,
                    Self::RocketMq(own) => own.$name($($argument),*).await,
                }
            }
        )*}
    };
}

on_either! {
    /// Those that programs send to.
    fn topics() -> Vec<TopicName>;
    /// Those that can be read now. A topic that is missing is `NotFound`.
    fn lanes(topic: &TopicName) -> Vec<Lane>;
    /// Gives up to about `max` messages. With `is_whole` off, it reads no lane that has no cursor.
    fn read(topic: &TopicName, cursors: &[Cursor<'_>], max: u32, is_whole: bool) -> Page;
    /// There are none if the group does not read the topic. With `keeps_retries`, each retry that the
    /// group would not get as one on RocketMQ counts as unfinished.
    fn places(group: &GroupName, topic: &TopicName, keeps_retries: bool) -> Option<Places>;
    /// Makes the group, and has it read the topic from the oldest message unless it has a place.
    fn subscribe(group: &GroupName, topic: &TopicName) -> ();
    /// Moves a group ahead, and never back.
    fn advance(group: &GroupName, topic: &TopicName, to: Cursor<'_>) -> ();
    /// Stores a retry or a dead letter for one group.
    fn adopt(group: &GroupName, failed: &Failed, message: Batch) -> ();
}
