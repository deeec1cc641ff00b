//! Finding messages by id or key, released or not. It reads a few pages at a time, so a search of
//! a long history holds up only the client that asked.

use std::cmp::Reverse;

use yizhan_core::{limits, operation::Place, rights::Right};

use super::{Halt, Turn};
use crate::state::{Need, hashes::Term, live::Progress};

impl Turn<'_> {
    /// Messages that have one of these terms. In each topic the unreleased come first, and then
    /// the latest. Only topics that the key has one of some rights on are searched.
    pub(super) fn search(&mut self, terms: &[Term], any_of: &[Right]) -> Result<Vec<Place>, Halt> {
        let Progress { mut stage, from, mut found, .. } = std::mem::take(&mut self.progress);
        // A message only ever moves from the first of these to the second, so it can't be missed.
        let lookups = [&self.ledger.common.waiting, &self.ledger.common.past];
        let mut rest = Some(from);
        while let (Some(lookup), Some(from)) = (lookups.get(stage), rest) {
            terms.iter().for_each(|term| rest = lookup.find_some(term.0, from, &mut found));
            if rest.is_some() {
                break;
            }
            (stage, rest) = (stage + 1, Some(0));
        }
        found.sort_unstable_by_key(|mention| (mention.topic, Reverse(mention.place)));
        found.dedup_by_key(|mention| (mention.topic, mention.place));
        let known = found.into_iter().filter_map(|mention| {
            let topic = self
                .ledger
                .topic_mentioned(&mention)
                .filter(|own| self.may_see(any_of, &own.name))?;
            Some((mention, topic.place_of(&mention)?))
        });
        let (found, places) = known.take(limits::MESSAGES_EXPLAINED).unzip();
        if stage == lookups.len() {
            return Ok(places);
        }
        self.progress = Progress { stage, from: rest.unwrap_or(0), found, ..Progress::default() };
        Err(Halt::Wait(Need::Turn))
    }
}
