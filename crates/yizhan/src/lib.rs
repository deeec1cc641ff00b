//! A durable business message queue. A confirmed send is on disk, and every group that subscribes
//! gets the message until it acks, discards or dead-letters it.
//!
//! The same program runs on each backend:
//!
//! | URL | Backend | Feature |
//! |---|---|---|
//! | `file:./data` | the engine inside this process, on a data directory | `embedded` |
//! | `memory:` | the same engine with no disk, for tests | `embedded` |
//! | `yizhan://host:9876` | a `yizhan serve` | `remote` |
//! | `rocketmq://host:8081` | an Apache RocketMQ 5 cluster, which lacks each [`Capability`] | `rocketmq` |
//! | `rocketmq4://host:9876` | RocketMQ 4 or 5 by its classic protocol, for sends alone | `rocketmq4` |
//! | `ezviz://key:secret@host` | EZVIZ's platform, pulled into a local engine, for consuming alone | `ezviz` |
//!
//! Queues can also be declared in files: see `wiring`. To send inside a database transaction, see
//! `database`. A program with no async runtime uses [`blocking`].
//!
//! Some types implement minicbor's traits. That is for the crates of Yizhan, and is no promise.
//!
//! ```
//! use std::time::Duration;
//! use yizhan::{Client, Delivery, Message, Outcome};
//!
//! # #[tokio::main] async fn main() -> yizhan::Result<()> {
//! let mq = Client::connect("memory:").await?;
//! mq.send("stock", Message::text("2 of sku-7").tag("TagA")).await?;
//!
//! let (reserved, mut reservations) = tokio::sync::mpsc::unbounded_channel();
//! let stock = mq
//!     .consumer("CID_stock")
//!     .subscribe("stock", "TagA||TagB")
//!     .start(move |delivery: Delivery| {
//!         let reserved = reserved.clone();
//!         async move {
//!             reserved.send(delivery.text()?.to_owned())?; // an error or a panic means retry
//!             Ok(Outcome::Ack)
//!         }
//!     })
//!     .await?;
//!
//! assert_eq!(reservations.recv().await.unwrap(), "2 of sku-7");
//! stock.shutdown(Duration::from_secs(30)).await?;
//! mq.close().await
//! # }
//! ```

#![cfg_attr(
    not(any(feature = "embedded", feature = "remote")),
    expect(dead_code, reason = "a library that is handed its `Client` may pick no backend")
)]

pub mod admin;
mod backend;
pub mod blocking;
#[cfg(feature = "bridge")]
#[doc(hidden)]
pub mod bridge;
mod capability;
mod client;
mod connect;
mod consumer;
#[cfg(feature = "database")]
pub mod database;
mod link;
mod message_type;
#[cfg(feature = "embedded")]
pub mod testing;
pub mod trace;
mod transaction;
#[cfg(feature = "wiring")]
pub mod wiring;

pub use capability::Capability;
pub use client::{Client, PartlySent};
pub use connect::ClientBuilder;
pub use consumer::{
    Acker, BatchConsumer, Confirmation, Consumer, Delivery, ErrorStrategy, HandlerError, Listener,
    OnError, Outcome, Receiver, Slice, Status, handler,
};
pub use message_type::MessageType;
pub use transaction::{Decision, HalfMessage, Prepared, Producer, ProducerBuilder};
pub use yizhan_core::{
    ClientName, Due, Envelope, Error, ErrorKind, Filter, GroupName, Message, MessageId, OnDead,
    OrderBy, Result, Timestamp, TopicName,
    operation::{FilterConflict, RewindTo, Which},
};
#[cfg(feature = "embedded")]
pub use yizhan_engine::{Engine, ManualClock};

/// The limits on what a program sends and declares. Past one, the refusal names it.
pub mod limits {
    pub use yizhan_core::limits::{
        ATOMIC_BATCH, BODY, DELAY, FILTER, KEY, Limit, METADATA, NAME, PROPERTIES, REASON_BYTES,
    };
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../README.zh-CN.md")]
#[doc = include_str!("../../../docs/messages.md")]
#[doc = include_str!("../../../docs/sdk.md")]
#[doc = include_str!("../../../docs/wiring.md")]
#[cfg_attr(feature = "sqlite", doc = include_str!("../../../docs/databases.md"))]
struct Manual;

/// Random bytes for the identity of a session or a member, or for a secret.
fn random_identity() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("the system gives no random numbers: {cause}"))
    })?;
    Ok(bytes)
}

fn random_number() -> Result<u128> {
    random_identity().map(u128::from_le_bytes)
}
