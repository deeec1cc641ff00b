//! Reading by offset. A subscription is read this way or by leases, never both at once.
//!
//! | A message that | comes |
//! |---|---|
//! | has not been taken | in its queue, if the filter matches |
//! | is pending and has not failed, or is in its key's line | in its queue, in order |
//! | has failed, or lies below every committed offset | in the group's retry queue, once it is due |

mod bridging;
mod committing;
mod locks;
mod modes;
mod pulls;
mod reading;
mod sending_back;
mod side;
mod surveys;

use yizhan_core::{
    Batch, Error, ErrorKind, Result, Sequence,
    operation::{Mark, QueueCall, Queued, Reply},
};

use super::{Halt, Turn};
use crate::{
    address::Extent,
    state::{
        Entry, Need,
        ledger::{QueueView, Record, Topic, TopicId, TopicRecord},
    },
};

/// The steps of numbering in one turn. A frame brings fewer messages than that, so it catches up.
const NUMBERING_STEPS: usize = 16;

impl Turn<'_> {
    /// Decides any call but a pull, which may be answered later.
    pub(super) fn queue_call(
        &mut self,
        call: &QueueCall,
        messages: &Batch,
        extents: &mut Vec<Extent>,
    ) -> Result<Reply, Halt> {
        match call {
            QueueCall::Pull(pull) => return self.look_at(pull, extents),
            QueueCall::Commit(commit) => self.commit_offset(commit)?,
            QueueCall::SendBack(back) => self.send_back(back, messages)?,
            QueueCall::Lock(group, member, queues) => return Ok(self.lock(group, *member, queues)?),
            QueueCall::Unlock(group, member, queues) => self.unlock(group, *member, queues),
            QueueCall::Survey(survey) => return self.survey(survey),
            QueueCall::View(mark) => return self.view(*mark, extents),
            QueueCall::Find(topic, text) => return self.find_in(topic, text, extents),
            QueueCall::Decide(mark, id, commit) => self.decide_marked(*mark, *id, *commit)?,
        }
        Ok(Reply::Done)
    }

    /// Gives a topic's messages offsets, if they have none yet.
    pub(super) fn number(&mut self, id: TopicId) -> Result<(), Halt> {
        if self.ledger.topics[id].queue(0).is_none() {
            self.keep_pace()?;
        }
        if (0..NUMBERING_STEPS).any(|_| self.number_some(id)) {
            Ok(())
        } else {
            Err(Halt::Wait(Need::Turn))
        }
    }

    /// Does one step of that, and says whether it is all done.
    pub(super) fn number_some(&mut self, id: TopicId) -> bool {
        let topic = &self.ledger.topics[id];
        let Some(from) = topic.numbering.as_ref().map_or(Some(topic.index.start), |own| own.behind)
        else {
            return true;
        };
        let (to, stride) =
            (topic.index.step(from..topic.index.end).end, 4 * self.ledger.pages().page_rows as u64);
        let numbered = TopicRecord::Numbered { to, first: self.ledger.first_offset, stride };
        self.ledger.commit(Record::Topic(topic.name.clone(), numbered));
        false
    }
}

fn queue_of(topic: &Topic, number: u16) -> Result<QueueView<'_>> {
    topic.queue(number).filter(|_| number < topic.queues).ok_or_else(|| no_queue(topic, number))
}

fn no_queue(topic: &Topic, number: u16) -> Error {
    let message = format!("{} has no queue {number}; it has {}", topic.name, topic.queues);
    Error::new(ErrorKind::NotFound, message)
}

fn queued(topic: &Topic, offset: u64, sequence: Sequence, entry: &Entry, failed: u32) -> Queued {
    let (mark, Entry { queue, stored_at, .. }) = (Mark::released(topic.id.0, sequence), *entry);
    Queued { topic: topic.name.clone(), queue, offset, mark, stored_at, failed, damaged: false }
}
