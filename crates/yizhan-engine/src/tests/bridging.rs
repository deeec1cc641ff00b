//! Retries and dead letters that a bridge carries in, each for one group.

use std::time::Duration;

use yizhan_core::{operation::*, *};

use super::client::{Client, GROUP, LEASE, TOPIC, bodies, open};
use crate::{
    ManualClock, Opening,
    disk::{FileDisk, MemoryDisk},
};

const WAIT: Duration = Duration::from_secs(10);

fn started(clock: &ManualClock) -> Client {
    Client::new(&open(MemoryDisk::default(), Opening::Server, clock).unwrap())
}

impl Client {
    fn join_other_group(&mut self, filter: &str) -> MemberId {
        let (member, topics) =
            (MemberId([2; 16]), vec![(TOPIC.parse().unwrap(), filter.parse().ok())]);
        let (name, group) = ("other".parse().unwrap(), "shipping".parse().unwrap());
        self.call(Request::Join(Join::new(member, name, group, topics, LEASE).into())).unwrap();
        member
    }

    fn adopt(&mut self, body: &str, retry_after: Option<Duration>) {
        let mut batch = BatchBuilder::default();
        let message = Message::text(body).tag("A");
        batch.push(MessageId::from_number(self.last_number.into()), &message).unwrap();
        let adoption = Adoption {
            group: GROUP.parse().unwrap(),
            topic: TOPIC.parse().unwrap(),
            by: "bridge".parse().unwrap(),
            failures: vec![Reason::new("no")],
            retry_after,
        };
        self.submit(BridgeCall::Adopt(adoption).into(), batch.finish());
        self.answer().unwrap();
    }

    fn backlog_of_other_group(&mut self) -> u64 {
        let query = Query::Group("shipping".parse().unwrap());
        let Reply::Groups(groups) = self.call(Request::Query(query)).unwrap().0 else { panic!() };
        groups[0].subscriptions[0].backlog
    }

    fn redrive_all(&mut self) {
        let positions = self.first_dead_letters().into_iter().map(|letter| letter.position);
        self.command(Command::Redrive(GROUP.parse().unwrap(), positions.collect()));
    }
}

#[test]
fn a_carried_retry_comes_once_at_its_time_and_only_to_its_group() {
    let clock = ManualClock::new();
    let mut client = started(&clock);
    let (own, other) = (client.join(1, "*"), client.join_other_group("*"));
    client.send("a").unwrap();
    client.adopt("retry", Some(WAIT));
    client.send("b").unwrap();
    assert_eq!([client.drain(own), client.drain(other)], [["a", "b"]; 2]);

    clock.advance(WAIT);
    assert_eq!(client.drain(own), ["retry"]);
    assert!(client.drain(other).is_empty());
    assert_eq!(client.progress().backlog, 0);
}

#[test]
fn a_group_that_subscribes_later_or_is_rewound_never_gets_what_was_carried_for_another() {
    for filter in ["*", "A"] {
        let clock = ManualClock::new();
        let mut client = started(&clock);
        client.send_tagged(&["A"]);
        client.adopt("retry", Some(WAIT));
        client.adopt("dead", None);
        client.send_tagged(&["A"]);

        let other = client.join_other_group(filter);
        for _ in 0..2 {
            assert_eq!(client.backlog_of_other_group(), 2);
            assert_eq!(client.drain(other), ["A", "A"]);
            assert_eq!(client.backlog_of_other_group(), 0);
            let (group, topic) = ("shipping".parse().unwrap(), TOPIC.parse().unwrap());
            client.command(Command::Rewind(group, topic, RewindTo::Start));
        }

        let own = client.join(1, "*");
        assert_eq!(client.drain(own), ["A", "A"]);
        clock.advance(WAIT);
        assert_eq!(client.drain(own), ["retry"]);
    }
}

#[test]
fn a_later_group_that_reads_by_offset_is_not_given_a_carried_retry_even_if_it_seeks_back() {
    let mut client = started(&ManualClock::new());
    let (topic, group): (TopicName, GroupName) =
        (TOPIC.parse().unwrap(), "shipping".parse().unwrap());
    let one_queue = TopicChange { queues: Some(1), ..Default::default() };
    client.command(Command::SetTopic(topic.clone(), one_queue));
    client.send("a").unwrap();
    client.adopt("retry", Some(WAIT));
    client.send("b").unwrap();

    let (member, by): (_, ClientName) = (MemberId([2; 16]), "other".parse().unwrap());
    let join = Join::new(member, by.clone(), group.clone(), vec![(topic.clone(), None)], LEASE);
    let reading = Some(Reading { seeks: true, beginning: Beginning::Oldest });
    client.call(Request::Join(Join { reading, ..join }.into())).unwrap();
    let queue = Queue { source: Source::Topic(topic), number: 0 };
    let pull = Pull { member: Some(member), queue: queue.clone(), offset: 0, max: 9, wait: WAIT };
    let commit = Commit { group, queue, offset: 3, by, movement: Movement::Either };
    for backlog in [2, 0] {
        assert_eq!(client.backlog_of_other_group(), backlog);
        let (_, messages) = client.call(QueueCall::Pull(pull.clone()).into()).unwrap();
        let bodies = messages.iter().map(|message| message.text().unwrap().to_owned());
        assert_eq!(Vec::from_iter(bodies), ["a", "b"]);
        client.call(QueueCall::Commit(commit.clone()).into()).unwrap();
    }
}

#[test]
fn a_carried_retry_is_still_its_own_groups_after_a_restart() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let start = || open(FileDisk::open(folder.path()).unwrap(), Opening::Server, &clock).unwrap();
    let engine = start();
    let mut client = Client::new(&engine);
    client.send("a").unwrap();
    client.adopt("retry", Some(WAIT));
    drop((client, engine));

    let mut client = Client::new(&start());
    let other = client.join_other_group("*");
    assert_eq!(client.drain(other), ["a"]);
}

#[test]
fn a_carried_dead_letter_comes_once_when_it_is_redriven_wherever_the_cursor_is() {
    for cursor_has_passed in [false, true] {
        let mut client = started(&ManualClock::new());
        let own = client.join(1, "*");
        client.adopt("dead", None);
        if cursor_has_passed {
            assert!(client.drain(own).is_empty());
        }
        let SubscriptionReport { backlog, dead, .. } = client.progress();
        assert_eq!((backlog, dead), (0, 1));
        client.redrive_all();
        assert_eq!(client.drain(own), ["dead"]);
    }
}

#[test]
fn a_dead_letter_that_a_rewind_left_ahead_comes_once_though_a_retry_is_carried_in() {
    let mut client = started(&ManualClock::new());
    let own = client.join(1, "*");
    client.send("dead").unwrap();
    let got = client.receive(own);
    client.settle(&got[0], Verdict::DeadLetter(Reason::new("no"))).unwrap();
    let (group, topic) = (GROUP.parse().unwrap(), TOPIC.parse().unwrap());
    client.command(Command::Rewind(group, topic, RewindTo::Start));
    client.adopt("retry", Some(WAIT));
    assert_eq!(client.progress().backlog, 1);
    client.redrive_all();
    assert_eq!(bodies(&client.receive(own)), ["dead"]);
}

#[test]
fn another_group_is_not_said_to_have_acked_a_carried_retry() {
    let mut client = started(&ManualClock::new());
    let other = client.join_other_group("A");
    client.send_tagged(&["A"]);
    client.adopt("retry", Some(WAIT));
    client.send_tagged(&["A"]);
    assert_eq!(client.drain(other), ["A", "A"]);
    let place = Place::Released(Position { topic: TOPIC.parse().unwrap(), sequence: Sequence(1) });
    let Reply::Story(story) = client.call(Request::Query(Query::Explain(place))).unwrap().0 else {
        panic!()
    };
    let states = [&story.groups[0].state, &story.groups[1].state];
    assert!(matches!(states, [GroupState::Skipped, GroupState::Retrying { .. }]), "{states:?}");
}
