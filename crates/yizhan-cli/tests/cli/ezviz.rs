//! EZVIZ's API: as the server speaks it, and as `ezviz://` reads it.

use std::{collections::BTreeSet, fs, io::Write, process::Stdio, thread, time::Duration};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    bridges::{bodies, drain},
    callers::{Http, Response},
    server::{Running, Server, line, until, yizhan},
};

/// A client of the app key `cams`.
pub struct App {
    http: Http,
    pub token: String,
}

impl App {
    pub fn of(server: &Server, (name, secret): (&str, &str)) -> Result<Self, String> {
        let mut app = Self { http: Http::to(&server.address, None), token: String::new() };
        let data = app.call("token/get", &format!("appKey={name}&appSecret={secret}"))?;
        app.token = data["accessToken"].as_str().unwrap().into();
        Ok(app)
    }

    /// Gives the data, or else the code.
    pub fn call(&self, path: &str, form: &str) -> Result<Value, String> {
        let mut reply = self
            .http
            .json(&format!("POST /api/lapp/{path}"), format!("accessToken={}&{form}", self.token));
        if reply["code"] == "200" {
            Ok(reply["data"].take())
        } else {
            Err(reply["code"].as_str().unwrap().into())
        }
    }

    /// Gives the form that names it.
    fn consumer(&self, version: u8) -> String {
        let made = self.call(&format!("mq/v{version}/consumer/g"), "").unwrap();
        format!("consumerId={}", made["consumerId"].as_str().unwrap())
    }

    fn read(&self, version: u8, form: &str) -> Vec<Value> {
        let events = self.call(&format!("mq/v{version}/consumer/messages"), form).unwrap();
        events.as_array().unwrap().iter().map(|event| event["body"].clone()).collect()
    }
}

fn start() -> (Server, App) {
    let server = Server::start();
    let app = App::of(&server, ("cams", "any")).unwrap();
    (server, app)
}

fn send(server: &Server, bodies: &str) {
    server.pipe("send cams --lines", bodies.replace(' ', "\n").as_bytes()).text();
}

fn url(server: &Server, directory: &tempfile::TempDir) -> String {
    format!("ezviz://cams:any@{}?tls=false&dir={}", server.address, directory.path().display())
}

#[test]
fn a_messages_header_comes_from_its_id_tag_time_and_properties() {
    let (server, app) = start();
    let id = server
        .run(r#"send cams {"alarm":1} --tag ys.alarm --prop deviceId=D1 --prop channelNo=2"#)
        .text();
    let event = app.call("mq/v1/consumer/messages", &app.consumer(1)).unwrap()[0].take();
    let time = event["header"]["messageTime"].as_u64().filter(|ms| *ms > 1 << 40).unwrap();
    let header = json!({ "messageId": id.trim(), "type": "ys.alarm", "deviceId": "D1", "channelNo": 2, "messageTime": time });
    assert_eq!(event, json!({ "header": header, "body": { "alarm": 1 } }));
}

#[test]
fn each_version_commits_when_it_says() {
    let (server, app) = start();
    let (consumer, acked) = (app.consumer(1), || server.progress()["acked"].as_u64().unwrap());
    for (body, version, option, total) in [("a", 1, "&preCommit=0", 0), ("b", 1, "", 0)] {
        send(&server, body);
        assert_eq!(
            (app.read(version, &format!("{consumer}{option}")), acked()),
            (vec![json!(body)], total)
        );
    }
    app.call("mq/v1/consumer/offsets", &consumer).unwrap();
    assert_eq!(acked(), 2);
    for (body, version, option, total) in
        [("c", 1, "&preCommit=1", 3), ("d", 2, "", 3), ("e", 2, "", 4)]
    {
        send(&server, body);
        assert_eq!(
            (app.read(version, &format!("{consumer}{option}")), acked()),
            (vec![json!(body)], total)
        );
    }
}

#[test]
fn each_mistake_has_its_code() {
    let (server, app) = start();
    let (consumer, reading) = (app.consumer(1), "mq/v1/consumer/messages");
    let forged = App { token: app.token.replace("at.Y", "at.Z"), http: app.http.clone() };
    for (outcome, code) in [
        (app.call("token/get", "appKey=cams"), "10001"),
        (app.call("token/get", "appKey=a+b&appSecret=c"), "10017"),
        (app.call(reading, ""), "10001"),
        (app.call(reading, &format!("{consumer}&preCommit=2")), "10001"),
        (app.call(reading, &format!("{consumer}&{consumer}")), "10001"),
        (app.call("mq/v3/consumer/g", ""), "10001"),
        (app.call(reading, "consumerId=0"), "70101"),
        (forged.call(reading, &consumer), "10002"),
    ] {
        assert_eq!(outcome, Err(code.into()));
    }
    server.run("key create cams").text();
    assert_eq!(app.call(reading, &consumer), Err("10002".into()));
    assert_eq!(
        [("cams", "x"), ("other", "x")].map(|key| App::of(&server, key).err().unwrap()),
        ["10030", "10017"]
    );
}

#[test]
fn a_call_that_overlaps_another_of_its_consumer_is_refused_and_commits_nothing() {
    let (server, app) = start();
    let consumer = app.consumer(1);
    send(&server, "a");
    assert_eq!(app.read(1, &consumer), ["a"]);
    let form = format!("accessToken={}&{consumer}", app.token);
    until(|| {
        let waiting = app.http.send("POST /api/lapp/mq/v1/consumer/messages", &form);
        // Both read, so that whichever comes second, nothing is committed.
        let other = app.call("mq/v1/consumer/messages", &consumer);
        (other == Err("10029".into()) || Response::from(waiting).text.contains("10029"))
            .then_some(())
    });
    assert_eq!(server.progress()["acked"], 0);
}

#[test]
fn an_uncommitted_read_comes_back_after_its_clients_crash_and_after_a_restart() {
    let (mut server, app) = start();
    send(&server, "a b c");
    let gather = |consumer: String| {
        let mut all = Vec::new();
        until(|| {
            all.extend(app.read(1, &consumer));
            (all.len() >= 3).then_some(())
        });
        all
    };
    assert_eq!(gather(app.consumer(1)), ["a", "b", "c"]);
    let successor = app.consumer(1);
    assert_eq!(gather(successor.clone()), ["a", "b", "c"]);
    server.restart(Signal::KILL);
    assert_eq!(app.call("mq/v1/consumer/offsets", &successor), Err("70101".into()));
    assert_eq!(gather(app.consumer(1)), ["a", "b", "c"]);
}

#[test]
fn the_source_keeps_ids_and_bodies_and_has_the_ladder_and_dead_letters() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let url = url(&server, &directory);
    for body in [&b"{\"a\": 1.50}"[..], b"\"quoted\"", b"[not json]", b"", b"\xff\0"] {
        server.pipe("send cams --tag T --prop deviceId=D1", body).text();
    }
    line(&format!("send alarms x --url {url}"), "").fails(1, "takes no messages");
    line(&format!("group set group1 --retry 1ms --max-retries 1 --url {url}"), "").text();
    assert_eq!(server.run("group list --json").json(), [] as [Value; 0]);
    line(&format!("consume alarms --group group1 --idle 6s --exec false --url {url}"), "").text();

    let (dead, sent) = (
        line(&format!("dead list --group group1 --json --url {url}"), "").json(),
        server.run("topic peek cams --json").json(),
    );
    let essence = |own: &Value| ["id", "body", "body_base64", "tag"].map(|name| own[name].clone());
    assert_eq!(Vec::from_iter(dead.iter().map(essence)), Vec::from_iter(sent.iter().map(essence)));
    assert_eq!(
        (&dead[0]["attempt"], &dead[0]["properties"]["deviceId"]),
        (&json!(2), &json!("D1"))
    );
    assert_eq!(server.run("group show group1 --json").json()[0]["subscriptions"][0]["acked"], 5);
}

#[test]
fn the_source_verifies_https_unless_it_is_told_otherwise() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let list = |options: &str| {
        line(
            &format!("topic list --url {}", url(&server, &directory).replace("tls=false", options)),
            "",
        )
    };
    list("").fails(1, "TLS");
    list(&format!("ca={}", server.data.path().join("tls.pem").display())).text();
}

#[test]
fn a_bridge_takes_it_as_a_source() {
    let (source, target) = (Server::start(), Server::start());
    send(&source, "a b");
    let from = format!("ezviz://cams:any@{}?tls=false", source.address);
    line(&format!("bridge --from {from} --to {} --once", target.url()), "").fails(1, "one --topic");
    for _ in 0..2 {
        line(&format!("bridge --from {from} --to {} --topic alarms --once", target.url()), "")
            .text();
        source.run("group rewind group1 --to start --yes").text();
    }
    assert_eq!(bodies(&drain(&target, "alarms", "g")), ["a", "b"]);
}

#[test]
fn kills_of_either_side_lose_nothing() {
    const ROUNDS: usize = 12;
    const EACH: usize = 1500;
    let (mut server, directory, output) =
        (Server::start(), tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let (url, mut random) = (url(&server, &directory), fastrand::Rng::with_seed(23));
    let consume = || {
        let mut file = fs::File::options().append(true).open(output.path()).unwrap();
        // The last one may have been killed in the middle of a line.
        file.write_all(b"\n").unwrap();
        let mut command = yizhan(&["consume", "alarms", "--group", "g", "--url", &url]);
        Running(command.stdout(file).stderr(Stdio::null()).spawn().unwrap())
    };
    for round in 0..ROUNDS {
        send(
            &server,
            &Vec::from_iter((0..EACH).map(|number| format!("{round}-{number}."))).join(" "),
        );
        let _consumer = consume();
        thread::sleep(Duration::from_millis(random.u64(20..200)));
        if random.bool() {
            server.restart(Signal::KILL);
            thread::sleep(Duration::from_millis(random.u64(..600)));
        }
    }
    let last = consume();
    until(|| {
        thread::sleep(Duration::from_millis(200));
        let text = fs::read_to_string(output.path()).unwrap();
        let has_all = BTreeSet::from_iter(text.lines().filter(|line| line.ends_with('.'))).len()
            == ROUNDS * EACH;
        (has_all && server.progress()["backlog"] == 0).then_some(())
    });
    drop(last);
    let local =
        line(&format!("topic show alarms --json --url file:{}", directory.path().display()), "")
            .json();
    assert_eq!(local[0]["messages"], ROUNDS * EACH);
}
