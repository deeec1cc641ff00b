//! Freeing the space of removed files a little at a time.
//!
//! A file system that discards what is freed keeps the disk busy for as long as that takes, which for a
//! whole segment can hold up the log's syncs for a third of a second.

use std::collections::VecDeque;

use crate::disk::DiskFile;

const STEP_BYTES: u64 = 4 << 20;
/// Past this many, they come faster than they go, and the oldest goes at once.
const FILES: usize = 16;

/// Files that have no name, and still have their space. Dropping them frees it.
#[derive(Default)]
pub(super) struct Remains(VecDeque<Box<dyn DiskFile>>);

impl Remains {
    pub fn add(&mut self, file: Box<dyn DiskFile>) {
        if self.0.len() == FILES {
            self.0.pop_front();
        }
        self.0.push_back(file);
    }

    /// Frees a little, and says whether there was any.
    pub fn shrink(&mut self) -> bool {
        let Some(file) = self.0.front() else { return false };
        let left = file.size().map_or(0, |size| size.saturating_sub(STEP_BYTES));
        if left == 0 || file.truncate(left).is_err() {
            self.0.pop_front();
        }
        true
    }

    /// Frees all of it, and says whether there was any.
    pub fn clear(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}
