//! What a bridge needs: to store each message once, and to read and make a group's place.

use std::{ops::Bound, time::Duration};

use yizhan_core::{
    Batch, Error, ErrorKind, GroupChange, GroupName, Result, Sequence, TopicName, limits,
    operation::{
        Adoption, BookmarkMove, BridgeCall, Carry, Commit, GroupPlace, Handle, Listing, Manner,
        Movement, Pulled, Queue, Reply, RewindTo, Sending, Source,
    },
};

use super::{Halt, Turn, queue_of, queued};
use crate::{
    address::{Address, Extent},
    state::{
        ledger::{Record, TopicRecord, Wait},
        rules::{
            list::{List, PAGE_ITEMS},
            selection::ENTRIES_PER_SEARCH,
            settle::Hint,
        },
    },
};

impl Turn<'_> {
    pub(in crate::state::rules) fn bridge_call(
        &mut self,
        call: &BridgeCall,
        messages: &Batch,
        extents: &mut Vec<Extent>,
    ) -> Result<Reply, Halt> {
        Ok(match call {
            BridgeCall::Identify(offer) => {
                if let Some(name) = offer.as_ref().filter(|_| self.ledger.identity.is_none()) {
                    limits::BOOKMARK.check(name.len())?;
                    self.ledger.commit(Record::Identified(name.clone()));
                }
                Reply::Identity(self.ledger.identity.clone())
            }
            BridgeCall::Bookmarks(topic) => {
                let topic = self.ledger.topics.named(topic);
                Reply::Bookmarks(topic.map(|topic| topic.bookmarks.clone()).unwrap_or_default())
            }
            BridgeCall::Carry(carry) => self.carry(carry, messages)?,
            BridgeCall::Read(topic, from, max) => self.read_in_order(topic, from, *max, extents)?,
            BridgeCall::Place(group, topic) => Reply::Place(self.group_place(group, topic)?),
            BridgeCall::Advance(group, queue, offset) => self.advance(group, queue, *offset)?,
            BridgeCall::Failed(group, topic, after) => Reply::Listed(List::of(extents, |list| {
                self.list_failed(group, topic, *after, list)
            })?),
            BridgeCall::Adopt(adoption) => self.adopt(adoption, messages)?,
            BridgeCall::Withdraw(topic, handles) => self.withdraw_timers(topic, handles)?,
        })
    }

    fn carry(
        &mut self,
        Carry { topic, by, runs, bookmarks }: &Carry,
        messages: &Batch,
    ) -> Result<Reply, Halt> {
        let kept = self.ledger.topics.named(topic).map(|topic| &topic.bookmarks);
        let new = bookmarks.iter().filter(|own| own.from.is_none()).count();
        limits::BOOKMARKS.check(bookmarks.len().max(kept.map_or(0, |kept| kept.len()) + new))?;
        for BookmarkMove { name, from, to } in bookmarks {
            limits::BOOKMARK.check(name.len() + to.len())?;
            if kept.and_then(|kept| kept.get(name)) != from.as_ref() {
                let message = format!(
                    "another bridge has moved the bookmark {name:?} of {topic}; run only one"
                );
                return Err(Error::new(ErrorKind::InUse, message).into());
            }
        }
        let counts = runs.iter().map(|(count, _)| (*count, topic.clone()));
        let then = counts.take(runs.len().saturating_sub(1)).collect();
        let sending = Sending { then, ..Sending::new(topic.clone(), by.clone(), Manner::Atomic) };
        let reply = self.send_to_queues(
            &sending,
            messages,
            &Vec::from_iter(runs.iter().map(|(_, queue)| *queue)),
        )?;
        self.ensure_topic(topic, None);
        for BookmarkMove { name, to, .. } in bookmarks {
            self.ledger.commit(Record::Topic(
                topic.clone(),
                TopicRecord::Bookmarked(name.clone(), to.clone()),
            ));
        }
        Ok(reply)
    }

    fn read_in_order(
        &mut self,
        name: &TopicName,
        from: &[u64],
        max: u32,
        extents: &mut Vec<Extent>,
    ) -> Result<Reply, Halt> {
        self.number(self.topic(name)?.id)?;
        let topic = self.topic(name)?;
        let queues =
            (0..topic.queues).map(|number| queue_of(topic, number)).collect::<Result<Vec<_>>>()?;
        let from = |number: usize| from.get(number).copied().unwrap_or_default();
        let firsts = queues.iter().enumerate().map(|(number, queue)| {
            queue.sequence_of(from(number).clamp(queue.first(), queue.end()))
        });
        let start = firsts.min().unwrap_or(topic.index.end);
        let mut offsets = Vec::from_iter(queues.iter().map(|queue| queue.offset_of(start)));
        let mut list = List::default();
        for (sequence, entry) in topic.index.walk(start..topic.index.end).take(ENTRIES_PER_SEARCH) {
            let (number, is_full) = (usize::from(entry.queue), list.items.len() >= max as usize);
            let offset = offsets[number];
            offsets[number] += 1;
            if offset >= from(number)
                && (is_full || !list.add(queued(topic, offset, sequence, &entry, 0), &entry, 0))
            {
                break;
            }
        }
        *extents = list.extents;
        Ok(Reply::Pulled(Pulled { items: list.items, ..Pulled::default() }))
    }

    fn group_place(&mut self, group: &GroupName, name: &TopicName) -> Result<GroupPlace, Halt> {
        self.number(self.subscription(group, name)?.topic)?;
        let (subscription, topic) = (self.subscription(group, name)?, self.topic(name)?);
        let in_place = subscription.first_in_place(&self.ledger.leases);
        let places = (0..topic.queues)
            .map(|number| in_place.into_iter().fold(subscription.seat(number).from, Sequence::min));
        let offsets = places
            .clone()
            .zip(0..)
            .map(|(place, number)| Ok(queue_of(topic, number)?.offset_of(place)));
        let (offsets, lowest) = (offsets.collect::<Result<_>>()?, places.min().unwrap_or_default());
        Ok(GroupPlace {
            offsets,
            lowest,
            lowest_living: lowest.min(subscription.first_living(&self.ledger.leases)),
            is_read_by_offset: subscription.is_read_by_offset(),
            is_live: self.live.has_members(subscription.id),
            is_stranded: in_place.is_some_and(|first| first < topic.floor),
            floor: topic.floor,
            at: self.now.wall,
        })
    }

    fn advance(&mut self, group: &GroupName, queue: &Queue, offset: u64) -> Result<Reply, Halt> {
        let Source::Topic(name) = &queue.source else { return Ok(Reply::Done) };
        self.number(self.topic(name)?.id)?;
        let subscription = self.subscription(group, name)?;
        // One that is read with leases has taken all below its cursor, and would be moved back.
        let place = queue_of(self.topic(name)?, queue.number)?
            .offset_of(subscription.seat(queue.number).taken_below);
        if offset > place
            && !self.live.has_members(subscription.id)
            && subscription.first_in_place(&self.ledger.leases).is_none()
        {
            let (group, queue, by) = (group.clone(), queue.clone(), "a bridge".parse()?);
            self.commit_offset(&Commit { group, queue, offset, by, movement: Movement::Imposed })?;
        }
        Ok(Reply::Done)
    }

    fn list_failed(
        &self,
        group: &GroupName,
        name: &TopicName,
        after: Option<Sequence>,
        list: &mut List<Listing>,
    ) -> Result<()> {
        let (subscription, topic) = (self.subscription(group, name)?, self.topic(name)?);
        let rest = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        for (sequence, history) in subscription.histories.range(rest) {
            let is_listed =
                history.failed > 0 && subscription.keys.heads.key_of(sequence).is_none();
            let Some(entry) = topic.index.entry(sequence).filter(|_| is_listed) else { continue };
            if !list.add_released(name, sequence, &entry, subscription.failures.of(sequence)) {
                break;
            }
            let due = subscription.waiting.get(sequence).map_or(self.now.wall, |(due, _)| due);
            let retry_at = Some(due).filter(|_| !subscription.dead.contains(sequence));
            list.items.last_mut().into_iter().for_each(|listing| listing.retry_at = retry_at);
        }
        Ok(())
    }

    fn adopt(
        &mut self,
        Adoption { group, topic, by, failures, retry_after }: &Adoption,
        message: &Batch,
    ) -> Result<Reply, Halt> {
        limits::LADDER.check(failures.len())?;
        limits::check_delay("a retry's wait", retry_after.unwrap_or_default())?;
        let ([only], [earlier @ .., last]) = (&Vec::from_iter(message.iter())[..], &failures[..])
        else {
            return Err(
                Error::invalid("an adoption has one message, and at least one failure").into()
            );
        };
        if only.due().is_some() {
            return Err(Error::invalid("an adopted message can't be delayed").into());
        } else if self
            .ledger
            .topics
            .named(topic)
            .is_some_and(|topic| self.has_overdue_timers(topic))
        {
            // It would be put behind them, and have no sequence yet.
            return Err(Halt::Wait(crate::state::Need::Turn));
        }
        if let duplicate @ Reply::NotStored(_) =
            self.send(&Sending::new(topic.clone(), by.clone(), Manner::Atomic), message)?
        {
            return Ok(duplicate);
        }
        self.set_group(group, &GroupChange::default())?;
        let id = self.ensure_subscription(group, topic, None, RewindTo::Start);
        let sequence = Sequence(self.topic(topic)?.index.end.0 - 1);
        self.ledger.commit(Record::Topic(topic.clone(), TopicRecord::Addressed(sequence, id)));
        let hints = earlier.iter().map(|reason| (reason, Hint::After(Duration::ZERO)));
        for failure in hints.chain([(last, retry_after.map_or(Hint::Dead, Hint::After))]) {
            self.fail_unleased((id, sequence), by, failure, Some(u32::MAX));
        }
        Ok(Reply::Done)
    }

    fn withdraw_timers(&mut self, name: &TopicName, handles: &[Handle]) -> Result<Reply> {
        let topic = self.topic(name)?;
        let waits = |address: &Address| {
            topic.unreleased.get(*address).is_some_and(|own| matches!(own.wait, Wait::Timer(_)))
        };
        let addresses =
            handles.iter().take(PAGE_ITEMS).map(|handle| Address(handle.0)).filter(waits);
        let addresses = Vec::from_iter(std::collections::BTreeSet::from_iter(addresses));
        let count = addresses.len() as u64;
        if count > 0 {
            self.ledger.commit(Record::Topic(
                name.clone(),
                TopicRecord::Cancelled(self.now.wall, addresses),
            ));
        }
        Ok(Reply::Changed(count))
    }
}
