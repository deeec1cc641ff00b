//! Serves an open [`Engine`](yizhan_engine::Engine) over TCP. A protocol here only translates to
//! the engine's operations: it says what its client's words and silences mean, and the engine decides.
//!
//! ```
//! use yizhan_engine::{Engine, Opening, disk::MemoryDisk};
//! use yizhan_server::{Access, Server};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> yizhan_core::Result<()> {
//! let server = Server::bind("127.0.0.1:0", Access::LoopbackOnly).await?;
//! let engine = Engine::open(MemoryDisk::default(), Opening::Server)?;
//! # let shutdown = async {};
//! server.serve(engine.clone(), shutdown).await?;
//! engine.close().await
//! # }
//! ```

mod caller;
mod check_back;
mod embedding;
mod flow;
mod grpc;
mod http;
mod keys;
mod line;
mod listener;
mod lobby;
mod native;
mod platform;
mod remoting;
mod standing;
mod station;
mod tls;

pub use embedding::{Serving, router, serve};
pub use keys::Keys;
pub use listener::Server;
pub use station::{Access, Limits};
pub use tls::Identity;

use yizhan_core::{Error, ErrorKind, Result};

fn random_bytes() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    let failed = |cause| {
        Error::new(ErrorKind::Unavailable, format!("the system gives no random numbers: {cause}"))
    };
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(failed)
}
