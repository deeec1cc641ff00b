//! What a bridge asks, to carry a topic and its groups to another broker or from one.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{Handle, Queue};
use crate::{ClientName, GroupName, Reason, Sequence, Timestamp, TopicName};

/// What a bridge can ask.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum BridgeCall {
    /// Gives the name by which bridges know this broker. One that has none takes this, if any.
    #[n(0)]
    Identify(#[n(0)] Option<String>),
    /// Gives a topic's bookmarks.
    #[n(1)]
    Bookmarks(#[n(0)] TopicName),
    /// Stores the call's messages and moves bookmarks: all of that, or none.
    #[n(2)]
    Carry(#[n(0)] Carry),
    /// Reads at most so many of a topic's messages, in its order, from an offset in each queue on.
    #[n(3)]
    Read(#[n(0)] TopicName, #[n(1)] Vec<u64>, #[n(2)] u32),
    /// Gives a group's place in a topic.
    #[n(4)]
    Place(#[n(0)] GroupName, #[n(1)] TopicName),
    /// Skips a group ahead to an offset, unless it is there already or has a live member.
    #[n(5)]
    Advance(#[n(0)] GroupName, #[n(1)] Queue, #[n(2)] u64),
    /// Lists a group's retries and dead letters after a sequence, but for those that hold a key.
    #[n(6)]
    Failed(#[n(0)] GroupName, #[n(1)] TopicName, #[n(2)] Option<Sequence>),
    /// Stores the call's message as one that has failed in one group, and that no other is to get.
    #[n(7)]
    Adopt(#[n(0)] Adoption),
    /// Cancels those of some delayed messages that still wait.
    #[n(8)]
    Withdraw(#[n(0)] TopicName, #[n(1)] Vec<Handle>),
}

/// Messages from another broker.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Carry {
    /// Their topic, which is made if it is missing.
    #[n(0)]
    pub topic: TopicName,
    /// Who sends them.
    #[n(1)]
    pub by: ClientName,
    /// So many messages at a time, each time with the queue for those that have no order key.
    #[n(2)]
    pub runs: Vec<(u32, u16)>,
    /// The call is refused unless each bookmark is as the caller thinks.
    #[n(3)]
    pub bookmarks: Vec<BookmarkMove>,
}

/// A change to a text that a topic keeps for a bridge, which says how far that has come.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct BookmarkMove {
    /// Its name.
    #[n(0)]
    pub name: String,
    /// What it must be now, or `None` if it must be new.
    #[n(1)]
    pub from: Option<String>,
    /// What it becomes.
    #[n(2)]
    pub to: String,
}

/// A message that has failed on another broker.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Adoption {
    /// Whose it is. The group is made and subscribed if it is not.
    #[n(0)]
    pub group: GroupName,
    /// Its topic.
    #[n(1)]
    pub topic: TopicName,
    /// Who sends it.
    #[n(2)]
    pub by: ClientName,
    /// Why each attempt failed. There is at least one.
    #[n(3)]
    pub failures: Vec<Reason>,
    /// The wait for its next attempt, or `None` for a dead letter.
    #[n(4)]
    pub retry_after: Option<Duration>,
}

/// Where a group stands in a topic.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct GroupPlace {
    /// For each queue, the offset below which all is finished, but for what has [failed](BridgeCall::Failed).
    #[n(0)]
    pub offsets: Vec<u64>,
    /// No message below this sequence is at or past those offsets.
    #[n(1)]
    pub lowest: Sequence,
    /// Whether it is read by offset, and not with leases.
    #[n(2)]
    pub is_read_by_offset: bool,
    /// Whether a consumer is connected.
    #[n(3)]
    pub is_live: bool,
    /// Whether it has yet to finish a message that is older than any offset, as behind a held key.
    #[n(4)]
    pub is_stranded: bool,
    /// No message below this sequence waits for a retry either.
    #[n(6)]
    pub lowest_living: Sequence,
    /// No message below this sequence has an offset.
    #[n(7)]
    pub floor: Sequence,
    /// The broker's time.
    #[n(5)]
    pub at: Timestamp,
}

impl BridgeCall {
    /// Whether it can change anything.
    pub(crate) fn is_change(&self) -> bool {
        !matches!(self, Self::Bookmarks(_) | Self::Read(..) | Self::Place(..) | Self::Failed(..))
    }
}
