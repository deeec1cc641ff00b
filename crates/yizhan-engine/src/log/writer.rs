//! Writes and syncs frames one at a time, into space that it has set aside.

use std::{io, sync::Arc};

use bytes::Bytes;

use super::{
    Frame, Mark,
    frame::{self, HEADER_BYTES, Header},
};
use crate::{
    address::Address,
    disk::{Disk, DiskFile, SECTOR, SectorBuffer},
    files::{FileId, LogId},
    reserve::{Claim, Reserve, SEGMENT_DRAFT},
};

/// The first write to a sector also syncs the file's metadata, which takes about as long as a
/// small frame does. So a small frame that reaches fresh space writes zeros ahead for those after.
const SMALL_FRAME_BYTES: usize = 64 << 10;
const ZERO_FILL_BYTES: u64 = 512 << 10;

/// No segment goes on past this, so that an offset always fits its half of an address.
pub(crate) const LARGEST_SEGMENT_BYTES: u32 = 1 << 30;

/// How far sends may fill the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub(super) limit: Address,
    /// A send that was waiting for space could not be given it.
    pub(super) is_short: bool,
    /// The segment ends with the frame that reaches this size.
    pub(super) segment_bytes: u64,
}

pub(crate) struct Writer {
    disk: Arc<dyn Disk>,
    reserve: Arc<Reserve>,
    log: LogId,
    file: Box<dyn DiskFile>,
    mark: Mark,
    successor: Option<Box<dyn DiskFile>>,
    /// Offsets in the last segment: how far space is reserved, and how far it has been written.
    reserved: u64,
    touched: u64,
    /// Each frame is copied here, which costs less than writing it from ordinary memory does.
    stage: SectorBuffer,
    zeros: SectorBuffer,
}

/// Makes a segment, durably, with nothing in it but the header.
pub(crate) fn create_segment(
    disk: &dyn Disk,
    log: LogId,
    number: u32,
) -> io::Result<Box<dyn DiskFile>> {
    let (id, mut buffer) = (FileId::segment(number), SectorBuffer::default());
    id.write_header(log, buffer.sectors(SECTOR));
    let file = disk.create(SEGMENT_DRAFT)?;
    file.write_at(buffer.sectors(SECTOR), 0)?;
    file.sync()?;
    disk.rename(SEGMENT_DRAFT, &id.to_string())?;
    disk.sync_directory()?;
    Ok(file)
}

impl Writer {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        reserve: Arc<Reserve>,
        log: LogId,
        file: Box<dyn DiskFile>,
        mark: Mark,
    ) -> Self {
        let size = mark.address.offset();
        Self {
            disk,
            reserve,
            log,
            file,
            mark,
            successor: None,
            reserved: size,
            touched: size,
            stage: SectorBuffer::lasting(),
            zeros: SectorBuffer::lasting(),
        }
    }

    /// The end of what has been synced.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Whether a small frame is sure to find space.
    pub fn has_headroom(&self) -> bool {
        self.reserved >= self.mark.address.offset() + self.reserve.least_headroom()
    }

    /// The file being written, for messages.
    pub fn location(&self) -> String {
        format!("{}/{}", self.disk.location(), FileId::segment(self.mark.address.segment()))
    }

    /// Gets the space that a frame needs. Unlike [`write`](Self::write), it can be tried again.
    pub fn prepare(&mut self, frame: &Frame, claim: Claim) -> io::Result<()> {
        let (end, reserve) =
            (frame.address.offset() + frame.bytes.len() as u64, self.reserve.clone());
        reserve.allow(claim, end.saturating_sub(self.reserved), || self.reserve_to(end))?;
        if frame.ends_segment && self.successor.is_none() {
            self.trim(end)?;
            let create = || create_segment(&*self.disk, self.log, frame.address.segment() + 1);
            self.successor =
                Some(reserve.allow(claim, SECTOR as u64, || reserve.use_draft(create))?);
        }
        Ok(())
    }

    /// Makes a prepared frame durable. After an error nothing more may be written: the system may
    /// have dropped the data and would report the next sync as a success.
    pub fn write(&mut self, frame: Frame) -> io::Result<(Address, Bytes)> {
        let Frame { address, records_bytes, ends_segment, bytes } = frame;
        let staged = self.stage.sectors(bytes.len());
        staged.copy_from_slice(&bytes);
        let header = Header {
            address,
            length: records_bytes as u32,
            ends_segment,
            previous: self.mark.checksum,
            records_checksum: crc32fast::hash(&staged[HEADER_BYTES..][..records_bytes]),
        };
        let checksum = header.write(frame::salt(self.log, address.segment()), staged);
        self.file.write_at(staged, address.offset())?;
        let end = address.offset() + bytes.len() as u64;
        if end > self.touched && bytes.len() <= SMALL_FRAME_BYTES {
            self.touched = self.reserved.min(end + ZERO_FILL_BYTES);
            self.file.write_at(self.zeros.sectors((self.touched - end) as usize), end)?;
        }
        self.file.sync()?;

        self.mark = self.mark.after(header, checksum);
        if let Some(file) = self.successor.take() {
            (self.file, self.reserved, self.touched) = (file, SECTOR as u64, SECTOR as u64);
        }
        Ok((address, bytes))
    }

    /// Reserves space ahead of the log's end, including room for a send of `wanted_bytes`.
    pub fn top_up(&mut self, wanted_bytes: usize) -> Space {
        let reserve = self.reserve.clone();
        reserve.note(|sizes| sizes.written = self.mark.written);
        let headroom = reserve.headroom();
        let wanted = wanted_bytes.next_multiple_of(SECTOR) as u64;
        let least = self.mark.address.offset() + wanted + headroom;
        let is_needed = self.reserved < least + headroom && self.mark.written + wanted > 0;
        let mut extend =
            || self.reserve_to(least + 2 * headroom).or_else(|_| self.reserve_to(least));
        let refused = is_needed && !reserve.allow_sends(wanted + headroom, &mut extend);
        let limit = self.reserved.saturating_sub(headroom) as u32;
        Space {
            limit: Address::new(self.mark.address.segment(), limit),
            is_short: refused && wanted > 0,
            segment_bytes: if reserve.has_draft() {
                reserve.file_bytes()
            } else {
                LARGEST_SEGMENT_BYTES.into()
            },
        }
    }

    /// Gives back the space that was reserved and not used.
    pub fn close(&mut self) -> io::Result<()> {
        self.trim(self.mark.address.offset())
    }

    fn reserve_to(&mut self, size: u64) -> io::Result<()> {
        if size > self.reserved {
            self.file.reserve(size)?;
            self.reserved = size;
        }
        Ok(())
    }

    fn trim(&mut self, size: u64) -> io::Result<()> {
        self.file.truncate(size)?;
        self.reserved = size;
        Ok(())
    }
}
