//! Copies the broker's data directory to this machine, while the broker serves.
//!
//! It sets permissions and syncs directories itself, since a build for remote brokers has no engine.

#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use yizhan_core::{
    Batch, Error, ErrorKind, Result,
    operation::{
        BACKUP_FILE, BACKUP_PIECE_BYTES, BackupStep, Reply, Request, StoredFile,
        UNFINISHED_BACKUP_FILE,
    },
};

use super::Admin;
use crate::link::Link;

const PIECES_AHEAD: usize = 3;

/// How far a backup has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupProgress {
    /// The bytes written so far.
    pub copied: u64,
    /// The size of the whole backup.
    pub total: u64,
}

impl Admin {
    /// Copies all that the broker has confirmed so far into a directory that is empty or missing.
    /// The copy is itself a data directory. `progress` is called after each piece.
    ///
    /// A copy that was cut short is marked as such, and no broker will open it. A client and its
    /// clones take one backup at a time, and a second is rejected as [`ErrorKind::InUse`].
    pub async fn backup(
        &self,
        directory: impl AsRef<Path>,
        mut progress: impl FnMut(BackupProgress),
    ) -> Result<BackupProgress> {
        let copy = Copy(directory.as_ref().to_owned());
        let under_way = UnderWay::claim(&self.0)?;
        copy.blocking(prepare).await?;
        let copied = self.copy_files(&copy, &mut progress).await?;
        drop(under_way);
        copy.blocking(finish).await.map(|()| copied)
    }

    async fn copy_files(
        &self,
        copy: &Copy,
        progress: &mut impl FnMut(BackupProgress),
    ) -> Result<BackupProgress> {
        let (Reply::Files(files), _) = self.0.ask(Request::Backup(BackupStep::Begin)).await? else {
            return Err(Reply::unexpected());
        };
        // Only now, so that a refusal leaves the directory fit for another try.
        copy.blocking(mark_unfinished).await?;
        let mut done =
            BackupProgress { copied: 0, total: files.iter().map(|file| file.bytes).sum() };
        for (StoredFile { name, bytes }, file) in files.into_iter().zip(0..) {
            // The broker does not get to choose a place outside the directory.
            if Path::new(&name).file_name().is_none_or(|own| own != name.as_str()) {
                return Err(Reply::unexpected());
            }
            let mut open = copy.blocking(move |directory| create(&directory.join(name))).await?;
            let read = |piece| self.0.ask(Request::Backup(BackupStep::Read { file, piece }));
            let pieces = stream::iter(0..bytes.div_ceil(BACKUP_PIECE_BYTES) as u32);
            let mut pieces = pieces.map(read).buffered(PIECES_AHEAD);
            while let Some((_, piece)) = pieces.try_next().await? {
                done.copied += piece.iter().map(|piece| piece.body().len() as u64).sum::<u64>();
                open = copy.blocking(move |_| append(open, &piece)).await?;
                progress(done);
            }
            copy.blocking(move |_| open.sync_all()).await?;
        }
        if done.copied == done.total { Ok(done) } else { Err(Reply::unexpected()) }
    }
}

/// Lets the broker reclaim the backup's files, however the backup ends.
struct UnderWay<'a>(&'a Link);

impl<'a> UnderWay<'a> {
    fn claim(link: &'a Link) -> Result<Self> {
        if link.is_backing_up().swap(true, Ordering::Acquire) {
            let message = "this client is taking a backup already; wait for it, or connect another";
            return Err(Error::new(ErrorKind::InUse, message));
        }
        Ok(Self(link))
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.call(Request::Backup(BackupStep::End));
        self.0.is_backing_up().store(false, Ordering::Release);
    }
}

/// The directory being written.
struct Copy(PathBuf);

impl Copy {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let directory = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&directory)).await;
        done.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| {
            let message = format!("can't write a backup to {}: {cause}", self.0.display());
            Error::new(ErrorKind::Storage, message)
        })
    }
}

fn prepare(directory: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(directory)?;
    // A file system that was made for the backup has this, and nothing else.
    if fs::read_dir(directory)?.any(|entry| entry.is_ok_and(|e| e.file_name() != "lost+found")) {
        return Err(io::Error::other("it is not empty; name a new directory"));
    }
    Ok(())
}

fn mark_unfinished(directory: &Path) -> io::Result<()> {
    create(&directory.join(UNFINISHED_BACKUP_FILE))?;
    sync_names(directory)
}

/// Only Unix has a way to sync a directory.
fn sync_names(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    options.mode(0o600);
    options.write(true).create_new(true).open(path)
}

/// Each piece is synced by itself. On the broker's own disk, a whole file at once would hold up its log.
fn append(mut file: File, piece: &Batch) -> io::Result<File> {
    piece.iter().try_for_each(|piece| file.write_all(piece.body()))?;
    file.sync_data().map(|()| file)
}

/// Makes every name durable before the mark that vouches for them, and then the directory's own.
fn finish(directory: &Path) -> io::Result<()> {
    sync_names(directory)?;
    fs::rename(directory.join(UNFINISHED_BACKUP_FILE), directory.join(BACKUP_FILE))?;
    let parents = std::path::absolute(directory)?;
    parents.ancestors().take(2).take_while(|path| File::open(path).is_ok()).try_for_each(sync_names)
}
