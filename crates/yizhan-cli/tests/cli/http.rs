//! Our HTTP API.

use serde_json::{Value, json};

use crate::{
    callers::{Http, Response},
    server::{Server, until},
};

fn start() -> (Server, Http) {
    let server = Server::start();
    let http = Http::to(&server.address, None);
    (server, http)
}

fn send(http: &Http, messages: Value) -> Vec<Value> {
    items(http.json("POST /v1/topics/t/messages", json!({ "messages": messages })), "results")
}

fn receive(http: &Http, mut wish: Value) -> Vec<Value> {
    wish["topic"] = json!("t");
    items(http.json("POST /v1/groups/g/receive", wish), "messages")
}

fn settle(http: &Http, settlements: Value) -> Vec<Value> {
    items(http.json("POST /v1/groups/g/settle", json!({ "settlements": settlements })), "results")
}

fn items(mut reply: Value, name: &str) -> Vec<Value> {
    serde_json::from_value(reply[name].take()).unwrap()
}

fn each(items: &[Value], name: &str) -> Value {
    items.iter().map(|item| item[name].clone()).collect()
}

fn numbered(count: u32) -> Value {
    (0..count).map(|number| json!({ "body": number.to_string() })).collect()
}

#[test]
fn a_message_arrives_whole_and_binary_as_base64() {
    let (server, http) = start();
    let whole = json!({ "body": "杭州\n\"", "tag": "T", "keys": ["k"], "order_key": "o", "dedup_key": "d", "properties": { "a": "b" } });
    let sent = send(
        &http,
        json!([whole, { "body_base64": "/wA=" }, whole, { "body": "late", "delay_ms": 3_600_000 }]),
    );
    assert_eq!(sent[0], sent[2]);
    let got = receive(&http, json!({ "max": 9 }));
    assert_eq!(each(&got, "id"), each(&sent[..2], "id"));
    whole.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(got[0][name], *value));
    assert_eq!(
        (&got[1]["body_base64"], got[1].get("body"), &got[1]["attempt"]),
        (&json!("/wA="), None, &json!(1))
    );
    assert_eq!(
        server.run("consume t --group other --max 2").stdout,
        b"\xe6\x9d\xad\xe5\xb7\x9e\n\"\n\xff\0\n"
    );
}

#[test]
fn a_bad_message_or_settlement_fails_alone() {
    let (_server, http) = start();
    let large = "x".repeat((4 << 20) + 1);
    let results = send(
        &http,
        json!([{ "body": 1 }, { "body": "a" }, {}, { "body": "x", "tags": "T" }, { "body": large }, 7, { "body_base64": "!" }, { "body": "b" }]),
    );
    for (place, cause) in [
        (0, "body: invalid type"),
        (2, "either a body"),
        (3, "unknown field `tags`"),
        (4, "4 MiB"),
        (5, "a message"),
        (6, "base64"),
    ] {
        assert!(results[place]["error"].as_str().unwrap().contains(cause), "{}", results[place]);
    }
    let got = receive(&http, json!({ "max": 9 }));
    assert_eq!(each(&got, "body"), json!(["a", "b"]));

    let ack = |receipt: &Value| json!({ "receipt": receipt, "outcome": "ack" });
    let (first, second) = (&got[0]["receipt"], &got[1]["receipt"]);
    let foreign = http.json("POST /v1/groups/other/settle", json!({ "settlements": [ack(first)] }));
    assert_eq!(foreign["results"][0]["kind"], "invalid");
    let results = settle(
        &http,
        json!([ack(first), ack(&json!("x")), { "receipt": second, "outcome": "nack" }, ack(first)]),
    );
    assert_eq!(each(&results, "kind"), json!([null, "invalid", "invalid", "invalid"]));
    assert_eq!(
        each(&settle(&http, json!([ack(first), ack(second)])), "kind"),
        json!(["lease_lost", null])
    );
}

#[test]
fn each_outcome_does_what_it_says() {
    let (server, http) = start();
    send(&http, numbered(5));
    let got = receive(&http, json!({ "max": 5, "lease_ms": 3_600_000 }));
    let outcomes = ["ack", "discard", "dead", "retry", "extend"].into_iter().zip(&got);
    let settlements = outcomes.map(|(outcome, own)| json!({ "receipt": own["receipt"], "outcome": outcome, "reason": "why", "after_ms": 100 }));
    assert_eq!(settle(&http, settlements.collect()), vec![json!({}); 5]);
    let mut again = Vec::new();
    until(|| {
        again.extend(receive(&http, json!({ "max": 5, "wait_ms": 60_000 })));
        (again.len() >= 2).then_some(())
    });
    assert_eq!(each(&again, "attempt"), json!([2, 2]));
    let progress = server.progress();
    assert_eq!([&progress["acked"], &progress["discarded"], &progress["dead"]], [1, 1, 1]);
    assert_eq!(http.json("GET /v1/groups/g/dead", "")["items"][0]["failures"][0]["error"], "why");
}

#[test]
fn leases_that_lapse_together_come_back_together() {
    let (server, http) = start();
    send(&http, numbered(100));
    let first = receive(&http, json!({ "max": 100, "lease_ms": 100 }));
    until(|| (server.progress()["leased"] == 0).then_some(()));
    let again = receive(&http, json!({ "max": 100 }));
    assert_eq!((each(&again, "id"), &again[99]["resend"]), (each(&first, "id"), &json!(true)));
}

#[test]
fn a_receive_never_changes_its_groups_filter() {
    let (server, http) = start();
    send(
        &http,
        json!([{ "body": "a", "tag": "A" }, { "body": "b", "tag": "B" }, { "body": "c", "tag": "A" }]),
    );
    assert_eq!(each(&receive(&http, json!({ "filter": "A" })), "body"), json!(["a"]));
    http.ask("POST /v1/groups/g/receive", json!({ "topic": "t", "filter": "B" }))
        .fails(409, "is A, and not B");
    assert_eq!(each(&receive(&http, json!({ "max": 9 })), "body"), json!(["c"]));
    assert_eq!(server.progress()["filter"], "A");
}

#[test]
fn a_poll_that_is_cut_off_takes_nothing_with_it() {
    let (server, http) = start();
    let wish = json!({ "topic": "t", "wait_ms": 300_000, "lease_ms": 3_600_000 });
    receive(&http, json!({}));
    let members = |count| {
        until(|| (server.progress()["members"].as_array().unwrap().len() == count).then_some(()))
    };
    let poll = || {
        let poll = http.send("POST /v1/groups/g/receive", &wish);
        members(1);
        poll
    };
    drop(poll());
    members(0);
    let waiting = poll();
    send(&http, numbered(1));
    assert!(Response::from(waiting).text.contains(r#""attempt":1,"resend":false"#));
}

#[test]
fn a_bad_request_gets_a_problem_that_names_the_cause() {
    let (_server, http) = start();
    let sending = "POST /v1/topics/t/messages";
    for (line, body, status, cause) in [
        (sending, "{", 400, "line 1 column 1"),
        (sending, "", 400, "missing field `messages`"),
        (sending, r#"{"messages": {}}"#, 400, "messages: invalid type"),
        (sending, &format!(r#"{{"messages": [{}0]}}"#, "0,".repeat(16_384)), 400, "16,384"),
        (sending, &"[".repeat(100_000), 400, "JSON"),
        ("POST /v1/topics/a%20b/messages", r#"{"messages": []}"#, 400, "contains ' '"),
        ("POST /v1/topics/%FF/messages", "", 400, "the path"),
        ("POST /v1/groups/g/receive", r#"{"topic": "t", "max": -1}"#, 400, "max: invalid value"),
        ("POST /v1/groups/g/receive", r#"{"topic": "t", "lease_ms": 1}"#, 400, "too short"),
        ("POST /v1/groups/g/receive", r#"{"topic": "t", "sql": "a >"}"#, 400, "rejected"),
        ("GET /v1/topics?max=many", "", 400, "max: invalid digit"),
        ("GET /v1/groups/g/dead?after=x", "", 400, "after is not"),
        ("GET /v1/topics/missing", "", 404, "there is no topic missing"),
        ("GET /v2", "", 404, "/openapi.json"),
        ("PATCH /v1/topics", "", 405, "that method"),
    ] {
        http.ask(line, body).fails(status, cause);
    }
    Response::from(http.begin(sending, 1 << 30)).fails(413, "16.0 MiB");
    Response::from(http.begin(sending, 10)).fails(408, "no more of the request came");
    assert_eq!(http.json("GET /v1/topics", "")["items"], json!([]));
    assert_eq!(
        items(http.json(sending, "\u{feff}{\"messages\": [{\"body\": \"\"}]}\r\n"), "results")
            .len(),
        1
    );
}

#[test]
fn administration_tells_what_the_command_line_tells() {
    let (server, http) = start();
    let listed = |line: &str| items(http.json(line, ""), "items");
    assert_eq!(
        http.json("PUT /v1/topics/t", json!({ "queues": 2, "quota": 1 << 20 }))["queues"],
        2
    );
    http.json("PUT /v1/groups/g", json!({ "retry_ms": [5], "max_retries": 0, "on_dead": "skip" }));
    http.json("PUT /v1/groups/g/topics/t", json!({ "sql": "TAGS IS NULL" }));
    send(
        &http,
        json!([{ "body": "a", "keys": ["k"] }, { "body": "b" }, { "body": "c", "keys": ["later"], "delay_ms": 3_600_000 }]),
    );
    server.run("consume t --group g --idle 200ms --exec false").text();
    for (line, command) in [
        ("GET /v1/topics", "topic list"),
        ("GET /v1/groups", "group list"),
        ("GET /v1/topics/t/messages", "topic peek t"),
        ("GET /v1/topics/t/scheduled", "scheduled list t"),
        ("GET /v1/groups/g/dead?key=k", "dead list --group g --key k"),
        ("GET /v1/explain?q=k", "explain k"),
    ] {
        assert_eq!(listed(line), server.run(&format!("{command} --json")).json(), "{line}");
        assert!(!listed(line).is_empty());
    }
    let dead = listed("GET /v1/groups/g/dead");
    let redriven = http.json("POST /v1/groups/g/dead/redrive", json!({ "letters": [dead[0]] }));
    let dropped = http.json("POST /v1/groups/g/dead/drop", json!({ "letters": dead }));
    assert_eq!(
        (&redriven["results"], each(&items(dropped, "results"), "kind")),
        (&json!([{}]), json!(["not_found", null]))
    );

    assert_eq!(http.json("POST /v1/groups/g/pause", "")["paused"], true);
    assert!(receive(&http, json!({})).is_empty());
    http.json("POST /v1/groups/g/resume", "");
    assert_eq!(each(&receive(&http, json!({})), "body"), json!(["a"]));
    assert_eq!(
        http.json(
            "POST /v1/topics/t/reschedule",
            json!({ "key": "later", "at": "2030-01-01T08:00:00+08:00" })
        )["count"],
        1
    );
    assert_eq!(listed("GET /v1/topics/t/scheduled")[0]["due"], "2030-01-01T00:00:00.000Z");
    http.ask("POST /v1/topics/t/cancel", "").fails(400, "one of id, key and all");
    assert_eq!(http.json("POST /v1/topics/t/cancel", json!({ "all": true }))["count"], 1);
    http.json("POST /v1/groups/g/rewind", json!({ "topic": "t", "to": "end" }));
    assert!(receive(&http, json!({})).is_empty());
    http.json("POST /v1/topics/t/purge", "");
    assert!(listed("GET /v1/topics/t/messages").is_empty());
    http.json("DELETE /v1/groups/g", "");
    http.json("DELETE /v1/topics/t", "");
    assert!(listed("GET /v1/topics").is_empty() && listed("GET /v1/groups").is_empty());
}

#[test]
fn a_list_comes_whole_in_pages() {
    let (_server, http) = start();
    send(&http, numbered(2500));
    let (mut after, mut bodies) = (String::new(), Vec::new());
    loop {
        let page = http.json(&format!("GET /v1/topics/t/messages?from=3&max=700{after}"), "");
        bodies.extend(
            items(page.clone(), "items")
                .iter()
                .map(|own| own["body"].as_str().unwrap().parse::<u32>().unwrap()),
        );
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={next}");
    }
    assert_eq!(bodies, Vec::from_iter(3..2500));
}

#[test]
fn another_sites_page_cannot_reach_a_server_that_has_no_keys() {
    let (server, http) = start();
    let with = |headers: &str| Http { headers: format!("{headers}\r\n"), ..http.clone() };
    for (headers, cause) in [
        ("Origin: https://evil.example", "another site"),
        ("Origin: null", "another site"),
        ("Origin: http://127.0.0.1:1", "another site"),
        ("Sec-Fetch-Site: same-site", "another site"),
        ("Host: evil.example:9876\r\nSec-Fetch-Site: same-origin", "only to localhost"),
    ] {
        with(headers).ask("PUT /v1/topics/t", "").fails(403, cause);
        with(headers).ask("POST /api/lapp/token/get", "appKey=a&appSecret=b").fails(403, cause);
    }
    let grpc = Http {
        headers: "Origin: http://evil.example\r\nx-mq-client-id: c\r\n".into(),
        ..http.clone()
    };
    let mut said = Vec::new();
    std::io::Read::read_to_end(
        &mut grpc.begin("POST /apache.rocketmq.v2.MessagingService/Heartbeat", 0),
        &mut said,
    )
    .unwrap();
    assert!(String::from_utf8_lossy(&said).contains("a web page can't"));
    for headers in
        [&format!("Origin: http://{}", server.address), "Host: localhost:1", "Host: [::1]"]
    {
        assert_eq!(with(headers).json("GET /v1/topics", "")["items"], json!([]));
    }
}

#[cfg(feature = "service-tests")]
#[test]
fn the_manuals_curl_and_python_work() {
    use std::io::{BufRead, BufReader};

    use crate::server::{Running, piped, run};

    let (server, _) = start();
    let page = include_str!("../../../../docs/http.md").replace("127.0.0.1:9876", &server.address);
    let block = |language: &str| {
        page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
    };
    let interpret = |program: &str, script: &str| {
        let mut command = piped(program);
        command.args(["-c", script]).env("no_proxy", "*").env("PYTHONUNBUFFERED", "1");
        command
    };
    assert!(run(interpret("sh", block("sh")), b"").text().contains(r#""body":"order 123""#));
    assert!(block("python").lines().count() <= 10);
    let mut consumer = Running(interpret("python3", block("python")).spawn().unwrap());
    let mut printed = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
    assert_eq!(printed.next().unwrap().unwrap(), "order 123");
    until(|| (server.progress_of("billing")["acked"] == 1).then_some(()));
}
