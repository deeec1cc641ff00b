//! Making a checkpoint, and removing the files that it frees.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Weak},
};

use super::{Due, Keeper, Pace, Setback, Task};
use crate::{
    files::{FileId, Kind},
    reserve::Pressure,
    runner::{
        backup::{Backup, Published},
        committer::Committed,
    },
    store::Checkpoint,
};

impl Keeper {
    pub(super) fn advance_checkpoint(&mut self) -> Result<Pace, Setback> {
        let (shared, number) = (self.shared.clone(), self.next_number());
        let (shelf, reserve) = (&*shared.reader.shelf, &*shared.reserve);
        match &mut self.checkpoint {
            None => {}
            Some(Due::Snapshot(extra)) => {
                let mut committer = shared.committer.lock();
                let committed = committer.commit(&shared, *extra)?;
                match committer.collect_snapshot() {
                    Some((snapshot, mark)) => self.checkpoint = Some(Due::Writing(snapshot, mark)),
                    None if committed == Committed::NotYet => {
                        return Ok(self.give_way(&"the log can't be extended"));
                    }
                    None => {}
                }
            }
            Some(Due::Writing(snapshot, mark)) => {
                let pack = FileId { kind: Kind::Pages, number }.to_string();
                let written = snapshot.write_pages(shelf, reserve, number);
                written.inspect_err(|_| drop(shelf.disk.remove(&pack)))?;
                let checkpoint = snapshot.checkpoint(shelf, *mark, number)?;
                let (page_bytes, mark) = (snapshot.page_bytes, *mark);
                let published = Published::of(Some(checkpoint));
                Checkpoint::write(&published.bytes, &*shelf.disk, reserve)?;

                *shared.published.lock() = published.into();
                self.last_checkpoint = shared.clock.real();
                (self.checkpoint, self.checkpoint_mark) = (None, mark);
                (self.reclaimable, self.has_litter) = (0, true);
                shared.enter(|core, now| core.checkpoint_written(page_bytes, now))?;
                self.remove_litter()?;
                match self.task {
                    Task::Planning => drop(self.end_round(false)?),
                    // A checkpoint takes space, so on a full disk the next step is to free some.
                    Task::Tidying { .. } if self.pressure == Pressure::Full => {
                        self.task = Task::Planning
                    }
                    _ => self.report(false)?,
                }
            }
        }
        Ok(Pace::Urgent)
    }

    /// Removes the files that nothing needs. Only a full disk takes those that a backup does.
    pub(super) fn remove_litter(&mut self) -> io::Result<()> {
        if !self.has_litter {
            return Ok(());
        }
        // It is held throughout, so that no backup begins with a file that is about to go.
        let mut backups = self.shared.backups.lock();
        let is_wanted =
            |backup: &Arc<Backup>| self.pressure < Pressure::Full && backup.is_active(&self.shared);
        backups.retain(|backup| backup.upgrade().as_ref().is_some_and(is_wanted));
        let (latest, shelved) = (self.shared.published.lock().clone(), self.shelf().manifest());
        let listed = latest.manifest.all().chain(shelved.all()).map(|file| file.id);
        let mut needed = BTreeSet::from_iter(listed);
        needed
            .extend(backups.iter().filter_map(Weak::upgrade).flat_map(|backup| backup.ids.clone()));
        if let Task::Packing(packing) = &self.task {
            needed.insert(packing.file());
        }
        for id in FileId::list(&*self.shelf().disk)? {
            let is_unlisted =
                id.kind == Kind::Segment && id.number >= latest.manifest.first_unlisted;
            if !is_unlisted && !needed.contains(&id) {
                let file = self.shelf().disk.remove_gently(&id.to_string())?;
                if let Some(file) = file.filter(|_| self.pressure == Pressure::None) {
                    self.remains.add(file);
                }
            }
        }
        self.live.retain(|id, _| needed.contains(id));
        self.has_litter = !backups.is_empty();
        self.shared.reserve.note(|sizes| latest.measure(self.checkpoint_mark, sizes));
        Ok(())
    }
}
