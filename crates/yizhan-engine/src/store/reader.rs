//! Fetches stored messages: the newest and those read ahead from memory, and the rest from their files.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt, io,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::RwLock;
use yizhan_core::{Batch, BatchBuilder};

use super::{
    Family, Shelf,
    ahead::{Ahead, Block},
    shelf::Miss,
};
use crate::{
    address::{Address, Extent},
    disk::SectorBuffer,
    files::Flaw,
};

/// Messages that were asked for.
pub(crate) struct Fetched {
    pub messages: Batch,
    /// Which of them are left out, by their place in the request.
    pub damaged: BTreeMap<usize, Damage>,
}

pub(crate) enum Damage {
    Checksum,
    /// It was lost to damage, or was finished and reclaimed since it was asked for.
    Gone,
    Unreadable(io::Error),
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checksum => f.write_str("the stored message is damaged: it fails its checksum"),
            Self::Gone => f.write_str("the stored message was damaged, and is gone"),
            Self::Unreadable(cause) => write!(f, "the stored message can't be read: {cause}"),
        }
    }
}

pub(crate) struct Reader {
    pub shelf: Arc<Shelf>,
    tail: RwLock<Tail>,
    tail_bytes: usize,
    ahead: Ahead,
}

/// The last frames written.
#[derive(Default)]
struct Tail {
    frames: VecDeque<Piece>,
    bytes: usize,
}

/// A part of the log that is in memory.
#[derive(Clone)]
pub(super) struct Piece {
    pub start: Address,
    pub bytes: Bytes,
}

impl Piece {
    fn get(&self, extent: &Extent) -> Option<&[u8]> {
        let offset = usize::try_from(extent.address.0.checked_sub(self.start.0)?).ok()?;
        self.bytes.get(offset..)?.get(..extent.size as usize)
    }
}

impl Reader {
    /// It keeps `tail_bytes` of the log's end, and reads as much ahead.
    pub fn new(shelf: Arc<Shelf>, tail_bytes: usize) -> Self {
        Self { shelf, tail: RwLock::default(), tail_bytes, ahead: Ahead::new(tail_bytes) }
    }

    /// Keeps a frame that has been synced.
    pub fn remember(&self, start: Address, bytes: Bytes) {
        let tail = &mut *self.tail.write();
        tail.bytes += bytes.len();
        tail.frames.push_back(Piece { start, bytes });
        while let Some(oldest) = tail.frames.pop_front_if(|_| tail.bytes > self.tail_bytes) {
            tail.bytes -= oldest.bytes.len();
        }
    }

    /// The blocks to load, if these messages look like a step through a backlog.
    pub fn plan_ahead(
        &self,
        extents: &[Extent],
        synced: impl FnOnce() -> Address,
    ) -> Vec<Arc<Block>> {
        match extents.last() {
            Some(last) if self.frame_at(last.address).is_none() => {
                self.ahead.plan(extents, synced())
            }
            _ => Vec::new(),
        }
    }

    /// Fetches messages without blocking, if all of them are in memory.
    pub fn fetch_at_once(&self, extents: &[Extent]) -> Option<Fetched> {
        let pieces = self.pieces(extents, |_| {});
        if pieces.iter().map(|(_, run)| run.len()).sum::<usize>() < extents.len() {
            return None;
        }
        let mut messages = builder_for(extents);
        (copy(&pieces, &mut messages) == extents.len())
            .then(|| Fetched { messages: messages.finish(), damaged: BTreeMap::new() })
    }

    /// Reads messages from wherever they are, checking each. It is an error only if a file can't be opened.
    pub fn fetch(&self, extents: &[Extent], buffer: &mut SectorBuffer) -> Result<Fetched, Flaw> {
        let (mut messages, mut damaged) = (builder_for(extents), BTreeMap::new());
        let copied =
            copy(&self.pieces(extents, |block| block.load(&self.shelf, buffer)), &mut messages);
        let (extents, mut places) = (&extents[copied..], copied..);
        self.shelf.read(Family::Messages, extents, buffer, |file, bytes| {
            let place = places.next().unwrap_or_default();
            let damage = match bytes {
                Ok(envelope) if messages.push_stored(envelope) => return,
                Ok(_) => Damage::Checksum,
                Err(Miss::Gone) => Damage::Gone,
                Err(Miss::Unreadable(cause)) => Damage::Unreadable(cause),
            };
            if let Some(file) = file.filter(|_| !matches!(damage, Damage::Gone)) {
                tracing::error!("in {file}, {damage}; `yizhan verify` tells more");
            }
            damaged.insert(place, damage);
        })?;
        Ok(Fetched { messages: messages.finish(), damaged })
    }

    /// The pieces that have the first of these messages, each with those that it has.
    fn pieces<'a>(
        &self,
        mut extents: &'a [Extent],
        mut load: impl FnMut(&Block),
    ) -> Vec<(Piece, &'a [Extent])> {
        let mut block_at = |address| self.ahead.find(address).inspect(|block| load(block))?.get();
        let mut pieces = Vec::new();
        while let Some(&Extent { address, .. }) = extents.first()
            && let Some(piece) = self.frame_at(address).or_else(|| block_at(address))
            && let count @ 1.. = extents.iter().take_while(|e| piece.get(e).is_some()).count()
        {
            pieces.push((piece, &extents[..count]));
            extents = &extents[count..];
        }
        pieces
    }

    fn frame_at(&self, address: Address) -> Option<Piece> {
        let frames = &self.tail.read().frames;
        let later = frames.partition_point(|frame| frame.start <= address);
        frames.get(later.checked_sub(1)?).cloned()
    }
}

fn builder_for(extents: &[Extent]) -> BatchBuilder {
    BatchBuilder::with_capacity(extents.iter().map(|extent| extent.size as usize).sum())
}

/// Copies messages up to the first that fails its checksum, and counts them.
fn copy(pieces: &[(Piece, &[Extent])], messages: &mut BatchBuilder) -> usize {
    let envelopes = pieces.iter().flat_map(|(piece, run)| run.iter().filter_map(|e| piece.get(e)));
    envelopes.take_while(|envelope| messages.push_stored(envelope)).count()
}
