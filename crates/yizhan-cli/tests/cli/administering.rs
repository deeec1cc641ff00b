//! `topic`, `group` and `dead`.

use std::time::Duration;

use serde_json::json;
use yizhan_core::{
    MemberId,
    operation::{Join, Request},
};

use crate::{
    callers::Native,
    server::{Server, run},
};

/// A server whose group `g` has the dead letters a, b and c, each with its body as its error.
fn with_dead_letters() -> (Server, Vec<String>) {
    let server = Server::start();
    server.run("group set g --max-retries 0").text();
    let ids =
        server.pipe("send t --lines", b"a\nb\nc\x1b[2J\n").text().lines().map(Into::into).collect();
    run(
        server.command(&["consume", "t", "--group=g", "--idle=0s", "--exec", "cat >&2; false"]),
        b"",
    )
    .text();
    (server, ids)
}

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
fn dead_letters_are_listed_with_their_errors_and_as_text_only() {
    let (server, ids) = with_dead_letters();
    let list = server.run("dead list --group g").text();
    assert!(list.starts_with(&ids[0]) && list.contains(": exit status: 1: a\n"), "{list}");
    assert!(list.contains("c\\u{1b}[2J") && !list.contains('\x1b'));
    server.run("dead list --group other").fails(1, "there is no group other");
}

#[test]
fn redrive_and_drop_take_the_selected_dead_letters_or_else_all() {
    let (server, ids) = with_dead_letters();
    server
        .run(&format!("dead drop --group g --yes --id {} --id NOSUCH", ids[0]))
        .fails(1, "NOSUCH");
    assert_eq!(
        server.run("dead drop --group g --yes --error [2J").text(),
        format!("{} dropped\n", ids[2])
    );
    server.run(&format!("dead redrive --group g --yes --id {}", ids[1])).text();
    assert_eq!(server.run("consume t --group g --idle 0s").text(), "b\n");

    let results = server.run("dead redrive --group g --yes --json").json();
    assert_eq!(results, [json!({"id": ids[0], "topic": "t", "result": "redriven"})]);
    let again = server.run("consume t --group g --idle 0s --json").json().remove(0);
    assert_eq!([&again["id"], &again["attempt"]], [&json!(ids[0]), &json!(2)]);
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
fn a_resend_skips_a_damaged_letter_unless_it_has_been_mended() {
    let server = Server::start();
    let file =
        br#"{"topic": "t", "damaged": true} {"topic": "t", "damaged": true, "body": "mended"}"#;
    let resent = server.pipe("dead resend - --yes", file);
    assert!(resent.stderr.contains("message 1 is damaged"), "{resent:?}");
    assert_eq!(resent.text().lines().count(), 1);
    assert_eq!(server.run("topic peek t").text(), "mended\n");
}
