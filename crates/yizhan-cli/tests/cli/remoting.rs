//! RocketMQ's protocol, frame by frame. The stock clients have tests of their own, in `interop`.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};
use yizhan_wire::remoting::{Format, Packet, code};

use crate::callers::{Http, Remoting as Caller, send, signed};
use crate::server::{PATIENCE, Server, run, serve, start};

impl Caller {
    fn broker_address(&mut self) -> Value {
        let route = self.ask(Packet::request(code::ROUTE, 1).with("topic", "t"));
        serde_json::from_slice::<Value>(&route.body).unwrap()["brokerDatas"][0]["brokerAddrs"]["0"]
            .take()
    }
}

/// That of a client with one consumer of the topic `t` in the group `g`, or with none.
fn heartbeat(filter: Option<&str>) -> Packet {
    let consumer = filter.map(|filter| {
        let subscription = json!({ "topic": "t", "subString": filter, "expressionType": "SQL92", "subVersion": 5 });
        json!({ "groupName": "g", "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": [subscription] })
    });
    let body = json!({ "clientID": "c", "consumerDataSet": Vec::from_iter(consumer) });
    Packet::request(code::HEARTBEAT, 1).with_body(body.to_string())
}

fn pull(version: u8) -> Packet {
    let pull = Packet::request(code::PULL, 1).with("consumerGroup", "g").with("topic", "t");
    let pull = pull.with("queueId", 0).with("queueOffset", 0).with("maxMsgNums", 9);
    pull.with("sysFlag", 0).with("subVersion", version)
}

fn discover(address: &str, host: &str) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET /rocketmq/nsaddr4client-internal HTTP/1.0\r\nHost: {host}\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut page).unwrap();
    page.split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[test]
fn an_unknown_code_is_not_supported_and_a_malformed_frame_ends_only_its_connection() {
    let server = Server::start();
    let mut good = Caller::to(&server.address);
    for format in [Format::Json, Format::Binary] {
        let response = good.ask(Packet::request(9999, 0).answering((77, format)));
        assert_eq!(
            (response.code, response.opaque, response.format),
            (code::NOT_SUPPORTED, 77, format)
        );
    }
    for frame in [
        &b"\0\0\0\x06\0\0\0\x02{]"[..],
        b"\0\0\0\x04\0\0\0\x09",
        b"\0\0\0\x04\x07\0\0\0",
        b"\x01\0\0\x01",
        b"\0\0\0\0",
    ] {
        let mut bad = TcpStream::connect(&server.address).unwrap();
        bad.write_all(frame).unwrap();
        assert_eq!(bad.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
    assert_eq!(good.ask(send("t", "")).code, code::OK);
}

#[test]
fn a_message_that_breaks_a_rule_is_refused_with_the_cause() {
    let server = Server::start();
    let mut caller = Caller::to(&server.address);
    for (request, cause) in [
        (send("a b", ""), "contains ' '"),
        (send("a.b", ""), "writes as |"),
        (send("%DLQ%g", ""), "send it to a topic"),
        (send("t", "DELAY\u{1}soon"), "DELAY is \"soon\""),
        (send("t", "TIMER_DELAY_SEC\u{1}999999999"), "10 years"),
        (send("t", "").with("f", 1), "can't be decompressed"),
        (send("t", "").with("m", true), "malformed"),
    ] {
        let Packet { code, remark, .. } = caller.ask(request);
        assert!(
            code == code::MESSAGE_ILLEGAL && remark.as_ref().unwrap().contains(cause),
            "{remark:?}"
        );
    }
    assert_eq!(server.run("topic list --json").json().len(), 0);
}

#[test]
fn a_namespace_that_is_sent_apart_becomes_part_of_the_name() {
    let server = Server::start();
    Caller::to(&server.address).ask(send("fi|gl", "").with("ns", "east").with("nsd", true));
    assert_eq!(server.run("topic list --json").json()[0]["name"], "east%fi.gl");
}

#[test]
fn a_client_is_told_the_address_that_it_dialled_or_the_advertised_one() {
    let server = Server::start();
    assert_eq!(Caller::to(&server.address).broker_address(), *server.address);
    assert_eq!(discover(&server.address, "mq.test:80"), "mq.test:80\n");
    assert_eq!(discover(&server.address, "no port"), format!("{}\n", server.address));

    let data = tempfile::tempdir().unwrap();
    let advertising = |address| {
        let mut command = serve(data.path(), "127.0.0.1:0");
        command.args(["--advertise", address]);
        command
    };
    ["localhost", "0.0.0.0:9876", "http://localhost:1"]
        .into_iter()
        .for_each(|wrong| run(advertising(wrong), b"").fails(1, "HOST:PORT"));
    let (_server, address) = start(advertising("localhost:19876")).unwrap();
    assert_eq!(Caller::to(&address).broker_address(), "localhost:19876");
    assert_eq!(discover(&address, "mq.test:80"), "localhost:19876\n");
}

#[test]
fn an_old_client_that_asks_for_a_route_gets_a_hint_in_the_log() {
    let (server, mut log) = Server::start_logging();
    let mut request = Packet::request(code::ROUTE, 1).with("topic", "t");
    request.version = 293;
    Caller::to(&server.address).ask(request);
    assert!(log.find(|line| line.contains("WARN")).unwrap().contains("serve with --vip"));
}

#[test]
fn a_filter_that_cannot_be_read_holds_its_messages_and_is_shown() {
    let server = Server::start();
    let mut caller = Caller::to(&server.address);
    assert_eq!(caller.ask(heartbeat(Some("a ="))).code, code::BAD_FILTER);
    caller.ask(send("t", "a\u{1}1").with("e", 0));
    let refusal = caller.ask(pull(5)).remark.unwrap();
    let shown = server.run("group show g --json").json().remove(0);
    let hindrance = shown["subscriptions"][0]["members"][0]["hindrance"].as_str().unwrap();
    assert!(refusal.contains(hindrance), "{refusal} is not {hindrance}");
    assert_eq!(shown["subscriptions"][0]["backlog"], 1);
}

#[test]
fn a_pull_that_is_newer_than_the_heartbeat_passes_nothing_over() {
    let server = Server::start();
    let mut caller = Caller::to(&server.address);
    caller.ask(heartbeat(Some("a = '2'")));
    caller.ask(send("t", "a\u{1}1").with("e", 0));
    let nexts =
        [6, 5].map(|version| caller.ask(pull(version)).fields.need::<u64>("nextBeginOffset"));
    assert_eq!(nexts, [Ok(0), Ok(1)]);
}

#[test]
fn a_consumer_that_a_heartbeat_leaves_out_has_left() {
    let server = Server::start();
    let mut caller = Caller::to(&server.address);
    let codes = [Some("a = '1'"), None].map(|filter| {
        caller.ask(heartbeat(filter));
        caller.ask(Packet::request(code::MEMBERS, 1).with("consumerGroup", "g")).code
    });
    assert_eq!(codes, [code::OK, code::SYSTEM_ERROR]);
}

#[test]
fn a_paused_group_counts_once_however_many_broadcast_members_it_has() {
    let server = Server::start();
    let _members = ["a", "b"].map(|client| {
        let consumer = json!({ "groupName": "g", "messageModel": "BROADCASTING", "subscriptionDataSet": [{ "topic": "t" }] });
        let body = json!({ "clientID": client, "consumerDataSet": [consumer] });
        let mut caller = Caller::to(&server.address);
        caller.ask(Packet::request(code::HEARTBEAT, 1).with_body(body.to_string()));
        caller
    });
    server.run("group pause g").text();
    let page = Http::to(&server.address, None).ask("GET /metrics", "").text;
    assert!(page.contains("yizhan_paused{topic=\"t\",group=\"g\"} 1\n"), "{page}");
}

#[test]
fn a_join_that_is_refused_is_reported_and_tried_again_at_each_heartbeat() {
    let server = Server::start();
    let mut caller = Caller::to(&server.address);
    let topics = Vec::from_iter((0..1025).map(|number| json!({ "topic": format!("t{number}") })));
    let consumer = json!({ "groupName": "g", "subscriptionDataSet": topics });
    let body = json!({ "clientID": "c", "consumerDataSet": [consumer] }).to_string();
    for _ in 0..2 {
        let refusal = caller.ask(Packet::request(code::HEARTBEAT, 1).with_body(body.clone()));
        assert!(refusal.remark.is_some_and(|remark| remark.contains("1,024")));
    }
    assert_eq!(caller.ask(heartbeat(Some("a = '1'"))).code, code::OK);
}

#[test]
fn a_reply_reaches_a_requester_whose_key_covers_only_its_namespace() {
    let server = Server::start();
    server.add_key("root", "");
    server.add_key("app", "--allow send --topic east%*");
    let key = Some(("app", "app-secret"));
    let [mut requester, mut replier] = [(); 2].map(|()| Caller::to(&server.address));
    assert_eq!(requester.ask(signed(heartbeat(None), key)).code, code::OK);

    let mut reply = send("replies", "REPLY_TO_CLIENT\u{1}c").with("ns", "east").with("nsd", true);
    reply.code = code::SEND_REPLY_SHORT;
    assert_eq!(replier.ask(signed(reply, key)).code, code::OK);
    requester.0.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(requester.wait_for(|packet| packet.code == code::PUSH_REPLY).body, "x");
}
