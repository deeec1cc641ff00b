//! A real directory, locked against other processes.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::{fs::FallocateFlags, io::Errno};
use yizhan_core::{Error, ErrorKind, Result};

use super::{Disk, DiskFile, SECTOR};

const LOCK_FILE: &str = "lock";

/// A process that was just killed or told to stop holds its lock for a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

#[cfg(target_os = "linux")]
const DIRECT: i32 = rustix::fs::OFlags::DIRECT.bits() as i32;
#[cfg(not(target_os = "linux"))]
const DIRECT: i32 = 0;

/// A data directory. It bypasses the page cache where the file system allows that.
pub struct FileDisk {
    directory: PathBuf,
    open_flags: i32,
    lock: File,
}

impl FileDisk {
    /// Makes the directory if it is missing, and holds its lock until the engine stops.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::open_within(directory, Duration::ZERO)
    }

    /// The same, but it waits this long for another process to give the lock up.
    pub fn open_within(directory: impl AsRef<Path>, wait: Duration) -> Result<Self> {
        let given = directory.as_ref();
        let unusable = |cause: io::Error| {
            let given = given.display();
            let advice = "check the path and its permissions";
            Error::new(ErrorKind::Storage, format!("can't use {given} for data: {cause}; {advice}"))
        };
        // Absolute, so that it does not matter if the program changes its working directory.
        let directory = std::path::absolute(given).map_err(unusable)?;
        create_durably(&directory).map_err(unusable)?;
        let lock_path = directory.join(LOCK_FILE);
        let lock = options(0).create(true).open(&lock_path).map_err(unusable)?;
        let start = Instant::now();
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::Error(cause) => return Err(unusable(cause)),
                TryLockError::WouldBlock if start.elapsed() > wait.max(LOCK_PATIENCE) => {
                    return Err(in_use(given));
                }
                TryLockError::WouldBlock => thread::sleep(Duration::from_millis(5)),
            }
        }
        let open_flags = if options(DIRECT).open(&lock_path).is_ok() { DIRECT } else { 0 };
        Ok(Self { directory, open_flags, lock })
    }

    /// Goes through the page cache, as on a file system that has no direct I/O.
    #[must_use]
    pub fn buffered(self) -> Self {
        Self { open_flags: 0, ..self }
    }

    fn open_file(&self, name: &str, flags: i32, fresh: bool) -> io::Result<Box<dyn DiskFile>> {
        let file = options(flags).create(fresh).truncate(fresh).open(self.directory.join(name))?;
        Ok(Box::new(RealFile { file, buffered: flags == 0 }))
    }
}

fn options(flags: i32) -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600).custom_flags(flags);
    options
}

/// Makes a directory and its missing parents, each of which must outlive a power cut too.
fn create_durably(directory: &Path) -> io::Result<()> {
    let missing = directory.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    directory.ancestors().skip(1).take(missing).try_for_each(|path| File::open(path)?.sync_all())
}

fn in_use(directory: &Path) -> Error {
    let message = format!(
        "the data directory {} is locked by another process or client; stop that one, or share \
         the data through `yizhan serve` and a yizhan:// URL",
        directory.display()
    );
    Error::new(ErrorKind::InUse, message)
}

impl Disk for FileDisk {
    fn location(&self) -> String {
        self.directory.display().to_string()
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.directory)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.directory)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, self.open_flags, true)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, self.open_flags, false)
    }

    fn open_cached(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, 0, false)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let system = rustix::fs::fstatvfs(&self.lock)?;
        Ok(system.f_bavail.saturating_mul(system.f_frsize))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.directory.join(from), self.directory.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.directory.join(name))
    }

    fn link_into(&self, folder: &str, names: &[String]) -> io::Result<()> {
        let folder = self.directory.join(folder);
        create_durably(&folder)?;
        names
            .iter()
            .try_for_each(|name| fs::hard_link(self.directory.join(name), folder.join(name)))?;
        File::open(folder)?.sync_all()
    }

    fn sync_directory(&self) -> io::Result<()> {
        File::open(&self.directory)?.sync_all()
    }

    fn unlock(&self) {
        // If this fails, the lock still goes when the file is closed.
        let _ = self.lock.unlock();
    }
}

struct RealFile {
    file: File,
    buffered: bool,
}

impl DiskFile for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            let read = self.file.read_at(&mut buffer[filled..], offset + filled as u64)?;
            filled += read;
            // A direct read can't resume inside a sector, and stops in one only at the file's end.
            if read == 0 || (read % SECTOR != 0 && !self.buffered) {
                break;
            }
        }
        buffer[filled..].fill(0);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let present = self.size()?;
        if size < present || size == 0 {
            return Ok(());
        }
        let from = if size == present { 0 } else { present };
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), from, size - from) {
            Ok(()) => Ok(()),
            // Such a file system can't promise space, so a full disk will fail a write instead.
            Err(Errno::OPNOTSUPP) => self.file.set_len(size),
            // The attempt keeps whatever it got, which would leave the disk with nothing free.
            Err(cause) => self.file.set_len(present).and(Err(cause.into())),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        // After a failed sync the cache can hold pages that the disk lacks. Dropping it makes
        // recovery read the disk, and spares writes the cost of ever more fresh pages.
        #[cfg(target_os = "linux")]
        if self.buffered {
            rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        Ok(())
    }
}
