//! Retries and dead letters that a bridge carries in, for groups that read with leases.

use std::time::Duration;

use yizhan_core::{operation::*, *};

use super::client::{Client, GROUP, LEASE, TOPIC, bodies, open};
use crate::{ManualClock, Opening, disk::MemoryDisk};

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
