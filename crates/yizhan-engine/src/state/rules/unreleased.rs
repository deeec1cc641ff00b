//! Messages before their release: cancelling, rescheduling, deciding and listing them.

use std::collections::BTreeSet;

use yizhan_core::{
    Due, Error, ErrorKind, MessageId, Result, Timestamp, TopicName,
    operation::{Handle, Place, Reply, Waiting, Which},
};

use super::{
    Halt, Turn,
    access::{ADMIN, DECIDE},
    list::List,
};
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
        let already = match self.topic(name)?.waiting_with(term, &self.ledger.common.waiting).pop()
        {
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

    pub(super) fn list_scheduled(
        &self,
        name: &TopicName,
        which: &Which,
        after: Option<(Timestamp, Handle)>,
        list: &mut List<Waiting>,
    ) -> Result<()> {
        let (topic, after) = (self.topic(name)?, after.map(|(due, at)| (due, Address(at.0))));
        let mut add = |(_, address)| self.list_waiting(topic, address, list);
        if let Some(chosen) = self.choose(topic, which) {
            let timers = chosen.into_iter().filter_map(|message| match message.wait {
                Wait::Timer(due) => Some((due, message.entry.address)),
                _ => None,
            });
            BTreeSet::from_iter(timers.filter(|timer| Some(*timer) > after)).into_iter().all(add);
        } else {
            topic.timers.between(after, Timestamp::from_micros(u64::MAX)).all(&mut add);
        }
        Ok(())
    }

    pub(super) fn list_undecided(&self, after: Option<Handle>, list: &mut List<Waiting>) {
        let from = after.map_or(Address(0), |handle| Address(handle.0.saturating_add(1)));
        let undecided = self.ledger.common.undecided.range(from..);
        let mut undecided =
            undecided.filter(|(_, id)| self.may_see(ADMIN, &self.ledger.topics[*id].name));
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
        let places = self.search(&[id], DECIDE)?;
        let topic = self.topic(name)?;
        Ok(places.into_iter().find_map(|place| match place {
            Place::Released(at) if at.topic == *name => Some((true, "committed and released")),
            Place::Unreleased(other, at) if other == *name => {
                let cancelled =
                    matches!(topic.unreleased.get(Address(at.0))?.wait, Wait::Cancelled(_));
                Some((false, if cancelled { "cancelled" } else { "rolled back" }))
            }
            _ => None,
        }))
    }

    /// One that is committed and due counts as released, though the next tick has yet to do it.
    fn change_unreleased(
        &mut self,
        name: &TopicName,
        which: &Which,
        change: Change,
    ) -> Result<Reply, Halt> {
        let now = self.now.wall;
        let Some(mut chosen) = self.choose(self.topic(name)?, which) else {
            return self.change_all(name, Some(now), change).map(Reply::Changed);
        };
        chosen.retain(|message| !matches!(message.wait, Wait::Timer(due) if due <= now));
        if chosen.is_empty() {
            let name_of_it = match which {
                Which::Id(id) => format!("the id {id}"),
                Which::Key(key) => format!("the key {key:?}"),
                Which::All => "any id".into(),
            };
            let message = format!(
                "no message with {name_of_it} is waiting in {name}; it has been released or \
                 withdrawn, or was never sent, and `yizhan explain` tells which"
            );
            return Err(Error::new(ErrorKind::NotFound, message).into());
        }
        let record = change(chosen.iter().map(|message| message.entry.address).collect());
        if let TopicRecord::Cancelled(_, addresses) = &record {
            addresses.iter().for_each(|address| self.drop_checks(*address));
        }
        self.ledger.commit(Record::Topic(name.clone(), record));
        Ok(Reply::Changed(chosen.len() as u64))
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

    /// The messages with an id or a key that may yet be released, oldest first.
    fn choose(&self, topic: &Topic, which: &Which) -> Option<Vec<Unreleased>> {
        let term = match which {
            Which::Id(id) => Term::id(id.as_str().as_bytes()),
            Which::Key(key) => Term::key(key),
            Which::All => return None,
        };
        Some(topic.waiting_with(term, &self.ledger.common.waiting))
    }
}
