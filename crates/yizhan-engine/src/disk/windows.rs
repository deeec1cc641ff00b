//! The calls on files that differ between systems, as Windows has them.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::windows::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

/// `ERROR_TOO_MANY_OPEN_FILES` and `ERROR_NO_SYSTEM_RESOURCES`.
pub(crate) const DESCRIPTOR_SHORTAGES: [i32; 2] = [4, 1450];

/// Files go through the cache.
pub const DIRECT: i32 = 0;

/// It lets a directory be opened.
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

/// For reading and writing a file, whose permissions are its directory's.
pub fn options(flags: i32) -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(flags.cast_unsigned());
    options
}

pub fn create_directories(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::options().append(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match file.seek_write(&bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => done += written,
        }
    }
    Ok(())
}

/// The standard library can't count a file's names here, so it may have another.
pub fn is_nameless(_: &File) -> bool {
    false
}
