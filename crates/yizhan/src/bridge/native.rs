//! Yizhan as a bridge's source or target. A lane is a queue, named by its number.

use std::{collections::BTreeMap, time::Duration};

use futures_util::TryStreamExt;
use yizhan_core::{
    Batch, Envelope, Error, ErrorKind, GroupName, Result, Sequence, Timestamp, TopicName, limits,
    operation::{
        Adoption, BookmarkMove, BridgeCall, Carry, GroupPlace, Listing, Offsets, Queue, QueueCall,
        Reply, Request, RewindTo, Source, Survey,
    },
};

use super::{
    log::{Cursor, Failed, Item, Lane, Load, Page, Places},
    origin::Kind,
};
use crate::{Client, link::Ticket};

pub(super) struct Yizhan(pub Client);

impl Yizhan {
    pub async fn ask(&self, call: impl Into<Request>) -> Result<(Reply, Batch)> {
        self.0.link.ask(call.into()).await
    }

    pub async fn identity(&self, is_dry_run: bool) -> Result<String> {
        let offer = format!("yizhan:{:016x}", crate::random_number()? as u64);
        match self.ask(BridgeCall::Identify(Some(offer.clone()).filter(|_| !is_dry_run))).await?.0 {
            Reply::Identity(own) => Ok(own.unwrap_or(offer)),
            _ => Err(Reply::unexpected()),
        }
    }

    pub async fn topics(&self) -> Result<Vec<TopicName>> {
        self.0.admin().topics().map_ok(|topic| topic.name).try_collect().await
    }

    pub async fn lanes(&self, topic: &TopicName) -> Result<Vec<Lane>> {
        let offsets = offsets(&self.survey(topic, None)).await?;
        Ok(offsets.iter().enumerate().map(|(number, own)| lane(number, own)).collect())
    }

    pub async fn read(
        &self,
        topic: &TopicName,
        cursors: &[Cursor<'_>],
        max: u32,
        is_whole: bool,
    ) -> Result<Page> {
        let numbers = Vec::from_iter(cursors.iter().map(|(lane, _)| number_of(lane)));
        let count = if is_whole { cursors.len() } else { limits::QUEUES.max };
        let (mut from, mut places) = (vec![u64::MAX; count], BTreeMap::new());
        for (place, (number, (_, offset))) in numbers.iter().zip(cursors).enumerate() {
            from.get_mut(usize::from(*number)).into_iter().for_each(|own| *own = *offset);
            places.insert(*number, place);
        }
        let (read, surveyed) = (
            self.0.link.call(BridgeCall::Read(topic.clone(), from, max).into()),
            self.survey(topic, None),
        );
        let ((Reply::Pulled(pulled), messages), offsets) =
            (read.wait().await?.clone(), offsets(&surveyed).await?)
        else {
            return Err(Reply::unexpected());
        };
        if is_whole && offsets.len() > cursors.len() {
            // Its order is the whole topic's, so the new queues can't be caught up with later.
            return Err(Error::new(ErrorKind::Unavailable, "the topic has gained queues"));
        }
        let items =
            messages.pair_with(pulled.items, |item| item.damaged).filter_map(|(item, message)| {
                let (offset, stored_at) = (item.offset, item.stored_at.as_micros());
                Some(Item {
                    lane: *places.get(&item.queue)?,
                    offset,
                    stored_at,
                    message: message.ok_or_else(damaged),
                })
            });
        let lane = |number: &u16| {
            offsets
                .get(usize::from(*number))
                .map(|own| lane((*number).into(), own))
                .ok_or_else(Reply::unexpected)
        };
        Ok(Page { items: items.collect(), lanes: numbers.iter().map(lane).collect() })
    }

    pub async fn place(&self, group: &GroupName, topic: &TopicName) -> Result<Option<GroupPlace>> {
        match self.ask(BridgeCall::Place(group.clone(), topic.clone())).await {
            Ok((Reply::Place(place), _)) => Ok(Some(place)),
            Ok(_) => Err(Reply::unexpected()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn places(
        &self,
        group: &GroupName,
        topic: &TopicName,
        keeps_retries: bool,
    ) -> Result<Option<Places>> {
        let Some(GroupPlace { mut offsets, is_read_by_offset, .. }) =
            self.place(group, topic).await?
        else {
            return Ok(None);
        };
        if keeps_retries && !is_read_by_offset {
            let living = self::offsets(&self.survey(topic, Some(group))).await?;
            offsets.iter_mut().zip(living).for_each(|(own, living)| {
                *own = living.committed.unwrap_or(living.first).min(*own)
            });
        }
        Ok(Some(
            offsets
                .into_iter()
                .enumerate()
                .map(|(number, offset)| (number.to_string(), offset))
                .collect(),
        ))
    }

    pub async fn subscribe(&self, group: &GroupName, topic: &TopicName) -> Result<()> {
        self.0.admin().subscribe(group.as_str(), topic.as_str(), None, RewindTo::Start).await
    }

    pub async fn advance(
        &self,
        group: &GroupName,
        topic: &TopicName,
        (lane, offset): Cursor<'_>,
    ) -> Result<()> {
        let queue = Queue { source: Source::Topic(topic.clone()), number: number_of(lane) };
        self.ask(BridgeCall::Advance(group.clone(), queue, offset)).await.map(drop)
    }

    pub async fn adopt(&self, group: &GroupName, failed: &Failed, message: Batch) -> Result<()> {
        let adoption = Adoption {
            group: group.clone(),
            topic: failed.topic.clone(),
            by: self.0.link.name().clone(),
            failures: failed.failures.rchunks(limits::LADDER.max).next().unwrap_or_default().into(),
            retry_after: (failed.at.0 == Kind::Retry).then_some(failed.retry_after),
        };
        self.0.link.call_with(BridgeCall::Adopt(adoption).into(), message).wait().await.map(drop)
    }

    /// It is queued at once, and not when it is first polled.
    pub fn write(
        &self,
        topic: &TopicName,
        Load { messages, runs, bookmarks }: Load,
    ) -> impl Future<Output = Result<()>> + use<> {
        let carry = Carry { topic: topic.clone(), by: self.0.link.name().clone(), runs, bookmarks };
        let ticket = self.0.link.call_with(BridgeCall::Carry(carry).into(), messages);
        async move { ticket.wait().await.map(drop) }
    }

    pub async fn bookmarks(&self, topic: &TopicName) -> Result<BTreeMap<String, String>> {
        match self.ask(BridgeCall::Bookmarks(topic.clone())).await?.0 {
            Reply::Bookmarks(bookmarks) => Ok(bookmarks),
            _ => Err(Reply::unexpected()),
        }
    }

    pub async fn move_bookmarks(
        &self,
        topic: &TopicName,
        bookmarks: Vec<BookmarkMove>,
    ) -> Result<()> {
        self.write(topic, Load { bookmarks, ..Load::default() }).await
    }

    /// One page of a group's retries and dead letters, and where the next page starts.
    pub async fn failed(
        &self,
        (group, topic): (&GroupName, &TopicName),
        after: &mut Option<Sequence>,
        now: Timestamp,
    ) -> Result<Vec<(Sequence, Failed)>> {
        let (Reply::Listed(list), messages) =
            self.ask(BridgeCall::Failed(group.clone(), topic.clone(), *after)).await?
        else {
            return Err(Reply::unexpected());
        };
        *after = list.last().map(|last| last.position.sequence);
        let convert = |(Listing { position, failures, retry_at, .. }, message): (
            Listing,
            Option<Envelope>,
        )| {
            let last = failures.last().map_or(now, |last| last.at);
            let kind = if retry_at.is_some() { Kind::Retry } else { Kind::Dead };
            (
                position.sequence,
                Failed {
                    topic: position.topic,
                    message: message.ok_or_else(damaged),
                    at: (kind, last.as_micros(), position.sequence.to_string()),
                    failures: failures.into_iter().map(|failure| failure.reason).collect(),
                    retry_after: retry_at.map_or(Duration::ZERO, |due| due.since(now)),
                },
            )
        };
        Ok(messages.pair_with(list, |listing| listing.damaged).map(convert).collect())
    }

    fn survey(&self, topic: &TopicName, group: Option<&GroupName>) -> Ticket {
        let survey = Survey {
            source: Source::Topic(topic.clone()),
            number: None,
            group: group.cloned(),
            time: None,
        };
        self.0.link.call(QueueCall::Survey(survey).into())
    }
}

async fn offsets(surveyed: &Ticket) -> Result<Vec<Offsets>> {
    match &surveyed.wait().await?.0 {
        Reply::Offsets(offsets) => Ok(offsets.clone()),
        _ => Err(Reply::unexpected()),
    }
}

fn lane(number: usize, &Offsets { first, end, .. }: &Offsets) -> Lane {
    Lane { name: number.to_string(), first, end }
}

fn number_of(lane: &str) -> u16 {
    lane.parse().unwrap_or(u16::MAX)
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::Corrupt, "a message is damaged on the source; `yizhan verify` tells more")
}
