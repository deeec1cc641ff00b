//! Making, using and revoking access keys, and TLS.

use std::{fs, io::Read, os::unix::fs::PermissionsExt, process::Stdio};

use rustix::process::Signal;
use serde_json::json;
use yizhan_wire::remoting::{Packet, code};

use crate::{
    callers::{Http, Native, Remoting, Response, signed},
    server::{Ran, Running, Server, line, run, serve, start, until, yizhan},
};

impl Server {
    /// Runs a command with a key whose secret is its name and then `-secret`.
    pub fn run_as(&self, key: &str, text: &str, input: &str) -> Ran {
        line(&format!("{text} --url yizhan://{key}:{key}-secret@{}", self.address), input)
    }

    /// Makes such a key as `root`, which must be the first.
    pub fn add_key(&self, name: &str, options: &str) {
        self.run_as(
            "root",
            &format!("key create {name} --secret-stdin {options}"),
            &format!("{name}-secret\r\n"),
        )
        .text();
    }
}

#[test]
fn the_first_key_closes_the_server_and_revoking_the_last_does_not_open_it() {
    let mut server = Server::start();
    let made = server.run("key create ops --json");
    assert_eq!(made.stderr, "");
    let secret = made.json()[0]["secret"].as_str().unwrap().to_owned();
    server.run("topic list").fails(1, "needs an access key");
    let with_environment = |server: &Server, text: &str| {
        let mut command = server.command(&Vec::from_iter(text.split(' ')));
        command.env("YIZHAN_ACCESS_KEY", "ops").env("YIZHAN_SECRET", &secret);
        run(command, b"")
    };
    let listed = json!({ "name": "ops", "allow": ["send", "consume", "admin"], "topics": ["*"], "groups": ["*"], "ezviz_topic": null });
    assert_eq!(with_environment(&server, "key list --json").json(), [listed]);
    with_environment(&server, "key create ops").fails(1, "already");
    assert_eq!(
        fs::metadata(server.data.path().join("keys.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );

    with_environment(&server, "key revoke ops --yes").text();
    server.restart(Signal::KILL);
    with_environment(&server, "topic list").fails(1, "unknown or revoked");
    server.run("key create again").fails(1, "needs an access key");

    let recover =
        format!("key create root --secret-stdin --data-dir {}", server.data.path().display());
    line(&recover, "root-secret").fails(1, "is locked");
    server.stop(Signal::TERM);
    line(&recover, "root-secret").text();
    let in_place = format!("key list --json --url file:{}?wait=1s", server.data.path().display());
    assert_eq!(line(&in_place, "").json()[0]["name"], "root");
    (server.process, server.address) = start(serve(server.data.path(), "127.0.0.1:0")).unwrap();
    server.run_as("root", "topic list", "").text();
}

#[test]
fn revoking_a_key_ends_what_is_open_under_it() {
    let server = Server::start();
    server.add_key("root", "");
    server.add_key("app", "--allow consume");
    let (key, address) = (Some(("app", "app-secret")), &server.address);
    let (mut native, mut remoting, http) =
        (Native::to(address, key).unwrap(), Remoting::to(address), Http::to(address, key));
    assert_eq!(
        remoting.ask(signed(Packet::request(code::ROUTE, 1).with("topic", "t"), key)).code,
        code::OK
    );
    let token = http.json("POST /v1/tokens", "")["token"].as_str().unwrap().to_owned();
    let bearer = Http { headers: format!("Authorization: Bearer {token}\r\n"), ..http.clone() };
    bearer.json("POST /v1/groups/g/receive", json!({ "topic": "t" }));
    bearer.ask("POST /v1/tokens", "").fails(403, "can't be renewed");

    let poll = http.send("POST /v1/groups/g/receive", json!({ "topic": "t", "wait_ms": 300_000 }));
    let url = format!("yizhan://app:app-secret@{address}");
    let _consumer = Running(
        yizhan(&["consume", "t", "--group", "g", "--url", &url])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let progress =
        || server.run_as("root", "group show g --json", "").json()[0]["subscriptions"][0].take();
    until(|| (progress()["members"].as_array().unwrap().len() == 2).then_some(()));

    server.run_as("root", "key revoke app --yes", "").text();
    server.run_as("root", "send t secret", "").text();
    assert!(native.answer().unwrap().unwrap_err().message().contains("has been revoked"));
    assert_eq!(remoting.0.read(&mut [0]).unwrap(), 0);
    Response::from(poll).fails(403, "has been revoked");
    bearer.ask("GET /v1/topics", "").fails(401, "unknown or revoked");
    until(|| (progress()["members"] == json!([])).then_some(()));
    assert_eq!([&progress()["backlog"], &progress()["leased"]], [1, 0]);
}

#[test]
fn a_send_that_shares_a_call_with_a_refused_one_is_stored() {
    let server = Server::start();
    server.add_key("root", "");
    server.add_key("app", "--allow send --topic orders.*");
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mq = yizhan::Client::builder()
            .access_key("app", "app-secret")
            .connect(server.url())
            .await
            .unwrap();
        let send = |topic| mq.send(topic, yizhan::Message::text("x"));
        let (refused, stored, _) = tokio::join!(send("ledger"), send("orders.eu"), send("stock"));
        assert_eq!(
            (refused.unwrap_err().kind(), stored.is_ok()),
            (yizhan::ErrorKind::Denied, true)
        );
    });
    assert_eq!(server.run_as("root", "topic list --json", "").json().len(), 1);
}

#[test]
fn the_log_names_the_key_of_each_administrative_action_and_no_secret() {
    let (mut server, log) = Server::start_logging();
    server.add_key("root", "");
    server.run_as("root", "topic create t", "").text();
    Http::to(&server.address, Some(("root", "root-secret"))).json("POST /v1/topics/t/purge", "");
    let wrong =
        line(&format!("topic list --url yizhan://root:wrong-secret@{}", server.address), "");
    wrong.fails(1, "secret is wrong");
    server.stop(Signal::TERM);
    let said = Vec::from_iter(log).join("\n");
    assert!(
        said.contains("made the key root")
            && said.contains("asked to purge the topic t access_key=\"root\""),
        "{said}"
    );
    assert!(!said.contains("-secret") && !wrong.stderr.contains("-secret"), "{said}");
}

#[test]
fn the_sdk_verifies_the_operators_certificate_and_the_server_can_require_it() {
    let data = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| data.path().join(name));
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let mut command = serve(&data.path().join("data"), "127.0.0.1:0");
    command.arg("--require-tls").arg("--tls-cert").arg(&certificate).arg("--tls-key").arg(&key);
    let (_process, address) = start(command).unwrap();

    let (by_name, trusting) =
        (address.replace("127.0.0.1", "localhost"), format!("ca={}", certificate.display()));
    let send = |url: String| line(&format!("send t --url {url}"), &"x".repeat(3 << 20));
    send(format!("yizhan://{address}")).fails(1, "requires TLS");
    send(format!("rocketmq4://{address}")).fails(1, "requires TLS");
    send(format!("rocketmq://{address}")).fails(1, "requires TLS");
    Http::to(&address, None).ask("GET /v1/topics", "").fails(401, "requires TLS");
    send(format!("yizhan://{by_name}?tls=true")).fails(1, "TLS");
    send(format!("yizhan://{address}?{trusting}")).fails(1, "not valid for name");
    send(format!("yizhan://{by_name}?{trusting}")).text();
    send(format!("rocketmq://{by_name}?{trusting}")).text();
    let got = line(&format!("consume t --group g --max 2 --url yizhan://{by_name}?{trusting}"), "")
        .text();
    assert_eq!(got.len(), 2 * ((3 << 20) + 1));
}
