//! Reading by offset, as classic RocketMQ consumers do: a member pulls from a queue at an offset,
//! commits the offset that it has come to, and sends back what it could not handle.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{Handle, Verdict};
use crate::{ClientName, GroupName, MemberId, MessageId, Receipt, Sequence, Timestamp, TopicName};

/// What has queues.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Source {
    /// A topic.
    #[n(0)]
    Topic(#[n(0)] TopicName),
    /// A group's retries that are due, from all its topics. They have one queue.
    #[n(1)]
    Retries(#[n(0)] GroupName),
    /// A group's dead letters, which reading does not remove. They have one queue.
    #[n(2)]
    DeadLetters(#[n(0)] GroupName),
}

/// Messages with consecutive offsets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Queue {
    /// Whose it is.
    #[n(0)]
    pub source: Source,
    /// Which of them, from 0.
    #[n(1)]
    pub number: u16,
}

/// How a member reads by offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Reading {
    /// Whether its program picks offsets itself, so that one below the committed means a replay.
    #[n(0)]
    pub seeks: bool,
    /// Where a subscription starts if this member makes it.
    #[n(1)]
    pub beginning: Beginning,
}

/// Where a new subscription starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Beginning {
    /// At the oldest message.
    #[n(0)]
    Oldest,
    /// Past the newest, unless the topic is young or has no other group: then at the oldest.
    #[n(1)]
    Newest,
    /// Where each queue's first pull is, with the same exception.
    #[n(2)]
    Unstated,
    /// Where each queue's first pull is.
    #[n(3)]
    Chosen,
}

/// What a reader by offset can ask.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum QueueCall {
    /// Reads messages, and leases none.
    #[n(0)]
    Pull(#[n(0)] Pull),
    /// Finishes a queue's messages below an offset, except those that were sent back.
    #[n(1)]
    Commit(#[n(0)] Commit),
    /// Fails an attempt. It can be repeated.
    #[n(2)]
    SendBack(#[n(0)] SendBack),
    /// Takes or renews a member's locks for 60 s, and answers with those that it holds.
    #[n(3)]
    Lock(#[n(0)] GroupName, #[n(1)] MemberId, #[n(2)] Vec<Queue>),
    /// Gives a member's locks up.
    #[n(4)]
    Unlock(#[n(0)] GroupName, #[n(1)] MemberId, #[n(2)] Vec<Queue>),
    /// Asks where queues start and end.
    #[n(5)]
    Survey(#[n(0)] Survey),
    /// Reads one message.
    #[n(6)]
    View(#[n(0)] Mark),
    /// Reads a topic's latest messages that have this id or business key.
    #[n(7)]
    Find(#[n(0)] TopicName, #[n(1)] String),
    /// Commits or rolls back the half message that has both this mark and this id.
    #[n(8)]
    Decide(#[n(0)] Mark, #[n(1)] MessageId, #[n(2)] bool),
}

/// A request for a queue's messages.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Pull {
    /// Who asks. Nobody's pull has no filter, never waits, and makes no group.
    #[n(0)]
    pub member: Option<MemberId>,
    /// From where.
    #[n(1)]
    pub queue: Queue,
    /// The first offset that is wanted.
    #[n(2)]
    pub offset: u64,
    /// The most messages.
    #[n(3)]
    pub max: u32,
    /// How long to wait for the first one.
    #[n(4)]
    pub wait: Duration,
}

/// What a pull, a view or a search gives.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Pulled {
    /// One for each message. Any of the answer's messages beyond these are not given.
    #[n(0)]
    pub items: Vec<Queued>,
    /// Where the next pull starts.
    #[n(1)]
    pub next: u64,
    /// The reader must forget the place that it had, and what it holds, and start again at `next`.
    #[n(2)]
    pub moved: bool,
    /// The queue's first offset.
    #[n(3)]
    pub first: u64,
    /// The offset that its next message will get.
    #[n(4)]
    pub end: u64,
    /// The group that owes these messages an outcome, for the engine to fail the damaged ones in.
    #[cbor(skip)]
    #[doc(hidden)]
    pub owed_by: Option<GroupName>,
}

/// A message that was read by offset.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Queued {
    /// The topic that it was sent to.
    #[n(0)]
    pub topic: TopicName,
    /// The queue that it was read from.
    #[n(1)]
    pub queue: u16,
    /// Its offset there, or 0 if it is not released.
    #[n(2)]
    pub offset: u64,
    /// What names it in a send-back.
    #[n(3)]
    pub mark: Mark,
    /// When it was stored.
    #[n(4)]
    pub stored_at: Timestamp,
    /// The attempts at it that have failed.
    #[n(5)]
    pub failed: u32,
    /// Its stored bytes are damaged or unreadable, so the answer's messages leave it out.
    #[n(6)]
    pub damaged: bool,
}

/// Where the messages of a send went.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Placed {
    /// One for each.
    #[n(0)]
    pub marks: Vec<Mark>,
    /// The queue of the first.
    #[n(1)]
    pub queue: u16,
    /// Its offset there, or 0 if it is not released.
    #[n(2)]
    pub offset: u64,
}

/// A group's new place in a queue.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Commit {
    /// The group.
    #[n(0)]
    pub group: GroupName,
    /// The queue.
    #[n(1)]
    pub queue: Queue,
    /// The first offset that is not finished.
    #[n(2)]
    pub offset: u64,
    /// Who says so.
    #[n(3)]
    pub by: ClientName,
    /// Which way it may go.
    #[n(4)]
    pub movement: Movement,
}

/// Which way a commit may move a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Movement {
    /// Ahead. A lower offset is stale, and changes nothing.
    #[n(0)]
    Forward,
    /// Ahead or back, as its reader has.
    #[n(1)]
    Either,
    /// Ahead or back, as a person asks. The queue's reader is told to follow.
    #[n(2)]
    Imposed,
}

/// A failed attempt.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct SendBack {
    /// The group.
    #[n(0)]
    pub group: GroupName,
    /// The message.
    #[n(1)]
    pub message: Returned,
    /// Who had it.
    #[n(2)]
    pub by: ClientName,
    /// A retry or a dead letter.
    #[n(3)]
    pub verdict: Verdict,
    /// A limit to use in place of the group's.
    #[n(4)]
    pub max_retries: Option<u32>,
}

/// How a send-back names its message.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Returned {
    /// By the mark that it was pulled with.
    #[n(0)]
    Marked(#[n(0)] Mark),
    /// By the copy of it that the call carries. One that matches no message of the group's is stored
    /// in [a topic of the group's own](GroupName::resent_topic), and comes as a retry.
    #[n(1)]
    Copied {
        /// Where the original is said to be.
        #[n(0)]
        topic: Option<TopicName>,
        /// Which attempt failed, or 0 for a message that is new.
        #[n(1)]
        attempt: u32,
    },
}

/// A question about one queue, or about all of a source's.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Survey {
    /// Whose queues.
    #[n(0)]
    pub source: Source,
    /// Which, if not all.
    #[n(1)]
    pub number: Option<u16>,
    /// The group whose place is wanted.
    #[n(2)]
    pub group: Option<GroupName>,
    /// The time whose offset is wanted.
    #[n(3)]
    pub time: Option<Timestamp>,
}

/// The offsets of one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct Offsets {
    /// That of its oldest message.
    #[n(0)]
    pub first: u64,
    /// That which its next message will get.
    #[n(1)]
    pub end: u64,
    /// Where the group goes on from, unless its reader is to choose.
    #[n(2)]
    pub committed: Option<u64>,
    /// That of the first message at or after the time.
    #[n(3)]
    pub at_time: u64,
    /// When its newest message was released.
    #[n(4)]
    pub newest_at: Option<Timestamp>,
    /// When the last message that the group has committed was.
    #[n(5)]
    pub committed_at: Option<Timestamp>,
}

/// A name of 63 bits for a message, or for one retry of it. It is no position in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Mark(#[n(0)] pub u64);

impl Mark {
    const RETRY: u64 = 1 << 62;
    const UNRELEASED: u64 = 1 << 61;
    /// No power of two, since a restore moves sequences on by one, and old marks must then miss.
    const SEQUENCES: u64 = 679_535_556_991;

    /// That of a released message, from remainders of its topic's number and of its sequence.
    pub fn released(topic: u64, sequence: Sequence) -> Self {
        let topic = topic % (Self::UNRELEASED / Self::SEQUENCES);
        Self(topic * Self::SEQUENCES + sequence.0 % Self::SEQUENCES)
    }

    /// That of a message that is not released.
    pub fn unreleased(handle: Handle) -> Self {
        Self(Self::UNRELEASED | handle.0)
    }

    /// That of a retry.
    pub fn retry(receipt: Receipt) -> Self {
        Self(Self::RETRY | receipt.0)
    }

    /// The first sequence from `start` on that would have this mark in a topic.
    pub fn sequence_in(self, topic: u64, start: Sequence) -> Option<Sequence> {
        let ahead = self.0 % Self::SEQUENCES + Self::SEQUENCES - start.0 % Self::SEQUENCES;
        let sequence = start + ahead % Self::SEQUENCES;
        (Self::released(topic, sequence) == self).then_some(sequence)
    }

    /// The handle, if it is the mark of a message that is not released.
    pub fn handle(self) -> Option<Handle> {
        (self.0 / Self::UNRELEASED == 1).then_some(Handle(self.0 % Self::UNRELEASED))
    }

    /// The receipt, if it is the mark of a retry.
    pub fn receipt(self) -> Option<Receipt> {
        (self.0 / Self::RETRY == 1).then_some(Receipt(self.0 % Self::RETRY))
    }
}

/// The queue that Aliyun's ONS client picks for an order key: Java's `hashCode`, made positive.
pub fn queue_of_key(order_key: &str, queues: u16) -> u16 {
    let hash = order_key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) % i32::from(queues.max(1))) as u16
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_order_key_goes_to_the_queue_that_java_would_pick() {
        // Java's hashes of these are 99162322, -2147483648 and 1772899.
        let queues =
            ["hello", "polygenelubricants", "😀"].map(|key| super::queue_of_key(key, 1000));
        assert_eq!(queues, [322, 0, 899]);
    }
}
