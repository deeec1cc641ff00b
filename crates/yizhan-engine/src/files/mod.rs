//! The files of a data directory: their names, and the header that says what each is.

mod flaw;

use std::{fmt, io};

use bytes::{Buf, BufMut};
pub(crate) use flaw::Flaw;
use minicbor::{Decode, Encode};

use crate::disk::{DESCRIPTOR_SHORTAGES, Disk, DiskFile, SECTOR, SectorBuffer};

/// The version of everything stored: headers, frames, records, envelopes, packs and pages.
pub(crate) const FORMAT: u32 = 1;

const CHECKED_BYTES: usize = 24;

/// Random, and the same in all the files of one data directory.
pub(crate) type LogId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub(crate) enum Kind {
    /// A part of the log.
    #[n(0)]
    Segment,
    /// The messages that are left of some segments.
    #[n(1)]
    Messages,
    /// Pages of the ledger's tables.
    #[n(2)]
    Pages,
    #[n(3)]
    Checkpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct FileId {
    #[n(0)]
    pub kind: Kind,
    #[n(1)]
    pub number: u32,
}

impl Kind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Segment => b"YIZHANLG",
            Self::Messages => b"YIZHANMS",
            Self::Pages => b"YIZHANPG",
            Self::Checkpoint => b"YIZHANCP",
        }
    }

    /// The log and the number that a file of this kind says that it has.
    pub fn read_header(self, file: &dyn DiskFile, name: &str) -> Result<(LogId, u32), Flaw> {
        let mut buffer = SectorBuffer::default();
        let sector = buffer.sectors(SECTOR);
        file.read_at(sector, 0).map_err(Flaw::unreadable(name))?;
        let (checked, mut rest) = sector.split_at(CHECKED_BYTES);
        let intact = rest.get_u32_le() == crc32fast::hash(checked);
        let Some(mut fields) = checked.strip_prefix(self.magic()).filter(|_| intact) else {
            return Err(Flaw::damaged(name, 0..SECTOR as u64));
        };
        match (fields.get_u32_le(), fields.get_u32_le(), fields.get_u64_le()) {
            (FORMAT, number, log) => Ok((log, number)),
            (format, ..) => Err(Flaw::OtherFormat { file: name.into(), format }),
        }
    }
}

impl FileId {
    pub fn segment(number: u32) -> Self {
        Self { kind: Kind::Segment, number }
    }

    /// The numbered files in a directory, in order.
    pub fn list(disk: &dyn Disk) -> io::Result<Vec<Self>> {
        let parse = |name: &String| {
            let number = name.split_once('.')?.0.parse().ok()?;
            let ids =
                [Kind::Segment, Kind::Messages, Kind::Pages].map(|kind| Self { kind, number });
            ids.into_iter().find(|id| id.to_string() == *name)
        };
        let mut ids = Vec::from_iter(disk.list()?.iter().filter_map(parse));
        ids.sort_unstable();
        Ok(ids)
    }

    /// Fills in the start of the file's first sector, which is otherwise zeros.
    pub fn write_header(self, log: LogId, sector: &mut [u8]) {
        let (checked, mut rest) = sector.split_at_mut(CHECKED_BYTES);
        let mut fields = &mut checked[..];
        fields.put_slice(self.kind.magic());
        fields.put_u32_le(FORMAT);
        fields.put_u32_le(self.number);
        fields.put_u64_le(log);
        rest.put_u32_le(crc32fast::hash(checked));
    }

    /// Opens a file that must be there.
    pub fn open(self, disk: &dyn Disk) -> Result<Box<dyn DiskFile>, Flaw> {
        let name = self.to_string();
        let opened =
            if self.kind == Kind::Segment { disk.open(&name) } else { disk.open_cached(&name) };
        opened.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Flaw::corrupt(self, "is missing"),
            _ => cause.into(),
        })
    }

    /// The log that its header gives, whether or not that is sound.
    pub fn unchecked_log(self, disk: &dyn Disk) -> Option<LogId> {
        let mut buffer = SectorBuffer::default();
        self.open(disk).ok()?.read_at(buffer.sectors(SECTOR), 0).ok()?;
        Some((&buffer.sectors(SECTOR)[CHECKED_BYTES - size_of::<LogId>()..]).get_u64_le())
    }

    /// Makes sure that a file is this one, of this log.
    pub fn check_header(self, file: &dyn DiskFile, log: LogId) -> Result<(), Flaw> {
        match self.kind.read_header(file, &self.to_string())? {
            (other, _) if other != log => {
                Err(Flaw::corrupt(self, "belongs to another data directory"))
            }
            (_, number) if number != self.number => {
                Err(Flaw::corrupt(self, format!("is really {}", Self { number, ..self })))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = match self.kind {
            Kind::Segment => "log",
            Kind::Messages => "pack",
            Kind::Pages => "pages",
            Kind::Checkpoint => "checkpoint",
        };
        write!(f, "{:010}.{extension}", self.number)
    }
}

pub(crate) fn is_out_of_space(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Whether space or file descriptors have run out, which harms nothing and may pass.
pub(crate) fn is_shortage(cause: &io::Error) -> bool {
    is_out_of_space(cause)
        || cause.raw_os_error().is_some_and(|code| DESCRIPTOR_SHORTAGES.contains(&code))
}
