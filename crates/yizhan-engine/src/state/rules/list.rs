//! One answer's worth of stored messages.

use yizhan_core::{
    Failure, Sequence, TopicName,
    operation::{Listing, Position},
};

use super::selection::ANSWER_BYTES;
use crate::{address::Extent, state::Entry};

/// The most topics or messages in one answer.
pub(super) const PAGE_ITEMS: usize = 1000;

pub(super) struct List<T> {
    pub items: Vec<T>,
    pub extents: Vec<Extent>,
    bytes: usize,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), extents: Vec::new(), bytes: 0 }
    }
}

impl<T> List<T> {
    /// The items that `fill` adds. Where their messages are goes into `extents`.
    pub fn of<E>(
        extents: &mut Vec<Extent>,
        fill: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<Vec<T>, E> {
        let mut list = Self::default();
        fill(&mut list)?;
        *extents = list.extents;
        Ok(list.items)
    }

    /// Adds an item of about `item_bytes` with its message if they fit, and says whether they did.
    pub fn add(&mut self, item: T, entry: &Entry, item_bytes: usize) -> bool {
        self.bytes += entry.size as usize + item_bytes;
        let count = self.items.len();
        let fits = count == 0 || (count < PAGE_ITEMS && self.bytes <= ANSWER_BYTES);
        if fits {
            self.items.push(item);
            self.extents.push(entry.extent());
        }
        fits
    }
}

impl List<Listing> {
    pub fn add_released(
        &mut self,
        topic: &TopicName,
        sequence: Sequence,
        entry: &Entry,
        failures: Vec<Failure>,
    ) -> bool {
        let size =
            |f: &Failure| size_of_val(f) + f.consumer.as_str().len() + f.reason.as_str().len();
        let bytes = failures.iter().map(size).sum();
        let position = Position { topic: topic.clone(), sequence };
        let Entry { queue, stored_at, .. } = *entry;
        self.add(
            Listing { position, queue, stored_at, failures, damaged: false, retry_at: None },
            entry,
            bytes,
        )
    }
}
