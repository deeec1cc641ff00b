//! `yizhan bridge` between servers of our own, which also speak RocketMQ's protocols.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    bridges::{Storm, Victim, bodies, drain, in_background},
    server::{Ran, Server, line, run, until},
};

fn bridge(from: &str, to: &str, rest: &str) -> Ran {
    line(&format!("bridge --from {from} --to {to} {rest}"), "")
}

/// Gives its final progress.
fn once(from: &Server, to: &Server, rest: &str) -> Value {
    bridge(&from.url(), &to.url(), &format!("--once --json {rest}")).json().pop().unwrap()
}

fn classic(server: &Server) -> String {
    format!("rocketmq4://{}", server.address)
}

fn send(server: &Server, bodies: &str, options: &str) {
    let lines = bodies.replace(' ', "\n");
    server.pipe(format!("send t --lines {options}").trim_end(), lines.as_bytes()).text();
}

fn topic(server: &Server) -> Value {
    server.run("topic show t --json").json().remove(0)
}

fn sorted(messages: &[Value]) -> String {
    let mut bodies = bodies(messages);
    bodies.sort_unstable();
    bodies.join(" ")
}

/// Has the group `g` fail those that it gets whose bodies start with `bad`, and finish the others.
fn work(server: &Server) {
    let arguments = ["consume", "t", "--group", "g", "--idle", "200ms", "--exec", "! grep -q ^bad"];
    run(server.command(&arguments), b"").text();
}

#[test]
fn a_message_arrives_as_it_was_sent_over_each_protocol() {
    let source = Server::start();
    send(&source, "a b c", "--tag paid --key k1 --key k2 --order-key sku-7 --prop shop=杭州");
    let strip = |mut messages: Vec<Value>| {
        for message in messages.iter_mut().flat_map(Value::as_object_mut) {
            message.retain(|name, _| name != "stored_at" && name != "dedup_key");
        }
        messages
    };
    let sent = strip(drain(&source, "t", "g"));
    let proxy = |server: &Server| format!("rocketmq://{}", server.address);
    type Scheme = fn(&Server) -> String;
    let native = Server::url;
    let pairs: [(Scheme, Scheme); 4] =
        [(native, native), (native, classic), (classic, native), (proxy, native)];
    std::thread::scope(|scope| {
        for ((from, to), number) in pairs.into_iter().zip(0..) {
            let (source, sent) = (&source, &sent);
            scope.spawn(move || {
                let target = Server::start();
                target.run("topic create t").text();
                bridge(&from(source), &to(&target), &format!("--topic t --name b{number} --once"))
                    .text();
                assert_eq!(
                    strip(drain(&target, "t", "g")),
                    *sent,
                    "{} {}",
                    from(source),
                    to(&target)
                );
            });
        }
    });
}

#[test]
fn a_directory_is_a_source_and_a_target_and_a_second_run_carries_only_what_is_new() {
    let (folder, source, target) = (tempfile::tempdir().unwrap(), Server::start(), Server::start());
    let middle = format!("file:{}", folder.path().display());
    for bodies in ["a b", "c"] {
        send(&source, bodies, "");
        bridge(&source.url(), &middle, "--once").text();
        bridge(&middle, &target.url(), "--once").text();
    }
    assert_eq!(bodies(&drain(&target, "t", "g")), ["a", "b", "c"]);
}

#[test]
fn groups_keep_their_places_retries_and_dead_letters() {
    let (source, mut target) = (Server::start(), Server::start());
    source.run("group set g --topic t --max-retries 0").text();
    send(&source, "a bad-dead", "");
    work(&source);
    source.run("group set g --max-retries 5 --retry 1h").text();
    drain(&source, "t", "other");
    send(&source, "bad-retry b", "");
    work(&source);
    send(&source, "c d", "");
    let before = source.progress();

    let progress = once(&source, &target, "--group g --group other");
    assert_eq!([&progress["carried"], &progress["retries"], &progress["dead_letters"]], [4, 1, 1]);
    assert_eq!(once(&source, &target, "--group g --group other")["problems"], json!({}));
    assert_eq!(source.progress(), before);

    target.restart(Signal::KILL);
    assert_eq!([&target.progress()["retrying"], &target.progress()["dead"]], [1, 1]);
    assert_eq!(
        target.run("group show g --json").json()[0]["max_retries"],
        source.run("group show g --json").json()[0]["max_retries"]
    );
    assert_eq!(sorted(&drain(&target, "t", "g")), "c d");
    assert_eq!(sorted(&drain(&target, "t", "other")), "b bad-retry c d");
    assert_eq!(bodies(&target.run("dead list --group g --json").json()), ["bad-dead"]);
    target.run("dead redrive --group g --yes").text();
    assert_eq!(sorted(&drain(&target, "t", "g")), "bad-dead");
    assert_eq!(sorted(&drain(&target, "t", "other")), "");
}

#[test]
fn a_held_key_stays_behind_its_failed_message() {
    let (source, target) = (Server::start(), Server::start());
    source.run("group set g --topic t --retry 1h").text();
    send(&source, "1 bad-2 3", "--order-key k");
    work(&source);
    once(&source, &target, "--group g");
    assert_eq!(bodies(&drain(&target, "t", "g")), ["bad-2", "3"]);
}

#[test]
fn a_mirror_has_a_groups_place_follow_and_one_that_faces_it_makes_no_loop() {
    let (east, west) = (Server::start(), Server::start());
    east.run("group set g --topic t").text();
    west.run("group set g --topic t").text();
    let mirror = |from: &Server, to: &Server| {
        in_background(&format!("bridge --from {} --to {} --group g", from.url(), to.url()))
    };
    let mirrors = [mirror(&east, &west), mirror(&west, &east)];
    send(&east, "e1 e2", "");
    send(&west, "w1", "");
    until(|| (topic(&east)["messages"] == 3 && topic(&west)["messages"] == 3).then_some(()));
    assert_eq!(sorted(&drain(&east, "t", "g")), "e1 e2 w1");
    until(|| (west.progress()["backlog"] == 0).then_some(()));
    drop(mirrors);

    send(&east, "e3", "");
    assert_eq!(
        [&once(&east, &west, "--group g")["carried"], &once(&west, &east, "--group g")["carried"]],
        [1, 0]
    );
    assert_eq!(sorted(&drain(&west, "t", "g")), "e3");
}

#[test]
fn timers_move_with_their_due_times_and_stay_too_for_a_group_that_stays() {
    let (source, target) = (Server::start(), Server::start());
    source.run("group set g --topic t").text();
    send(&source, "late", "--delay 30d");
    let timers = |server: &Server| {
        let listed = server.run("scheduled list t --json").json();
        Vec::from_iter(listed.iter().map(|timer| (timer["id"].clone(), timer["due"].clone())))
    };
    let waiting = timers(&source);
    assert!(waiting[0].1.is_string());
    once(&source, &target, "");
    assert_eq!([timers(&source), timers(&target)], [waiting.clone(), waiting.clone()]);
    once(&source, &target, "--group g");
    assert_eq!([timers(&source), timers(&target)], [Vec::new(), waiting]);
}

#[test]
fn a_dry_run_counts_and_changes_nothing() {
    let (source, target) = (Server::start(), Server::start());
    source.run("group set g --topic t").text();
    send(&source, "a b c", "");
    send(&source, "late", "--delay 1h");
    let before = topic(&source);
    let group = json!({ "group": "g", "backlog": 3, "retries": 0, "dead_letters": 0 });
    assert_eq!(
        bridge(&source.url(), &target.url(), "--group g --dry-run --json").json(),
        [json!({ "topic": "t", "messages": 3, "timers": 1, "undecided": 0, "groups": [group] })]
    );
    assert_eq!((topic(&source), target.run("topic list --json").json()), (before, Vec::new()));
    bridge(&source.url(), &target.url(), "--group typo --dry-run").fails(1, "typo reads none");
    bridge(&source.url(), &target.url(), "--topic typo --dry-run").fails(1, "typo");
}

#[test]
fn what_the_target_cannot_hold_stays_on_the_source_and_nothing_passes_it() {
    let (source, target) = (Server::start(), Server::start());
    source.run("topic create t --queues 1").text();
    target.run("topic create t").text();
    send(&source, "a b", "");
    // RocketMQ separates keys by spaces.
    run(source.command(&["send", "t", "odd", "--key", "two words"]), b"").text();
    send(&source, "c", "");
    for _ in 0..2 {
        bridge(&source.url(), &classic(&target), "--once").fails(1, "add --skip t/0/2");
    }
    assert_eq!(sorted(&drain(&target, "t", "g")), "a b");
    bridge(&source.url(), &classic(&target), "--once --skip t/0/2").text();
    assert_eq!(sorted(&drain(&target, "t", "g")), "c");
}

#[test]
fn a_full_target_holds_the_mirror_up_until_it_has_room() {
    let (source, target) = (Server::start(), Server::start());
    target.run("topic create t --quota 1KB").text();
    send(&target, &"x".repeat(900), "");
    send(&source, &["y".repeat(300), "z".repeat(300)].join(" "), "");
    let _mirror = in_background(&format!("bridge --from {} --to {}", source.url(), target.url()));
    until(|| (topic(&source)["groups"] != json!([])).then_some(()));
    assert_eq!(topic(&target)["messages"], 1);
    target.run("topic set t --quota 0").text();
    until(|| (topic(&target)["messages"] == 3).then_some(()));
}

#[test]
fn a_topic_that_was_made_anew_is_not_taken_for_the_one_that_was_carried() {
    let (source, target) = (Server::start(), Server::start());
    source.run("topic create t --queues 1").text();
    send(&source, "a b", "");
    once(&source, &target, "");
    source.run("topic delete t --yes").text();
    source.run("topic create t --queues 1").text();
    send(&source, "c d e", "");
    bridge(&source.url(), &target.url(), "--once").fails(1, "another --name");
    once(&source, &target, "--name again");
    assert_eq!(bodies(&drain(&target, "t", "g")), ["a", "b", "c", "d", "e"]);
    bridge(&source.url(), &source.url(), "--once").fails(1, "both sides");
}

#[test]
fn another_cluster_of_the_same_name_is_not_taken_for_the_first() {
    let [old, middle, new] = [(); 3].map(|()| Server::start());
    send(&old, "a b", "");
    new.run("topic create t").text();
    bridge(&classic(&old), &middle.url(), "--once").text();
    bridge(&middle.url(), &classic(&new), "--once").fails(1, "add ?name=NAME");
    bridge(&middle.url(), &format!("{}?name=new", classic(&new)), "--once").text();
    assert_eq!(sorted(&drain(&new, "t", "g")), "a b");

    let newer = Server::start();
    newer.run("topic create t").text();
    bridge(&middle.url(), &format!("{}?name=new", classic(&newer)), "--once")
        .fails(1, "add ?name=NAME");
}

#[test]
fn a_queue_that_the_source_no_longer_lists_is_reported() {
    let (whole, part, target) = (Server::start(), Server::start(), Server::start());
    whole.run("topic create t --queues 2").text();
    part.run("topic create t --queues 1").text();
    bridge(&classic(&whole), &target.url(), "--once").text();
    bridge(&classic(&part), &target.url(), "--once").fails(1, "no longer lists");
}

#[test]
fn an_undecided_message_is_reported() {
    let (source, target) = (Server::start(), Server::start());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mq = yizhan::Client::connect(&source.url()).await.unwrap();
        let producer = mq.producer("p").start(async |_| Ok(yizhan::Decision::Unknown)).unwrap();
        drop(producer.prepare("t", yizhan::Message::text("a")).await.unwrap());
    });
    bridge(&source.url(), &target.url(), "--once").fails(1, "t has 1 undecided");
}

#[test]
fn a_retry_that_a_cluster_has_no_place_for_is_reported() {
    let [first, second, cluster] = [(); 3].map(|()| Server::start());
    first.run("group set g --topic t --retry 1h").text();
    cluster.run("topic create t").text();
    send(&first, "bad", "");
    work(&first);
    once(&first, &second, "--group g");
    bridge(&second.url(), &classic(&cluster), "--group g --once").fails(1, "has no place for");
}

#[test]
fn kills_of_the_bridge_and_of_either_side_lose_nothing_and_repeat_nothing() {
    let (mut source, mut target) = (Server::start(), Server::start());
    let storm =
        Storm { from: &source.url(), to: &target.url(), topic: "t", rounds: 24, each_round: 4000 };
    storm.blow(|victim| {
        if victim == Victim::Source { &mut source } else { &mut target }.restart(Signal::KILL);
    });
    assert_eq!(storm.repeats_on(&target), 0);
}
