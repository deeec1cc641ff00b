//! Every operation of every protocol, with each key that must not be able to do it.

mod http;
mod native;
mod rocketmq;

use std::time::Duration;

use serde_json::{Value, json};
use yizhan::{Decision, Message};
use yizhan_core::{MessageId, Receipt};

use crate::{
    callers::{Http, Key},
    server::Server,
};

const ROOT: Key = Some(("root", "root-secret"));
/// It has every right, on another topic.
const OTHER: Key = Some(("other", "other-secret"));
const REFUSED: [Key; 4] = [None, Some(("root", "wrong")), Some(("gone", "gone-secret")), OTHER];

/// The topic `t` and its group `g`, with a message in each state.
struct Shop {
    server: Server,
    root: Http,
    /// That of the leased message, as HTTP has it.
    receipt: String,
    half: MessageId,
    timer: MessageId,
}

impl Shop {
    fn open() -> Self {
        let server = Server::start();
        server.add_key("root", "--ezviz-topic t");
        server.add_key("other", "--topic mine --ezviz-topic t");
        server.add_key("gone", "--ezviz-topic t");
        server.run_as("root", "key revoke gone --yes", "").text();
        let (root, message) =
            (Http::to(&server.address, ROOT), json!({ "body": "x", "keys": ["k"] }));
        let sent = root.json("POST /v1/topics/t/messages", json!({ "messages": [message, message, message, { "body": "x", "delay_ms": 3_600_000 }] }));
        let got = root.json(
            "POST /v1/groups/g/receive",
            json!({ "topic": "t", "max": 2, "lease_ms": 3_600_000 }),
        );
        root.json("POST /v1/groups/g/settle", json!({ "settlements": [{ "receipt": got["messages"][0]["receipt"], "outcome": "dead" }] }));
        let half = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mq = yizhan::Client::builder()
                .access_key("root", "root-secret")
                .connect(server.url())
                .await
                .unwrap();
            let producer = mq
                .producer("p")
                .check_after(Duration::from_millis(1))
                .start(async |_| Ok(Decision::Unknown))
                .unwrap();
            producer.prepare("t", Message::text("x").key("k")).await.unwrap().id()
        });
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        Self {
            server,
            root,
            receipt: text(&got["messages"][1]["receipt"]),
            half,
            timer: text(&sent["results"][3]["id"]).parse().unwrap(),
        }
    }

    fn receipt(&self) -> Receipt {
        Receipt(self.receipt.split('-').next().unwrap().parse().unwrap())
    }

    /// Has `try_all` try everything with each key that is to be refused, and then with one that is not.
    fn check(&self, try_all: impl Fn(Key) -> Vec<(String, bool)>) {
        let state = || {
            ["topics", "groups", "keys", "explain?q=k", "topics/t/scheduled"]
                .map(|path| self.root.json(&format!("GET /v1/{path}"), ""))
        };
        let before = state();
        for key in REFUSED {
            let passed =
                Vec::from_iter(try_all(key).into_iter().filter(|(_, is_refused)| !is_refused));
            assert_eq!((passed, state()), (Vec::new(), before.clone()), "{key:?}");
        }
        assert_eq!(
            Vec::from_iter(try_all(ROOT).into_iter().filter(|(_, is_refused)| *is_refused)),
            []
        );
    }
}

#[test]
fn a_sender_is_not_told_the_names_of_groups() {
    let server = Server::start();
    server.run("topic create t --quota 1KiB").text();
    server.run("group set payroll --topic t").text();
    server.add_key("root", "");
    server.add_key("app", "--allow send --topic t");
    let body = "x".repeat(600);
    server.run_as("app", "send t", &body).text();
    for (key, is_told) in [("root", true), ("app", false)] {
        let refused = server.run_as(key, "send t", &body);
        assert!(refused.stderr.contains("quota"), "{}", refused.stderr);
        assert_eq!(refused.stderr.contains("payroll"), is_told);
        assert_eq!(
            server.run_as(key, "topic show t --json", "").text().contains("payroll"),
            is_told
        );
    }
}
