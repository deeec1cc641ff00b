//! Looking at queues and messages, as no member.

use yizhan_core::{
    Error, ErrorKind, GroupName, MessageId, Result, TopicName,
    operation::{Mark, Offsets, Place, Position, Pull, Pulled, Queued, Reply, Source, Survey},
};

use super::{Halt, Turn, pulls::not_own_retries, queue_of, queued};
use crate::{
    address::{Address, Extent},
    state::{
        hashes::Term,
        ledger::{Footing, Topic},
        rules::list::List,
    },
};

impl Turn<'_> {
    pub(super) fn survey(&mut self, survey: &Survey) -> Result<Reply, Halt> {
        let name = match &survey.source {
            Source::Topic(name) => name,
            Source::DeadLetters(group) => {
                return Ok(Reply::Offsets(vec![self.dead_offsets(group, survey.group.as_ref())]));
            }
            Source::Retries(group) => {
                let subscriptions = self
                    .ledger
                    .subscriptions_under(group)
                    .into_iter()
                    .map(|id| &self.ledger.subscriptions[&id]);
                let due: u64 = subscriptions
                    .filter(|own| own.is_read_by_offset())
                    .map(|own| own.due.count())
                    .sum();
                let offsets = self.retry_offsets(group);
                return Ok(Reply::Offsets(vec![Offsets { end: offsets.end + due, ..offsets }]));
            }
        };
        self.number(self.topic(name)?.id)?;
        let topic = self.topic(name)?;
        let at_time = survey.time.map(|time| topic.index.first_at(time));
        let offsets =
            survey.number.map_or(0..=topic.queues - 1, |number| number..=number).map(|number| {
                let queue = queue_of(topic, number)?;
                let (first, end) = (queue.first(), queue.end());
                let time_before = |offset: u64| {
                    (offset > first)
                        .then(|| queue.at_offset(offset - 1).next())?
                        .map(|last| last.entry.released_at)
                };
                let committed = survey
                    .group
                    .as_ref()
                    .and_then(|group| self.place_of(group, topic, number))
                    .map(|from| queue.offset_of(from));
                let at_time = at_time.map_or(first, |sequence| queue.offset_of(sequence));
                Ok(Offsets {
                    first,
                    end,
                    committed,
                    at_time,
                    newest_at: time_before(end),
                    committed_at: committed.and_then(time_before),
                })
            });
        Ok(Reply::Offsets(offsets.collect::<Result<_>>()?))
    }

    fn place_of(
        &self,
        group: &GroupName,
        topic: &Topic,
        queue: u16,
    ) -> Option<yizhan_core::Sequence> {
        let Some(id) = self.ledger.subscription_id(group, &topic.name) else {
            return self.starts_at_oldest(&topic.name).then_some(topic.floor);
        };
        let (subscription, leases) = (&self.ledger.subscriptions[&id], &self.ledger.leases);
        let seat = Some(subscription.seat(queue)).filter(|seat| seat.footing != Footing::Open)?;
        Some(if subscription.is_read_by_offset() {
            seat.from
        } else {
            subscription.first_living(leases)
        })
    }

    pub(super) fn look_at(
        &mut self,
        pull: &Pull,
        extents: &mut Vec<Extent>,
    ) -> Result<Reply, Halt> {
        let name = match &pull.queue.source {
            Source::Topic(name) => name,
            Source::Retries(group) => return Err(not_own_retries(group).into()),
            Source::DeadLetters(group) => {
                let attempt = self.read_dead(group, pull);
                *extents = attempt.extents;
                return Ok(Reply::Pulled(attempt.pulled));
            }
        };
        self.number(self.topic(name)?.id)?;
        let topic = self.topic(name)?;
        let queue = queue_of(topic, pull.queue.number)?;
        let items = List::of(extents, |list| {
            let mut messages = queue.at_offset(pull.offset).take(pull.max as usize);
            messages.all(|next| {
                list.add(queued(topic, next.offset, next.sequence, &next.entry, 0), &next.entry, 0)
            });
            Ok::<_, Error>(())
        })?;
        let (first, end) = (queue.first(), queue.end());
        let next = items.last().map_or(pull.offset.clamp(first, end), |last| last.offset + 1);
        Ok(Reply::Pulled(Pulled {
            items,
            next,
            moved: pull.offset > end,
            first,
            end,
            owed_by: None,
        }))
    }

    pub(super) fn view(&mut self, mark: Mark, extents: &mut Vec<Extent>) -> Result<Reply, Halt> {
        let leased = mark
            .receipt()
            .and_then(|receipt| self.ledger.leases.first_within(receipt..receipt + 1));
        let leased = leased
            .map(|run| (self.ledger.subscriptions[&run.subscription].topic, run.sequences.first));
        let place = self
            .ledger
            .topics
            .iter()
            .filter(|topic| !topic.deleted && self.may_view(&topic.name))
            .find_map(|topic| {
                let sequence = leased
                    .filter(|(id, _)| *id == topic.id)
                    .map(|(_, at)| at)
                    .or_else(|| topic.marked(mark));
                let handle =
                    mark.handle().filter(|handle| topic.unreleased.contains(Address(handle.0)));
                let released = sequence.map(|sequence| {
                    Place::Released(Position { topic: topic.name.clone(), sequence })
                });
                Some((
                    topic.id,
                    released
                        .or(handle.map(|handle| Place::Unreleased(topic.name.clone(), handle)))?,
                ))
            });
        let unknown = || {
            Error::new(
                ErrorKind::NotFound,
                "no message has that offset id now; look for its own id",
            )
        };
        let (topic, place) = place.ok_or_else(unknown)?;
        self.number(topic)?;
        Ok(self.list_places(&self.ledger.topics[topic], vec![place], extents))
    }

    pub(super) fn find_in(
        &mut self,
        name: &TopicName,
        text: &str,
        extents: &mut Vec<Extent>,
    ) -> Result<Reply, Halt> {
        let id = self.topic(name)?.id;
        self.number(id)?;
        let places = self
            .search(&[Term::id(text.as_bytes()), Term::key(text)], |_, topic, mention| {
                topic.id == id && !topic.is_withdrawn(mention)
            })?;
        Ok(self.list_places(self.topic(name)?, places, extents))
    }

    /// Reads those of some places that are in a topic, and have not been withdrawn.
    fn list_places(&self, topic: &Topic, places: Vec<Place>, extents: &mut Vec<Extent>) -> Reply {
        let mut items = places.into_iter().filter_map(|place| match place {
            Place::Released(Position { topic: name, sequence }) if name == topic.name => {
                let entry = topic.index.entry(sequence)?;
                Some((
                    queued(
                        topic,
                        topic.queue(entry.queue)?.offset_of(sequence),
                        sequence,
                        &entry,
                        0,
                    ),
                    entry,
                ))
            }
            Place::Unreleased(name, handle) if name == topic.name => {
                let message = topic
                    .unreleased
                    .get(Address(handle.0))
                    .filter(|own| own.wait.withdrawn_at().is_none())?;
                let item = queued(topic, 0, Default::default(), &message.entry, 0);
                Some((Queued { mark: Mark::unreleased(handle), ..item }, message.entry))
            }
            _ => None,
        });
        let mut list = List::default();
        items.all(|(item, entry)| list.add(item, &entry, 0));
        *extents = list.extents;
        Reply::Pulled(Pulled { items: list.items, ..Pulled::default() })
    }

    /// After a restore a mark can be that of another half message, which is why the id is checked.
    pub(super) fn decide_marked(&mut self, mark: Mark, id: MessageId, commit: bool) -> Result<()> {
        let address = mark.handle().map(|handle| Address(handle.0));
        let half = address.and_then(|address| {
            let topic = &self.ledger.topics[self.ledger.common.undecided.get(address)?];
            self.may_decide(&topic.name).then_some(())?;
            let half = topic
                .unreleased
                .get(address)
                .filter(|half| half.terms.contains(&Term::id(id.as_str().as_bytes())))?;
            Some((topic.name.clone(), half))
        });
        let unknown = || {
            Error::new(
                ErrorKind::NotFound,
                format!("{id} is not undecided; `yizhan explain` tells what it is"),
            )
        };
        let (topic, half) = half.ok_or_else(unknown)?;
        self.decide_undecided(&topic, &half, commit);
        Ok(())
    }
}
