//! A kit for testing programs that use Yizhan, with no server and no sleep.
//!
//! ```
//! use std::time::Duration;
//! use yizhan::{Message, testing::TestKit};
//!
//! # #[tokio::main] async fn main() -> yizhan::Result<()> {
//! let kit = TestKit::new().await?;
//! let mq = kit.client();
//! let _billing = mq.consumer("billing").follow("orders").start(|_| async { Err("down".into()) }).await?;
//! mq.send("orders", Message::text("order 123")).await?;
//!
//! kit.advance(Duration::from_secs(5 * 3600)).await; // all 16 retries
//! assert_eq!(kit.dead_letters("billing").await?[0].failures.len(), 17);
//! # Ok(()) }
//! ```

mod meddler;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::TryStreamExt;
use meddler::{Meddler, Plan};
use parking_lot::Mutex;
use yizhan_core::{
    Envelope, Error, ErrorKind, Message, MessageId, Receipt, Result, Timestamp,
    operation::{Past, Which},
};

use crate::{
    Client, Delivery, ManualClock, Slice,
    admin::{Sequence, StoredMessage},
    backend::embedded::Embedded,
    consumer::Origin,
};

/// How a send is to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendFault {
    /// It is rejected, and nothing is stored.
    Rejected,
    /// Its outcome is unknown, and it was stored.
    UnknownButStored,
    /// Its outcome is unknown, and it was not stored.
    UnknownAndLost,
}

/// A broker of its own in memory, on a clock that moves only when told to.
///
/// Leases never expire here. A handler's time-out is in real time.
pub struct TestKit {
    client: Client,
    clock: ManualClock,
    plan: Arc<Mutex<Plan>>,
}

impl TestKit {
    /// An empty broker, which shares nothing with any other, so tests can run in parallel.
    pub async fn new() -> Result<Self> {
        let (clock, plan) = (ManualClock::new(), Arc::default());
        let engine = Embedded::open(None, clock.clone().into()).await?;
        let client = Client::builder().open(Meddler::new(engine, Arc::clone(&plan))).await?;
        Ok(Self { client, clock, plan })
    }

    /// The client to give to the program under test.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The broker's time.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Waits until every listener, producer and relay has done all that it can without time passing,
    /// including the work that they make for each other.
    pub async fn idle(&self) {
        // Work done during one quiet round can make work for someone whose turn had passed.
        let mut totals = [u64::MAX, u64::MAX - 1, u64::MAX];
        while totals.iter().any(|total| *total != totals[0]) {
            totals.rotate_right(1);
            totals[0] = 0;
            for activity in self.client.link.activities() {
                totals[0] += activity.rest().await;
            }
        }
    }

    /// Lets time pass. It stops at each timer, retry and check-back on the way, and waits there
    /// until all is [idle](Self::idle).
    pub async fn advance(&self, mut by: Duration) {
        self.idle().await;
        while !by.is_zero() {
            let step = self.clock.until_next_event().min(by);
            self.clock.advance(step);
            by -= step;
            self.idle().await;
        }
    }

    /// The messages that a topic has accepted: the released ones in order, then the scheduled.
    /// Those that are undecided, rolled back or cancelled are not among them.
    pub async fn sent(&self, topic: &str) -> Result<Vec<Envelope>> {
        let admin = self.client.admin();
        let released = admin.peek(topic, Sequence(0)).map_ok(|stored| stored.message);
        let scheduled = admin.scheduled(topic, Which::All).map_ok(|waiting| waiting.message);
        match futures_util::StreamExt::chain(released, scheduled).try_collect::<Vec<_>>().await {
            Ok(messages) => Ok(messages.into_iter().flatten().collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// A group's dead letters.
    pub async fn dead_letters(&self, group: &str) -> Result<Vec<StoredMessage>> {
        self.client.admin().dead_letters(group).try_collect().await
    }

    /// Makes the next send fail. Sends that are made at the same moment travel, and fail, together.
    pub fn fail_next_send(&self, fault: SendFault) {
        self.plan.lock().send_faults.push_back(fault);
    }

    /// Loses the next ack, as a crash would, so that its message is delivered again as a resend.
    pub fn duplicate_next_delivery(&self) {
        self.plan.lock().acks_to_lose += 1;
    }
}

/// A delivery to call a handler with, with no broker at all. Its group is `test`. From attempt 2
/// it is a resend.
///
/// ```
/// # use yizhan::{Message, testing};
/// let delivery = testing::delivery("orders", Message::text("order 123").tag("paid"), 3)?;
/// assert_eq!((delivery.tag(), delivery.is_resend()), (Some("paid"), true));
/// # Ok::<(), yizhan::Error>(())
/// ```
pub fn delivery(topic: &str, message: Message, attempt: u32) -> Result<Delivery> {
    if attempt == 0 {
        return Err(Error::invalid("the first attempt is number 1"));
    }
    let envelope = message.into_envelope(MessageId::from_number(crate::random_number()?))?;
    let past =
        Past { stored_at: std::time::SystemTime::now().into(), attempt, resend: attempt > 1 };
    let (receipt, origin) = (new_receipt(), Origin::new("test".parse()?));
    Ok(Delivery { envelope, topic: topic.parse()?, past, receipt, origin })
}

/// A slice to call a batch handler with, with no broker at all. It needs at least one delivery.
///
/// ```
/// # use yizhan::{Message, testing};
/// let slice = testing::slice([testing::delivery("alarms", Message::text("{"), 1)?])?;
/// slice.fail(&slice[0], "the disk is full");
/// assert_eq!(slice.error(&slice[0]).as_deref(), Some("the disk is full"));
/// # Ok::<(), yizhan::Error>(())
/// ```
pub fn slice(deliveries: impl IntoIterator<Item = Delivery>) -> Result<Slice> {
    let (mut deliveries, mut seen) = (Vec::from_iter(deliveries), BTreeSet::new());
    if deliveries.is_empty() {
        return Err(Error::invalid("a slice is never empty; give it a delivery"));
    }
    // A slice knows its deliveries by their receipts, so a second clone of one needs its own.
    for delivery in &mut deliveries {
        while !seen.insert(delivery.receipt) {
            delivery.receipt = new_receipt();
        }
    }
    Ok(Slice::new(deliveries))
}

fn new_receipt() -> Receipt {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    Receipt(NEXT.fetch_add(1, Ordering::Relaxed))
}
