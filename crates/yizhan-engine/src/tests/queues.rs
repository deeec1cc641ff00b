//! Reading by offset: where a group starts, replays, locks and waits.

use std::time::Duration;

use yizhan_core::{operation::*, *};

use super::client::{Client, GROUP, LEASE, TINY, TOPIC, open};
use crate::{
    ManualClock, Opening,
    disk::MemoryDisk,
    simulator::{Machine, disk::SimulatedDisk},
};

const MEMBER: MemberId = MemberId([9; 16]);
const HOUR: Duration = Duration::from_secs(3600);

fn group(name: &str) -> GroupName {
    name.parse().unwrap()
}

fn queue(number: u16) -> Queue {
    Queue { source: Source::Topic(TOPIC.parse().unwrap()), number }
}

/// A topic of two queues, which its sends go to in turn.
fn started(disk: impl crate::disk::Disk, clock: &ManualClock, bodies: &[&str]) -> Client {
    let mut client = Client::new(&open(disk, Opening::Server, clock).unwrap());
    client.command(Command::SetTopic(
        TOPIC.parse().unwrap(),
        TopicChange { queues: Some(2), ..Default::default() },
    ));
    bodies.iter().for_each(|body| client.send(body).unwrap());
    client
}

impl Client {
    fn read_by_offset(&mut self, seeks: bool, beginning: Beginning) {
        let join = Join {
            member: MEMBER,
            name: "reader".parse().unwrap(),
            group: GROUP.parse().unwrap(),
            topics: vec![(TOPIC.parse().unwrap(), None)],
            settings: Default::default(),
            lease: 10_000 * LEASE,
            unseen_from: Receipt(0),
            start: RewindTo::Start,
            broadcast: false,
            custom: false,
            reading: Some(Reading { seeks, beginning }),
            fault: None,
            skips_old: false,
            defers: false,
        };
        self.call(Request::Join(Box::new(join))).unwrap();
    }

    fn start_pull(&mut self, queue: Queue, offset: u64, wait: Duration) {
        let pull = Pull { member: Some(MEMBER), queue, offset, max: 100, wait };
        self.submit(QueueCall::Pull(pull).into(), Default::default());
    }

    fn pulled(&mut self) -> (Pulled, String) {
        let (Reply::Pulled(pulled), messages) = self.answer().unwrap() else { panic!() };
        (pulled, messages.iter().map(|message| message.text().unwrap().to_owned()).collect())
    }

    fn pull(&mut self, number: u16, offset: u64) -> (Pulled, String) {
        self.start_pull(queue(number), offset, Duration::ZERO);
        self.pulled()
    }

    fn commit(&mut self, number: u16, offset: u64, movement: Movement) {
        let commit = Commit {
            group: GROUP.parse().unwrap(),
            queue: queue(number),
            offset,
            by: "reader".parse().unwrap(),
            movement,
        };
        self.call(QueueCall::Commit(commit).into()).unwrap();
    }

    fn offsets(&mut self, number: u16) -> Offsets {
        let survey = Survey {
            source: queue(0).source,
            number: Some(number),
            group: GROUP.parse().ok(),
            time: None,
        };
        let Reply::Offsets(offsets) = self.call(QueueCall::Survey(survey).into()).unwrap().0 else {
            panic!()
        };
        offsets[0]
    }

    fn send_back(&mut self, mark: Mark) {
        let (group, by, verdict) = (
            GROUP.parse().unwrap(),
            "reader".parse().unwrap(),
            Verdict::Retry { reason: Reason::new("no"), after: None },
        );
        self.call(
            QueueCall::SendBack(SendBack {
                group,
                message: Returned::Marked(mark),
                by,
                verdict,
                max_retries: None,
            })
            .into(),
        )
        .unwrap();
    }

    fn lock(&mut self, member: u8) -> bool {
        let lock = QueueCall::Lock(GROUP.parse().unwrap(), MemberId([member; 16]), vec![queue(0)]);
        self.call(lock.into()).unwrap().0 == Reply::Locked(vec![queue(0)])
    }
}

#[test]
fn the_default_start_skips_only_an_old_topic_that_has_another_group() {
    for (age, has_other, beginning, committed) in [
        (2 * HOUR, true, Beginning::Newest, Some(1)),
        (2 * HOUR, true, Beginning::Unstated, None),
        (2 * HOUR, true, Beginning::Oldest, Some(0)),
        (2 * HOUR, false, Beginning::Newest, Some(0)),
        (HOUR / 2, true, Beginning::Newest, Some(0)),
        (HOUR / 2, false, Beginning::Chosen, None),
    ] {
        let clock = ManualClock::new();
        let mut client = started(MemoryDisk::default(), &clock, &["a"]);
        if has_other {
            client.command(Command::Subscribe(
                "other".parse().unwrap(),
                TOPIC.parse().unwrap(),
                None,
                RewindTo::Start,
            ));
        }
        clock.advance(age);
        client.read_by_offset(false, beginning);
        assert_eq!(client.offsets(0).committed, committed, "{beginning:?} after {age:?}");
    }
}

#[test]
fn only_a_reader_that_seeks_is_given_what_it_has_committed() {
    for (seeks, movement, again, backlog) in
        [(false, Movement::Forward, "", 2), (true, Movement::Either, "ce", 4)]
    {
        let mut client =
            started(MemoryDisk::default(), &ManualClock::new(), &["a", "b", "c", "d", "e"]);
        client.read_by_offset(seeks, Beginning::Oldest);
        assert_eq!(client.pull(0, 0).1, "ace");
        client.commit(0, 3, movement);
        assert_eq!((client.pull(0, 1).1, client.progress().backlog), (again.into(), 2));
        client.commit(0, 1, movement);
        assert_eq!((client.pull(0, 1).1, client.progress().backlog), (again.into(), backlog));
    }
}

#[test]
fn a_pull_waits_for_its_own_queue_and_a_retry_for_its_time() {
    let clock = ManualClock::new();
    let mut client = started(MemoryDisk::default(), &clock, &[]);
    client.read_by_offset(false, Beginning::Oldest);
    client.start_pull(queue(1), 0, HOUR);
    client.send("a").unwrap();
    client.send("b").unwrap();
    let (pulled, bodies) = client.pulled();
    assert_eq!((bodies.as_str(), pulled.next), ("b", 1));

    client.commit(1, 1, Movement::Forward);
    (0..2).for_each(|_| client.send_back(pulled.items[0].mark));
    client.start_pull(
        Queue { source: Source::Retries(GROUP.parse().unwrap()), number: 0 },
        0,
        HOUR,
    );
    clock.advance(Duration::from_secs(9));
    assert_eq!(client.progress().retrying, 1);
    clock.advance(Duration::from_secs(1));
    let (retry, bodies) = client.pulled();
    assert_eq!((bodies.as_str(), retry.items[0].failed), ("b", 1));
}

#[test]
fn a_lock_lasts_a_minute_and_gets_a_fresh_one_from_a_restart() {
    let (disk, clock) = (SimulatedDisk::default(), ManualClock::new());
    let mut client = started(disk.clone(), &clock, &[]);
    assert!(client.lock(1) && !client.lock(2));
    clock.advance(Duration::from_secs(50));
    drop(client);
    let mut client = started(disk, &clock, &[]);
    clock.advance(Duration::from_secs(59));
    assert!(!client.lock(2));
    clock.advance(Duration::from_secs(1));
    assert!(client.lock(2) && !client.lock(1));
}

#[test]
fn a_reader_is_turned_back_after_a_rewind_and_its_old_commit_counts_for_nothing() {
    let mut client = started(MemoryDisk::default(), &ManualClock::new(), &["a", "b", "c"]);
    client.read_by_offset(false, Beginning::Oldest);
    client.pull(0, 0);
    client.command(Command::Rewind(
        GROUP.parse().unwrap(),
        TOPIC.parse().unwrap(),
        RewindTo::Start,
    ));
    client.commit(0, 2, Movement::Forward);
    let (turned, _) = client.pull(0, 2);
    assert_eq!((turned.moved, turned.next, client.pull(0, 0).1), (true, 0, "ac".into()));
}

#[test]
fn offsets_stay_the_same_when_the_messages_before_them_go() {
    let mut client = started(MemoryDisk::default(), &ManualClock::new(), &["x"; 61]);
    assert_eq!([0, 1].map(|queue| client.offsets(queue).end), [31, 30]);
    client.command(Command::PurgeTopic(TOPIC.parse().unwrap()));
    ["a", "b"].into_iter().for_each(|body| client.send(body).unwrap());
    client.read_by_offset(true, Beginning::Oldest);
    let (pulled, bodies) = client.pull(1, 0);
    assert_eq!((pulled.first, pulled.items[0].offset, bodies.as_str()), (30, 30, "a"));
}

#[test]
fn a_retry_that_is_committed_and_then_sent_back_goes_on_up_its_ladder() {
    let clock = ManualClock::new();
    let mut client = started(MemoryDisk::default(), &clock, &["a"]);
    client.read_by_offset(true, Beginning::Oldest);
    let (mark, group) = (client.pull(0, 0).0.items[0].mark, GROUP.parse::<GroupName>().unwrap());
    let retries = Queue { source: Source::Retries(group.clone()), number: 0 };
    for failed in 1..=2 {
        client.send_back(mark);
        clock.advance(Duration::from_secs(60));
        client.start_pull(retries.clone(), 0, Duration::ZERO);
        let (retry, _) = client.pulled();
        assert_eq!(retry.items[0].failed, failed);
        let (group, queue, by) = (group.clone(), retries.clone(), "reader".parse().unwrap());
        let commit = Commit { group, queue, offset: retry.next, by, movement: Movement::Either };
        client.call(QueueCall::Commit(commit).into()).unwrap();
    }
}

#[test]
fn a_ninth_pull_from_one_queue_ends_the_oldest() {
    let mut client = started(MemoryDisk::default(), &ManualClock::new(), &[]);
    client.read_by_offset(false, Beginning::Oldest);
    (0..9).for_each(|_| client.start_pull(queue(0), 0, HOUR));
    assert_eq!(client.pulled().1, "");
    client.send("a").unwrap();
    (0..8).for_each(|_| assert_eq!(client.pulled().1, "a"));
}

#[test]
fn a_group_that_has_idled_out_holds_nothing_with_its_offsets() {
    let clock = ManualClock::new();
    let mut client = started(MemoryDisk::default(), &clock, &["a", "b", "c"]);
    client.read_by_offset(false, Beginning::Oldest);
    client.pull(0, 0);
    client.call(Request::Leave(MEMBER)).unwrap();
    let change = GroupChange { idle_expiry: Some(HOUR), ..Default::default() };
    client.command(Command::SetGroup(GROUP.parse().unwrap(), change));
    (0..3).for_each(|_| clock.advance(50 * HOUR));
    let Offsets { first, end, committed, .. } = client.offsets(0);
    assert_eq!((first, end, committed), (2, 2, Some(2)));
}

#[test]
fn a_group_whose_member_has_no_topics_is_not_deleted_until_it_leaves() {
    for broadcast in [false, true] {
        let mut client = started(MemoryDisk::default(), &ManualClock::new(), &[]);
        let join = Join::new(MEMBER, "reader".parse().unwrap(), group(GROUP), Vec::new(), LEASE);
        let reading = Some(Reading { seeks: true, beginning: Beginning::Oldest });
        client.call(Request::Join(Join { reading, broadcast, ..join }.into())).unwrap();
        let delete = Command::DeleteGroup(group(GROUP));
        let refusal = client.call(Request::Command(delete.clone())).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InUse);
        client.leave(MEMBER);
        client.command(delete);
    }
}

#[test]
fn a_commit_for_a_queue_that_is_not_there_makes_no_group() {
    let mut client = started(MemoryDisk::default(), &ManualClock::new(), &["a"]);
    for movement in [Movement::Either, Movement::Imposed] {
        let by = "reader".parse().unwrap();
        let commit = Commit { group: group(GROUP), queue: queue(99), offset: 0, by, movement };
        for request in
            [QueueCall::Commit(commit).into(), Request::Query(Query::Group(group(GROUP)))]
        {
            assert_eq!(client.call(request).unwrap_err().kind(), ErrorKind::NotFound);
        }
    }
}

#[test]
fn only_a_queue_that_the_group_could_read_is_locked() {
    let mut client = started(MemoryDisk::default(), &ManualClock::new(), &[]);
    client.command(Command::SetGroup(group("other"), GroupChange::default()));
    let own = [Source::Retries(group(GROUP)), Source::DeadLetters(group("other"))];
    let rest = [Source::Retries(group("other")), Source::DeadLetters(group("missing"))];
    let [own, rest] = [own, rest].map(|sources| sources.map(|source| Queue { source, number: 0 }));
    let lock = QueueCall::Lock(group(GROUP), MEMBER, [own.clone(), rest].concat());
    assert_eq!(client.call(lock.into()).unwrap().0, Reply::Locked(own.into()));
}

#[test]
fn locks_and_places_in_dead_letters_go_with_their_topic_or_group() {
    let mut machine = Machine::with(TINY, 0, None);
    let dead_of = |name| Queue { source: Source::DeadLetters(group(name)), number: 0 };
    let (topic, by) =
        (TOPIC.parse::<TopicName>().unwrap(), "reader".parse::<ClientName>().unwrap());
    let subscribe = Command::Subscribe(group(GROUP), topic.clone(), None, RewindTo::Start);
    machine.command(subscribe).unwrap();
    let mut batch = BatchBuilder::default();
    batch.push(MessageId::from_number(1), &Message::text("dead")).unwrap();
    let (failures, retry_after) = (vec![Reason::new("no")], None);
    let adoption = Adoption {
        group: group(GROUP),
        topic: topic.clone(),
        by: by.clone(),
        failures,
        retry_after,
    };
    machine.call(BridgeCall::Adopt(adoption).into(), batch.finish()).result.unwrap();
    let movement = Movement::Either;
    let commit = Commit { group: group("reader"), queue: dead_of(GROUP), offset: 1, by, movement };
    machine.ask(QueueCall::Commit(commit).into()).unwrap();
    let lock = QueueCall::Lock(group(GROUP), MEMBER, vec![queue(0), dead_of("reader")]);
    machine.ask(lock.into()).unwrap();
    let kept = |machine: &Machine| {
        machine.look(|ledger| {
            let side = ledger.groups[&group(GROUP)].side.as_ref().unwrap();
            (side.locks.len(), side.dead.as_ref().unwrap().readers.len())
        })
    };
    assert_eq!(kept(&machine), (2, 1));

    machine.command(Command::DeleteGroup(group("reader"))).unwrap();
    assert_eq!(kept(&machine), (1, 0));
    machine.command(Command::DeleteTopic(topic)).unwrap();
    machine.restart(Opening::Server);
    assert_eq!(kept(&machine), (0, 0));
}
