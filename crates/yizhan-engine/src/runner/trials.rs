//! Holds the trial of a SQL filter, on a reader thread, and hands its verdicts in.

use std::{sync::Arc, time::Duration};

use super::shared::Shared;
use crate::{disk::SectorBuffer, state::Trial, store::Damage};

const FAILED_TRIAL_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn hold(shared: &Arc<Shared>, trial: Trial) {
    let engine = shared.clone();
    shared.readers.run(move |buffer| {
        let matches = verdicts(&engine, &trial, buffer);
        let _ = engine.enter(|core, _| core.state.trial_ended(trial, matches));
    });
}

/// A damaged message counts as a match, so that it becomes a dead letter and is not passed in
/// silence. One that can't be read may be readable later, and must not then reach a group that does
/// not want it. So the verdicts stop short of it, and its trial is asked for again.
fn verdicts(shared: &Shared, trial: &Trial, buffer: &mut SectorBuffer) -> Vec<bool> {
    shared.read_ahead(&trial.extents);
    let verdicts = match shared.reader.fetch(&trial.extents, buffer) {
        Ok(fetched) => {
            let mut messages = fetched.messages.iter();
            let verdict = |at| match fetched.damaged.get(&at) {
                None => messages.next().map(|message| trial.filter.matches(&message)),
                Some(Damage::Checksum | Damage::Gone) => Some(true),
                Some(Damage::Unreadable(_)) => None,
            };
            (0..trial.extents.len()).map_while(verdict).collect()
        }
        Err(cause) => {
            tracing::error!("can't read stored messages to filter them: {cause}");
            Vec::new()
        }
    };
    if verdicts.is_empty() {
        shared.clock.pause(FAILED_TRIAL_PAUSE);
    }
    verdicts
}
