//! Making loads for the target out of what was read from the source.

use std::collections::{BTreeMap, VecDeque};

use yizhan_core::{BatchBuilder, Error, Result, TopicName, limits};

use super::{
    Bridge,
    bookmark::Bookmark,
    log::{Item, Load},
    origin::{self, Kind, Origin},
    timers,
    tracks::{Track, reached},
};

pub(super) const LOAD_BYTES: usize = 4 << 20;

pub(super) struct Loader<'a> {
    bridge: &'a Bridge,
    topic: &'a TopicName,
    /// As they will be once each load so far is confirmed.
    pub tracks: Vec<Track>,
    pub items: VecDeque<Item>,
    /// Why the next item can't be carried.
    pub refusal: Option<Error>,
    note: String,
}

/// What a load completes.
pub(super) struct Leg {
    pub count: u64,
    /// The next offset of each track.
    pub reached: Vec<u64>,
    /// Where its first message is.
    pub first: String,
}

impl<'a> Loader<'a> {
    pub fn new(bridge: &'a Bridge, topic: &'a TopicName, tracks: Vec<Track>) -> Self {
        Self { bridge, topic, tracks, items: VecDeque::new(), refusal: None, note: String::new() }
    }

    /// Makes a load of at most `most` messages. It ends before one that can't be carried.
    pub fn next(&mut self, most: u64) -> Option<(Load, Leg)> {
        let (mut messages, mut runs) = (BatchBuilder::default(), Vec::<(u32, u16)>::new());
        let (mut lasts, mut count, mut first) = (BTreeMap::new(), 0, String::new());
        while count < most
            && messages.size() < LOAD_BYTES
            && runs.len() < limits::TOPIC_CHANGES.max
            && self.refusal.is_none()
        {
            let Some(item) = self.items.pop_front() else { break };
            let queue = self.tracks[item.lane].mark.queue;
            match self.add(&item, &mut messages) {
                Ok(false) => {}
                Ok(true) => {
                    match runs.last_mut() {
                        Some((run, own)) if *own == queue => *run += 1,
                        _ => runs.push((1, queue)),
                    }
                    first = if count == 0 { self.place_of(&item) } else { first };
                    count += 1;
                }
                Err(error) => {
                    self.refusal = Some(unfit(&self.place_of(&item), &error));
                    break;
                }
            }
            lasts.insert(item.lane, item);
        }
        let moves = lasts.into_iter().map(|(lane, Item { offset, message, .. })| {
            let Bookmark { done, queue, .. } = self.tracks[lane].mark.clone();
            let last = message.map_or("-".into(), |own| own.id().to_string());
            self.tracks[lane].moved(Bookmark { done: done.start..offset + 1, queue, last })
        });
        let load = Load { messages: messages.finish(), runs, bookmarks: moves.collect() };
        (!load.bookmarks.is_empty())
            .then(|| (load, Leg { count, reached: reached(&self.tracks), first }))
    }

    /// Says whether it is one to carry.
    fn add(&mut self, item: &Item, messages: &mut BatchBuilder) -> Result<bool> {
        let Bridge { source, target, options, .. } = self.bridge;
        if !options.skips.is_empty() && options.skips.contains(&self.place_of(item)) {
            return Ok(false);
        }
        let message = item.message.as_ref().map_err(Error::clone)?;
        let earlier = Origin::of(message);
        // A retry's copy is for one group on this broker, and is carried as that group's.
        if earlier
            .as_ref()
            .is_some_and(|own| own.kind != Kind::Queued || own.has_been_on(&target.identity))
        {
            return Ok(false);
        }
        let at = (Kind::Queued, item.offset, self.tracks[item.lane].lane.name.as_str());
        origin::write(&mut self.note, at, &source.identity, earlier);
        let key =
            target.yizhan().and(message.due()).map(|_| timers::dedup_key(message, item.stored_at));
        origin::push_copy(messages, message, &self.note, key.as_deref()).map(|()| true)
    }

    fn place_of(&self, item: &Item) -> String {
        format!("{}/{}/{}", self.topic, self.tracks[item.lane].lane.name, item.offset)
    }
}

pub(super) fn unfit(place: &str, error: &Error) -> Error {
    let message = format!(
        "it stays on the source from {place} on: {}. To go on without that message, add --skip {place}",
        error.message()
    );
    Error::new(error.kind(), message)
}
