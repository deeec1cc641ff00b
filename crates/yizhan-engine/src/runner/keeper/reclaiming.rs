//! Finding out how full each file is, and dropping or packing those that are worth it.

use std::{ops::Range, sync::Arc, time::Duration};

use super::{Due, Keeper, Setback, Task};
use crate::{
    address::{Address, Extent},
    disk::SECTOR,
    files::Flaw,
    reserve::{Claim, Pressure},
    runner::committer::Extra,
    store::{Family, Packing, Policy, Stored, Usage},
};

/// More than a checkpoint itself takes.
const LEAST_ALLOWANCE: u64 = 6 * SECTOR as u64;

/// What one step of packing copies.
const STEP_BYTES: u64 = 4 << 20;

/// A read error may pass, so a file that had one is tried again after this long.
const SPOILT_FOR: Duration = Duration::from_hours(1);

type Surveyed = (Arc<Stored>, Usage);

impl Keeper {
    /// Starts the next thing that frees space, and says whether there was one.
    pub(super) fn plan(&mut self) -> Result<bool, Setback> {
        let (policy, now) = (self.policy(), self.shared.clock.real());
        self.spoilt.retain(|_, since| now < *since + SPOILT_FOR);
        let (messages, pages) = (self.survey(Family::Messages)?, self.survey(Family::Pages)?);
        let enough =
            if self.pressure == Pressure::None { self.checkpoint_bytes } else { policy.allowance };
        if self.reclaimable >= enough {
            return Ok(self.make_checkpoint(Extra::Snapshot));
        }
        for (family, files) in [(Family::Pages, &pages), (Family::Messages, &messages)] {
            let usage = Vec::from_iter(files.iter().map(|(_, usage)| *usage));
            if let Some(places) = policy.smallest(&usage) {
                return self.start_packing(family, &files[places], policy);
            }
        }
        // The end of the log counts as one more file, which a checkpoint must first close.
        let tail = self.tail_usage()?;
        for (family, files, tail) in
            [(Family::Messages, messages, Some(tail)), (Family::Pages, pages, None)]
        {
            let usage = Vec::from_iter(files.iter().map(|(_, usage)| *usage).chain(tail));
            match policy.emptiest(&usage).map(|place| files.get(place..=place)) {
                Some(Some(emptiest)) => return self.start_packing(family, emptiest, policy),
                Some(None) => return Ok(self.make_checkpoint(Extra::SnapshotAndRoll)),
                None => {}
            }
        }
        // On a full disk, leases and acks go into a segment of their own, which is all waste.
        if self.pressure == Pressure::Full && tail.waste() >= policy.allowance {
            return Ok(self.make_checkpoint(Extra::SnapshotAndRoll));
        }
        Ok(self.reclaimable >= policy.allowance && self.make_checkpoint(Extra::Snapshot))
    }

    fn start_packing(
        &mut self,
        family: Family,
        files: &[Surveyed],
        policy: Policy,
    ) -> Result<bool, Setback> {
        let keys = files[0].0.keys.start..files[files.len() - 1].0.keys.end;
        let (number, shared) = (self.next_number(), &self.shared);
        self.task = Task::Packing(
            Packing::begin(family, keys, number, (self.shelf(), &shared.reserve))?.into(),
        );
        self.reclaimable +=
            files.iter().map(|(_, usage)| usage.waste()).sum::<u64>().max(policy.allowance);
        Ok(true)
    }

    pub(super) fn advance_packing(&mut self) -> Result<(), Setback> {
        let Task::Packing(packing) = &self.task else { return Ok(()) };
        let items = self.live_items(packing.family, packing.rest());
        let Task::Packing(mut packing) = std::mem::replace(&mut self.task, Task::Planning) else {
            return Ok(());
        };
        let (family, keys, file) = (packing.family, packing.keys(), packing.file());
        let tools = (&*self.shared.reader.shelf, &*self.shared.reserve);
        let done = items.and_then(|items| match items.is_empty() {
            true => Ok(packing.finish(tools)?),
            false => {
                packing.copy(&items, tools)?;
                self.task = Task::Packing(packing);
                Ok(())
            }
        });
        if done.is_err() {
            let _ = self.shelf().disk.remove(&file.to_string());
        }
        if let Err(Setback::Flaw(flaw)) = &done
            && flaw.damaged_file().is_some()
        {
            tracing::error!("{flaw}, so it is not packed; run `yizhan verify`");
            let manifest = self.shelf().manifest();
            let sources =
                manifest.files(family).iter().filter(|file| keys.contains(&file.keys.start));
            self.spoilt.extend(sources.map(|file| (file.id, self.shared.clock.real())));
            return Ok(());
        }
        done
    }

    fn make_checkpoint(&mut self, extra: Extra) -> bool {
        self.checkpoint = Some(Due::Snapshot(extra));
        true
    }

    fn policy(&self) -> Policy {
        let (reserve, little) = (&self.shared.reserve, self.checkpoint_bytes / 32);
        let is_busy = self.shared.synced.lock().written - self.written_last_round > little;
        let allowance = match self.pressure {
            Pressure::None if is_busy => self.checkpoint_bytes,
            Pressure::None | Pressure::Low => little,
            Pressure::Full => reserve.least_headroom() / 2,
        };
        Policy {
            pressure: self.pressure,
            allowance: allowance.max(LEAST_ALLOWANCE),
            file_bytes: reserve.file_bytes(),
            available: reserve.available(Claim::Pack),
        }
    }

    /// How full each file is. Those with nothing live are taken off the shelf.
    fn survey(&mut self, family: Family) -> Result<Vec<Surveyed>, Setback> {
        let (freed, in_use) = self
            .shared
            .enter(|core, _| (core.state.holdings().freed, core.state.pages().in_use()))?;
        let mut files = Vec::new();
        for file in self.shelf().manifest().files(family) {
            let keys = file.keys.clone();
            let stamp = if family == Family::Pages {
                in_use.range_cardinality(keys.clone())
            } else {
                freed
            };
            let live = match (self.live.get(&file.id), family) {
                (Some(&(live, then)), _) if then == stamp => live,
                (_, Family::Messages) => self.held(keys.clone())?,
                (_, Family::Pages) if stamp == u64::from(file.items) => file.payload,
                (_, Family::Pages) => match self.shelf().items(file) {
                    Ok(items) => {
                        let live = items.iter().filter(|item| in_use.contains(item.key));
                        live.map(|item| u64::from(item.size)).sum()
                    }
                    Err(_) if stamp == 0 => 0,
                    Err(_) => {
                        self.spoilt.insert(file.id, self.shared.clock.real());
                        file.payload
                    }
                },
            };
            self.live.insert(file.id, (live, stamp));
            if live == 0 {
                self.shelf().replace(family, keys, None);
                self.reclaimable += file.file_bytes();
            } else if self.spoilt.contains_key(&file.id) {
                let too_large = file.payload.max(self.shared.reserve.file_bytes() + 1);
                files.push((file.clone(), Usage { bytes: too_large, live: too_large }));
            } else {
                files.push((file.clone(), Usage { bytes: file.payload, live }));
            }
        }
        Ok(files)
    }

    fn tail_usage(&self) -> Result<Usage, Setback> {
        let (mark, written) = (self.checkpoint_mark, self.shared.synced.lock().written);
        let bytes = written - mark.written + mark.address.offset() - SECTOR as u64;
        Ok(Usage { bytes, live: self.held(Address::new(mark.address.segment(), 0).0..u64::MAX)? })
    }

    fn held(&self, keys: Range<u64>) -> Result<u64, Setback> {
        let addresses = Address(keys.start)..Address(keys.end);
        Ok(self.shared.enter(|core, _| core.state.holdings().count(addresses))?)
    }

    /// The first live items within some keys: one step's worth.
    fn live_items(&self, family: Family, keys: Range<u64>) -> Result<Vec<Extent>, Setback> {
        let mut bytes = 0;
        let mut fits = |item: &Extent| {
            bytes += u64::from(item.size);
            bytes - u64::from(item.size) < STEP_BYTES
        };
        if family == Family::Messages {
            return Ok(self.shared.enter(|core, _| {
                let spans =
                    core.state.holdings().bytes.within(Address(keys.start)..Address(keys.end));
                let items = spans.map(|(at, _)| Extent::from(at));
                items.take_while(fits).take(core.state.pages().rows_per_step()).collect()
            })?);
        }
        let in_use = self.shared.enter(|core, _| core.state.pages().in_use())?;
        let Some(first) =
            in_use.select(in_use.range_cardinality(..keys.start)).filter(|n| *n < keys.end)
        else {
            return Ok(Vec::new());
        };
        let lost = || Flaw::corrupt("checkpoint", format!("has lost page {first}"));
        let file = self.shelf().manifest().holder(family, first).ok_or_else(lost)?;
        let items = self.shelf().items(&file)?.into_iter();
        let items = items.filter(|item| item.key >= first && in_use.contains(item.key));
        let items = items.map(|item| Extent { address: Address(item.key), size: item.size });
        Ok(Some(Vec::from_iter(items.take_while(&mut fits)))
            .filter(|items| !items.is_empty())
            .ok_or_else(lost)?)
    }
}
