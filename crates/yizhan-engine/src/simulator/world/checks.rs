//! What the engine reports and keeps, against the model.

use super::*;

impl World {
    pub(super) fn check_bounds(&mut self) {
        self.machine.ask(Request::Leave(member(BROADCAST))).unwrap();
        self.pass(KEPT + HOUR);
        for _ in 0..2 {
            self.machine.restart(Opening::Server);
            (0..6).for_each(|_| assert!(self.machine.keep(20_000), "the keeper never rests"));
        }
        let (held, pages) = self.machine.look(|ledger| {
            assert!(ledger.leases.holders.is_empty() && ledger.agenda.is_empty());
            (ledger.common.holdings.bytes.count(), ledger.pages().in_use().len())
        });
        assert_eq!(held, 0, "messages are kept that nothing needs");
        assert!(pages <= 150, "{pages} pages are kept for no message");
        // A torn write that was saved aside is for a person to remove.
        let mut files = self.machine.disk.machine().sizes();
        files.retain(|name, _| !name.contains("torn"));
        let allowance = 10 * u64::from(self.machine.tuning.segment_bytes) + 96 * SECTOR as u64;
        assert!(
            files.values().sum::<u64>() <= allowance,
            "space is used for no message: {files:?}"
        );
    }

    /// Whether a message may have been let go, supposing that no group needs it.
    fn may_be_gone(&self, number: usize) -> bool {
        self.machine.was_short
            || self.model.decided_at[&number] + KEPT <= self.model.latest.max(self.now())
    }

    pub(super) fn is_forgotten(&self, number: usize) -> bool {
        let is_needed = self.model.groups.iter().any(|group| group.unfinished.contains(&number));
        matches!(self.model.sent[number].stage, Released | Withdrawn)
            && !is_needed
            && self.may_be_gone(number)
    }

    pub(super) fn check_floor(&mut self) {
        let floor =
            self.machine.look(|ledger| ledger.topics.named(&topic()).unwrap().floor.0 as usize);
        let passed = &self.model.released[std::mem::replace(&mut self.floor, floor)..floor];
        assert!(passed.iter().all(|number| self.may_be_gone(*number)), "the floor rose early");
    }

    pub(super) fn check_backlog(&mut self, group: usize) {
        let query = Request::Query(Query::Group(self.name(group)));
        let Ok(Reply::Groups(reports)) = self.machine.ask(query) else { panic!() };
        let report = &reports[0].subscriptions[0];
        let owed = self.model.groups[group].unfinished.len() as u64;
        assert!(
            report.backlog + report.dead == owed
                || (report.backlog_is_at_most && report.backlog + report.dead > owed),
            "group {group} is owed {owed}: {report:?}"
        );
    }

    pub(super) fn check_story(&mut self) {
        let number = self.random.usize(..self.model.sent.len());
        let Ok(Reply::Found(places)) =
            self.machine.ask(Request::Query(Query::Find(id(number).to_string())))
        else {
            panic!()
        };
        let expected = self.model.sent[number].stage;
        let [place] = &places[..] else {
            return assert!(
                places.is_empty() && (expected == NotStored || self.is_forgotten(number))
            );
        };
        let response =
            self.machine.call(Request::Query(Query::Explain(place.clone())), Batch::default());
        let Ok(Reply::Story(story)) = response.result else {
            return assert!(self.is_forgotten(number));
        };
        let Some(message) = response.messages.iter().next() else { return };
        assert_eq!(message.id(), id(number));
        let told = match story.stage {
            Stage::Undecided { due, .. } => Undecided(due),
            Stage::Scheduled { due } => Scheduled(due),
            Stage::Cancelled { .. } | Stage::RolledBack { .. } => Withdrawn,
            Stage::Removed { .. } => panic!("nobody asked for {number} to be removed"),
            Stage::Released { sequence, .. } => {
                assert_eq!(self.model.released[sequence.0 as usize], number);
                Released
            }
            other => panic!("the model has no stage like {other:?}"),
        };
        assert_eq!(told, expected);
        for told in story.groups {
            let group = (0..4).find(|group| self.name(*group) == told.group).unwrap();
            let owed = &self.model.groups[group];
            let (unfinished, wanted) =
                (owed.unfinished.contains(&number), number.is_multiple_of(WANTS[group]));
            let right = match told.state {
                GroupState::Acked { .. } => !unfinished && owed.acked.contains(&number),
                GroupState::Discarded { .. } | GroupState::Dropped => {
                    wanted && !unfinished && !owed.acked.contains(&number)
                }
                GroupState::FilteredOut => !wanted,
                GroupState::Skipped => [SKIPPING, BROADCAST].contains(&group) && !unfinished,
                _ => unfinished,
            };
            assert!(right, "{number} is not {told:?}");
        }
    }
}
