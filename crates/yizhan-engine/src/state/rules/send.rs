//! Storing messages: which are duplicates, which must wait, and which are released at once.

use std::collections::BTreeMap;

use yizhan_core::{
    Batch, Envelope, Error, ErrorKind, MessageId, Result, Sequence, TopicName, limits,
    operation::{Handle, Manner, Mark, Placed, Reply, Sending},
};

use super::{Halt, Turn};
use crate::{
    address::Address,
    state::{
        Entry,
        ledger::{DedupHash, Fate, Record, Sent, Share, Topic, TopicId, TopicRecord},
    },
};

/// The most that a topic adds to the records of a send, beyond its name.
const SHARE_BYTES: usize = 64;

/// What is to become of one message.
enum Admission {
    Stored(Fate),
    DuplicateOf(MessageId),
}

/// What the earlier messages of a send leave for the later ones.
#[derive(Default)]
struct Tally<'a> {
    keys: BTreeMap<(&'a TopicName, DedupHash), MessageId>,
    /// The bytes left of each quota. Once one message is past it so are the rest, so that none
    /// overtakes that one.
    quotas: BTreeMap<TopicId, Result<u64>>,
}

impl Turn<'_> {
    pub(super) fn send(&mut self, sending: &Sending, messages: &Batch) -> Result<Reply, Halt> {
        self.send_to_queues(sending, messages, sending.placing.and_then(|own| own.queue).as_slice())
    }

    /// `queues` has the queue for each change of topic, for as many as are chosen.
    pub(super) fn send_to_queues(
        &mut self,
        sending: &Sending,
        messages: &Batch,
        queues: &[u16],
    ) -> Result<Reply, Halt> {
        let Sending { sender, manner, .. } = sending;
        if let Manner::Prepare(check_back) = manner {
            check_back.check()?;
        }
        limits::TOPIC_CHANGES.check(sending.then.len())?;
        let ids = Vec::from_iter(sending.topics().map(|(name, _)| self.ledger.topics.id_of(name)));
        if sending.placing.is_some() {
            check_placing(sending, messages)?;
            self.authorise_send(&sending.topic, ids[0].is_some())?;
            ids[0].map_or(Ok(()), |id| self.number(id))?;
        }
        let mut tally = Tally::default();
        let mut topics = self.topics_of(&ids);
        if topics.iter().flatten().any(|topic| topic.retention.quota.is_some()) {
            // Consumed messages make way for a send, so it must not be one that will be refused.
            topics.iter_mut().for_each(|own| _ = own.take_if(|topic| !self.may_send(&topic.name)));
            for (id, wanted) in bytes_for_quotas(sending, messages, &topics) {
                tally.quotas.insert(id, Ok(self.quota_left(id, wanted)?));
            }
            topics = self.topics_of(&ids);
        }
        let (mut rest, mut strays) = (messages.iter().zip(0..), 0);
        let (mut shares, mut fates, mut not_stored) =
            (Vec::<(_, u32, _)>::with_capacity(ids.len()), Vec::new(), Vec::new());
        for ((name, most), topic) in sending.topics().zip(topics) {
            let (mut count, allowed) = (0, self.authorise_send(name, topic.is_some()));
            for (message, place) in rest.by_ref().take(most) {
                let admission = allowed
                    .clone()
                    .and_then(|()| self.admit((name, topic), manner, &message, &mut tally));
                let fate = match admission {
                    Ok(Admission::Stored(fate)) => fate,
                    Ok(Admission::DuplicateOf(first)) => {
                        not_stored.push((place, Ok(first)));
                        Fate::Ignored
                    }
                    Err(refusal) if manner.is_atomic() => {
                        return Err(refusal.of_batch(place as usize).into());
                    }
                    Err(refusal) => {
                        not_stored.push((place, Err(refusal)));
                        Fate::Ignored
                    }
                };
                match fates.last_mut() {
                    Some((count, last)) if *last == fate => *count += 1,
                    _ => fates.push((1, fate)),
                }
                count += 1;
            }
            // A topic that is refused must not be made, so a neighbour's share takes its messages in.
            match shares.last_mut() {
                _ if count == 0 => {}
                Some((_, last, _)) if allowed.is_err() => *last += count,
                None if allowed.is_err() => strays += count,
                _ => shares.push((name, count + std::mem::take(&mut strays), topic)),
            }
        }
        let share = |(name, count, topic): (_, _, Option<&Topic>)| {
            (name, count, topic.map(|own| own.share(name, count)))
        };
        let shares = Vec::from_iter(shares.into_iter().map(share));
        if fates.iter().any(|(_, fate)| *fate != Fate::Ignored) {
            // A share can also need the record that makes its topic.
            let head = shares.iter().map(|(name, ..)| 2 * name.as_str().len() + SHARE_BYTES);
            let head =
                head.sum::<usize>() + fates.iter().map(|(_, fate)| most_bytes(fate)).sum::<usize>();
            self.make_room(head + messages.bytes().len())?;
            let mut shares = Vec::from_iter(shares.into_iter().map(|share| self.complete(share)));
            for (share, queue) in shares.iter_mut().zip(queues) {
                share.queue = queue % self.ledger.topics[share.topic].queues;
            }
            let placed = sending.placing.map(|_| (shares[0].topic, shares[0].end));
            let sent = Sent { at: self.now.wall, sender: sender.clone(), shares, fates };
            let first = self.ledger.commit_with(Record::Sent(sent), messages.bytes());
            self.plan_checks(first);
            if let Some((topic, sequence)) = placed.filter(|_| not_stored.is_empty()) {
                return Ok(Reply::Placed(self.placed(topic, (first, sequence), messages)));
            }
        }
        Ok(if not_stored.is_empty() { Reply::Done } else { Reply::NotStored(not_stored) })
    }

    /// Where the messages went that have just been stored from an address and a sequence on.
    fn placed(
        &mut self,
        id: TopicId,
        (mut address, first): (Address, Sequence),
        messages: &Batch,
    ) -> Placed {
        while !self.number_some(id) {}
        let topic = &self.ledger.topics[id];
        let released = || topic.index.walk(first..topic.index.end);
        let is_released = |(_, entry): &(Sequence, Entry), address| entry.address == address;
        let (queue, offset) = match released().next().filter(|next| is_released(next, address)) {
            Some((_, Entry { queue, .. })) => {
                let own = released().filter(|(_, entry)| entry.queue == queue).count() as u64;
                (queue, topic.queue(queue).map_or(0, |queue| queue.end() - own))
            }
            None => (topic.unreleased.get(address).map_or(0, |message| message.entry.queue), 0),
        };
        let mut rest = released().peekable();
        let marks = messages.iter().map(|message| {
            let own = address;
            address = own + message.size();
            match rest.next_if(|next| is_released(next, own)) {
                Some((sequence, _)) => Mark::released(id.0, sequence),
                None => Mark::unreleased(Handle(own.0)),
            }
        });
        Placed { marks: marks.collect(), queue, offset }
    }

    /// Makes a topic on first use.
    pub(super) fn ensure_topic(&mut self, name: &TopicName, queues: Option<u16>) -> TopicId {
        self.ledger.topics.id_of(name).unwrap_or_else(|| {
            let (id, queues) = (self.ledger.next_topic, queues.unwrap_or(limits::DEFAULT_QUEUES));
            self.ledger.commit(Record::Topic(
                name.clone(),
                TopicRecord::Created { id, queues, at: Some(self.now.wall) },
            ));
            id
        })
    }

    /// Among thousands of topics each is far from the processor's cache. In loops of their own
    /// the misses overlap.
    fn topics_of(&self, ids: &[Option<TopicId>]) -> Vec<Option<&Topic>> {
        let topics = Vec::from_iter(ids.iter().map(|id| id.map(|id| &self.ledger.topics[id])));
        topics.iter().flatten().for_each(|topic| topic.warm());
        topics
    }

    /// Makes the topic of a share if it is missing, and has its consumers served.
    fn complete(&mut self, (name, count, share): (&TopicName, u32, Option<Share>)) -> Share {
        let share = share.unwrap_or_else(|| {
            let id = self.ensure_topic(name, None);
            self.ledger.topics[id].share(name, count)
        });
        if !self.live.members.is_empty() {
            self.live.stirred.extend(&self.ledger.topics[share.topic].subscriptions);
        }
        share
    }

    fn admit<'a>(
        &self,
        (name, topic): (&'a TopicName, Option<&Topic>),
        manner: &Manner,
        message: &Envelope<&[u8]>,
        tally: &mut Tally<'a>,
    ) -> Result<Admission> {
        let now = self.now.wall;
        let due = message.due().map(|due| due.resolve(now)).transpose()?;
        let key = message.dedup_key().map(DedupHash::of);
        if let Some(key) = key {
            let claimed = &self.ledger.common.claimed;
            let claim = topic.and_then(|topic| topic.dedup.claim_on(key, topic.id, claimed, now));
            match (claim, tally.keys.get(&(name, key))) {
                (_, Some(first))
                    if matches!(manner, Manner::Prepare(_)) && *first != message.id() =>
                {
                    return Err(key_in_doubt(*first));
                }
                (_, Some(first)) => return Ok(Admission::DuplicateOf(*first)),
                (Some(claim), _) if claim.id == message.id() => {
                    return Ok(Admission::DuplicateOf(claim.id));
                }
                (Some(claim), _) if claim.since.is_none() => return Err(key_in_doubt(claim.id)),
                (Some(claim), _) if !claim.withdrawn => {
                    return Ok(Admission::DuplicateOf(claim.id));
                }
                _ => {}
            }
        }
        if let Some((topic, left)) = topic.and_then(|t| Some((t, tally.quotas.get_mut(&t.id)?))) {
            *left = left
                .clone()?
                .checked_sub(message.size() as u64)
                .ok_or_else(|| self.over_quota(topic));
            left.clone()?;
        }
        tally.keys.extend(key.map(|key| ((name, key), message.id())));
        Ok(Admission::Stored(match (manner, due) {
            (Manner::Prepare(check_back), _) => Fate::Prepared(check_back.clone(), due),
            (_, Some(due)) if due > now => Fate::Scheduled(due),
            _ if topic.is_some_and(|topic| self.has_overdue_timers(topic)) => Fate::Scheduled(now),
            _ => Fate::Released,
        }))
    }
}

fn check_placing(sending: &Sending, messages: &Batch) -> Result<()> {
    let is_whole = sending.manner.is_atomic() || messages.iter().nth(1).is_none();
    if is_whole && sending.then.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(
        "a send that asks for its places is for one topic, and is atomic or has one message",
    ))
}

/// How much of a send is for each topic that has a quota.
fn bytes_for_quotas(
    sending: &Sending,
    messages: &Batch,
    topics: &[Option<&Topic>],
) -> BTreeMap<TopicId, usize> {
    let (mut wanted, mut rest) = (BTreeMap::new(), messages.iter());
    for ((_, most), topic) in sending.topics().zip(topics) {
        let bytes: usize = rest.by_ref().take(most).map(|message| message.size()).sum();
        if let Some(topic) = topic.filter(|topic| topic.retention.quota.is_some()) {
            *wanted.entry(topic.id).or_default() += bytes;
        }
    }
    wanted
}

/// The most that a run of messages with one fate adds to its record.
fn most_bytes(fate: &Fate) -> usize {
    if matches!(fate, Fate::Prepared(..)) { 48 + limits::NAME.max } else { 20 }
}

/// Calling the new message a duplicate would lose it if the half message were rolled back.
fn key_in_doubt(holder: MessageId) -> Error {
    let message = format!(
        "the de-duplication key belongs to the undecided half message {holder}; send again once \
         that is committed or rolled back"
    );
    Error::new(ErrorKind::InUse, message)
}
