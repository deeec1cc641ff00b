//! The numbers and types of the fields are the protocol's, and the names are ours. An enumeration
//! is a plain number, and a choice of fields is as many optional ones, which encode alike.

#![expect(missing_docs, reason = "the fields and constants are named for what they hold")]

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use yizhan_core::Timestamp;

macro_rules! messages {
    ($($(#[$about:meta])* $name:ident { $($tag:tt $field:ident: $type:ty = [$($kind:tt)+],)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)+, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

/// What a unary method gives. A refusal is in its status, and not in gRPC's.
pub trait Response: prost::Message + Default + 'static {
    fn status(&mut self) -> &mut Option<Status>;
}

macro_rules! responses {
    ($($(#[$about:meta])* $name:ident { $($fields:tt)* })*) => {$(
        messages!($(#[$about])* $name { 1 status: Option<Status> = [message, optional], $($fields)* });

        impl Response for $name {
            fn status(&mut self) -> &mut Option<Status> {
                &mut self.status
            }
        }
    )*};
}

/// The codes of a [`Status`].
pub mod code {
    pub const OK: i32 = 20000;
    pub const MIXED: i32 = 30000;
    pub const BAD_REQUEST: i32 = 40000;
    pub const BAD_TRANSACTION: i32 = 40008;
    pub const BAD_FILTER: i32 = 40010;
    pub const BAD_DUE_TIME: i32 = 40012;
    pub const BAD_RECEIPT: i32 = 40013;
    pub const NO_CLIENT_ID: i32 = 40017;
    pub const UNAUTHORISED: i32 = 40100;
    pub const FORBIDDEN: i32 = 40300;
    pub const NOT_FOUND: i32 = 40400;
    pub const NO_MESSAGE: i32 = 40401;
    pub const NO_TOPIC: i32 = 40402;
    pub const NO_GROUP: i32 = 40403;
    pub const TIMED_OUT: i32 = 40800;
    pub const TOO_LARGE: i32 = 41300;
    pub const BODY_TOO_LARGE: i32 = 41301;
    pub const BUSY: i32 = 42900;
    pub const PROPERTIES_TOO_LARGE: i32 = 43101;
    pub const INTERNAL: i32 = 50001;
    pub const NOT_IMPLEMENTED: i32 = 50100;
}

/// The kinds of message.
pub mod kind {
    pub const NORMAL: i32 = 1;
    pub const FIFO: i32 = 2;
    pub const DELAY: i32 = 3;
    pub const TRANSACTION: i32 = 4;
}

messages! {
    /// A length of time, or one since 1970.
    Time {
        1 seconds: i64 = [int64],
        2 nanos: i32 = [int32],
    }
    Status {
        1 code: i32 = [int32],
        2 text: String = [string],
    }
    /// A topic or a group.
    Resource {
        1 namespace: String = [string],
        2 name: String = [string],
    }
    Expression {
        1 language: i32 = [int32],
        2 text: String = [string],
    }
    Address {
        1 host: String = [string],
        2 port: i32 = [int32],
    }
    Endpoints {
        1 scheme: i32 = [int32],
        2 addresses: Vec<Address> = [message, repeated],
    }
    /// A master's id is 0.
    Broker {
        1 name: String = [string],
        2 id: i32 = [int32],
        3 endpoints: Option<Endpoints> = [message, optional],
    }
    Queue {
        1 topic: Option<Resource> = [message, optional],
        2 number: i32 = [int32],
        3 permission: i32 = [int32],
        4 broker: Option<Broker> = [message, optional],
        5 kinds: Vec<i32> = [int32, repeated],
    }
    Assignment {
        1 queue: Option<Queue> = [message, optional],
    }

    Digest {
        1 algorithm: i32 = [int32],
        2 text: String = [string],
    }
    /// All of a message but its body and its user's properties.
    Head {
        1 tag: Option<String> = [string, optional],
        2 keys: Vec<String> = [string, repeated],
        3 id: String = [string],
        4 digest: Option<Digest> = [message, optional],
        5 encoding: i32 = [int32],
        6 kind: i32 = [int32],
        7 born_at: Option<Time> = [message, optional],
        8 born_host: String = [string],
        9 stored_at: Option<Time> = [message, optional],
        11 due: Option<Time> = [message, optional],
        12 receipt: Option<String> = [string, optional],
        13 queue: i32 = [int32],
        16 attempt: Option<i32> = [int32, optional],
        17 order_key: Option<String> = [string, optional],
        18 trace: Option<String> = [string, optional],
        19 first_check: Option<Time> = [message, optional],
        21 lite_topic: Option<String> = [string, optional],
        22 priority: Option<i32> = [int32, optional],
    }
    Parcel {
        1 topic: Option<Resource> = [message, optional],
        2 properties: BTreeMap<String, String> = [btree_map = "string, string"],
        3 head: Option<Head> = [message, optional],
        4 body: Bytes = [bytes = "bytes"],
    }

    Exponential {
        1 first: Option<Time> = [message, optional],
        2 longest: Option<Time> = [message, optional],
        3 factor: f32 = [float],
    }
    Steps {
        1 waits: Vec<Time> = [message, repeated],
    }
    Backoff {
        1 attempts: i32 = [int32],
        2 exponential: Option<Exponential> = [message, optional],
        3 steps: Option<Steps> = [message, optional],
    }
    Publishing {
        1 topics: Vec<Resource> = [message, repeated],
        2 max_body: i32 = [int32],
        3 checks_kinds: bool = [bool],
    }
    Interest {
        1 topic: Option<Resource> = [message, optional],
        2 filter: Option<Expression> = [message, optional],
    }
    Consuming {
        1 group: Option<Resource> = [message, optional],
        2 interests: Vec<Interest> = [message, repeated],
        3 is_ordered: Option<bool> = [bool, optional],
        4 batch: Option<i32> = [int32, optional],
        5 wait: Option<Time> = [message, optional],
    }
    Metrics {
        1 are_on: bool = [bool],
    }
    Agent {
        1 language: i32 = [int32],
        2 version: String = [string],
    }
    /// What a client says of itself, and gets back completed.
    Settings {
        1 role: Option<i32> = [int32, optional],
        2 access_point: Option<Endpoints> = [message, optional],
        3 backoff: Option<Backoff> = [message, optional],
        4 timeout: Option<Time> = [message, optional],
        5 publishing: Option<Publishing> = [message, optional],
        6 consuming: Option<Consuming> = [message, optional],
        7 agent: Option<Agent> = [message, optional],
        8 metrics: Option<Metrics> = [message, optional],
    }
    /// A question about a half message.
    Check {
        1 message: Option<Parcel> = [message, optional],
        2 transaction: String = [string],
    }
    /// What either side writes to the `Telemetry` stream.
    Notice {
        1 status: Option<Status> = [message, optional],
        2 settings: Option<Settings> = [message, optional],
        5 check: Option<Check> = [message, optional],
    }

    /// A request whose fields we have no use for.
    Bare {}
    /// A heartbeat, or a goodbye.
    Presence {
        1 group: Option<Resource> = [message, optional],
        2 role: i32 = [int32],
    }
    QueryRoute {
        1 topic: Option<Resource> = [message, optional],
        2 endpoints: Option<Endpoints> = [message, optional],
    }
    QueryAssignment {
        1 topic: Option<Resource> = [message, optional],
        3 endpoints: Option<Endpoints> = [message, optional],
    }
    /// Each is a [`Parcel`], left encoded so that they can be counted first.
    SendMessage {
        1 messages: Vec<Bytes> = [bytes = "bytes", repeated],
    }
    /// A [`SendMessage`] as its sender has it, which is encoded in a single pass.
    SendParcels {
        1 parcels: Vec<Parcel> = [message, repeated],
    }
    SentEntry {
        1 status: Option<Status> = [message, optional],
        2 id: String = [string],
        3 transaction: String = [string],
        5 recall_handle: String = [string],
    }
    EndTransaction {
        1 topic: Option<Resource> = [message, optional],
        2 id: String = [string],
        3 transaction: String = [string],
        4 resolution: i32 = [int32],
        5 source: i32 = [int32],
    }
    RecallMessage {
        1 topic: Option<Resource> = [message, optional],
        2 handle: String = [string],
    }
    ReceiveMessage {
        1 group: Option<Resource> = [message, optional],
        2 queue: Option<Queue> = [message, optional],
        3 filter: Option<Expression> = [message, optional],
        4 max: i32 = [int32],
        5 term: Option<Time> = [message, optional],
        6 is_renewed: bool = [bool],
        7 wait: Option<Time> = [message, optional],
        8 attempt: Option<String> = [string, optional],
    }
    /// One item of the stream that answers a receive. It has one of these.
    Received {
        1 status: Option<Status> = [message, optional],
        2 message: Option<Parcel> = [message, optional],
        3 sent_at: Option<Time> = [message, optional],
    }
    AckEntry {
        1 id: String = [string],
        2 receipt: String = [string],
        3 status: Option<Status> = [message, optional],
    }
    AckMessage {
        1 group: Option<Resource> = [message, optional],
        2 topic: Option<Resource> = [message, optional],
        3 entries: Vec<AckEntry> = [message, repeated],
    }
    ChangeInvisibleDuration {
        1 group: Option<Resource> = [message, optional],
        2 topic: Option<Resource> = [message, optional],
        3 receipt: String = [string],
        4 term: Option<Time> = [message, optional],
        5 id: String = [string],
        7 costs_no_attempt: Option<bool> = [bool, optional],
    }
    ForwardToDeadLetters {
        1 group: Option<Resource> = [message, optional],
        2 topic: Option<Resource> = [message, optional],
        3 receipt: String = [string],
        4 id: String = [string],
    }
}

responses! {
    Done {}
    Route {
        2 queues: Vec<Queue> = [message, repeated],
    }
    Assignments {
        2 assignments: Vec<Assignment> = [message, repeated],
    }
    Sent {
        2 entries: Vec<SentEntry> = [message, repeated],
    }
    Recalled {
        2 id: String = [string],
    }
    Acked {
        2 entries: Vec<AckEntry> = [message, repeated],
    }
    Changed {
        2 receipt: String = [string],
    }
}

impl Expression {
    pub const TAGS: i32 = 1;
    pub const SQL: i32 = 2;
}

impl Endpoints {
    pub const IPV4: i32 = 1;
    pub const IPV6: i32 = 2;
    pub const NAMED: i32 = 3;
}

impl Agent {
    pub const RUST: i32 = 5;
}

impl Settings {
    pub const PRODUCER: i32 = 1;
    pub const SIMPLE_CONSUMER: i32 = 3;
}

impl Queue {
    pub const READ: i32 = 2;
    pub const WRITE: i32 = 3;
    pub const READ_WRITE: i32 = 4;
    /// The number that stands for all of a broker's queues.
    pub const ALL: i32 = -1;
}

impl EndTransaction {
    pub const COMMIT: i32 = 1;
    pub const ROLL_BACK: i32 = 2;
    /// The source of an answer to a [`Check`].
    pub const CHECKED: i32 = 2;
}

impl Status {
    pub fn new(code: i32, text: impl ToString) -> Self {
        Self { code, text: text.to_string() }
    }

    pub fn ok() -> Self {
        Self::new(code::OK, "OK")
    }

    /// That of a request, from those of its entries.
    pub fn of_all<'a>(mut entries: impl Iterator<Item = &'a Self>) -> Self {
        let first = entries.next().cloned().unwrap_or_else(Self::ok);
        if entries.all(|own| own.code == first.code) {
            first
        } else {
            Self::new(code::MIXED, "see each entry")
        }
    }
}

impl Time {
    /// One that is negative counts as none.
    pub fn length(&self) -> Duration {
        let nanos = self.nanos.clamp(0, 999_999_999) as u32;
        self.seconds.try_into().map_or(Duration::ZERO, |seconds| Duration::new(seconds, nanos))
    }

    pub fn moment(&self) -> Timestamp {
        Timestamp::from_micros(self.length().as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Duration> for Time {
    fn from(length: Duration) -> Self {
        Self { seconds: length.as_secs() as i64, nanos: length.subsec_nanos() as i32 }
    }
}

impl From<Timestamp> for Time {
    fn from(moment: Timestamp) -> Self {
        Duration::from_micros(moment.as_micros()).into()
    }
}
