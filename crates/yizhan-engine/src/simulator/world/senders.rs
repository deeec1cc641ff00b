//! The steps that senders take.

use super::*;

impl World {
    fn maybe(&mut self, one_in: u8, below: u8) -> Option<u8> {
        (self.random.u8(..one_in) == 0).then(|| self.random.u8(..below))
    }

    /// A new message, in the model as not stored, and its delay.
    fn compose(&mut self, batch: &mut BatchBuilder) -> (usize, Option<Timestamp>) {
        let (number, key) = (self.model.sent.len(), self.random.u8(..6));
        let sent = Sent {
            stage: NotStored,
            key,
            order_key: self.maybe(2, 3),
            dedup_key: self.maybe(4, 4),
        };
        let due = self.maybe(4, 40).map(|seconds| self.now() + Duration::from_secs(seconds.into()));
        let message = Message::text(number.to_string())
            .key(key)
            .tag(if number.is_multiple_of(3) { "third" } else { "" })
            .property("half", if number.is_multiple_of(2) { "0" } else { "0.5" });
        let message = sent
            .order_key
            .into_iter()
            .fold(message, |message, key| message.order_key(format!("o{key}")));
        let message = sent.dedup_key.into_iter().fold(message, Message::dedup_key);
        batch.push(id(number), &due.into_iter().fold(message, Message::at)).unwrap();
        self.model.sent.push(sent);
        (number, due)
    }

    pub(super) fn send(&mut self) {
        let check_back = CheckBack { producers: "p".parse().unwrap(), after: LEASE };
        let manners = [Manner::Each, Manner::Each, Manner::Atomic, Manner::Prepare(check_back)];
        let (manner, mut batch, now) =
            (self.random.choice(manners).unwrap(), BatchBuilder::default(), self.now());
        let half = matches!(manner, Manner::Prepare(_));
        let count = if half { 1 } else { self.random.usize(1..6) };
        let composed = Vec::from_iter((0..count).map(|_| self.compose(&mut batch)));
        let admission = |model: &Model, number: usize| model.admission(&model.sent[number], now);
        let all_refused = manner == Manner::Atomic
            && composed.iter().any(|(n, _)| admission(&self.model, *n).is_err());

        let sending = Sending::new(topic(), "s".parse().unwrap(), manner);
        let exceptions = match self.machine.call(Request::Send(sending), batch.finish()).result {
            Ok(Reply::NotStored(exceptions)) => BTreeMap::from_iter(exceptions),
            Ok(_) => BTreeMap::new(),
            Err(error) if error.kind() == ErrorKind::DiskFull => {
                return assert!(self.machine.was_short);
            }
            Err(_) => return assert!(all_refused),
        };
        assert!(!all_refused);
        for ((number, due), place) in composed.into_iter().zip(0..) {
            let answer = exceptions.get(&place).cloned().transpose().map_err(drop);
            if answer == Ok(None) && admission(&self.model, number) != Ok(None) {
                assert!(self.model.forget_revived_claim(number), "{number} is a duplicate");
            }
            let expected = admission(&self.model, number);
            assert_eq!(answer, expected.map(|first| first.map(id)));
            if expected == Ok(None) {
                let stage = if half {
                    Undecided(due)
                } else {
                    due.filter(|due| *due > now).map_or(Released, Scheduled)
                };
                self.model.store(number, stage, now);
            }
        }
    }

    /// Mostly an undecided message, and sometimes any other.
    pub(super) fn decide(&mut self) {
        let undecided = self.model.sent.iter().position(|sent| matches!(sent.stage, Undecided(_)));
        let any = self.random.usize(..self.model.sent.len());
        self.decide_one(undecided.filter(|_| !any.is_multiple_of(4)).unwrap_or(any));
    }

    /// The broker asks only about the undecided, and the answer races with the producer's own.
    pub(super) fn check_back(&mut self) {
        let poll = Request::AwaitChecks {
            producers: "p".parse().unwrap(),
            max: 3,
            wait: Duration::ZERO,
            topics: Vec::new(),
        };
        for message in self.machine.call(poll, Batch::default()).messages.iter() {
            let number: usize = message.text().unwrap().parse().unwrap();
            assert!(matches!(self.model.sent[number].stage, Undecided(_)));
            (0..self.random.u8(..3)).for_each(|_| self.decide_one(number));
        }
    }

    pub(super) fn decide_all(&mut self) {
        while let Some(number) =
            self.model.sent.iter().position(|s| matches!(s.stage, Undecided(_)))
        {
            self.decide_one(number);
        }
    }

    fn decide_one(&mut self, number: usize) {
        let (commit, now) = (self.random.bool(), self.now());
        let decision = if commit { Command::Commit } else { Command::RollBack };
        let answer =
            self.machine.command(decision(topic(), id(number))).map_err(|error| error.kind());
        if answer == Err(ErrorKind::NotFound) && self.is_forgotten(number) {
            return;
        }
        let (expected, next) = match (self.model.sent[number].stage, commit) {
            (Undecided(due), true) => {
                (true, Some(due.filter(|due| *due > now).map_or(Released, Scheduled)))
            }
            (Undecided(_), false) => (true, Some(Withdrawn)),
            (Scheduled(_) | Released, _) => (commit, None),
            (Withdrawn, _) => (!commit, None),
            (NotStored, _) => (false, None),
        };
        assert_eq!(answer.is_ok(), expected);
        next.into_iter().for_each(|stage| self.model.set_stage(number, stage, now));
    }

    pub(super) fn cancel_or_reschedule(&mut self) {
        let (key, now) = (self.random.u8(..6), self.now());
        let due = self.maybe(2, 30).map(|seconds| now + Duration::from_secs(seconds.into()));
        let mut count = 0;
        for number in 0..self.model.sent.len() {
            let stage = match (self.model.sent[number], due) {
                (sent, _) if sent.key != key => continue,
                (Sent { stage: Undecided(_) | Scheduled(_), .. }, None) => Withdrawn,
                (Sent { stage: Undecided(_), .. }, Some(due)) => Undecided(Some(due)),
                (Sent { stage: Scheduled(_), .. }, Some(due)) => Scheduled(due),
                _ => continue,
            };
            self.model.set_stage(number, stage, now);
            count += 1;
        }
        let which = Which::key(key);
        let command = due.map_or(Command::Cancel(topic(), which.clone()), |due| {
            Command::Reschedule(topic(), which, Due::At(due))
        });
        let starts = self.machine.starts;
        match self.machine.command(command) {
            // The steps before a crash stand, and the resent call counts only the rest.
            Ok(Reply::Changed(rest)) if self.machine.starts > starts => {
                assert!((1..=count).contains(&rest));
            }
            answer => assert_eq!(answer.ok(), (count > 0).then_some(Reply::Changed(count))),
        }
        self.model.fire_timers(now);
    }
}
