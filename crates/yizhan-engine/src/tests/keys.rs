//! Keys that many messages share: finding, cancelling, listing and de-duplicating by them.

use std::time::Duration;

use yizhan_core::{operation::*, *};

use super::client::{TINY, TOPIC};
use crate::{Opening, simulator::Machine};

const HOUR: Duration = Duration::from_secs(3600);
const KEY: &str = "user-7";

fn machine() -> Machine {
    Machine::with(TINY, 0, None)
}

fn topic() -> TopicName {
    TOPIC.parse().unwrap()
}

fn keyed(body: impl ToString) -> Message {
    Message::text(body.to_string()).key(KEY)
}

/// The messages' ids are their places in the batch.
fn send_as(machine: &mut Machine, topic: &str, manner: Manner, messages: Vec<Message>) -> Reply {
    let mut batch = BatchBuilder::default();
    for (message, number) in messages.iter().zip(0..) {
        batch.push(MessageId::from_number(number), message).unwrap();
    }
    let sending = Sending::new(topic.parse().unwrap(), "test".parse().unwrap(), manner);
    machine.call(Request::Send(sending), batch.finish()).result.unwrap()
}

fn send(machine: &mut Machine, topic: &str, messages: impl IntoIterator<Item = Message>) {
    assert_eq!(send_as(machine, topic, Manner::Each, Vec::from_iter(messages)), Reply::Done);
}

fn bodies(answer: &Answer) -> Vec<String> {
    answer.messages.iter().map(|message| message.text().unwrap().to_owned()).collect()
}

fn find_in_topic(machine: &mut Machine) -> Vec<String> {
    bodies(&machine.call(QueueCall::Find(topic(), KEY.into()).into(), Batch::default()))
}

fn timers(machine: &Machine) -> u64 {
    machine.look(|ledger| ledger.topics.named(&topic()).unwrap().timers.count())
}

#[test]
fn a_key_is_found_in_a_topic_however_often_an_older_topic_has_it() {
    let mut machine = machine();
    send(&mut machine, "older", (0..150).map(keyed));
    send(&mut machine, TOPIC, ["a", "b"].map(keyed));
    assert_eq!(find_in_topic(&mut machine), ["b", "a"]);

    let Ok(Reply::Found(places)) = machine.ask(Request::Query(Query::Find(KEY.into()))) else {
        panic!()
    };
    let at = |topic: &str, sequence| {
        Place::Released(Position { topic: topic.parse().unwrap(), sequence: Sequence(sequence) })
    };
    let older = (52..150).rev().map(|sequence| at("older", sequence));
    assert_eq!(places, Vec::from_iter(older.chain([at(TOPIC, 1), at(TOPIC, 0)])));
}

#[test]
fn cancelled_messages_do_not_hide_a_released_one_with_their_key() {
    let mut machine = machine();
    send(&mut machine, TOPIC, [keyed("released")]);
    send(&mut machine, TOPIC, (0..150).map(|number| keyed(number).delay(HOUR)));
    machine.command(Command::Cancel(topic(), Which::key(KEY))).unwrap();
    assert_eq!(find_in_topic(&mut machine), ["released"]);
}

#[test]
fn many_timers_with_one_key_are_cancelled_in_steps() {
    let mut machine = machine();
    send(&mut machine, TOPIC, (0..50).map(|number| keyed(number).delay(HOUR)));
    send(&mut machine, TOPIC, [Message::text("other").delay(HOUR)]);
    let cancel = Command::Cancel(topic(), Which::key(KEY));
    let call = machine.submit(Request::Command(cancel.clone()), Batch::default());
    assert!(timers(&machine) > 40, "one turn did it all");
    assert_eq!(machine.wait(call).result, Ok(Reply::Changed(50)));
    machine.restart(Opening::Server);
    assert_eq!(timers(&machine), 1);
    assert_eq!(machine.command(cancel).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn many_timers_with_one_key_keep_their_order_when_they_are_brought_forward() {
    let mut machine = machine();
    send(&mut machine, TOPIC, (0..50).map(|number| keyed(number).delay(HOUR)));
    let now = Command::Reschedule(topic(), Which::key(KEY), Due::After(Duration::ZERO));
    assert_eq!(machine.command(now), Ok(Reply::Changed(50)));
    let peek = Query::Peek(Position { topic: topic(), sequence: Sequence(0) });
    let released = bodies(&machine.call(Request::Query(peek), Batch::default()));
    assert_eq!(released, Vec::from_iter((0..50).map(|number| number.to_string())));
}

#[test]
fn many_timers_with_one_key_are_listed_soonest_first_in_steps() {
    let mut machine = machine();
    send(&mut machine, TOPIC, (0..20).map(|number| keyed(number).delay((40 - number) * HOUR)));
    send(&mut machine, TOPIC, vec![Message::text("other").delay(30 * HOUR); 20]);
    let (mut pages, mut after) = (Vec::new(), None);
    loop {
        let query = Query::Scheduled(topic(), Which::key(KEY), after);
        let answer = machine.call(Request::Query(query), Batch::default());
        let Ok(Reply::Waiting(page)) = &answer.result else { panic!() };
        let Some(last) = page.last() else { break };
        after = Some((last.due.unwrap(), last.handle));
        pages.push(bodies(&answer));
    }
    assert!(pages.len() > 1, "one turn did it all");
    assert_eq!(pages.concat(), Vec::from_iter((0..20).rev().map(|number| number.to_string())));
}

#[test]
fn a_half_message_is_refused_if_another_in_its_batch_has_its_deduplication_key() {
    let manner = Manner::Prepare(CheckBack { producers: "p".parse().unwrap(), after: HOUR });
    let halves = vec![Message::text("half").dedup_key(KEY); 2];
    let Reply::NotStored(refused) = send_as(&mut machine(), TOPIC, manner, halves) else {
        panic!()
    };
    assert!(matches!(&refused[..], [(1, Err(error))] if error.kind() == ErrorKind::InUse));
}
