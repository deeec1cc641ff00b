//! Finding messages by id or key, released or not. It reads a few pages at a time, so a search of
//! a long history holds up only the client that asked.

use std::cmp::Reverse;

use yizhan_core::{limits, operation::Place};

use super::{Halt, Turn};
use crate::{
    paged::Mention,
    state::{Need, hashes::Term, ledger::Topic, live::Progress},
};

impl Turn<'_> {
    /// Messages that have one of these terms and are wanted. In each topic the unreleased come
    /// first, and then the latest. If there are too many, the topics share the answer evenly.
    pub(super) fn search(
        &mut self,
        terms: &[Term],
        is_wanted: impl Fn(&Self, &Topic, &Mention) -> bool,
    ) -> Result<Vec<Place>, Halt> {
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
        let place_of = |mention: &Mention| {
            let topic = self.ledger.topic_mentioned(mention);
            Some((*mention, topic.filter(|own| is_wanted(self, own, mention))?.place_of(mention)?))
        };
        let by_topic = found.chunk_by(|mention, next| mention.topic == next.topic);
        let mut ranked = Vec::from_iter(by_topic.flat_map(|own| {
            own.iter().filter_map(place_of).take(limits::MESSAGES_EXPLAINED).enumerate()
        }));
        // Among equals, a later topic goes first.
        ranked.sort_unstable_by_key(|(rank, (mention, _))| (*rank, Reverse(mention.topic)));
        ranked.truncate(limits::MESSAGES_EXPLAINED);
        ranked.sort_unstable_by_key(|(rank, (mention, _))| (mention.topic, *rank));
        let (found, places) = ranked.into_iter().map(|(_, known)| known).unzip();
        if stage == lookups.len() {
            return Ok(places);
        }
        self.progress = Progress { stage, from: rest.unwrap_or(0), found, ..Progress::default() };
        Err(Halt::Wait(Need::Turn))
    }
}
