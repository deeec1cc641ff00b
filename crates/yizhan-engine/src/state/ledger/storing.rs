//! Applies a send: each message gets its address, and is released or starts to wait.

use yizhan_core::{Batch, Envelope, TopicName, operation::queue_of_key};

use super::{
    Claim, Common, DedupHash, Fate, Ledger, Sent, Share, Timers, Topic, Wait, applying::reschedule,
};
use crate::{
    address::Address,
    state::{Entry, OrderHash, SenderHash, TagHash, hashes::Term},
};

impl Ledger {
    pub(super) fn store(&mut self, sent: &Sent, bytes: &[u8], start: Address) -> Option<()> {
        let fates = sent.fates.iter().flat_map(|(count, fate)| (0..*count).map(move |_| fate));
        let mut messages = Batch::envelopes_in(bytes).zip(fates);
        let (stored_at, released_at, sender) = (sent.at, sent.at, SenderHash::of(&sent.sender));
        let mut entry =
            Entry { address: start, sender, stored_at, released_at, ..Entry::default() };
        let owner = if let [only] = &sent.shares[..] { Some(only.topic) } else { None };
        // The messages since the last that was ignored: where they start, and how many they are.
        let mut run = (start, 0);
        for share in &sent.shares {
            let topic = self.topics.get_mut(share.topic).filter(|t| share.end <= t.index.end)?;
            let soonest = topic.timers.next_due();
            (topic.last_queue, entry.queue) = (Some(share.queue), share.queue);
            for (message, fate) in messages.by_ref().take(share.count as usize) {
                let end = entry.address + message.size();
                if *fate == Fate::Ignored {
                    self.common.holdings.hold(run.0..entry.address, owner, &sent.sender, run.1);
                    run = (end, 0);
                } else {
                    topic.store(&message, entry, fate, &mut self.common);
                    run.1 += 1;
                }
                entry.address = end;
            }
            reschedule(
                &mut self.agenda,
                Timers::Releases(topic.id),
                soonest,
                topic.timers.next_due(),
            );
        }
        self.common.holdings.hold(run.0..entry.address, owner, &sent.sender, run.1);
        Some(())
    }
}

impl Topic {
    /// The part of a send that is so many messages for this topic, by the sender's copy of its name.
    pub fn share(&self, name: &TopicName, count: u32) -> Share {
        let queue = self.last_queue.map_or(0, |last| (last + 1) % self.queues);
        Share { topic: self.id, count, queue, name: name.clone(), end: self.index.end }
    }

    /// Reads what a send to it will.
    pub fn warm(&self) {
        let Self { bytes, stored_bytes, oldest, last_queue, retention, .. } = self;
        let newest = self.index.newest().map(|entry| entry.size);
        std::hint::black_box((*bytes, *stored_bytes, *oldest, *last_queue, retention.quota));
        std::hint::black_box((
            newest,
            self.id,
            self.numbering.is_some(),
            self.queues,
            self.index.end,
            self.timers.next_due(),
        ));
    }

    /// `entry` has what the message's record says of it.
    fn store(&mut self, message: &Envelope<&[u8]>, entry: Entry, fate: &Fate, common: &mut Common) {
        let order_key = message.order_key();
        let entry = Entry {
            size: message.size() as u32,
            tag: message.tag().map(TagHash::of).unwrap_or_default(),
            order: order_key.map(OrderHash::of).unwrap_or_default(),
            queue: order_key.map_or(entry.queue, |key| queue_of_key(key, self.keyed_queues)),
            ..entry
        };
        self.stored_bytes += u64::from(entry.size);
        if let Some(key) = message.dedup_key().map(DedupHash::of) {
            let since = (!matches!(fate, Fate::Prepared(..))).then_some(entry.stored_at);
            let claim = Claim { key, id: message.id(), since, withdrawn: false };
            self.dedup.add(entry.address, claim, self.id, &mut common.claimed);
        }
        let wait = match fate {
            Fate::Scheduled(due) => Wait::Timer(*due),
            Fate::Prepared(check_back, due) => Wait::Decision(check_back.clone().into(), *due),
            Fate::Released | Fate::Ignored => {
                return self.release(entry, Term::all_of(message), common);
            }
        };
        self.add_unreleased(entry, wait, Term::all_of(message).collect(), common);
    }
}
