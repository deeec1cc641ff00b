//! The decisions that the log stores. Each carries all that is needed to apply it.
//!
//! The `#[n(..)]` numbers are the stored format: add new ones, and never change or reuse one.

use std::time::Duration;

use minicbor::{Decode, Encode};
use yizhan_core::{
    ClientName, Filter, GroupName, GroupSettings, MemberId, Reason, Receipt, Result, Retention,
    Sequence, SessionId, Span, Timestamp, TopicName,
    operation::{CheckBack, Queue, Removal, Reply},
};

use super::{Footing, SubscriptionId, TopicId};
use crate::{address::Address, state::OrderHash};

pub(crate) type Sequences = Vec<Span<Sequence>>;

#[derive(Debug, Encode, Decode)]
pub(crate) enum Record {
    #[n(0)]
    Topic(#[n(0)] TopicName, #[n(1)] TopicRecord),
    #[n(1)]
    Group(#[n(0)] GroupName, #[n(1)] GroupRecord),
    #[n(2)]
    Subscription(#[n(0)] SubscriptionId, #[n(1)] SubscriptionRecord),
    /// These leases, which are all open and lie in one run, ended.
    #[n(3)]
    Settled(#[n(0)] Span<Receipt>, #[n(1)] Ending),
    #[n(4)]
    Session(#[n(0)] SessionId, #[n(1)] SessionRecord),
    #[n(5)]
    Tidied(#[n(0)] TopicId, #[n(1)] Tidying),
    /// A deleted topic has let all its messages go.
    #[n(6)]
    Buried(#[n(0)] TopicId),
    /// This is a backup, opened for the first time. Clients may hold sequences and receipts from
    /// after it was taken, so those counters jump ahead.
    #[n(7)]
    Restored(#[n(0)] Timestamp, #[n(1)] Receipt),
    /// The messages that follow the record were stored.
    #[n(8)]
    Sent(#[n(0)] Sent),
    #[n(9)]
    Seats(#[n(0)] SubscriptionId, #[n(1)] SeatRecord),
    #[n(10)]
    Side(#[n(0)] GroupName, #[n(1)] SideRecord),
    /// These leases, which are all open and lie in one run, passed to a holder of their own.
    #[n(11)]
    Extended(#[n(0)] Span<Receipt>, #[n(1)] Grantee),
    /// Bridges know the broker by this name from now on.
    #[n(12)]
    Identified(#[n(0)] String),
}

/// A change to a subscription that is read by offset. Each `u16` is a queue.
#[derive(Debug, Encode, Decode)]
pub(crate) enum SeatRecord {
    #[n(0)]
    Entered(#[n(0)] Footing),
    #[n(1)]
    Left,
    #[n(2)]
    Footed(#[n(0)] u16, #[n(1)] Footing),
    /// The queue's messages below this were acked by someone, or else skipped.
    #[n(3)]
    Committed(#[n(0)] u16, #[n(1)] Sequence, #[n(2)] Option<ClientName>),
    #[n(4)]
    WentBack(#[n(0)] u16, #[n(1)] Sequence),
    #[n(5)]
    Pulled {
        /// Fresh messages that the record before has held or parked.
        #[n(0)]
        taken: Sequences,
        /// Pending messages that the pull gave out.
        #[n(1)]
        handed: Sequences,
        /// Pending messages that no filter matches any more.
        #[n(2)]
        unwanted: Sequences,
    },
    /// The message left whatever state it had, for the next record to grant it. If none does, it is
    /// finished. This one can also be for a subscription that is read with leases.
    #[n(6)]
    TakenOut(#[n(0)] Sequence),
}

/// A change to a group's retry queue, its queue of dead letters or its locks.
#[derive(Debug, Encode, Decode)]
pub(crate) enum SideRecord {
    /// These leases got the retry queue's next offsets.
    #[n(0)]
    Offered(#[n(0)] Span<Receipt>),
    /// So many more of those are committed.
    #[n(1)]
    RetriesCommitted(#[n(0)] u64),
    /// Its dead letters got offsets, and from now on each gets one as it dies.
    #[n(2)]
    DeadListed,
    #[n(3)]
    DeadRead(#[n(0)] GroupName, #[n(1)] u64),
    #[n(4)]
    Locked(#[n(0)] Queue, #[n(1)] Option<MemberId>),
}

/// One step in letting go of what a topic no longer needs.
#[derive(Debug, Encode, Decode)]
pub(crate) enum Tidying {
    /// The index's start moved up to here.
    #[n(0)]
    Swept(#[n(0)] Sequence),
    /// The pinned messages here went, unless some group has yet to finish them.
    #[n(1)]
    Unpinned(#[n(0)] Span<Sequence>),
    /// These messages, which will never be released, went.
    #[n(2)]
    Forgotten(#[n(0)] Vec<Address>),
    /// The windows of the de-duplication keys up to this message's have closed.
    #[n(3)]
    ClaimsExpired(#[n(0)] Address),
}

#[derive(Debug, Encode, Decode)]
pub(crate) enum TopicRecord {
    #[n(0)]
    Created {
        #[n(0)]
        id: TopicId,
        #[n(1)]
        queues: u16,
        #[n(2)]
        at: Option<Timestamp>,
    },
    #[n(1)]
    QueuesGrown(#[n(0)] u16),
    #[n(2)]
    Purged,
    #[n(3)]
    Deleted,
    /// These messages got their sequences, in this order.
    #[n(4)]
    Released(#[n(0)] Timestamp, #[n(1)] Vec<Address>),
    #[n(5)]
    Committed(#[n(0)] Timestamp, #[n(1)] Address),
    #[n(6)]
    RolledBack(#[n(0)] Timestamp, #[n(1)] Address),
    #[n(7)]
    Cancelled(#[n(0)] Timestamp, #[n(1)] Vec<Address>),
    /// These messages are now due at this time.
    #[n(8)]
    Rescheduled(#[n(0)] Timestamp, #[n(1)] Vec<Address>),
    #[n(9)]
    DedupWindowSet(#[n(0)] Duration),
    #[n(10)]
    RetentionSet(#[n(0)] Retention),
    /// With a removal, its messages went before every group had attempted them.
    #[n(11)]
    FloorRaised(#[n(0)] Sequence, #[n(1)] Option<(Removal, Sequences)>),
    #[n(12)]
    StandardSet(#[n(0)] bool),
    /// The messages below a sequence got offsets. The rest counts only in the first such record.
    #[n(13)]
    Numbered {
        #[n(0)]
        to: Sequence,
        #[n(1)]
        first: u64,
        #[n(2)]
        stride: u64,
    },
    /// The bookmark of this name says this.
    #[n(14)]
    Bookmarked(#[n(0)] String, #[n(1)] String),
    /// The message is for this subscription alone.
    #[n(15)]
    Addressed(#[n(0)] Sequence, #[n(1)] SubscriptionId),
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct Sent {
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub sender: ClientName,
    #[n(2)]
    pub shares: Vec<Share>,
    /// What became of the messages, as runs of so many.
    #[n(3)]
    pub fates: Vec<(u32, Fate)>,
}

/// The next so many messages of a send, which are for one topic.
#[derive(Debug, Encode, Decode)]
pub(crate) struct Share {
    #[n(0)]
    pub topic: TopicId,
    #[n(1)]
    pub count: u32,
    /// The queue of those that have no order key.
    #[n(2)]
    pub queue: u16,
    /// The topic's name and next sequence before the send, from which a repair tells what is missing.
    #[n(3)]
    pub name: TopicName,
    #[n(4)]
    pub end: Sequence,
}

/// What became of a message when it was stored.
#[derive(Debug, PartialEq, Encode, Decode)]
pub(crate) enum Fate {
    #[n(0)]
    Released,
    /// It was a duplicate or was refused, and is in the log only because its batch is.
    #[n(1)]
    Ignored,
    #[n(2)]
    Scheduled(#[n(0)] Timestamp),
    #[n(3)]
    Prepared(#[n(0)] CheckBack, #[n(1)] Option<Timestamp>),
}

#[derive(Debug, Encode, Decode)]
pub(crate) enum GroupRecord {
    /// The group has these settings, and is made if it is missing.
    #[n(0)]
    Set(#[n(0)] GroupSettings),
    #[n(1)]
    Paused(#[n(0)] bool),
    #[n(2)]
    Subscribed {
        #[n(0)]
        id: SubscriptionId,
        #[n(1)]
        topic: TopicName,
        #[n(2)]
        filter: Filter,
        #[n(3)]
        cursor: Sequence,
    },
    #[n(3)]
    Deleted,
    /// The group is made as this member's own, under the settings of the one that it joined.
    #[n(4)]
    Broadcast(#[n(0)] GroupName, #[n(1)] MemberId),
    #[n(5)]
    IdleSince(#[n(0)] Option<Timestamp>),
    /// A wiring file has declared broadcast consumers of this topic in the group.
    #[n(6)]
    BroadcastDeclared(#[n(0)] TopicName),
}

#[derive(Debug, Encode, Decode)]
pub(crate) enum SubscriptionRecord {
    /// The cursor moved on. What it went past is finished, unless the next record grants it, or it
    /// is held or parked here.
    #[n(0)]
    Scanned {
        #[n(0)]
        cursor: Sequence,
        /// Handed-back messages that the filter no longer matches.
        #[n(1)]
        passed: Sequences,
        /// For each rival filter in order, the messages now held for it.
        #[n(2)]
        held: Vec<Sequences>,
        /// The messages that joined the line of an order key.
        #[n(3)]
        ordered: Vec<(Sequence, OrderHash)>,
    },
    /// These messages were leased, under consecutive receipts.
    #[n(1)]
    Granted {
        #[n(0)]
        to: Grantee,
        #[n(1)]
        first_receipt: Receipt,
        #[n(2)]
        sequences: Sequences,
    },
    #[n(2)]
    RetriesFellDue(#[n(0)] Sequences),
    #[n(3)]
    Redriven(#[n(0)] Sequences),
    #[n(4)]
    DeadDropped(#[n(0)] Sequences),
    #[n(5)]
    Rewound(#[n(0)] Sequence),
    /// All that was held is handed back, to be judged again under the new filter.
    #[n(6)]
    FilterChanged(#[n(0)] Filter),
    #[n(7)]
    RivalAdded(#[n(0)] Filter),
    #[n(8)]
    RivalDropped(#[n(0)] Filter),
    /// The dead letters hold their order keys no longer.
    #[n(9)]
    DeadGaveUpKeys,
    /// What was never attempted below a sequence is given up.
    #[n(10)]
    Expired {
        #[n(0)]
        to: Sequence,
        /// How many of those the cursor had not come to, and the filter may match.
        #[n(1)]
        untaken: u64,
        #[n(2)]
        cause: Removal,
    },
}

/// What must be known of a member to end its leases when it is no longer there.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Grantee {
    #[n(0)]
    pub member: MemberId,
    #[n(1)]
    pub name: ClientName,
    #[n(2)]
    pub lease: Duration,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Ending {
    #[n(0)]
    Acked,
    #[n(1)]
    Discarded,
    #[n(2)]
    HandedBack {
        #[n(0)]
        seen: bool,
    },
    /// Their member was lost holding several, and any of them may be why.
    #[n(3)]
    Suspected,
    #[n(4)]
    Failed {
        #[n(0)]
        at: Timestamp,
        #[n(1)]
        reason: Reason,
        #[n(2)]
        next: AfterFailure,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) enum AfterFailure {
    #[n(0)]
    RetryAt(#[n(0)] Timestamp),
    #[n(1)]
    RetryNowAsSuspect,
    #[n(2)]
    Dead,
    #[n(3)]
    DeadGivingUpKey,
}

#[derive(Debug, Encode, Decode)]
pub(crate) enum SessionRecord {
    /// Every call up to `through` has been answered: as listed here or earlier, or else with
    /// [`Reply::Done`].
    #[n(0)]
    Answered {
        #[n(0)]
        through: u64,
        #[n(1)]
        answers: Vec<KeptAnswer>,
        #[n(2)]
        forget_below: u64,
    },
    #[n(1)]
    Ended,
}

/// A call's number, and what it was answered.
pub(crate) type KeptAnswer = (u64, Result<Reply>);
