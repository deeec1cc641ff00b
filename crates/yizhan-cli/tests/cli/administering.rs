//! `topic` and `group`, and what every command does before it destroys something.

use std::time::Duration;

use serde_json::json;
use yizhan_core::{
    MemberId,
    operation::{Join, Request},
};

use crate::{
    callers::Native,
    dead_letters::with_dead_letters,
    server::{Server, until},
};

#[test]
fn a_topic_is_created_shown_peeked_purged_and_deleted() {
    let server = Server::start();
    server.run("topic set t --queues 4").fails(1, "there is no topic t");
    server.run("topic create t --queues 2").text();
    server.run("topic set t --queues 4").text();
    server.pipe("send t --lines", b"a\nb\nc\n").text();

    assert_eq!(server.run("topic peek t --from 1 --max 1").text(), "b\n");
    let topic = server.run("topic list --json").json().remove(0);
    assert_eq!(
        [&topic["messages"], &topic["queues"], &topic["groups"]],
        [&json!(3), &json!(4), &json!([])]
    );
    assert_eq!(
        server.run("topic show t").text(),
        "TOPIC  MESSAGES  SIZE   SCHEDULED  UNDECIDED  QUEUES  DEDUP  LIMITS  GROUPS\n\
         t      3         138 B  0          0          4       10m    -\n"
    );

    server.run("topic purge t --yes").text();
    assert_eq!(server.run("topic peek t").text(), "");
    server.pipe("topic delete t", b"y\n").text();
    assert_eq!(server.run("topic list --json").text(), "");
}

#[test]
fn a_group_is_set_paused_rewound_and_deleted() {
    let server = Server::start();
    server.run("group set g --filter A").fails(1, "--topic");
    let group = server
        .run("group set g --retry 1s,500ms,2h --max-retries 20 --topic t --filter B||A --json")
        .json();
    assert_eq!(
        [&group[0]["retry_ms"], &group[0]["max_retries"]],
        [&json!([1000, 500, 7_200_000]), &json!(20)]
    );
    assert!(
        server.run("group show g").text().contains("retry waits: 1s,500ms,2h\nmax retries: 20")
    );
    assert!(server.run("group list").text().contains("A||B"));

    server.run("send t a --tag A").text();
    let consume = || server.run("consume t --group g --idle 0s").text();
    for (command, then) in [
        ("pause g", ""),
        ("resume g", "a\n"),
        ("rewind g --to start --yes", "a\n"),
        ("rewind g --to 1h --topic t --yes", "a\n"),
        ("rewind g --to 2999-01-01T00:00:00Z --yes", ""),
        ("delete g --yes", "a\n"),
    ] {
        server.run(&format!("group {command}")).text();
        assert_eq!(consume(), then, "after {command}");
    }
}

#[test]
fn nothing_is_destroyed_without_a_yes() {
    let (server, _) = with_dead_letters();
    let before = server.progress();
    let commands = [
        "topic purge t",
        "topic delete t",
        "group delete g",
        "group rewind g --to start",
        "dead redrive --group g",
        "dead drop --group g",
    ];
    for command in commands {
        server.run(command).fails(1, "--yes");
        server.pipe(command, b"n\n").fails(1, "nothing was changed");
    }
    assert_eq!((server.progress(), server.run("topic peek t").text().lines().count()), (before, 3));
}

#[test]
fn wrong_usage_exits_with_2() {
    let server = Server::start();
    for (line, cause) in [
        ("consume t", "--group"),
        ("consume t --group g --idle 2", "ms, s, m, h or d"),
        ("consume t --group g --concurrency 0", "--concurrency"),
        ("send t a --lines", "--lines"),
        ("send t a --prop a", "NAME=VALUE"),
        ("group set g --retry 1s,4000d", "10 years"),
        ("group rewind g --to yesterday", "start, end"),
        ("serve --url memory:", "--listen"),
    ] {
        server.run(line).fails(2, cause);
    }
}

#[test]
fn creating_a_topic_that_exists_changes_nothing() {
    let server = Server::start();
    server.run("send t a").text();
    let again = server.run("topic create t --max-age 1h --json");
    assert!(again.stderr.contains("exists already"), "{again:?}");
    assert!(again.json()[0]["max_age_ms"].is_null());
}

#[test]
fn what_a_member_says_of_itself_is_shown_as_text_only() {
    let server = Server::start();
    let mut member = Native::to(&server.address, None).unwrap();
    let (name, group) = ("m".parse().unwrap(), "g".parse().unwrap());
    let topics = vec![("t".parse().unwrap(), None)];
    let join = Join::new(MemberId([1; 16]), name, group, topics, Duration::from_secs(60));
    member.call(1, Request::Join(Box::new(Join { fault: Some("\x1b[2J".into()), ..join })), &[]);
    member.answer().unwrap().unwrap();
    let shown = server.run("group show g").text();
    assert!(shown.contains("\\u{1b}[2J") && !shown.contains('\x1b'), "{shown:?}");
}

#[test]
fn limits_are_set_shown_and_lifted_and_explain_tells_what_they_dropped() {
    let server = Server::start();
    let limits = server.run("topic create t --max-age 7d --max-size 60 --quota 1.5GiB").text();
    assert!(limits.contains("max age 7d, max size 60 B, quota 1.5 GiB"), "{limits}");
    server.run("topic set t --quota lots").fails(2, "write a size such as");
    assert!(
        server.run("group set g --topic t --idle-expiry 30d").text().contains("idle expiry: 30d")
    );
    server.run("send t a --key k").text();
    server.run("send t b").text();
    until(|| (server.progress()["expired"] == 1).then_some(()));
    assert!(server.run("explain k").text().contains("dropped by the topic's maximum size"));

    let lifted =
        server.run("topic set t --max-age 0 --max-size 0 --quota 0 --json").json().remove(0);
    assert!(["max_age_ms", "max_bytes", "quota"].iter().all(|limit| lifted[limit].is_null()));
}
