//! Messages before their release: cancelling, rescheduling, deciding and listing them.

use std::{cmp::Reverse, collections::BTreeSet};

use yizhan_core::{
    Due, Error, ErrorKind, MessageId, Result, Timestamp, TopicName,
    operation::{Handle, Place, Reply, Waiting, Which},
};

use super::{Halt, Turn, list::List};
use crate::{
    address::Address,
    state::{
        Need,
        hashes::Term,
        ledger::{Record, Topic, TopicRecord, Unreleased, Wait},
    },
};

/// What to write about some messages.
type Change<'a> = &'a dyn Fn(Vec<Address>) -> TopicRecord;

impl Turn<'_> {
    pub(super) fn cancel(&mut self, name: &TopicName, which: &Which) -> Result<Reply, Halt> {
        let now = self.now.wall;
        self.change_unreleased(name, which, &|addresses| TopicRecord::Cancelled(now, addresses))
    }

    pub(super) fn reschedule(
        &mut self,
        name: &TopicName,
        which: &Which,
        due: Due,
    ) -> Result<Reply, Halt> {
        let due = due.resolve(*self.progress.began.get_or_insert(self.now.wall))?;
        self.change_unreleased(name, which, &|addresses| TopicRecord::Rescheduled(due, addresses))
    }

    /// Commits or rolls back a half message. A check-back can race with the producer's own answer,
    /// so the same decision twice is no error.
    pub(super) fn decide_half(
        &mut self,
        name: &TopicName,
        id: MessageId,
        commit: bool,
    ) -> Result<(), Halt> {
        let term = Term::id(id.as_str().as_bytes());
        let topic = self.topic(name)?;
        let mentions = topic.mentions_of(term, &self.ledger.common.waiting);
        let waiting = mentions.iter().filter_map(|mention| topic.waiting_at(mention));
        let already = match waiting.max_by_key(|message| message.entry.address) {
            Some(half @ Unreleased { wait: Wait::Decision(..), .. }) => {
                self.decide_undecided(name, &half, commit);
                return Ok(());
            }
            Some(_) => (true, "committed"),
            None => self.earlier_decision(name, term)?.ok_or_else(|| {
                let message = format!("{name} has no message {id}; see `yizhan transaction list`");
                Error::new(ErrorKind::NotFound, message)
            })?,
        };
        match already {
            (committed, _) if committed == commit => Ok(()),
            (_, how) => {
                let advice = "that stands; make up for it some other way";
                let message = format!("{id} has already been {how}, and {advice}");
                Err(Error::new(ErrorKind::Decided, message).into())
            }
        }
    }

    pub(super) fn decide_undecided(&mut self, name: &TopicName, half: &Unreleased, commit: bool) {
        let (address, now) = (half.entry.address, self.now.wall);
        let is_due = half.wait.due().is_none_or(|due| due <= now);
        let queued =
            self.ledger.topics.named(name).is_some_and(|topic| self.has_overdue_timers(topic));
        self.drop_checks(address);
        let record = if commit { TopicRecord::Committed } else { TopicRecord::RolledBack };
        self.ledger.commit(Record::Topic(name.clone(), record(now, address)));
        if commit && is_due && !queued {
            self.release(name.clone(), vec![address]);
        }
    }

    /// Whether messages may be due that the next tick has yet to release. A newer message must then
    /// join them as a timer, or it would overtake them.
    pub(super) fn has_overdue_timers(&self, topic: &Topic) -> bool {
        topic.timers.next_due().is_some_and(|due| due <= self.now.wall)
    }

    /// Cancels all that is scheduled, even what is overdue, as a purge must.
    pub(super) fn cancel_scheduled(&mut self, name: &TopicName) -> Result<(), Halt> {
        let now = self.now.wall;
        self.change_all(name, None, &|addresses| TopicRecord::Cancelled(now, addresses)).map(drop)
    }

    /// Gives messages that are committed and due their sequences.
    pub(super) fn release(&mut self, name: TopicName, addresses: Vec<Address>) {
        self.live
            .stirred
            .extend(self.ledger.topics.named(&name).iter().flat_map(|t| &t.subscriptions));
        self.ledger.commit(Record::Topic(name, TopicRecord::Released(self.now.wall, addresses)));
    }

    /// A page can be short, and is empty only at the end.
    pub(super) fn list_scheduled(
        &mut self,
        name: &TopicName,
        which: &Which,
        after: Option<(Timestamp, Handle)>,
        list: &mut List<Waiting>,
    ) -> Result<(), Halt> {
        let (topic, step) = (self.topic(name)?, self.ledger.pages().rows_per_step());
        let after = self.progress.timer.or(after.map(|(due, at)| (due, Address(at.0))));
        let mut timers = topic.timers.between(after, Timestamp::from_micros(u64::MAX));
        let mut add = |(_, address)| self.list_waiting(topic, address, list);
        let Some(term) = term_of(which) else {
            timers.all(add);
            return Ok(());
        };
        if self.progress.timer.is_none()
            && let mentions = topic.mentions_of(term, &self.ledger.common.waiting)
            && mentions.len() <= step
        {
            let own = mentions.iter().filter_map(|mention| match topic.waiting_at(mention)? {
                Unreleased { wait: Wait::Timer(due), entry, .. } => Some((due, entry.address)),
                _ => None,
            });
            BTreeSet::from_iter(own.filter(|timer| Some(*timer) > after)).into_iter().all(add);
            return Ok(());
        }
        // They are too many to sort for each page, so they are picked from the timers in turn.
        let timers = Vec::from_iter(timers.take(step));
        let has_term = |(_, address): &(Timestamp, Address)| {
            topic.unreleased.get(*address).is_some_and(|message| message.terms.contains(&term))
        };
        timers.iter().copied().filter(has_term).all(&mut add);
        if timers.len() < step || !list.items.is_empty() {
            return Ok(());
        }
        self.progress.timer = timers.last().copied();
        Err(Halt::Wait(Need::Turn))
    }

    pub(super) fn list_undecided(&self, after: Option<Handle>, list: &mut List<Waiting>) {
        let from = after.map_or(Address(0), |handle| Address(handle.0.saturating_add(1)));
        let undecided = self.ledger.common.undecided.range(from..);
        let mut undecided =
            undecided.filter(|(_, id)| self.may_inspect(&self.ledger.topics[*id].name));
        undecided.all(|(at, topic)| self.list_waiting(&self.ledger.topics[topic], at, list));
    }

    /// Adds a message to a list if it fits, and says whether it did.
    pub(super) fn list_waiting(
        &self,
        topic: &Topic,
        address: Address,
        list: &mut List<Waiting>,
    ) -> bool {
        let Some(Unreleased { entry, wait, .. }) = topic.unreleased.get(address) else {
            return true;
        };
        let waiting = Waiting {
            topic: topic.name.clone(),
            handle: Handle(address.0),
            stored_at: entry.stored_at,
            due: wait.due(),
            producers: if let Wait::Decision(back, _) = wait { Some(back.producers) } else { None },
            checks: self.live.checks.get(&address).map_or(0, |check| check.count),
            damaged: false,
        };
        list.add(waiting, &entry, 0)
    }

    /// Whether a message that no longer waits was committed, and what became of it, if it is known.
    fn earlier_decision(
        &mut self,
        name: &TopicName,
        id: Term,
    ) -> Result<Option<(bool, &'static str)>, Halt> {
        let places = self.search(&[id], |_, topic, _| topic.name == *name)?;
        let topic = self.topic(name)?;
        Ok(places.into_iter().find_map(|place| match place {
            Place::Released(_) => Some((true, "committed and released")),
            Place::Unreleased(_, at) => {
                let cancelled =
                    matches!(topic.unreleased.get(Address(at.0))?.wait, Wait::Cancelled(_));
                Some((false, if cancelled { "cancelled" } else { "rolled back" }))
            }
        }))
    }

    /// One that is committed and due counts as released, though the next tick has yet to do it.
    fn change_unreleased(
        &mut self,
        name: &TopicName,
        which: &Which,
        change: Change,
    ) -> Result<Reply, Halt> {
        let Some(term) = term_of(which) else {
            return self.change_all(name, Some(self.now.wall), change).map(Reply::Changed);
        };
        let count = self.change_with_term(name, term, change)?;
        if count == 0 {
            let name_of_it = match which {
                Which::Id(id) => format!("the id {id}"),
                Which::Key(key) => format!("the key {key:?}"),
                Which::All => "any id".into(),
            };
            let message = format!(
                "no message with {name_of_it} is waiting in {name}; it has been released or \
                 cancelled, is still in an outbox or was never sent; see `yizhan explain`"
            );
            return Err(Error::new(ErrorKind::NotFound, message).into());
        }
        Ok(Reply::Changed(count))
    }

    /// Changes the messages that had a term when it began, oldest first and a step at a time, and
    /// counts them.
    fn change_with_term(
        &mut self,
        name: &TopicName,
        term: Term,
        change: Change,
    ) -> Result<u64, Halt> {
        let (now, step) = (self.now.wall, self.ledger.pages().rows_per_step());
        let id = self.topic(name)?.id;
        let left = self.progress.left.get_or_insert_with(|| {
            let mut mentions =
                self.ledger.topics[id].mentions_of(term, &self.ledger.common.waiting);
            mentions.sort_unstable_by_key(|mention| Reverse(mention.place));
            mentions.dedup();
            mentions
        });
        if left.len() > step {
            self.keep_pace()?;
        }
        let (topic, left) = (&self.ledger.topics[id], self.progress.left.get_or_insert_default());
        let oldest = left.drain(left.len().saturating_sub(step)..).rev();
        let mut chosen = Vec::from_iter(oldest.filter_map(|mention| {
            let Unreleased { entry, wait, .. } = topic.waiting_at(&mention)?;
            (!matches!(wait, Wait::Timer(due) if due <= now)).then_some((mention, entry.address))
        }));
        // One is kept for the last step, which shares its frame with the answer. A call that is
        // resent after a crash so finds something, and is not rejected for what it did itself.
        let is_last = left.is_empty();
        if !is_last {
            left.extend(chosen.pop().map(|(mention, _)| mention));
        }
        self.progress.count += chosen.len() as u64;
        if !chosen.is_empty() {
            let record = change(chosen.into_iter().map(|(_, address)| address).collect());
            if let TopicRecord::Cancelled(_, addresses) = &record {
                addresses.iter().for_each(|address| self.drop_checks(*address));
            }
            self.ledger.commit(Record::Topic(name.clone(), record));
        }
        if is_last { Ok(self.progress.count) } else { Err(Halt::Wait(Need::Turn)) }
    }

    /// Changes the scheduled messages that are due after a time, a step at a time, and counts them.
    /// It ends at the last that was there when it began, however fast more come.
    fn change_all(
        &mut self,
        name: &TopicName,
        after: Option<Timestamp>,
        change: Change,
    ) -> Result<u64, Halt> {
        self.keep_pace()?;
        let (topic, step) = (self.topic(name)?, self.ledger.pages().rows_per_step());
        let last = || topic.unreleased.last_where(|_| true).map(|(last, _)| last);
        let Some(last) = self.progress.last.or_else(last) else { return Ok(0) };
        let messages =
            Vec::from_iter(topic.unreleased.range(Address(self.progress.from)..=last).take(step));
        let is_chosen = |wait: &Wait| matches!(wait, Wait::Timer(due) if Some(*due) > after);
        let chosen = messages.iter().filter(|(_, message)| is_chosen(&message.wait));
        let addresses = Vec::from_iter(chosen.map(|(address, _)| *address));
        self.progress.count += addresses.len() as u64;
        if !addresses.is_empty() {
            self.ledger.commit(Record::Topic(name.clone(), change(addresses)));
        }
        let Some((reached, _)) = messages.get(step - 1) else { return Ok(self.progress.count) };
        (self.progress.from, self.progress.last) = (reached.0 + 1, Some(last));
        Err(Halt::Wait(Need::Turn))
    }
}

/// What the chosen messages have in common, unless all are chosen.
fn term_of(which: &Which) -> Option<Term> {
    match which {
        Which::Id(id) => Some(Term::id(id.as_str().as_bytes())),
        Which::Key(key) => Some(Term::key(key)),
        Which::All => None,
    }
}
