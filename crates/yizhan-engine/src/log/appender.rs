//! The frame being filled, which knows each record's address before anything is written.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::{
    Space,
    frame::{self, HEADER_BYTES, RECORD_HEADER_BYTES},
};
use crate::{
    address::Address,
    disk::SECTOR,
    state::{Journal, Room},
};

/// Sends wait for the next frame once this much is in the open one.
const FRAME_TARGET_BYTES: usize = 4 << 20;
const LIGHT_FRAME_BYTES: usize = 96 << 10;

/// Frames are cut from slabs of this size, which are used again: touching fresh memory is slower
/// than writing to a fast disk.
const SLAB_BYTES: usize = 4 << 20;
const SLABS_KEPT: usize = 8;

/// A frame that is complete but for its header.
pub(crate) struct Frame {
    pub(super) address: Address,
    pub(super) records_bytes: usize,
    pub(super) ends_segment: bool,
    /// Whole sectors.
    pub(super) bytes: Bytes,
}

impl Frame {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

pub(crate) struct Appender {
    address: Address,
    open: BytesMut,
    used_slabs: VecDeque<BytesMut>,
    space: Space,
    /// The largest send that is waiting for space.
    wanted_bytes: usize,
    /// Whether sends must wait for a checkpoint.
    pub behind: bool,
}

impl Appender {
    pub fn new(address: Address, space: Space) -> Self {
        Self {
            address,
            open: BytesMut::new(),
            used_slabs: VecDeque::new(),
            space,
            wanted_bytes: 0,
            behind: false,
        }
    }

    /// Whether the open frame is too small for its write to be worth overlapping with other work,
    /// and will need no new file.
    pub fn is_light(&self) -> bool {
        self.open.len() <= LIGHT_FRAME_BYTES
            && (self.address + 2 * LIGHT_FRAME_BYTES).offset() < self.space.segment_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Closes the open frame. If it has no records, it is a seal.
    pub fn take_frame(&mut self, ends_segment: bool) -> Frame {
        self.make_room(0);
        let records_bytes = self.open.len() - HEADER_BYTES;
        self.open.resize(self.open.len().next_multiple_of(SECTOR), 0);
        let (address, bytes) = (self.address, self.open.split().freeze());
        let end = address + bytes.len();
        let ends_segment = ends_segment || end.offset() >= self.space.segment_bytes;
        self.address = if ends_segment { Address::first_in(address.segment() + 1) } else { end };
        Frame { address, records_bytes, ends_segment, bytes }
    }

    pub fn take_wanted_bytes(&mut self) -> usize {
        std::mem::take(&mut self.wanted_bytes)
    }

    pub fn set_space(&mut self, space: Space) {
        self.space = space;
    }

    /// Makes the next send that does not fit ask for space again, so that sends resume unaided.
    pub fn forget_shortage(&mut self) {
        self.space.is_short = false;
    }

    /// Makes sure that the open frame has its header, and room for `bytes` more and its padding.
    fn make_room(&mut self, bytes: usize) {
        let needed = (self.open.len().max(HEADER_BYTES) + bytes).next_multiple_of(SECTOR);
        if needed > self.open.capacity() {
            let capacity = needed.next_power_of_two().max(SLAB_BYTES);
            let mut reusable = self.used_slabs.iter_mut();
            let free = reusable.position(|slab| slab.try_reclaim(capacity));
            let free = free.and_then(|at| self.used_slabs.remove(at));
            let mut slab = free.unwrap_or_else(|| BytesMut::with_capacity(capacity));
            slab.extend_from_slice(&self.open);
            self.open.clear();
            if self.used_slabs.len() == SLABS_KEPT {
                self.used_slabs.pop_front();
            }
            self.used_slabs.push_back(std::mem::replace(&mut self.open, slab));
        }
        if self.open.is_empty() {
            self.open.resize(HEADER_BYTES, 0);
        }
    }
}

impl Journal for Appender {
    fn append(&mut self, head: &[u8], messages: &[u8]) -> Address {
        self.make_room(RECORD_HEADER_BYTES + head.len() + messages.len());
        frame::put_record(&mut self.open, head, messages);
        self.address + (self.open.len() - messages.len())
    }

    fn room_for(&mut self, bytes: usize) -> Room {
        let filled = self.open.len() + bytes;
        let limit = self.space.limit;
        if filled > FRAME_TARGET_BYTES && !self.is_empty() {
            Room::Later
        } else if limit.segment() == self.address.segment() && self.address + filled <= limit {
            Room::Now
        } else if self.space.is_short {
            Room::None
        } else {
            self.wanted_bytes = self.wanted_bytes.max(bytes);
            Room::Later
        }
    }

    fn is_behind(&self) -> bool {
        self.behind
    }
}
