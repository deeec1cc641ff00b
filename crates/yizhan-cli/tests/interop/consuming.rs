//! Each kind of consumer, its filters, its retries and its place.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    broker::Broker,
    program::{Client, Line, Program, bodies, sorted},
    with,
};

fn of<'a>(lines: &'a [Line], name: &str) -> Vec<&'a str> {
    let mut own = Vec::from_iter(
        lines.iter().filter(|line| line["name"].ends_with(name)).map(|line| &line["body"]),
    );
    own.sort_unstable();
    own
}

with!(all, tags_and_conditions_pick_their_messages);
fn tags_and_conditions_pick_their_messages(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    for (body, tag, amount) in [("1", "A", 5), ("2", "C", 50), ("3", "B", 500), ("4", "C", 5)] {
        program.ask(format_args!(
            "send mode=queue queue=0 topic={name} body={body} tag={tag} p.amount={amount}"
        ));
    }
    program.ask(format_args!(
        "consume group={name}_tags topic={name} from=FIRST_OFFSET filter=A+||+B"
    ));
    program.ask(format_args!(
        "consume group={name}_sql topic={name} from=FIRST_OFFSET sql=amount+>+10"
    ));
    let got = program.reports(4);
    assert_eq!([of(&got, "tags"), of(&got, "sql")], [["1", "3"], ["2", "3"]]);
}

with!(all, a_failed_message_comes_again_and_in_the_end_is_a_dead_letter);
fn a_failed_message_comes_again_and_in_the_end_is_a_dead_letter(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    broker.retry_soon(name);
    program.ask(format_args!("consume group={name} topic={name} from=FIRST_OFFSET max=2"));
    let sent = program.ask(format_args!("send topic={name} body=never tag=T p.fail=99"));
    program.ask(format_args!("send topic={name} body=second p.fail=1"));
    let got = program.reports(5);
    let attempts = |body: &str| {
        Vec::from_iter(
            got.iter().filter(|line| line["body"] == *body).map(|line| line.number("times")),
        )
    };
    assert_eq!((attempts("never"), attempts("second")), (vec![0, 1, 2], vec![0, 1]));
    assert!(
        got.iter().all(|line| line["topic"] == **name
            && (line["id"] == sent["id"]) == (line["p.TAGS"] == *"T"))
    );

    broker.prepare(&format!("%DLQ%{name}"));
    program.ask(format_args!(
        "consume group={name}_review topic=%25DLQ%25{name} from=FIRST_OFFSET forgiving=1"
    ));
    let dead = &program.reports(1)[0];
    assert_eq!(
        [&dead["id"], &dead["body"], &dead["times"], &dead["p.RETRY_TOPIC"]],
        [&sent["id"], "never", "3", name]
    );
}

with!(all, an_orderly_consumer_keeps_a_queues_order_through_failures);
fn an_orderly_consumer_keeps_a_queues_order_through_failures(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    for number in 0..40 {
        let fail = if number == 20 { 99 } else { number % 7 / 5 };
        program.ask(format_args!(
            "send mode=queue queue={} topic={name} body={number} p.fail={fail}",
            number % 2
        ));
    }
    program
        .ask(format_args!("consume group={name} topic={name} from=FIRST_OFFSET orderly=1 max=2"));
    let got = program.reports_until(|got| BTreeSet::from_iter(bodies(got)).len() == 40);
    for queue in 0..2 {
        let own = got.iter().filter(|line| line.number("queue") == queue && line["body"] != *"20");
        assert!(own.map(|line| line.number("body")).is_sorted());
    }
}

with!(all, members_share_the_queues_and_one_takes_over_where_another_stopped);
fn members_share_the_queues_and_one_takes_over_where_another_stopped(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    for member in ["a", "b"] {
        program.ask(format_args!(
            "consume group={name} topic={name} from=FIRST_OFFSET name={name}{member}"
        ));
    }
    let mut round = 0;
    let mut to_each_queue = |program: &mut Program| {
        round += 1;
        (0..8).for_each(|queue| {
            drop(program.ask(format_args!(
                "send mode=queue queue={queue} topic={name} body={round}-{queue}"
            )))
        });
        let is_own = |line: &Line| line["body"].starts_with(&format!("{round}-"));
        let mut got = program.reports_until(|got| {
            BTreeSet::from_iter(got.iter().filter(|line| is_own(line)).map(|line| &line["body"]))
                .len()
                == 8
        });
        got.retain(is_own);
        [of(&got, "a").len(), of(&got, "b").len()]
    };
    assert!((0..200).any(|_| to_each_queue(&mut program) == [4, 4]), "the queues are never shared");
    program.ask(format_args!("stop name={name}a"));
    assert_eq!(to_each_queue(&mut program), [0, 8]);
}

with!(java, a_group_that_restarts_goes_on_from_its_offsets);
fn a_group_that_restarts_goes_on_from_its_offsets(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    for body in ["before", "after"] {
        program.ask(format_args!("send mode=queue queue=1 topic={name} body={body}"));
        program.ask(format_args!("consume group={name} topic={name} from=FIRST_OFFSET assigned=1"));
        assert_eq!(bodies(&program.reports(1)), [body]);
        program.ask(format_args!("stop name={name}"));
    }
    assert!(program.report_within(Duration::ZERO).is_none());
}

with!(all, each_broadcast_consumer_gets_every_message);
fn each_broadcast_consumer_gets_every_message(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    program.ask(format_args!("send mode=batch topic={name} body=1,2"));
    for member in ["a", "b"] {
        program.ask(format_args!(
            "consume group={name} topic={name} from=FIRST_OFFSET broadcast=1 name={name}{member}"
        ));
    }
    program.ask(format_args!("send topic={name} body=3"));
    let got = program.reports(6);
    assert_eq!([of(&got, "a"), of(&got, "b")], [["1", "2", "3"]; 2]);
}

with!(java, a_lite_consumer_polls_commits_and_seeks);
fn a_lite_consumer_polls_commits_and_seeks(client: Client) {
    let broker = Broker::start();
    let (mut program, name) = (broker.producer(client), &broker.name);
    let send =
        |program: &mut Program, bodies: &[&str]| {
            bodies.iter().for_each(|body| {
                drop(program.ask(format_args!(
                    "send mode=queue queue=2 topic={name} body={body} tag={body}"
                )))
            });
        };
    let poll = |program: &mut Program, count| {
        program.ask(format_args!("poll count={count}"));
        sorted(&program.reports(count)).join(" ")
    };
    send(&mut program, &["a", "b", "c"]);
    program.ask(format_args!("lite group={name} topic={name} filter=a||c"));
    assert_eq!(poll(&mut program, 2), "a c");
    program.ask(format_args!("stop name={name}"));

    program.ask(format_args!("lite group={name}_own topic={name} queue=2"));
    assert_eq!(poll(&mut program, 3), "a b c");
    program.ask(format_args!("stop name={name}_own"));
    send(&mut program, &["d"]);
    program.ask(format_args!("lite group={name}_own topic={name} queue=2"));
    assert_eq!(poll(&mut program, 1), "d");
    program.ask(format_args!("seek topic={name} queue=2 offset=1"));
    assert_eq!(poll(&mut program, 3), "b c d");
}
