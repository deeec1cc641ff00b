//! A disk that knows what has been synced, and can lose the rest, fail, fill up or stand still.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::disk::{Disk, DiskFile, SECTOR};

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<(Mutex<Machine>, Condvar)>);

#[derive(Default)]
pub struct Machine {
    pub now: Image,
    /// How many I/Os have changed something, and if it is kept, the disk just after each.
    pub changes: usize,
    pub history: Option<Vec<Image>>,
    /// The change with this number fails, having done its work only in the cache, or only in part.
    pub fail_at: Option<usize>,
    /// From the change with this number on, nothing changes and everything fails.
    pub dies_at: Option<usize>,
    /// After so many reads, one fails.
    pub failing_read: Option<usize>,
    pub capacity: Option<u64>,
    /// A read that covers this offset of the first file ever made fails.
    pub bad_sector: Option<u64>,
    /// So many more opens fail for lack of descriptors.
    pub refuses_opens: usize,
    pub bytes_read: usize,
    pub refused_opens: usize,
    /// A sync waits while this is set.
    pub stalled: bool,
    pub waiting_syncs: usize,
    /// Files that have this in their names are not really synced.
    pub ignores_syncs_of: Option<&'static str>,
    pub ignores_directory_syncs: bool,
}

/// What the cache holds, and what the platters do.
#[derive(Clone, Default)]
pub struct Image {
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
}

#[derive(Clone, Default)]
struct File {
    cached: Content,
    durable: Content,
    dirty: BTreeSet<u64>,
}

#[derive(Clone, Default)]
struct Content {
    size: u64,
    sectors: BTreeMap<u64, Arc<[u8]>>,
}

impl Image {
    /// The disk after a power cut. Seed 0 loses all that was not synced, seed 1 keeps it all, and
    /// any other keeps, loses, tears or garbles each sector, length and name by itself.
    pub fn after_power_cut(&self, seed: u64) -> SimulatedDisk {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fate = |choices: u8| if seed < 2 { seed as u8 } else { random.u8(..choices) };
        let mut image = Self::default();
        for name in BTreeSet::from_iter(self.names.keys().chain(self.durable_names.keys())) {
            let names = if fate(2) == 0 { &self.durable_names } else { &self.names };
            image.names.extend(names.get(name).map(|file| (name.clone(), *file)));
        }
        for (File { cached, durable, dirty }, number) in self.files.iter().zip(0..) {
            if !image.names.values().any(|named| *named == number) {
                image.files.push(File::default());
                continue;
            }
            let mut content = durable.clone();
            for offset in dirty {
                let mut sector = cached.sector(*offset);
                match fate(5) {
                    0 => continue,
                    1 => {}
                    2 => sector.fill(0),
                    3 => sector[512..].copy_from_slice(&durable.sector(*offset)[512..]),
                    _ => fastrand::Rng::with_seed(seed ^ offset).fill(&mut sector),
                }
                content.sectors.insert(*offset, sector.into());
            }
            content.resize(if fate(2) == 0 { durable.size } else { cached.size });
            image.files.push(File { cached: content.clone(), durable: content, dirty: [].into() });
        }
        image.durable_names = image.names.clone();
        image.after_kill()
    }

    /// The disk after its process was killed, which leaves the cache as it is.
    pub fn after_kill(&self) -> SimulatedDisk {
        let disk = SimulatedDisk::default();
        disk.machine().now = self.clone();
        disk
    }
}

impl Content {
    fn sector(&self, offset: u64) -> Vec<u8> {
        self.sectors.get(&offset).map_or(vec![0; SECTOR], |sector| sector.to_vec())
    }

    fn resize(&mut self, size: u64) {
        self.size = size;
        self.sectors.split_off(&size);
    }
}

impl SimulatedDisk {
    /// A disk that keeps its history.
    pub fn recording() -> Self {
        let disk = Self::default();
        disk.machine().history = Some(Vec::new());
        disk
    }

    pub fn history(&self) -> Vec<Image> {
        self.machine().history.clone().expect("the disk is recording")
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.0.lock()
    }

    pub fn adjust(&self, change: impl FnOnce(&mut Machine)) {
        change(&mut self.machine());
        self.0.1.notify_all();
    }

    pub fn wait_until(&self, reached: impl Fn(&Machine) -> bool) {
        self.0.1.wait_while(&mut self.machine(), |machine| !reached(machine));
    }

    pub fn changes(&self) -> usize {
        self.machine().changes
    }

    pub fn read_file(&self, name: &str) -> Vec<u8> {
        let file = self.open(name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// Changes a file's bytes in place, as rot or a careless person would.
    pub fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read_file(name);
        change(&mut bytes);
        let file = self.open(name).unwrap();
        file.write_at(&bytes, 0).unwrap();
        file.truncate(bytes.len() as u64).unwrap();
        file.sync().unwrap();
    }

    fn change(&self, change: impl FnOnce(&mut Machine) -> io::Result<()>) -> io::Result<()> {
        let machine = &mut *self.machine();
        if machine.dies_at.is_some_and(|at| machine.changes >= at) {
            machine.changes += 1;
            return Err(io::Error::other("simulated power cut"));
        }
        let failing = machine.fail_at == Some(machine.changes);
        let before = failing.then(|| machine.now.clone());
        change(machine)?;
        if let Some(before) = before {
            machine.now.durable_names = before.durable_names;
            for (file, earlier) in machine.now.files.iter_mut().zip(before.files) {
                file.durable = earlier.durable;
                file.dirty.extend(earlier.dirty);
            }
        }
        machine.changes += 1;
        machine.history.iter_mut().for_each(|history| history.push(machine.now.clone()));
        if failing { Err(io::Error::other("simulated I/O error")) } else { Ok(()) }
    }
}

impl Machine {
    pub fn is_dead(&self) -> bool {
        self.dies_at.is_some_and(|at| self.changes > at)
    }

    /// Calls off the faults that are yet to come.
    pub fn heal(&mut self) {
        (self.dies_at, self.fail_at, self.failing_read, self.refuses_opens) = Default::default();
    }

    pub fn sizes(&self) -> BTreeMap<String, u64> {
        let size =
            |(name, file): (&String, &usize)| (name.clone(), self.now.files[*file].cached.size);
        self.now.names.iter().map(size).collect()
    }

    pub fn used_bytes(&self) -> u64 {
        self.now.names.values().map(|file| self.now.files[*file].cached.size).sum()
    }

    fn grow(&mut self, file: usize, size: u64) -> io::Result<()> {
        let more = size.saturating_sub(self.now.files[file].cached.size);
        if more > 0 && self.capacity.is_some_and(|capacity| self.used_bytes() + more > capacity) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.now.files[file].cached.size += more;
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn location(&self) -> String {
        "simulated".into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.machine().now.names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.change(|Machine { now, .. }| {
            now.names.insert(name.into(), now.files.len());
            now.files.push(File::default());
            Ok(())
        })?;
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        if self.machine().refuses_opens > 0 {
            self.adjust(|machine| {
                machine.refuses_opens = machine.refuses_opens.saturating_sub(1);
                machine.refused_opens += 1;
            });
            return Err(io::Error::from_raw_os_error(crate::disk::DESCRIPTOR_SHORTAGES[0]));
        }
        let file = *self.machine().now.names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Handle(self.clone(), file)))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let machine = self.machine();
        Ok(machine.capacity.unwrap_or(u64::MAX).saturating_sub(machine.used_bytes()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|Machine { now, .. }| {
            let file = now.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            now.names.insert(to.into(), file);
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|m| m.now.names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into()))
    }

    fn link_into(&self, folder: &str, names: &[String]) -> io::Result<()> {
        self.change(|Machine { now, .. }| {
            for name in names {
                now.names.insert(format!("{folder}/{name}"), now.names[name]);
                now.durable_names.insert(format!("{folder}/{name}"), now.names[name]);
            }
            Ok(())
        })
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.change(|machine| {
            if !machine.ignores_directory_syncs {
                machine.now.durable_names = machine.now.names.clone();
            }
            Ok(())
        })
    }
}

struct Handle(SimulatedDisk, usize);

impl DiskFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.machine().now.files[self.1].cached.size)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let machine = &mut *self.0.machine();
        machine.bytes_read += buffer.len();
        let reads_left = machine.failing_read;
        machine.failing_read = reads_left.and_then(|left| left.checked_sub(1));
        if reads_left == Some(0)
            || machine.bad_sector.is_some_and(|bad| {
                self.1 == 0 && (offset..offset + buffer.len() as u64).contains(&bad)
            })
        {
            return Err(io::Error::other("simulated read error"));
        }
        for (target, offset) in buffer.chunks_mut(SECTOR).zip((offset..).step_by(SECTOR)) {
            match machine.now.files[self.1].cached.sectors.get(&offset) {
                Some(sector) => target.copy_from_slice(&sector[..target.len()]),
                None => target.fill(0),
            }
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        assert!(bytes.len().is_multiple_of(SECTOR) && offset.is_multiple_of(SECTOR as u64));
        self.0.change(|machine| {
            machine.grow(self.1, offset + bytes.len() as u64)?;
            let is_short = machine.fail_at == Some(machine.changes) && machine.changes % 2 == 0;
            let written = if is_short { bytes.len() / SECTOR / 2 } else { usize::MAX };
            let file = &mut machine.now.files[self.1];
            for (sector, offset) in
                bytes.chunks(SECTOR).zip((offset..).step_by(SECTOR)).take(written)
            {
                file.cached.sectors.insert(offset, sector.into());
                file.dirty.insert(offset);
            }
            Ok(())
        })
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        self.0.change(|machine| machine.grow(self.1, size))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.change(|machine| {
            machine.now.files[self.1].cached.resize(size);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.0.adjust(|machine| machine.waiting_syncs += 1);
        self.0.0.1.wait_while(&mut self.0.machine(), |machine| machine.stalled);
        self.0.adjust(|machine| machine.waiting_syncs -= 1);
        self.0.change(|machine| {
            let mut names = machine.now.names.iter().filter(|(_, file)| **file == self.1);
            if !machine
                .ignores_syncs_of
                .is_some_and(|part| names.any(|(name, _)| name.contains(part)))
            {
                let file = &mut machine.now.files[self.1];
                file.durable = file.cached.clone();
                file.dirty.clear();
            }
            Ok(())
        })
    }
}
