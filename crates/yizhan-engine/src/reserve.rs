//! The ballast: a file that holds space for consuming, checkpoints and packing, so that they can go
//! on when sends or another program have filled the disk.

use std::{io, sync::Arc};

use parking_lot::Mutex;

use crate::{
    disk::{Disk, DiskFile, SECTOR},
    files::is_out_of_space,
};

pub(crate) const BALLAST_FILE: &str = "ballast";

/// The name under which a segment is prepared, so that one with its real name is always whole. It
/// is made ahead, since a file system can run out of files while it still has space.
pub(crate) const SEGMENT_DRAFT: &str = "segment.draft";

/// Segments start this small, and grow with the data, so that a small disk holds several.
const SMALLEST_SEGMENT_BYTES: u64 = 2 << 20;

/// For the headers and tables of the files that a few checkpoints make.
const SPARE_BYTES: u64 = 8 * SECTOR as u64;

/// Sends may not use the last of the space that the log has reserved.
const HEADROOM_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=16 << 20;

/// How near to full the disk is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    None,
    /// It will soon be full.
    Low,
    /// Something could not be given space.
    Full,
}

/// How much of the ballast a write may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Half, since consuming frees nothing until the rest has been used to reclaim it.
    Log,
    /// All but what the checkpoint after it needs.
    Pack,
    Checkpoint,
}

/// What the directory holds, which all other sizes follow from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sizes {
    /// All that the log has ever written, and how much less than that is now stored.
    pub written: u64,
    pub reclaimed: u64,
    pub largest_file: u64,
    /// About what the next checkpoint will write: in pages, and in each of its two files.
    pub changed: u64,
    pub checkpoint: u64,
}

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    largest_segment: u64,
    ballast: Mutex<Ballast>,
}

#[derive(Default)]
struct Ballast {
    file: Option<Box<dyn DiskFile>>,
    bytes: u64,
    sizes: Sizes,
    has_draft: bool,
    /// The bytes that were last refused, until there is room for them beside a full ballast.
    refused: Option<u64>,
}

impl Reserve {
    pub fn new(disk: Arc<dyn Disk>, largest_segment: u32) -> Self {
        Self { disk, largest_segment: largest_segment.into(), ballast: Mutex::default() }
    }

    /// Takes up the ballast that is there, or makes an empty one if the disk has room for that.
    pub fn open(&self) -> io::Result<()> {
        match self.ballast.lock().file(&*self.disk) {
            Err(cause) if !is_out_of_space(&cause) => Err(cause),
            _ => Ok(()),
        }
    }

    pub fn note(&self, change: impl FnOnce(&mut Sizes)) {
        change(&mut self.ballast.lock().sizes);
    }

    /// The size at which a file of messages or pages is to end.
    pub fn file_bytes(&self) -> u64 {
        self.file_bytes_for(self.ballast.lock().sizes)
    }

    pub fn has_draft(&self) -> bool {
        self.ballast.lock().has_draft
    }

    /// Runs `make`, which turns the draft into a segment, while no new draft can be made over it.
    pub fn use_draft<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut ballast = self.ballast.lock();
        make().inspect(|_| ballast.has_draft = false)
    }

    pub fn least_headroom(&self) -> u64 {
        self.largest_segment.min(*HEADROOM_BYTES.start()).next_multiple_of(SECTOR as u64)
    }

    /// How much of the log's reserved space sends must leave. An empty directory stays small.
    pub fn headroom(&self) -> u64 {
        let headroom = (self.file_bytes() / 8).clamp(self.least_headroom(), *HEADROOM_BYTES.end());
        headroom.next_multiple_of(SECTOR as u64)
    }

    /// Runs `take`, which needs so many bytes, and lets it have them from the ballast if need be.
    pub fn allow<T>(
        &self,
        claim: Claim,
        bytes: u64,
        mut take: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        // A file system needs a little more than the bytes themselves.
        let mut step = bytes.next_multiple_of(SECTOR as u64) + SECTOR as u64;
        loop {
            let cause = match take() {
                Err(cause) if is_out_of_space(&cause) => cause,
                done => return done,
            };
            let ballast = &mut *self.ballast.lock();
            let left = ballast.bytes.saturating_sub(step).max(self.kept_from(claim, ballast.sizes));
            ballast.refused = ballast.refused.max(Some(0));
            if left >= ballast.bytes {
                return Err(cause);
            }
            ballast.resize(left, &*self.disk)?;
            step *= 2;
        }
    }

    /// Runs `take`, which gets so many bytes for sends, if the ballast can be filled first.
    pub fn allow_sends(&self, bytes: u64, take: impl FnOnce() -> io::Result<()>) -> bool {
        let ballast = &mut *self.ballast.lock();
        let taken = self.fill(ballast).and_then(|()| take());
        if let Err(cause) = &taken
            && ballast.refused.replace(bytes).is_none()
        {
            tracing::warn!("can't get more space in {}: {cause}", self.disk.location());
        }
        taken.is_ok()
    }

    /// The most that could be written under a claim.
    pub fn available(&self, claim: Claim) -> u64 {
        let ballast = self.ballast.lock();
        let spare = ballast.bytes.saturating_sub(self.kept_from(claim, ballast.sizes));
        self.disk.free_bytes().unwrap_or(0).saturating_add(spare)
    }

    /// The free bytes, the stored bytes, and whether a person should soon make room.
    pub fn standing(&self) -> io::Result<(u64, u64, bool)> {
        let (sizes, free) = (self.ballast.lock().sizes, self.disk.free_bytes()?);
        let stored = sizes.stored();
        Ok((free, stored, free < (4 * self.target(sizes)).max(stored / 10)))
    }

    /// Brings the ballast to its right size if it can, and says how the disk stands.
    pub fn review(&self) -> Pressure {
        let ballast = &mut *self.ballast.lock();
        let target = self.target(ballast.sizes);
        let is_spent = ballast.bytes < target && ballast.sizes.written > 0;
        if let Some(bytes) = ballast.refused.or(is_spent.then_some(0)) {
            // Only getting the space proves that it is there: a quota does not show as free bytes.
            if self
                .fill(ballast)
                .and_then(|()| ballast.resize(target + bytes, &*self.disk))
                .is_err()
            {
                ballast.refused = Some(bytes);
                return Pressure::Full;
            }
            ballast.refused = None;
            let _ = ballast.resize(target, &*self.disk);
        } else if ballast.bytes > target + target / 2 {
            let _ = ballast.resize(target, &*self.disk);
        }
        let low = self.disk.free_bytes().is_ok_and(|free| free < 2 * target);
        if low { Pressure::Low } else { Pressure::None }
    }

    /// Takes what there is if that is not enough, so that no other program gets it first.
    fn fill(&self, ballast: &mut Ballast) -> io::Result<()> {
        let (target, disk) = (self.target(ballast.sizes), &*self.disk);
        if !ballast.has_draft {
            match disk.create(SEGMENT_DRAFT) {
                Err(cause) if is_out_of_space(&cause) => return Err(cause),
                _ => ballast.has_draft = true,
            }
        }
        if ballast.bytes >= target || ballast.resize(target + target / 8, disk).is_ok() {
            return Ok(());
        }
        ballast.resize(target, disk).inspect_err(|_| {
            let most = ballast.bytes.saturating_add(disk.free_bytes().unwrap_or(0) / 2);
            let _ = ballast.resize(most.min(target), disk);
        })
    }

    /// Enough to pack any one file, and to make a checkpoint after that.
    fn target(&self, sizes: Sizes) -> u64 {
        let newest = self.file_bytes_for(sizes).min(sizes.stored());
        whole_sectors(sizes.largest_file.max(newest)) + 2 * self.checkpoint_bytes(sizes)
    }

    fn checkpoint_bytes(&self, sizes: Sizes) -> u64 {
        whole_sectors(sizes.changed / 3 + 2 * sizes.checkpoint)
            + self.least_headroom() * 2
            + SPARE_BYTES
    }

    fn kept_from(&self, claim: Claim, sizes: Sizes) -> u64 {
        match claim {
            Claim::Log => whole_sectors(self.target(sizes) / 2),
            Claim::Pack => self.checkpoint_bytes(sizes) - self.least_headroom() - SPARE_BYTES,
            Claim::Checkpoint => 0,
        }
    }

    fn file_bytes_for(&self, sizes: Sizes) -> u64 {
        (sizes.stored() / 8).max(SMALLEST_SEGMENT_BYTES).min(self.largest_segment)
    }
}

impl Sizes {
    fn stored(self) -> u64 {
        self.written.saturating_sub(self.reclaimed)
    }
}

impl Ballast {
    fn file(&mut self, disk: &dyn Disk) -> io::Result<&dyn DiskFile> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = disk.open(BALLAST_FILE).or_else(|_| disk.create(BALLAST_FILE))?;
                // A copy of the file may be sparse, and hold no space at all.
                file.reserve(file.size()?).or_else(|_| file.truncate(0))?;
                self.bytes = file.size()?;
                file
            }
        };
        Ok(&**self.file.insert(file))
    }

    fn resize(&mut self, bytes: u64, disk: &dyn Disk) -> io::Result<()> {
        let bytes = bytes / SECTOR as u64 * SECTOR as u64;
        match bytes < self.bytes {
            true => self.file(disk)?.truncate(bytes)?,
            false => self.file(disk)?.reserve(bytes)?,
        }
        self.bytes = bytes;
        Ok(())
    }
}

fn whole_sectors(bytes: u64) -> u64 {
    bytes.next_multiple_of(SECTOR as u64)
}
