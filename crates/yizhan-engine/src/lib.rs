//! Yizhan's engine: a pure state machine over a checksummed, group-committed log.
//!
//! | Folder | Job |
//! |---|---|
//! | `state/` | every delivery rule, with time as an argument |
//! | `paged/` | the collections that the state is kept in, which can outgrow memory |
//! | `log/` | frames, segments and recovery |
//! | `store/` | checkpoints and packs, and which file has what |
//! | `files/`, `reserve` | the names, headers and flaws of files, and the space kept for a full disk |
//! | `mending/` | [`verify`] and [`repair`] |
//! | [`disk`] | the trait that all I/O goes through |
//! | `runner/` | the lock and the threads that tie these together |
//!
//! Programs use the engine through the `yizhan` crate, or serve it with `yizhan-server`.

mod address;
mod clock;
pub mod disk;
mod files;
mod log;
mod mending;
mod paged;
mod reserve;
mod runner;
#[cfg(test)]
mod simulator;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod vitals;

pub use clock::{Clock, ManualClock};
pub use mending::{Loss, Repair, Verification, repair, verify};
pub use runner::{Answers, Connection, Engine, Options, Room, Tuning};
pub use state::Opening;
pub use vitals::{Durations, Vitals};
