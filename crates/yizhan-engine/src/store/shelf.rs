//! Which file has each stored message and page, and reading from those files.

use std::{collections::VecDeque, io, ops::Range, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use minicbor::{Decode, Encode};
use parking_lot::{Mutex, RwLock};

use super::pack::{Item, Stored};
use crate::{
    address::{Address, Extent},
    disk::{Disk, DiskFile, SECTOR, SectorBuffer},
    files::{FileId, Flaw, Kind, LogId, is_shortage},
    paged::{PageNumber, PageSource},
};

/// Items this close together are fetched by one read, which takes about as long as skipping the
/// bytes between them would.
const GAP_BYTES: u64 = 64 << 10;
const READ_BYTES: u64 = 2 << 20;

const PAGE_FILES_KEPT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Messages,
    Pages,
}

/// The files, each family in order of key.
#[derive(Clone, Encode, Decode)]
pub(crate) struct Manifest {
    #[cbor(n(0), with = "shared")]
    pub messages: Vec<Arc<Stored>>,
    #[cbor(n(1), with = "shared")]
    pub pages: Vec<Arc<Stored>>,
    /// The segments from this one on are all there, and are not listed.
    #[n(2)]
    pub first_unlisted: u32,
}

pub(crate) struct Shelf {
    pub disk: Arc<dyn Disk>,
    pub log: LogId,
    manifest: RwLock<Manifest>,
    /// The files of pages that were opened last.
    page_files: Mutex<VecDeque<(FileId, Arc<dyn DiskFile>)>>,
}

/// Why an item could not be read.
pub(crate) enum Miss {
    /// No file has it: it has been reclaimed, or was lost to damage.
    Gone,
    Unreadable(io::Error),
}

impl Manifest {
    pub fn empty() -> Self {
        Self { messages: Vec::new(), pages: Vec::new(), first_unlisted: 1 }
    }

    pub fn files(&self, family: Family) -> &[Arc<Stored>] {
        if family == Family::Messages { &self.messages } else { &self.pages }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Stored>> {
        self.messages.iter().chain(&self.pages)
    }

    pub fn holder(&self, family: Family, key: u64) -> Option<Arc<Stored>> {
        let segment = Address(key).segment();
        if family == Family::Messages && segment >= self.first_unlisted {
            return Some(Stored::segment(segment, 0).into());
        }
        let files = self.files(family);
        let file = files.get(files.partition_point(|file| file.keys.end <= key))?;
        file.keys.contains(&key).then(|| file.clone())
    }
}

impl Shelf {
    pub fn new(disk: Arc<dyn Disk>, log: LogId, manifest: Manifest) -> Self {
        Self { disk, log, manifest: manifest.into(), page_files: Mutex::default() }
    }

    pub fn manifest(&self) -> Manifest {
        self.manifest.read().clone()
    }

    /// Lists the segments below one, which are sealed.
    pub fn list_segments(&self, below: u32) -> io::Result<()> {
        let first = self.manifest.read().first_unlisted;
        for number in first..below {
            let size = self.disk.open(&FileId::segment(number).to_string())?.size()?;
            self.list(Some(Stored::segment(number, size)), number + 1);
        }
        Ok(())
    }

    /// Lists the next segment, if it is there, and passes over any others below `first_unlisted`.
    pub fn list(&self, segment: Option<Stored>, first_unlisted: u32) {
        let manifest = &mut *self.manifest.write();
        manifest.messages.extend(segment.map(Arc::new));
        manifest.first_unlisted = first_unlisted;
    }

    /// Has a pack, or nothing, take the place of the files within some keys. Those stay on the disk
    /// until a checkpoint no longer names them.
    pub fn replace(&self, family: Family, keys: Range<u64>, pack: Option<Stored>) {
        let Manifest { messages, pages, .. } = &mut *self.manifest.write();
        let files = if family == Family::Messages { messages } else { pages };
        let place = |key| files.partition_point(|file| file.keys.start < key);
        for gone in files.splice(place(keys.start)..place(keys.end), pack.map(Arc::new)) {
            self.page_files.lock().retain(|(id, _)| *id != gone.id);
        }
    }

    /// Gives `take` each item in turn, with its file if it has one. It is an error only if a file
    /// can't be opened.
    pub fn read(
        &self,
        family: Family,
        mut extents: &[Extent],
        buffer: &mut SectorBuffer,
        mut take: impl FnMut(Option<FileId>, Result<&[u8], Miss>),
    ) -> Result<(), Flaw> {
        while let Some(first) = extents.first() {
            let Some((stored, file)) = self.open_holder(family, first.address.0)? else {
                take(None, Err(Miss::Gone));
                extents = &extents[1..];
                continue;
            };
            let count = extents.iter().take_while(|e| stored.keys.contains(&e.address.0)).count();
            let mut near = Vec::new();
            let locate = |extent: &Extent| match stored.locate(&*file, extent.address.0, &mut near)
            {
                Ok(Some(item)) if item.size >= extent.size => {
                    Ok(Item { size: extent.size, ..item })
                }
                Err(Flaw::Unreadable { cause, .. }) => Err(Miss::Unreadable(cause)),
                _ => Err(Miss::Gone),
            };
            let items = extents[..count].iter().map(locate).collect();
            read_items(&*file, items, buffer, |bytes| take(Some(stored.id), bytes));
            extents = &extents[count..];
        }
        Ok(())
    }

    /// Whole sectors of the log as it was written, if their segment has not been packed and has any of them.
    pub fn segment_bytes(&self, start: Address, buffer: &mut [u8]) -> Option<Bytes> {
        let (stored, file) = self.open_holder(Family::Messages, start.0).ok()??;
        if stored.id.kind != Kind::Segment || file.size().ok()? <= start.offset() {
            return None;
        }
        file.read_at(buffer, start.offset()).ok()?;
        Some(Bytes::copy_from_slice(buffer))
    }

    /// All the items of a pack.
    pub fn items(&self, pack: &Stored) -> Result<Vec<Item>, Flaw> {
        let sectors = (0..pack.table_sectors()).map(|number| self.table_sector(pack, number));
        Ok(sectors.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn table_sector(&self, pack: &Stored, number: usize) -> Result<Vec<Item>, Flaw> {
        pack.table_sector(&*self.open(pack.id)?, number)
    }

    /// The lock is held until the file is open, so that it is not removed in between.
    fn open_holder(&self, family: Family, key: u64) -> Result<Option<Opened>, Flaw> {
        let manifest = self.manifest.read();
        manifest
            .holder(family, key)
            .map(|stored| Ok((stored.clone(), self.open(stored.id)?)))
            .transpose()
    }

    fn open(&self, id: FileId) -> Result<Arc<dyn DiskFile>, Flaw> {
        let mut kept = self.page_files.lock();
        if let Some((_, file)) = kept.iter().find(|(other, _)| *other == id) {
            return Ok(file.clone());
        } else if id.kind != Kind::Pages {
            drop(kept);
            return id.open(&*self.disk).map(Arc::from);
        }
        kept.truncate(PAGE_FILES_KEPT - 1);
        // The engine can't go on without a page, so it gives up a descriptor, or waits for one.
        let mut attempts = 0;
        let file = loop {
            match id.open(&*self.disk) {
                Err(Flaw::Io(cause)) if is_shortage(&cause) && attempts < 300 => {
                    drop(kept.pop_back())
                }
                opened => break Arc::<dyn DiskFile>::from(opened?),
            }
            attempts += 1;
            thread::sleep(Duration::from_micros(attempts * attempts));
        };
        kept.push_front((id, file.clone()));
        Ok(file)
    }

    fn page(&self, number: PageNumber) -> Result<Vec<u8>, Flaw> {
        let missing = |file: &dyn ToString| {
            Flaw::corrupt(file.to_string(), format!("has lost page {number}"))
        };
        let (stored, file) =
            self.open_holder(Family::Pages, number)?.ok_or_else(|| missing(&"checkpoint"))?;
        let item =
            stored.locate(&*file, number, &mut Vec::new())?.ok_or_else(|| missing(&stored.id))?;
        let (mut buffer, skip) = (SectorBuffer::default(), item.offset as usize % SECTOR);
        let sectors = buffer.sectors(skip + item.size as usize);
        file.read_at(sectors, item.offset - skip as u64).map_err(Flaw::unreadable(stored.id))?;
        match sectors[skip..][..item.size as usize].split_last_chunk() {
            Some((page, checksum)) if *checksum == page_checksum(number, page) => Ok(page.to_vec()),
            _ => Err(Flaw::damaged(stored.id, item.offset..item.offset + u64::from(item.size))),
        }
    }
}

type Opened = (Arc<Stored>, Arc<dyn DiskFile>);

impl PageSource for Shelf {
    fn read_page(&self, number: PageNumber) -> Result<Vec<u8>, Flaw> {
        self.page(number)
    }

    fn location(&self) -> String {
        self.disk.location()
    }
}

/// What follows a page in its pack.
pub(super) fn page_checksum(number: PageNumber, page: &[u8]) -> [u8; 4] {
    (crc32fast::hash(page) ^ !number as u32).to_le_bytes()
}

/// Reads neighbouring items together. After an error each is read by itself, so that one bad sector
/// spoils no more than it must.
fn read_items(
    file: &dyn DiskFile,
    items: Vec<Result<Item, Miss>>,
    buffer: &mut SectorBuffer,
    mut take: impl FnMut(Result<&[u8], Miss>),
) {
    let (mut items, mut at_most) = (items.into_iter(), usize::MAX);
    while let Some(first) = items.as_slice().first() {
        let Ok(first) = first else {
            items.next().into_iter().for_each(|miss| take(miss.map(|_| &[][..])));
            continue;
        };
        let start = first.offset / SECTOR as u64 * SECTOR as u64;
        let (mut end, mut count) = (first.offset, 0);
        for item in items.as_slice().iter().take(at_most).map_while(|item| item.as_ref().ok()) {
            let item_end = item.offset + u64::from(item.size);
            if count > 0
                && (!(end..=end + GAP_BYTES).contains(&item.offset)
                    || item_end > start + READ_BYTES)
            {
                break;
            }
            (end, count) = (item_end, count + 1);
        }
        let bytes = buffer.sectors((end - start) as usize);
        match file.read_at(bytes, start) {
            Ok(()) => items.by_ref().take(count).flatten().for_each(|item| {
                take(Ok(&bytes[(item.offset - start) as usize..][..item.size as usize]));
            }),
            Err(_) if count > 1 => at_most = 1,
            Err(cause) => {
                items.next();
                take(Err(Miss::Unreadable(cause)));
            }
        }
    }
}

/// Encodes shared values as the values themselves.
mod shared {
    use std::sync::Arc;

    use minicbor::{Decoder, Encoder};

    use super::Stored;

    pub fn encode<C, W: minicbor::encode::Write>(
        files: &[Arc<Stored>],
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        encoder.encode(Vec::from_iter(files.iter().map(Arc::as_ref)))?.ok()
    }

    pub fn decode<C>(
        decoder: &mut Decoder<'_>,
        _: &mut C,
    ) -> Result<Vec<Arc<Stored>>, minicbor::decode::Error> {
        Ok(decoder.decode::<Vec<Stored>>()?.into_iter().map(Arc::new).collect())
    }
}
