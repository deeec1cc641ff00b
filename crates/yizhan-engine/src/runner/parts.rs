//! Puts an engine together from what is on its disk. No thread is started, so that the simulator
//! can run the same parts one step at a time.

use std::sync::Arc;

use parking_lot::Condvar;
use yizhan_core::{Result, operation::BACKUP_FILE};

use super::{
    Options,
    backup::Published,
    committer::{Committed, Committer, Extra},
    core::Core,
    keeper::Keeper,
    readers::{Jobs, Readers},
    shared::{Guarded, Shared},
};
use crate::{
    disk::Disk,
    files::{FileId, Flaw, Kind, LogId},
    log::{Appender, LARGEST_SEGMENT_BYTES},
    paged::Pager,
    reserve::Reserve,
    store::{self, Reader},
};

pub(crate) struct Parts {
    pub shared: Arc<Shared>,
    pub keeper: Keeper,
    pub jobs: Jobs,
}

impl Parts {
    /// `new_log` is used if the directory is empty.
    pub fn assemble(disk: Arc<dyn Disk>, options: Options, new_log: LogId) -> Result<Self> {
        let opening = options.opening;
        let parts = Self::recover(disk.clone(), options, new_log)?;
        parts.start(opening).map(|()| parts)
    }

    /// The parts with the state as the log left it.
    pub fn recover(disk: Arc<dyn Disk>, options: Options, new_log: LogId) -> Result<Self> {
        Pager::attempt(|| Self::read(&disk, options, new_log))?
            .map_err(|flaw| flaw.explain(&disk.location()))
    }

    /// Makes the decisions that come with a start. A backup is marked as one until its counters
    /// have durably jumped.
    pub fn start(&self, opening: crate::Opening) -> Result<()> {
        let (shared, disk) = (&self.shared, &*self.shared.reader.shelf.disk);
        let failed = |cause| Flaw::Io(cause).explain(&disk.location());
        let restored = disk.list().map_err(failed)?.iter().any(|name| name == BACKUP_FILE);
        shared.enter(|core, now| core.turn(now).start(opening, restored))?;
        if restored && shared.committer.lock().commit(shared, Extra::None)? == Committed::Yes {
            disk.remove(BACKUP_FILE).map_err(failed)?;
        }
        Ok(())
    }

    fn read(disk: &Arc<dyn Disk>, options: Options, new_log: LogId) -> Result<Self, Flaw> {
        let Options { clock, tuning, .. } = options;
        let mut opened = store::open(disk, tuning, Some(new_log))?;
        opened.check_files().into_iter().next().map_or(Ok(()), Err)?;
        let end = opened.replay()?;
        if let Some(flaw) = &opened.spare_flaw {
            tracing::warn!("{}/{flaw}, and is written again from its copy", disk.location());
        }
        let packs = FileId::list(&**disk)?.into_iter().filter(|file| file.kind != Kind::Segment);
        let numbers =
            packs.map(|file| file.number).chain(opened.checkpoint.iter().map(|c| c.number));
        let last_number = numbers.max().unwrap_or(0);

        let (mark, published) = (end.mark, Published::of(opened.checkpoint));
        let reserve =
            Arc::new(Reserve::new(disk.clone(), tuning.segment_bytes.min(LARGEST_SEGMENT_BYTES)));
        reserve.open()?;
        reserve.note(|sizes| {
            published.measure(opened.mark, sizes);
            sizes.changed = opened.state.pages().changed_bytes() as u64;
        });
        let mut writer = end.into_writer(disk.clone(), reserve.clone())?;
        let appender = Appender::new(mark.address, writer.top_up(0));
        let core = Core::new(opened.state, appender, tuning, mark.written - opened.mark.written);
        let (readers, jobs) = Readers::new();
        let shared = Arc::new(Shared {
            committer: Committer::new(writer, clock.real()).into(),
            guarded: Guarded::new(core).into(),
            work: Condvar::new(),
            chores: Condvar::new(),
            clock,
            reader: Reader::new(opened.shelf, tuning.tail_bytes),
            readers,
            reserve,
            synced: mark.into(),
            published: Arc::new(published).into(),
            backups: Vec::new().into(),
            syncs: Default::default(),
        });
        let checkpoint = (opened.mark, opened.copies_agree);
        let keeper = Keeper::new(shared.clone(), tuning.checkpoint_bytes, checkpoint, last_number);
        Ok(Self { shared, keeper, jobs })
    }
}
