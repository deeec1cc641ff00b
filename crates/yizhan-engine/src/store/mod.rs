//! All that is stored beside the end of the log: checkpoints, their pages, and older messages.
//!
//! No file here changes once it is written. A [`Checkpoint`] names the files that it needs, and any
//! other is removed only after it is durable. So a crash at any step leaves a whole directory, and
//! a backup is a copy of some files.

mod ahead;
mod checkpoint;
mod opening;
mod pack;
mod packing;
mod plan;
mod reader;
mod shelf;

pub(crate) use checkpoint::{CHECKPOINT_FILES, Checkpoint, Snapshot};
pub(crate) use opening::{Opened, open};
pub(crate) use pack::Stored;
pub(crate) use packing::Packing;
pub(crate) use plan::{Policy, Usage};
pub(crate) use reader::{Damage, Fetched, Reader};
pub(crate) use shelf::{Family, Manifest, Shelf};
