//! `check`, `apply` and `run`.

use std::{fs, process::Command};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::server::{Ran, Running, Server, run, until, yizhan};

const PRODUCT: &str =
    "<root><region name='fi'>\n<queue name='own'><consumer class='Post'/></queue></region></root>";
const EXTENSION: &str = r#"<root><region name='fi'>
    <queue name='extra' appid='gl'><consumer command='cat >> got; echo " $YIZHAN_GROUP" >> got'/></queue>
    <queue name='own' appid='thief'><consumer command='cat >> stolen'/></queue>
</region></root>"#;
const SPRING: &str = "aliyun:\n  accessKey: LTAIhunter1\n  accessSecretKey: hunter2\n  queue:\n    \
                      log: {topic: '${STAGE}-log', producerId: P, consumerId: C, tags: B||A, MaxReconsumeTimes: 20}\n";

fn deployed() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("erkai")).unwrap();
    for (name, text) in
        [("product.xml", PRODUCT), ("erkai/ext.xml", EXTENSION), ("app.YML", SPRING)]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn command(folder: &TempDir, server: Option<&Server>, line: &str) -> Command {
    let mut command = yizhan(&Vec::from_iter(line.split(' ')));
    command.current_dir(folder).env("STAGE", "dev").envs(server.map(|s| ("YIZHAN_URL", s.url())));
    command
}

fn ran(folder: &TempDir, server: Option<&Server>, line: &str) -> Ran {
    let ran = run(command(folder, server, line), b"");
    assert!(!format!("{}{}", String::from_utf8_lossy(&ran.stdout), ran.stderr).contains("hunter"));
    ran
}

#[test]
fn check_prints_what_is_declared_and_exits_1_only_on_an_error() {
    let folder = deployed();
    let checked = ran(&folder, None, "check erkai/ext.xml app.YML --standard product.xml");
    let shadowed = "erkai/ext.xml:3: warning: the queue own of region fi is not added, since \
                    product.xml:2 declares it as standard\n";
    assert_eq!(checked.stderr, shadowed);
    let expected = "\
        TOPIC     GROUP     FILTER  RUNS          SETTINGS                    DECLARED AT\n\
        fi.own    fi.own    *       handler Post  standard                    product.xml:2\n\
        fi.extra  fi.extra  *       a command     appid gl                    erkai/ext.xml:2\n\
        dev-log   C         A||B    handler log   producer P, max_retries 20  app.YML:5\n";
    assert_eq!(checked.text(), expected);

    let row = ran(&folder, None, "check app.YML --json -D STAGE=prod").json().remove(0);
    assert_eq!(
        [&row["topic"], &row["group"], &row["max_retries"]],
        [&json!("prod-log"), &json!("C"), &json!(20)]
    );
    ran(&folder, None, "check app.YML --root rocketmq")
        .fails(1, "no queue is declared under rocketmq");
    ran(&folder, None, "check missing.xml").fails(1, "missing.xml: error: it can't be read");
    ran(&folder, None, "check").fails(1, "no wiring file is listed or given");
}

#[test]
fn the_list_and_the_developer_tag_come_from_the_environment_in_either_spelling() {
    let folder = deployed();
    for (list, tag) in [
        ("mqConfigFiles.config", "mq.debug.queue.tag"),
        ("MQCONFIGFILES_CONFIG", "MQ_DEBUG_QUEUE_TAG"),
    ] {
        let mut check = command(&folder, None, "check --json");
        check.env(list, "erkai.ext.xml").env(tag, "dev1");
        assert_eq!(run(check, b"").json()[0]["topic"], "dev1%fi.extra");
    }
}

#[test]
fn apply_can_be_repeated_and_makes_nothing_from_files_with_an_error() {
    let (folder, server) = (deployed(), Server::start());
    ran(&folder, Some(&server), "apply app.YML missing.xml").fails(1, "1 error");
    assert_eq!(server.run("topic list --json").text(), "");

    let listings = [(); 2].map(|()| {
        ran(&folder, Some(&server), "apply app.YML --standard product.xml").text();
        [server.run("topic list --json").json(), server.run("group list --json").json()]
    });
    let [topics, groups] = &listings[0];
    assert_eq!(listings[0], listings[1]);
    assert_eq!([&topics[0]["standard"], &topics[1]["standard"]], [false, true]);
    assert_eq!(groups[0]["max_retries"], 20);
    assert_eq!(groups[0]["subscriptions"][0]["filter"], "A||B");
}

#[test]
fn run_extends_a_product_and_is_refused_its_queues_even_after_a_crash_of_the_server() {
    let (folder, mut server) = (deployed(), Server::start());
    ran(&folder, Some(&server), "apply --standard product.xml").text();
    server.restart(Signal::KILL);
    let refusal = "erkai/ext.xml:3: error: fi.own is a standard queue";
    ran(&folder, Some(&server), "run erkai/ext.xml --appid thief").fails(1, refusal);
    server.restart(Signal::TERM);
    ran(&folder, Some(&server), "apply erkai/ext.xml").fails(1, refusal);
    ran(&folder, Some(&server), "run app.YML").fails(1, "no consumer of this node names a command");

    let mut running =
        Running(command(&folder, Some(&server), "run erkai/ext.xml").spawn().unwrap());
    server.run("send fi.own secret").text();
    server.run("send fi.extra $(hello)").text();
    until(|| {
        fs::read_to_string(folder.path().join("got"))
            .ok()
            .filter(|got| got == "$(hello) fi.extra\n")
    });
    running.signal(Signal::TERM);
    assert!(running.wait().success() && !folder.path().join("stolen").exists());
    let progress = |group| server.progress_of(group);
    assert_eq!([&progress("fi.extra")["acked"], &progress("fi.own")["backlog"]], [1, 1]);
}

#[test]
fn a_command_that_fails_climbs_the_files_ladder_and_a_second_signal_kills_one_that_hangs() {
    let (folder, server) = (deployed(), Server::start());
    let file = "[[queue]]\nname = 't'\n[[queue.consumer]]\ngroup = 'g'\nretry = ['0s']\nmax_retries = 1\n\
                command = 'grep -q hang && echo $$ > pid && exec sleep 600; echo no stock >&2; exit 3'";
    fs::write(folder.path().join("w.toml"), file).unwrap();
    let mut running = Running(command(&folder, Some(&server), "run w.toml").spawn().unwrap());
    server.run("send t fail").text();
    let dead = until(|| server.run("dead list --group g --json").json().pop());
    assert_eq!(dead["failures"][1]["error"], "exit status: 3: no stock");

    server.run("send t hang").text();
    let pid = until(|| {
        fs::read_to_string(folder.path().join("pid")).ok().filter(|pid| pid.ends_with('\n'))
    });
    until(|| {
        running.signal(Signal::TERM);
        running.0.try_wait().unwrap()
    });
    let is_alive = |stat: String| !stat.contains(") Z ");
    until(|| {
        (!fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(is_alive))
            .then_some(())
    });
    assert_eq!(server.progress()["backlog"], 1);
}
