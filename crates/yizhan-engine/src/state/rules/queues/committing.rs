//! Offset commits.

use yizhan_core::{
    ClientName, Error, ErrorKind, GroupChange, TopicName,
    operation::{Commit, Movement, RewindTo, Source},
};

use super::{Halt, Turn, no_queue, queue_of};
use crate::state::{
    Need,
    ledger::{Footing, SeatRecord, SubscriptionId},
};

impl Turn<'_> {
    pub(super) fn commit_offset(&mut self, commit: &Commit) -> Result<(), Halt> {
        let Commit { group, queue, offset, by, movement } = commit;
        match &queue.source {
            Source::Retries(own) if own == group => self.commit_retries(group, *offset),
            Source::Retries(_) => {}
            Source::DeadLetters(of) => self.commit_dead(of, group, *offset)?,
            Source::Topic(topic) => {
                if let Some(id) = self.subscription_to_commit(commit, topic)? {
                    self.move_seat(id, (queue.number, *offset), by, *movement)?;
                }
            }
        }
        Ok(())
    }

    /// A program that picks its own offsets, or a person, can commit before anything has been read.
    fn subscription_to_commit(
        &mut self,
        commit: &Commit,
        topic: &TopicName,
    ) -> Result<Option<SubscriptionId>, Halt> {
        let Commit { group, queue, movement, .. } = commit;
        let known = self.ledger.subscription_id(group, topic);
        if *movement == Movement::Forward
            || known.is_some_and(|id| self.ledger.subscriptions[&id].is_read_by_offset())
        {
            return Ok(known.filter(|id| self.ledger.subscriptions[id].is_read_by_offset()));
        }
        let read = self.topic(topic)?;
        if queue.number >= read.queues {
            return Err(no_queue(read, queue.number).into());
        }
        let Some(id) = known else {
            self.set_group(group, &GroupChange::default())?;
            let id = self.ensure_subscription(group, topic, None, RewindTo::Start);
            self.enter_offsets(id, Footing::Open);
            return Ok(Some(id));
        };
        let is_in_use = self.ledger.subscriptions[&id].leased > 0 || self.live.has_members(id);
        match movement {
            Movement::Imposed if is_in_use => {
                let message = format!(
                    "{group} reads {topic} with consumers that ack each message; rewind it by time"
                );
                Err(Error::new(ErrorKind::InUse, message).into())
            }
            Movement::Imposed => {
                self.enter_offsets(id, Footing::Moved);
                Ok(Some(id))
            }
            _ => Ok(None),
        }
    }

    /// An offset that the queue does not have is from a ledger that is gone, and changes nothing.
    pub(super) fn move_seat(
        &mut self,
        id: SubscriptionId,
        (number, offset): (u16, u64),
        by: &ClientName,
        movement: Movement,
    ) -> Result<(), Halt> {
        self.number(self.ledger.subscriptions[&id].topic)?;
        let subscription = &self.ledger.subscriptions[&id];
        let (queue, seat) =
            (queue_of(self.ledger.topic_of(subscription), number)?, subscription.seat(number));
        let (committed, is_imposed) = (queue.offset_of(seat.from), movement == Movement::Imposed);
        let offset = if is_imposed { offset.clamp(queue.first(), queue.end()) } else { offset };
        if (seat.footing == Footing::Moved && !is_imposed) || offset > queue.end() {
            return Ok(());
        }
        let is_skip = is_imposed || seat.footing == Footing::Open;
        if offset > committed {
            let step = if is_skip {
                offset
            } else {
                offset.min(committed + self.ledger.pages().rows_per_step() as u64)
            };
            self.seat(
                id,
                SeatRecord::Committed(
                    number,
                    queue.sequence_of(step),
                    (!is_skip).then(|| by.clone()),
                ),
            );
            // It can have freed an order key, or put a pending message out of the pulls' reach.
            if self.ledger.subscriptions[&id].taken() > 0 {
                self.live.stirred.insert(id);
            }
            if step < offset {
                return Err(Halt::Wait(Need::Turn));
            }
        } else if offset < committed && movement != Movement::Forward && offset >= queue.first() {
            self.seat(id, SeatRecord::WentBack(number, queue.sequence_of(offset)));
        }
        if is_skip {
            self.seat(
                id,
                SeatRecord::Footed(
                    number,
                    if is_imposed { Footing::Moved } else { Footing::Settled },
                ),
            );
            self.live.stirred.insert(id);
        }
        Ok(())
    }
}
