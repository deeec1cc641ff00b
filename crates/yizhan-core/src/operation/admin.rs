//! What a person can ask about, and change.

use minicbor::{Decode, Encode};

use super::{Handle, Place, Source, Which};
use crate::{
    Due, Filter, GroupChange, GroupName, MessageId, Sequence, Timestamp, TopicChange, TopicName,
    rights::Right,
};

/// A question. A list comes one page at a time, and an empty page is its end.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Query {
    /// The topics after this name.
    #[n(0)]
    Topics(#[n(0)] Option<TopicName>),
    /// One topic.
    #[n(1)]
    Topic(#[n(0)] TopicName),
    /// The groups after this name.
    #[n(2)]
    Groups(#[n(0)] Option<GroupName>),
    /// One group.
    #[n(3)]
    Group(#[n(0)] GroupName),
    /// A topic's messages from a position on.
    #[n(4)]
    Peek(#[n(0)] Position),
    /// A group's dead letters after a position.
    #[n(5)]
    DeadLetters(#[n(0)] GroupName, #[n(1)] Option<Position>),
    /// A topic's delayed messages, soonest first, after one.
    #[n(6)]
    Scheduled(#[n(0)] TopicName, #[n(1)] Which, #[n(2)] Option<(Timestamp, Handle)>),
    /// The undecided half messages, oldest first, after one.
    #[n(7)]
    Undecided(#[n(0)] Option<Handle>),
    /// The latest messages that have this id, business key or order key.
    #[n(8)]
    Find(#[n(0)] String),
    /// The story of a message that was found.
    #[n(9)]
    Explain(#[n(0)] Place),
    /// Is refused unless the access key has one of some rights on a topic, or on a group's retries.
    /// It is for a protocol that would answer from its own memory.
    #[n(10)]
    May(#[n(0)] Vec<Right>, #[n(1)] Source),
    /// How many of a topic's messages a group would come to, if it were moved to a place.
    #[n(11)]
    CountFrom(#[n(0)] TopicName, #[n(1)] RewindTo),
}

/// A change.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Command {
    /// Makes a topic if it is missing, and changes its settings.
    #[n(0)]
    SetTopic(#[n(0)] TopicName, #[n(1)] TopicChange),
    /// Drops a topic's messages, except the dead letters and the undecided.
    #[n(1)]
    PurgeTopic(#[n(0)] TopicName),
    /// Removes a topic with its subscriptions and their dead letters.
    #[n(2)]
    DeleteTopic(#[n(0)] TopicName),
    /// Makes a group if it is missing, and changes its settings.
    #[n(3)]
    SetGroup(#[n(0)] GroupName, #[n(1)] GroupChange),
    /// Subscribes a group to a topic, making what is missing, and sets the filter if one is given.
    /// A new subscription starts at the given place.
    #[n(4)]
    Subscribe(#[n(0)] GroupName, #[n(1)] TopicName, #[n(2)] Option<Filter>, #[n(3)] RewindTo),
    /// Stops or resumes a group's deliveries.
    #[n(5)]
    PauseGroup(#[n(0)] GroupName, #[n(1)] bool),
    /// Moves a group's place in a topic.
    #[n(6)]
    Rewind(#[n(0)] GroupName, #[n(1)] TopicName, #[n(2)] RewindTo),
    /// Removes a group with its subscriptions and their dead letters.
    #[n(7)]
    DeleteGroup(#[n(0)] GroupName),
    /// Delivers dead letters again, from the foot of the ladder.
    #[n(8)]
    Redrive(#[n(0)] GroupName, #[n(1)] Vec<Position>),
    /// Gives dead letters up for good.
    #[n(9)]
    DropDead(#[n(0)] GroupName, #[n(1)] Vec<Position>),
    /// Withdraws messages that are not yet released.
    #[n(10)]
    Cancel(#[n(0)] TopicName, #[n(1)] Which),
    /// Gives messages that are not yet released another time.
    #[n(11)]
    Reschedule(#[n(0)] TopicName, #[n(1)] Which, #[n(2)] Due),
    /// Commits a half message. It can be repeated.
    #[n(12)]
    Commit(#[n(0)] TopicName, #[n(1)] MessageId),
    /// Rolls a half message back. It can be repeated.
    #[n(13)]
    RollBack(#[n(0)] TopicName, #[n(1)] MessageId),
    /// Makes what a wiring file declares for one queue: all of it, or none. It can be repeated.
    #[n(14)]
    Declare(#[n(0)] Box<Declaration>),
    /// Changes or makes a topic, unless it has a group or a maximum age or size already.
    #[n(15)]
    LimitTopic(#[n(0)] TopicName, #[n(1)] TopicChange),
}

impl Command {
    /// What it does, for a log, unless it is a sender's everyday work.
    pub(super) fn as_administration(&self) -> Option<String> {
        Some(match self {
            Self::SetTopic(topic, change) => format!("set the topic {topic}: {change:?}"),
            Self::PurgeTopic(topic) => format!("purge the topic {topic}"),
            Self::DeleteTopic(topic) => format!("delete the topic {topic}"),
            Self::SetGroup(group, change) => format!("set the group {group}: {change:?}"),
            Self::Subscribe(group, topic, filter, _) => {
                format!("subscribe {group} to {topic}: {filter:?}")
            }
            Self::PauseGroup(group, true) => format!("pause the group {group}"),
            Self::PauseGroup(group, false) => format!("resume the group {group}"),
            Self::Rewind(group, topic, to) => format!("rewind {group} in {topic} to {to:?}"),
            Self::DeleteGroup(group) => format!("delete the group {group}"),
            Self::Redrive(group, some) => format!("redrive {} dead letters of {group}", some.len()),
            Self::DropDead(group, some) => format!("drop {} dead letters of {group}", some.len()),
            Self::Cancel(topic, Which::All) => format!("cancel all timers of {topic}"),
            Self::Reschedule(topic, Which::All, _) => format!("reschedule all timers of {topic}"),
            Self::Declare(declaration) => format!("declare the queue {}", declaration.topic),
            _ => return None,
        })
    }
}

/// A topic and the groups that read it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Declaration {
    /// The topic, which is made if it is missing.
    #[n(0)]
    pub topic: TopicName,
    /// The settings that are stated for it.
    #[n(1)]
    pub change: TopicChange,
    /// Whether the file is custom, so that it can't touch what is standard.
    #[n(2)]
    pub custom: bool,
    /// Its groups.
    #[n(3)]
    pub groups: Vec<DeclaredGroup>,
}

/// A group in a [`Declaration`].
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct DeclaredGroup {
    /// The group, which is made if it is missing.
    #[n(0)]
    pub group: GroupName,
    /// The settings that are stated for it.
    #[n(1)]
    pub settings: GroupChange,
    /// The filter that it subscribes with, unless it has already. A group of broadcast consumers
    /// has none, since each of them subscribes for itself.
    #[n(2)]
    pub filter: Option<Filter>,
}

/// A place in a topic for a group to start at or move to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum RewindTo {
    /// The oldest retained message.
    #[n(0)]
    Start,
    /// Past the newest message.
    #[n(1)]
    End,
    /// The first message released at or after this time.
    #[n(2)]
    Time(#[n(0)] Timestamp),
}

/// Where a message is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Position {
    /// Its topic.
    #[n(0)]
    pub topic: TopicName,
    /// Its place there.
    #[n(1)]
    pub sequence: Sequence,
}
