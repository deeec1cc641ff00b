//! `rocketmq4://` and the bridge, on each real Apache RocketMQ that `scripts/moving` starts.

#[path = "../cli/bridges.rs"]
mod bridges;
#[path = "../interop/mqadmin.rs"]
mod mqadmin;
#[expect(dead_code, reason = "it is shared with the tests of the stock clients")]
#[path = "../interop/program.rs"]
mod program;
mod rehearsal;
#[expect(dead_code, reason = "it is shared with the other tests of the binary")]
#[path = "../cli/server.rs"]
mod server;

use std::{env, net::TcpStream, process::Command, sync::LazyLock};

use bridges::{Storm, Victim, bodies, drain};
use mqadmin::Mqadmin;
use program::{Client, Program};
use rustix::process::Signal;
use server::{Server, line, until};

const NAME_SERVER: &str = "127.0.0.1:9876";
const BROKER: &str = "127.0.0.1:10911";
const URL: &str = "rocketmq4://127.0.0.1:9876";
const LOCKED: &str = "rocketmq4://test-key:not-a-secret@127.0.0.1:9876";

static MQADMIN: LazyLock<Mqadmin> = LazyLock::new(|| {
    Mqadmin::new(if client() == Client::Java4 { "server-4" } else { "server" }, NAME_SERVER)
});

/// The stock client of the broker's own release.
fn client() -> Client {
    let release = env::var("ROCKETMQ_RELEASE").expect("scripts/moving starts RocketMQ");
    if release == "4" { Client::Java4 } else { Client::Java5 }
}

fn shell(script: &str) {
    let output = Command::new("sh").args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn make_topic(cluster: &str, name: &str) {
    MQADMIN.update_topic(&["updateTopic", "-c", cluster, "-t", name, "-r", "4", "-w", "4"], 1);
}

#[test]
fn the_sdk_sends_to_a_stock_consumer_in_a_namespace() {
    let send =
        |rest: &str| line(&format!("send sent --url {URL}?namespace=shop {rest}"), "1\n2\n3\n");
    send("x").fails(1, "mqadmin updateTopic");
    make_topic("DefaultCluster", "shop%sent");
    let ids = send("--lines --tag paid --key k1 --order-key sku --prop city=杭州").text();
    send("later --delay 1s").text();
    send("x --dedup-key 1").fails(1, "de-duplicat");
    if client() == Client::Java4 {
        send("x --delay 7s").fails(1, "RocketMQ 4 has no timers");
    }

    let mut consumer = Program::start(client(), NAME_SERVER, &[]);
    consumer.ask("consume group=g topic=sent namespace=shop from=FIRST_OFFSET orderly=1");
    let (later, got): (Vec<_>, Vec<_>) =
        consumer.reports(4).into_iter().partition(|own| &own["body"] == "later");
    assert_eq!((later.len(), program::bodies(&got)), (1, vec!["1", "2", "3"]));
    for (own, id) in got.iter().zip(ids.lines()) {
        assert_eq!(
            [&own["id"], &own["p.TAGS"], &own["p.KEYS"], &own["p.city"]],
            [id, "paid", "k1", "杭州"]
        );
    }

    let target = Server::start();
    line(&format!("bridge --from {URL}?namespace=shop --to {} --once", target.url()), "").text();
    assert_eq!(drain(&target, "sent", "g").len(), 4);
}

#[test]
fn a_broker_that_checks_keys_takes_our_signature() {
    make_topic("Locked", "signed");
    for wrong in [URL, &LOCKED.replace("not-a", "not-the")] {
        line(&format!("send signed x --url {wrong}"), "").fails(1, "check the access key");
    }
    let target = Server::start();
    line(&format!("send signed --lines --order-key k --url {LOCKED}"), "a\nb\n").text();
    line(&format!("bridge --from {LOCKED} --to {} --topic signed --once", target.url()), "").text();
    assert_eq!(bodies(&drain(&target, "signed", "g")), ["a", "b"]);
}

#[test]
fn a_missing_topic_and_a_large_message_are_reported_and_stay() {
    let source = Server::start();
    source.run("topic create large --queues 1").text();
    source.pipe("send large", &vec![b'x'; 2 << 20]).text();
    let bridge = |rest| line(&format!("bridge --from {} --to {LOCKED} {rest}", source.url()), "");
    bridge("--dry-run").fails(1, "mqadmin updateTopic");
    bridge("--once").fails(1, "mqadmin updateTopic");
    make_topic("Locked", "large");
    bridge("--once").fails(1, "--skip large/0/0");
}

#[test]
fn another_groups_retry_topic_is_not_taken_for_that_of_a_consumer_that_pops() {
    let (ours, target) = (Server::start(), Server::start());
    ours.run("group set order --topic paid").text();
    make_topic("DefaultCluster", "paid");
    make_topic("DefaultCluster", "%RETRY%order_paid");
    line(&format!("bridge --from {} --to {URL} --group order --once", ours.url()), "").text();
    assert!(MQADMIN.run("sendMessage -t %RETRY%order_paid -p theirs").contains("SEND_OK"));
    let inward = format!("bridge --from {URL} --to {} --topic paid --group order", target.url());
    assert_eq!(line(&format!("{inward} --once --json"), "").json().pop().unwrap()["retries"], 0);
}

#[test]
fn a_dead_letter_that_does_not_fit_is_named_and_repeats_no_other() {
    let source = Server::start();
    make_topic("DefaultCluster", "unfit");
    source.run("group set picky --topic unfit --max-retries 0").text();
    // RocketMQ separates keys by spaces.
    for key in ["first", "two words", "last"] {
        server::run(source.command(&["send", "unfit", "x", "--key", key]), b"").text();
    }
    source.run("consume unfit --group picky --idle 200ms --exec false").text();
    let outward = format!("bridge --from {} --to {URL} --group picky --once", source.url());
    line(&outward, "").fails(1, "add --skip picky/d/1/");
    let said = line(&outward, "").stderr;
    let place = said.rsplit("--skip ").next().unwrap().split_whitespace().next().unwrap();
    line(&format!("{outward} --skip {place}"), "").text();
    // Its one queue's line has the broker, the queue, and the first and last offsets.
    let status = MQADMIN.run("topicStatus -t %DLQ%picky");
    let queue = status.lines().find(|line| line.starts_with("broker-a")).unwrap();
    assert_eq!(queue.split_whitespace().nth(3), Some("2"), "{status}");
}

/// It runs apart from the others, which need the broker.
#[test]
fn kills_lose_nothing_and_repeat_nothing_on_yizhan() {
    let (mut ours, reader) = (Server::start(), Server::start());
    let url = ours.url();
    let inward = Storm { from: URL, to: &url, topic: "inward", rounds: 12, each_round: 2000 };
    let outward = Storm { from: &url, to: URL, topic: "outward", rounds: 12, each_round: 2000 };
    for (storm, apache) in [(&inward, Victim::Source), (&outward, Victim::Target)] {
        make_topic("DefaultCluster", storm.topic);
        // It takes long to start, so it dies once each way.
        let mut was_killed = false;
        storm.blow(|victim| {
            if victim != apache || std::mem::replace(&mut was_killed, true) {
                ours.restart(Signal::KILL);
                return;
            }
            shell("kill -KILL $(cat $ROCKETMQ_HOME/broker-a.pid)");
            until(|| TcpStream::connect(BROKER).err());
            shell("start broker-a");
            let plan = format!(
                "bridge --from {URL} --to {} --topic {} --dry-run",
                reader.url(),
                storm.topic
            );
            until(|| line(&plan, "").code.filter(|code| *code == 0));
        });
        assert!(was_killed);
    }
    assert_eq!(inward.repeats_on(&ours), 0);
    line(&format!("bridge --from {URL} --to {} --topic outward --once", reader.url()), "").text();
    println!("{} were repeated on RocketMQ", outward.repeats_on(&reader));
}
