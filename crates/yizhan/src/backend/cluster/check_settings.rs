//! Refuses the settings that no cluster can honour.

use yizhan_core::{GroupChange, Result, TopicChange};

use crate::{Capability, capability::CLUSTER_LONGEST_WAIT};

pub(crate) fn topic(change: &TopicChange) -> Result<()> {
    let has_age = change.max_age.is_some_and(|age| !age.is_zero());
    refuse([
        (has_age || change.max_bytes > Some(0) || change.quota > Some(0), Capability::Retention),
        (change.dedup_window.is_some_and(|window| !window.is_zero()), Capability::Deduplication),
    ])
}

pub(crate) fn group(settings: &GroupChange, is_broadcast: bool) -> Result<()> {
    let mut waits = settings.ladder.iter().flat_map(|ladder| ladder.waits());
    refuse([
        (is_broadcast, Capability::Broadcast),
        (settings.rate > Some(0), Capability::RateLimit),
        (settings.idle_expiry.is_some_and(|expiry| !expiry.is_zero()), Capability::Retention),
        (waits.any(|wait| *wait > CLUSTER_LONGEST_WAIT), Capability::LongWaits),
    ])
}

/// Takes each capability with whether it is needed.
pub(super) fn refuse<const N: usize>(needs: [(bool, Capability); N]) -> Result<()> {
    needs
        .into_iter()
        .find(|(is_needed, _)| *is_needed)
        .map_or(Ok(()), |(_, lack)| Err(lack.refusal()))
}
