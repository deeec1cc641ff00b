//! The operations that a broker serves, defined once.
//!
//! The embedded backend hands them to the engine, the native protocol carries them as CBOR, and
//! any other protocol only translates to them. The `#[n(..)]` numbers are part of the protocol
//! and of the log, which remembers answers: add new ones, and never change or reuse one.

mod admin;
mod backup;
mod bridge;
mod consume;
mod key;
mod queue;
mod report;
mod send;
mod story;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use admin::*;
pub use backup::*;
pub use bridge::*;
pub use consume::*;
pub use key::*;
use minicbor::{Decode, Encode};
pub use queue::*;
pub use report::*;
pub use send::*;
pub use story::*;

use crate::{
    Batch, Error, ErrorKind, GroupName, MemberId, MessageId, Receipt, Result, Span, TopicName,
};

/// One request from a client.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Call {
    /// Rises with each call of a session. A resend keeps its number.
    #[n(0)]
    pub number: u64,
    /// The client will never resend a change below this number, so the broker may forget those.
    #[n(1)]
    pub answered_below: u64,
    /// What is asked.
    #[n(2)]
    pub request: Request,
    /// The messages of a send. They travel beside the rest, as they are.
    #[cbor(skip)]
    pub messages: Batch,
}

/// The answer to one [`Call`]. Answers can come in any order.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Answer {
    /// The call's number.
    #[n(0)]
    pub number: u64,
    /// What came of it.
    #[n(1)]
    pub result: Result<Reply>,
    /// The messages that the reply lists, in its order.
    #[cbor(skip)]
    pub messages: Batch,
}

/// What a client can ask.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Request {
    /// Stores the call's messages.
    #[n(0)]
    Send(#[n(0)] Sending),
    /// Makes a member live on this connection.
    #[n(1)]
    Join(#[n(0)] Box<Join>),
    /// Leases messages to a member. A member's polls are answered in order, so one that runs out
    /// of time ends the earlier ones too.
    #[n(2)]
    Receive {
        /// Who asks.
        #[n(0)]
        member: MemberId,
        /// The most messages to lease.
        #[n(1)]
        max: u32,
        /// How long to wait for the first one.
        #[n(2)]
        wait: Duration,
        /// A term for these leases alone, in place of the member's.
        #[n(3)]
        term: Option<OwnTerm>,
    },
    /// Starts a fresh term for all of a member's leases.
    #[n(3)]
    Renew(#[n(0)] MemberId),
    /// Ends leases.
    #[n(4)]
    Settle(#[n(0)] Vec<Settlement>),
    /// Takes a member out of its group, and hands back what it still holds as unstarted.
    #[n(5)]
    Leave(#[n(0)] MemberId),
    /// Reads the broker's state, and changes nothing.
    #[n(6)]
    Query(#[n(0)] Query),
    /// Changes a topic or a group.
    #[n(7)]
    Command(#[n(0)] Command),
    /// Says that the session is over, so the broker can forget it now.
    #[n(8)]
    Goodbye,
    /// Waits for half messages that the broker wants decided. The connection's earlier polls for
    /// the group end with this one.
    #[n(9)]
    AwaitChecks {
        /// The producer group.
        #[n(0)]
        producers: GroupName,
        /// The most to be asked about.
        #[n(1)]
        max: u32,
        /// How long to wait for the first.
        #[n(2)]
        wait: Duration,
        /// The topics that it sends to, for a broker that asks by topic and not by group.
        #[n(3)]
        topics: Vec<TopicName>,
    },
    /// One step in copying the data directory.
    #[n(10)]
    Backup(#[n(0)] BackupStep),
    /// Reads by offset.
    #[n(11)]
    Queue(#[n(0)] Box<QueueCall>),
    /// Carries a topic in or out.
    #[n(12)]
    Bridge(#[n(0)] Box<BridgeCall>),
    /// Manages access keys.
    #[n(13)]
    Key(#[n(0)] Box<KeyCall>),
}

impl From<BridgeCall> for Request {
    fn from(call: BridgeCall) -> Self {
        Self::Bridge(Box::new(call))
    }
}

impl From<QueueCall> for Request {
    fn from(call: QueueCall) -> Self {
        Self::Queue(Box::new(call))
    }
}

impl Request {
    /// Whether a resend must get the first answer instead of taking effect again.
    pub fn takes_effect_once(&self) -> bool {
        match self {
            Self::Queue(call) => matches!(
                **call,
                QueueCall::Commit(_) | QueueCall::SendBack(_) | QueueCall::Decide(..)
            ),
            Self::Bridge(call) => call.is_change(),
            Self::Key(call) => **call != KeyCall::List,
            _ => matches!(self, Self::Send(_) | Self::Settle(_) | Self::Command(_)),
        }
    }

    /// What it does, for a log, if it is an act of administration.
    pub fn as_administration(&self) -> Option<String> {
        match self {
            Self::Command(command) => command.as_administration(),
            Self::Backup(BackupStep::Begin) => Some("take a backup".into()),
            Self::Queue(call)
                if let QueueCall::Commit(own @ Commit { movement: Movement::Imposed, .. }) =
                    &**call =>
            {
                Some(format!("move {} to {} in {:?}", own.group, own.offset, own.queue))
            }
            Self::Bridge(call) if let BridgeCall::Withdraw(topic, timers) = &**call => {
                Some(format!("withdraw {} timers of {topic}", timers.len()))
            }
            _ => None,
        }
    }

    /// How long the broker may keep it waiting on purpose.
    pub fn wait(&self) -> Duration {
        match self {
            Self::Receive { wait, .. } | Self::AwaitChecks { wait, .. } => *wait,
            Self::Queue(call) if let QueueCall::Pull(pull) = &**call => pull.wait,
            _ => Duration::ZERO,
        }
    }
}

/// What a request that was not refused gives.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Reply {
    /// All of it was done.
    #[n(0)]
    Done,
    /// For a join or a renewal.
    #[n(1)]
    Standing(#[n(0)] Standing),
    /// For a poll that got messages. One that ran out of time gets [`Done`](Self::Done).
    #[n(2)]
    Granted(#[n(0)] Grant),
    /// These receipts of a settlement were stale. The others were settled.
    #[n(3)]
    Stale(#[n(0)] Vec<Span<Receipt>>),
    /// These positions of a redrive or a drop held no dead letter. The others were done.
    #[n(4)]
    NotDead(#[n(0)] Vec<Position>),
    /// Topics, by name.
    #[n(5)]
    Topics(#[n(0)] Vec<TopicReport>),
    /// Groups, by name.
    #[n(6)]
    Groups(#[n(0)] Vec<GroupReport>),
    /// Stored messages, by position.
    #[n(7)]
    Listed(#[n(0)] Vec<Listing>),
    /// The messages at these places in a send were not stored. Each is a duplicate of the message
    /// with this id, or was refused. The others were stored.
    #[n(8)]
    NotStored(#[n(0)] Vec<(u32, Result<MessageId>)>),
    /// Unreleased messages.
    #[n(9)]
    Waiting(#[n(0)] Vec<Waiting>),
    /// How many messages were cancelled, rescheduled or counted.
    #[n(10)]
    Changed(#[n(0)] u64),
    /// Where messages are.
    #[n(11)]
    Found(#[n(0)] Vec<Place>),
    /// One message's story. The answer has the message, unless that is damaged.
    #[n(12)]
    Story(#[n(0)] Box<Story>),
    /// The files that make up a backup.
    #[n(13)]
    Files(#[n(0)] Vec<StoredFile>),
    /// Messages that were read by offset.
    #[n(14)]
    Pulled(#[n(0)] Pulled),
    /// Where the messages of a send went, if it asked.
    #[n(15)]
    Placed(#[n(0)] Placed),
    /// The queues that the member holds the locks of.
    #[n(16)]
    Locked(#[n(0)] Vec<Queue>),
    /// For each queue that was asked about.
    #[n(17)]
    Offsets(#[n(0)] Vec<Offsets>),
    /// The name by which bridges know the broker, if it has one.
    #[n(18)]
    Identity(#[n(0)] Option<String>),
    /// A topic's bookmarks, by name.
    #[n(19)]
    Bookmarks(#[n(0)] BTreeMap<String, String>),
    /// A group's place.
    #[n(20)]
    Place(#[n(0)] GroupPlace),
    /// Access keys, by name.
    #[n(21)]
    Keys(#[n(0)] Vec<KeyReport>),
    /// For a hello that names a key: what the client must sign.
    #[n(22)]
    Challenge(#[cbor(n(0), with = "minicbor::bytes")] [u8; 16]),
}

impl Reply {
    /// The error for a reply that does not fit its request.
    pub fn unexpected() -> Error {
        Error::outcome_unknown("the broker gave an answer that does not fit the request")
    }

    /// What a redrive or a drop has done with each of the dead letters that it was given.
    pub fn for_each_letter<'a>(
        self,
        letters: impl IntoIterator<Item = &'a Position>,
    ) -> impl Iterator<Item = Result<()>> {
        let not_dead = if let Self::NotDead(some) = self {
            BTreeSet::from_iter(some)
        } else {
            BTreeSet::new()
        };
        let gone = || Error::new(ErrorKind::NotFound, "it is not, or no longer, dead");
        letters
            .into_iter()
            .map(move |position| if not_dead.contains(position) { Err(gone()) } else { Ok(()) })
    }

    /// If the message at a place in a send was not stored: the id of the one that it duplicates, or
    /// why it was refused.
    pub fn not_stored(&self, place: u32) -> Option<&Result<MessageId>> {
        let Self::NotStored(exceptions) = self else { return None };
        let found = exceptions.binary_search_by_key(&place, |(place, _)| *place);
        found.ok().map(|at| &exceptions[at].1)
    }
}
