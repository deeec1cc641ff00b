//! A real directory, locked against other processes.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use yizhan_core::{Error, ErrorKind, Result};

use super::{
    Disk, DiskFile, SECTOR,
    system::{self, DIRECT, options},
};

const LOCK_FILE: &str = "lock";

/// A process that was just killed or told to stop holds its lock for a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

/// A data directory. It bypasses the page cache where the file system allows that.
pub struct FileDisk {
    directory: PathBuf,
    open_flags: i32,
    lock: File,
    /// For each name, a token that every open file of it shares.
    users: Mutex<BTreeMap<String, Arc<()>>>,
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
        Ok(Self { directory, open_flags, lock, users: Mutex::default() })
    }

    /// Goes through the page cache, as on a file system that has no direct I/O.
    #[cfg(test)]
    pub(crate) fn buffered(self) -> Self {
        Self { open_flags: 0, ..self }
    }

    fn open_file(&self, name: &str, flags: i32, fresh: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.open_real(name, flags, fresh)?))
    }

    fn open_real(&self, name: &str, flags: i32, fresh: bool) -> io::Result<RealFile> {
        // It comes first, so that no removal can overlook this file.
        let token = self.users.lock().entry(name.into()).or_default().clone();
        let file = options(flags).create(fresh).truncate(fresh).open(self.directory.join(name))?;
        Ok(RealFile { file, buffered: flags == 0, token })
    }
}

/// Makes a directory and its missing parents, each of which must outlive a power cut too.
fn create_durably(directory: &Path) -> io::Result<()> {
    let missing = directory.ancestors().take_while(|path| !path.exists()).count();
    system::create_directories(directory)?;
    directory.ancestors().skip(1).take(missing).try_for_each(system::sync_directory)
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
        fs4::available_space(&self.directory)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.directory.join(from), self.directory.join(to))?;
        let users = &mut *self.users.lock();
        let token = users.remove(from).unwrap_or_default();
        users.insert(to.into(), token);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.directory.join(name))?;
        self.users.lock().remove(name);
        Ok(())
    }

    fn remove_gently(&self, name: &str) -> io::Result<Option<Box<dyn DiskFile>>> {
        let own = self.open_real(name, self.open_flags, false).ok();
        self.remove(name)?;
        let is_last =
            |own: &RealFile| Arc::strong_count(&own.token) == 1 && system::is_nameless(&own.file);
        Ok(own.filter(is_last).map(|own| Box::new(own) as _))
    }

    fn link_into(&self, folder: &str, names: &[String]) -> io::Result<()> {
        let folder = self.directory.join(folder);
        create_durably(&folder)?;
        names
            .iter()
            .try_for_each(|name| fs::hard_link(self.directory.join(name), folder.join(name)))?;
        system::sync_directory(&folder)
    }

    fn sync_directory(&self) -> io::Result<()> {
        system::sync_directory(&self.directory)
    }

    fn unlock(&self) {
        // If this fails, the lock still goes when the file is closed.
        let _ = self.lock.unlock();
    }
}

struct RealFile {
    file: File,
    buffered: bool,
    token: Arc<()>,
}

impl RealFile {
    /// Grows it from one length to another, with space set aside.
    #[cfg(target_os = "linux")]
    fn allocate(&self, present: u64, size: u64) -> io::Result<()> {
        let from = if size == present { 0 } else { present };
        match rustix::fs::fallocate(
            &self.file,
            rustix::fs::FallocateFlags::empty(),
            from,
            size - from,
        ) {
            Ok(()) => Ok(()),
            // Such a file system can't promise space, so a full disk will fail a write instead.
            Err(rustix::io::Errno::OPNOTSUPP) => self.file.set_len(size),
            // The attempt keeps whatever it got, which would leave the disk with nothing free.
            Err(cause) => self.file.set_len(present).and(Err(cause.into())),
        }
    }

    /// NTFS sets the space aside. On macOS a full disk will fail a write instead.
    #[cfg(not(target_os = "linux"))]
    fn allocate(&self, _present: u64, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }
}

impl DiskFile for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            let read = system::read_at(&self.file, &mut buffer[filled..], offset + filled as u64)?;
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
        system::write_all_at(&self.file, bytes, offset)
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let present = self.size()?;
        if size < present || size == 0 { Ok(()) } else { self.allocate(present, size) }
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

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_removed_file_is_given_back_to_be_cut_only_if_nothing_else_can_read_it() {
        let directory = tempfile::tempdir().unwrap();
        let disk = FileDisk::open(directory.path()).unwrap();
        let _kept_open = disk.create("draft").unwrap();
        disk.rename("draft", "renamed").unwrap();
        for name in ["read", "linked", "unused"] {
            disk.create(name).unwrap().reserve(SECTOR as u64).unwrap();
        }
        let _reader = disk.open("read").unwrap();
        disk.link_into("folder", &["linked".into()]).unwrap();

        for name in ["renamed", "read", "linked"] {
            assert!(disk.remove_gently(name).unwrap().is_none(), "{name}");
        }
        assert_eq!(disk.remove_gently("unused").unwrap().unwrap().size().unwrap(), SECTOR as u64);
        let mut names = disk.list().unwrap();
        names.sort();
        assert_eq!(names, ["folder", LOCK_FILE]);
    }
}
