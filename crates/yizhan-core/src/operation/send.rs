//! How messages are sent, and what can be done with them before they are released.

use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::{ClientName, Error, GroupName, MessageId, Result, Timestamp, TopicName, limits};

/// What goes with the messages of one send.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Sending {
    /// The topic, which is made if it is missing.
    #[n(0)]
    pub topic: TopicName,
    /// Who sends them.
    #[n(1)]
    pub sender: ClientName,
    /// How they stand to each other.
    #[n(2)]
    pub manner: Manner,
    /// Changes of topic: after so many more messages, the next ones go to this. So sends to many
    /// topics can share a call.
    #[n(3)]
    pub then: Vec<(u32, TopicName)>,
    /// Asks to be told where they went. Such a send is for one topic, and stores all or none.
    #[n(4)]
    pub placing: Option<Placing>,
}

/// What a sender that knows of queues asks.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Placing {
    /// The queue for the messages that have no order key, if it has chosen one.
    #[n(0)]
    pub queue: Option<u16>,
}

impl Sending {
    /// A send that is all for one topic.
    pub fn new(topic: TopicName, sender: ClientName, manner: Manner) -> Self {
        Self { topic, sender, manner, then: Vec::new(), placing: None }
    }

    /// Each topic in turn, and the most messages that go to it.
    pub fn topics(&self) -> impl Iterator<Item = (&TopicName, usize)> {
        let names = [&self.topic].into_iter().chain(self.then.iter().map(|(_, name)| name));
        names.zip(self.then.iter().map(|(count, _)| *count as usize).chain([usize::MAX]))
    }
}

/// How the messages of one send stand to each other.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Manner {
    /// Each is stored or refused by itself.
    #[n(0)]
    Each,
    /// If one is refused, all are.
    #[n(1)]
    Atomic,
    /// Each is a half message, which waits to be committed or rolled back.
    #[n(2)]
    Prepare(#[n(0)] CheckBack),
    /// None is stored unless the earlier ones of its order key are. The engine takes it as atomic,
    /// and on a cluster, a refusal leaves it open which were stored.
    #[n(3)]
    Ordered,
}

impl Manner {
    /// Whether the engine stores all of the messages or none.
    pub fn is_atomic(&self) -> bool {
        matches!(self, Self::Atomic | Self::Ordered)
    }
}

/// Whom to ask about a half message that stays undecided, and when.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct CheckBack {
    /// Any live producer of this group is asked.
    #[n(0)]
    pub producers: GroupName,
    /// The wait before the first question. Each later wait is twice as long.
    #[n(1)]
    pub after: Duration,
}

impl CheckBack {
    /// Refuses a wait that would have the producers asked without pause, or is past the limit.
    pub fn check(&self) -> Result<()> {
        if self.after < Duration::from_millis(1) {
            return Err(Error::invalid("the wait before a check-back must be at least 1 ms"));
        }
        limits::check_delay("the wait before a check-back", self.after)
    }
}

/// Which of a topic's unreleased messages.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Which {
    /// Every one that is scheduled, which leaves out the undecided.
    #[n(0)]
    All,
    /// The one with this id.
    #[n(1)]
    Id(#[n(0)] MessageId),
    /// Those with this business key.
    #[n(2)]
    Key(#[n(0)] String),
}

impl Which {
    /// Those with this business key.
    pub fn key(key: impl ToString) -> Self {
        Self::Key(key.to_string())
    }
}

/// Names a message that has no sequence yet. It means nothing outside its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Handle(#[n(0)] pub u64);

/// A message that is stored and not released, in a list.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Waiting {
    /// Its topic.
    #[n(0)]
    pub topic: TopicName,
    /// Where the list goes on from.
    #[n(1)]
    pub handle: Handle,
    /// When it was stored.
    #[n(2)]
    pub stored_at: Timestamp,
    /// When it is due, if it is delayed.
    #[n(3)]
    pub due: Option<Timestamp>,
    /// Its producer group, if it is an undecided half message.
    #[n(4)]
    pub producers: Option<GroupName>,
    /// How often a producer has been asked about it since the broker started.
    #[n(5)]
    pub checks: u32,
    /// Its stored bytes are damaged or unreadable, so the answer's messages leave it out.
    #[n(6)]
    pub damaged: bool,
}
