//! All that the engine asks of storage, so that the real engine can run on a simulated disk.
//!
//! What the engine assumes:
//!
//! - A write changes only the [`SECTOR`]s that it covers. After a power cut, each sector that was
//!   written and not synced may hold anything.
//! - A file's content and length are durable once [`DiskFile::sync`] returns, and a create, rename
//!   or removal once [`Disk::sync_directory`] does.
//! - A write into space that [`DiskFile::reserve`] granted does not run out of space.

mod buffer;
mod file;
mod memory;
mod private;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;

pub(crate) use buffer::SectorBuffer;
pub use file::FileDisk;
pub use memory::MemoryDisk;
pub use private::save_private;
pub(crate) use system::DESCRIPTOR_SHORTAGES;

/// The unit of every read and write: offsets, lengths and buffer addresses are multiples of it.
pub const SECTOR: usize = 4096;

/// One directory of files.
pub trait Disk: Send + Sync + 'static {
    /// The directory as a person would name it in a message.
    fn location(&self) -> String;
    /// The directory, if it is a real one.
    fn path(&self) -> Option<&std::path::Path> {
        None
    }
    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, replacing any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// The same, for reading a file that will not change, and of which a little is read often.
    fn open_cached(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open(name)
    }
    /// About how much more could be stored.
    fn free_bytes(&self) -> io::Result<u64>;
    /// Renames a file, replacing any of the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// The same, but if nothing else uses the file, it may be given back open and still holding its
    /// space. Cutting or dropping it frees that.
    fn remove_gently(&self, name: &str) -> io::Result<Option<Box<dyn DiskFile>>> {
        self.remove(name).map(|()| None)
    }
    /// Makes a folder, and gives each of some files a second name there, durably.
    fn link_into(&self, folder: &str, names: &[String]) -> io::Result<()>;
    /// Makes the creates, renames and removals so far durable.
    fn sync_directory(&self) -> io::Result<()>;
    /// Lets others use the directory. Nothing will be written after this.
    fn unlock(&self) {}
}

/// An open file of a [`Disk`].
pub trait DiskFile: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills the buffer, with zeros past the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of the bytes.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Grows the file to this length, with space set aside for the growth. If that is its length
    /// already, space is set aside for all of it.
    fn reserve(&self, size: u64) -> io::Result<()>;
    /// Cuts the file to this length.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes its content and length durable.
    fn sync(&self) -> io::Result<()>;
}
