//! How far a bridge has come in each lane of a topic, and where that is kept.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use yizhan_core::{
    Error, ErrorKind, Result, TopicChange, TopicName, limits, operation::BookmarkMove,
};

use super::{
    Bridge,
    bookmark::{self, Bookmark},
    log::{Lane, Log, Places},
};

/// A lane, and how far the bridge has come in it.
#[derive(Clone)]
pub(super) struct Track {
    pub lane: Lane,
    pub mark: Bookmark,
    /// The bookmark's name, and whether a broker has it.
    name: String,
    is_kept: bool,
}

impl Track {
    pub fn moved(&mut self, to: Bookmark) -> BookmarkMove {
        let from = std::mem::replace(&mut self.is_kept, true).then(|| self.mark.to_string());
        self.mark = to;
        BookmarkMove { name: self.name.clone(), from, to: self.mark.to_string() }
    }
}

/// The next offset of each.
pub(super) fn reached(tracks: &[Track]) -> Vec<u64> {
    tracks.iter().map(|track| track.mark.done.end.max(track.lane.first)).collect()
}

impl Bridge {
    /// Where the bridge is in each of a topic's lanes, or would begin. That is at the oldest message
    /// that one of its groups has yet to finish, or with no group, at the oldest of all.
    pub(super) async fn tracks(&self, source: &Log, topic: &TopicName) -> Result<Vec<Track>> {
        let keeps_retries = self.target.yizhan().is_none();
        let places = try_join_all(
            self.options.groups.iter().map(|group| source.places(group, topic, keeps_retries)),
        )
        .await?;
        let (lanes, own) =
            (source.lanes(topic).await?, source.places(&self.name, topic, false).await?);
        limits::QUEUES.check(lanes.len())?;
        let (keeper, prefix) = match self.target.yizhan() {
            Some(target) => (Some(target), bookmark::prefix(true, &self.source.identity)),
            None => (self.source.yizhan(), bookmark::prefix(false, &self.target.identity)),
        };
        let kept = match keeper {
            Some(keeper) => keeper.bookmarks(topic).await?,
            None => BTreeMap::new(),
        };
        let track = |(lane, queue): (Lane, u16)| {
            let (name, of) = (bookmark::name(&prefix, &lane.name, &self.name), |own: &Places| {
                own.get(&lane.name).copied()
            });
            let start = places
                .iter()
                .flatten()
                .map(|own| of(own).unwrap_or_default())
                .min()
                .unwrap_or_default()
                // A broker gives the two ends in separate answers, so they can cross.
                .min(lane.end)
                .max(lane.first);
            let kept = kept.get(&name).and_then(|text| Bookmark::parse(text));
            let mut mark =
                kept.clone().unwrap_or(Bookmark { done: start..start, queue, last: "-".into() });
            // Any other target's confirmations are kept by the bridge's own group.
            if let Some(offset) =
                own.as_ref().and_then(of).filter(|_| self.target.yizhan().is_none())
            {
                mark.done = match keeper {
                    Some(_) => mark.done.start..offset.max(mark.done.start),
                    None if offset > lane.first => 0..offset,
                    None => mark.done,
                };
            }
            Track { lane, mark, name, is_kept: kept.is_some() }
        };
        Ok(lanes.into_iter().zip(0..).map(track).collect())
    }

    /// Checks that the source is the one that the bookmarks are of, and makes those that are new.
    pub(super) async fn begin(&self, source: &Log, topic: &TopicName) -> Result<Vec<Track>> {
        let mut tracks = self.tracks(source, topic).await?;
        for Track { lane, mark, .. } in &tracks {
            if !is_as_marked(source, topic, lane, mark).await? {
                return Err(Error::new(
                    ErrorKind::Corrupt,
                    format!(
                        "queue {} is not as it was at offset {}: it has lost messages, or this is another source of the \
                         same name; give the bridge another --name to carry it afresh",
                        lane.name, mark.done.end
                    ),
                ));
            }
        }
        match (&self.target.log, self.target.yizhan()) {
            (_, Some(target)) => {
                let (admin, queues) = (target.0.admin(), tracks.len() as u16);
                if !admin.topic(topic.as_str()).await.is_ok_and(|own| own.queues >= queues) {
                    admin
                        .set_topic(
                            topic.as_str(),
                            TopicChange { queues: Some(queues), ..TopicChange::default() },
                        )
                        .await?;
                }
            }
            (Some(target), _) => self.check_cluster(target, topic, &tracks).await?,
            (None, _) => {}
        }
        if let Some(keeper) = self.target.yizhan().or(self.source.yizhan()) {
            let new = tracks
                .iter_mut()
                .filter(|track| !track.is_kept)
                .map(|track| track.moved(track.mark.clone()));
            keeper.move_bookmarks(topic, new.collect()).await?;
        }
        self.note_absent_lanes(topic, &tracks).await?;
        source.subscribe(&self.name, topic).await?;
        self.settle(source, topic, &tracks, &reached(&tracks)).await?;
        Ok(tracks)
    }

    /// Most clusters are called `DefaultCluster`. What came from one, or went to one, is not carried to
    /// it, so another of that name would get nothing.
    async fn check_cluster(&self, target: &Log, topic: &TopicName, tracks: &[Track]) -> Result<()> {
        let lanes = target.lanes(topic).await?;
        let Some(source) = self.source.yizhan() else { return Ok(()) };
        let mut is_same = lanes.iter().any(|lane| lane.end > 0)
            || tracks.iter().all(|track| track.mark.done.is_empty());
        let kept = source.bookmarks(topic).await?;
        for (name, _, mark) in bookmark::brought_from(&kept, &self.target.identity) {
            is_same &= match lanes.iter().find(|lane| lane.name == name) {
                Some(lane) => is_as_marked(target, topic, lane, &mark).await?,
                None => mark.done.is_empty(),
            };
        }
        if is_same {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Corrupt,
            format!(
                "the target lacks messages that {} is known to have; if one of its brokers is down, start it, and if \
                 this is another cluster of that name, add ?name=NAME to its URL",
                self.target.identity
            ),
        ))
    }

    /// A name server leaves out the queues of a broker that is down. The others go on meanwhile.
    async fn note_absent_lanes(&self, topic: &TopicName, tracks: &[Track]) -> Result<()> {
        let Some(target) = self.target.yizhan() else { return Ok(()) };
        let kept = target.bookmarks(topic).await?;
        let absent =
            bookmark::brought_from(&kept, &self.source.identity).find(|(lane, bridge, _)| {
                *bridge == self.name.as_str() && tracks.iter().all(|track| track.lane.name != *lane)
            });
        let outcome = absent.map_or(Ok(()), |(lane, ..)| {
            let message = format!(
                "the source no longer lists {lane}; start its broker, or if it is gone for good, give the bridge another --name"
            );
            Err(Error::new(ErrorKind::Unavailable, message))
        });
        self.tally.note(&format!("the queues of {topic}"), &outcome);
        Ok(())
    }

    /// Moves the bridge's own group on the source, which till then keeps the messages there.
    pub(super) async fn settle(
        &self,
        source: &Log,
        topic: &TopicName,
        tracks: &[Track],
        reached: &[u64],
    ) -> Result<()> {
        let moves = tracks
            .iter()
            .zip(reached)
            .map(|(track, offset)| source.advance(&self.name, topic, (&track.lane.name, *offset)));
        try_join_all(moves).await.map(drop)
    }
}

/// Whether a lane reaches as far as a bookmark of it, and has the same message there if it has any.
async fn is_as_marked(log: &Log, topic: &TopicName, lane: &Lane, mark: &Bookmark) -> Result<bool> {
    if mark.done.end > lane.end || mark.last == "-" || mark.done.end <= lane.first {
        return Ok(mark.done.end <= lane.end);
    }
    let page = log.read(topic, &[(&lane.name, mark.done.end - 1)], 1, false).await?;
    let last = page.items.first().and_then(|item| item.message.as_ref().ok());
    Ok(last.is_none_or(|message| message.id().as_str() == mark.last))
}
