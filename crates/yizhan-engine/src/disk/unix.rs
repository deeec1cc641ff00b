//! The calls on files that differ between systems, as Linux and macOS have them.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use rustix::io::Errno;

/// The errors of a process, and of a system, that has too many files open.
pub(crate) const DESCRIPTOR_SHORTAGES: [i32; 2] =
    [Errno::MFILE.raw_os_error(), Errno::NFILE.raw_os_error()];

/// The flag that bypasses the page cache, or 0.
#[cfg(target_os = "linux")]
pub const DIRECT: i32 = rustix::fs::OFlags::DIRECT.bits() as i32;
#[cfg(not(target_os = "linux"))]
pub const DIRECT: i32 = 0;

/// For reading and writing a file that is its owner's alone.
pub fn options(flags: i32) -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600).custom_flags(flags);
    options
}

pub fn create_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Whether no directory has a name for it any more.
pub fn is_nameless(file: &File) -> bool {
    file.metadata().is_ok_and(|about| about.nlink() == 0)
}
