//! Blocks of the log that are read before they are asked for.
//!
//! The log bypasses the page cache, so nothing else reads ahead of a consumer that works through a
//! backlog, or lets the queues of one topic share a read.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Shelf, reader::Piece};
use crate::{
    address::{Address, Extent},
    disk::{SECTOR, SectorBuffer},
};

const BLOCKS_KEPT: usize = 16;
/// How many blocks are read ahead of one request, which follows its size.
const LEAST_AHEAD: u64 = 3;
const MOST_AHEAD: u64 = 8;
/// Fewer messages than this do not show that a backlog is being read.
const LEAST_RUN: usize = 8;
/// A block that has not paid for its read is kept for this many requests, and others go without its
/// slot. That bounds the waste when there are too many readers, or each wants little of what it passes.
const PATIENCE_REQUESTS: u64 = 256;

pub(super) struct Ahead {
    block_bytes: u64,
    /// A block has this much of the next, for the message that lies across their border.
    overlap_bytes: u64,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    slots: Vec<Slot>,
    requests: u64,
}

struct Slot {
    block: Arc<Block>,
    last_request: u64,
    is_passed: bool,
    /// How much of it requests would have read by themselves.
    spared_bytes: u64,
}

pub(crate) struct Block {
    start: Address,
    size: usize,
    /// It is empty if it could not be read, or is not in a segment.
    bytes: OnceLock<Bytes>,
}

impl Ahead {
    /// It takes about this much memory at most.
    pub fn new(bytes: usize) -> Self {
        let share = |of: usize| (of / BLOCKS_KEPT).next_multiple_of(SECTOR);
        let (block_bytes, overlap_bytes) = (share(bytes) as u64, share(share(bytes)) as u64);
        Self { block_bytes, overlap_bytes, kept: Mutex::default() }
    }

    /// Notes a request, and gives the blocks that are now to be read. All lie before `synced`.
    pub fn plan(&self, extents: &[Extent], synced: Address) -> Vec<Arc<Block>> {
        let [first, .., last] = extents else { return Vec::new() };
        let span = last.end().0.wrapping_sub(first.address.0);
        if extents.len() < LEAST_RUN || span / extents.len() as u64 >= self.overlap_bytes {
            return Vec::new();
        }
        let count = (2 * span.div_ceil(self.block_bytes) + 1).clamp(LEAST_AHEAD, MOST_AHEAD);
        let (from, here) = (self.start_of(first.address), self.start_of(last.address));
        let nearby = from.0.saturating_sub(self.block_bytes)..=here.0 + count * self.block_bytes;

        let kept = &mut *self.kept.lock();
        kept.requests += 1;
        for slot in kept.slots.iter_mut().filter(|slot| nearby.contains(&slot.block.start.0)) {
            (slot.last_request, slot.is_passed) = (kept.requests, slot.block.start < here);
            let (start, end) = (slot.block.start, slot.block.start + self.block_bytes);
            slot.spared_bytes += last.end().min(end).0.saturating_sub(first.address.max(start).0);
        }
        let size = (self.block_bytes + self.overlap_bytes) as usize;
        let starts = (1..=count).map(|step| here + step * self.block_bytes);
        let starts = starts.take_while(|start| *start + size <= synced);
        starts.filter_map(|start| kept.add(Block { start, size, bytes: OnceLock::new() })).collect()
    }

    /// The block in which a message at this address begins.
    pub fn find(&self, address: Address) -> Option<Arc<Block>> {
        let kept = self.kept.lock();
        let mut blocks = kept.slots.iter().map(|slot| &slot.block);
        blocks.find(|block| block.start == self.start_of(address)).cloned()
    }

    fn start_of(&self, address: Address) -> Address {
        Address(address.0 - address.offset() % self.block_bytes)
    }
}

impl Kept {
    /// Gives the block back if it is new, and there is room for it.
    fn add(&mut self, block: Block) -> Option<Arc<Block>> {
        if self.slots.iter().any(|slot| slot.block.start == block.start) {
            return None;
        }
        if self.slots.len() == BLOCKS_KEPT {
            let is_spare = |slot: &Slot| {
                (slot.is_passed && slot.spared_bytes >= slot.block.size as u64 / 2)
                    || slot.last_request + PATIENCE_REQUESTS < self.requests
                    || slot.block.bytes.get().is_some_and(Bytes::is_empty)
            };
            let spare = self.slots.iter().enumerate().filter(|(_, slot)| is_spare(slot));
            let (oldest, _) =
                spare.min_by_key(|(_, slot)| (slot.last_request, slot.block.start))?;
            self.slots.swap_remove(oldest);
        }
        let block = Arc::new(block);
        self.slots.push(Slot {
            block: block.clone(),
            last_request: self.requests,
            is_passed: false,
            spared_bytes: 0,
        });
        Some(block)
    }
}

impl Block {
    /// Its bytes, if they have been read.
    pub(super) fn get(&self) -> Option<Piece> {
        Some(Piece { start: self.start, bytes: self.bytes.get()?.clone() })
    }

    /// Reads it, or waits for the thread that does. What fails here is reported by the read of a message itself.
    pub fn load(&self, shelf: &Shelf, buffer: &mut SectorBuffer) {
        self.bytes.get_or_init(|| {
            shelf.segment_bytes(self.start, buffer.sectors(self.size)).unwrap_or_default()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: u64 = 512 << 10;
    const SYNCED: Address = Address(u64::MAX / 2);

    /// Messages of 1 KiB, one in each `stride` bytes.
    fn run(segment: u32, offset: u64, stride: u64) -> Vec<Extent> {
        let address = |place| Address::new(segment, 0) + offset + place * stride;
        (0..32).map(|place| Extent { address: address(place), size: 1024 }).collect()
    }

    fn ahead() -> Ahead {
        Ahead::new(BLOCK as usize * BLOCKS_KEPT)
    }

    #[test]
    fn four_queues_of_a_topic_have_each_block_read_once_and_ahead_of_them() {
        let (ahead, mut read) = (ahead(), Vec::new());
        for offset in (0..100 * BLOCK).step_by(128 << 10) {
            for queue in 0..4 {
                let pull = run(1, offset + queue * 1024, 4096);
                assert_eq!(ahead.find(pull[0].address).is_some(), offset >= BLOCK);
                read.extend(
                    ahead.plan(&pull, SYNCED).iter().map(|block| block.start.offset() / BLOCK),
                );
            }
        }
        assert_eq!(read, Vec::from_iter(1..=102));
    }

    #[test]
    fn more_readers_than_there_is_room_for_waste_no_reads() {
        let (ahead, mut blocks, mut hits) = (ahead(), 0, 0);
        for offset in (0..20 * BLOCK).step_by(32 << 10) {
            for reader in 1..=100 {
                let request = run(reader, offset, 1024);
                hits += u64::from(ahead.find(request[0].address).is_some());
                blocks += ahead.plan(&request, SYNCED).len() as u64;
            }
        }
        assert!(blocks > 50 && blocks <= hits / 16 + BLOCKS_KEPT as u64, "{blocks} for {hits}");
    }

    #[test]
    fn a_reader_that_skips_most_of_the_log_reads_at_most_twice_what_it_asks_for() {
        let (ahead, requests) = (ahead(), 10 * PATIENCE_REQUESTS);
        let plan = |step| ahead.plan(&run(1, step * BLOCK, 1024), SYNCED).len() as u64;
        let blocks = (0..requests).map(plan).sum::<u64>();
        assert!(blocks * BLOCK <= requests * (32 << 10), "{blocks}");
    }

    #[test]
    fn nothing_is_read_ahead_of_scattered_messages_or_past_what_is_synced() {
        assert!(ahead().plan(&run(1, 0, 100 << 10), SYNCED).is_empty());
        assert!(ahead().plan(&run(1, 0, 1024)[..3], SYNCED).is_empty());
        assert!(Ahead::new(0).plan(&run(1, 0, 1024), SYNCED).is_empty());
        assert_eq!(ahead().plan(&run(1, 0, 1024), Address::new(1, 0) + 3 * BLOCK).len(), 1);
    }
}
