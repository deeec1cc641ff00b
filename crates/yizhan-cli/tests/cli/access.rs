//! Every operation of every protocol, with each key that must not be able to do it.

use std::time::Duration;

use prost::Message as _;
use serde_json::{Value, json};
use yizhan::{Decision, Message};
use yizhan_core::{
    BatchBuilder, Due, ErrorKind, GroupChange, GroupName, MemberId, MessageId, Reason, Receipt,
    Sequence, Span, TopicChange, TopicName,
    operation::*,
    rights::{Right, Rights},
};
use yizhan_wire::{
    grpc,
    remoting::{Packet, code},
};

use crate::{
    callers::{self, Http, Key, Native, Remoting, signed},
    ezviz::App,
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

fn native_requests(shop: &Shop) -> Vec<Request> {
    let (t, g, by) = (
        || "t".parse::<TopicName>().unwrap(),
        || "g".parse::<GroupName>().unwrap(),
        || "c".parse().unwrap(),
    );
    let (member, first) = (MemberId([7; 16]), || Position { topic: t(), sequence: Sequence(0) });
    let join = |group: &str, topic: &str| {
        let topics = vec![(topic.parse().unwrap(), None)];
        Request::Join(Box::new(Join::new(
            member,
            by(),
            group.parse().unwrap(),
            topics,
            Duration::from_secs(60),
        )))
    };
    let sources = [Source::Topic(t()), Source::Retries(g()), Source::DeadLetters(g())];
    let queue = || Queue { source: Source::Topic(t()), number: 0 };
    let key =
        KeyReport { name: "new".parse().unwrap(), rights: Rights::default(), ezviz_topic: None };
    let declared = DeclaredGroup {
        group: "new".parse().unwrap(),
        settings: GroupChange::default(),
        filter: None,
    };
    let copied = Returned::Copied { topic: Some(t()), attempt: 1 };

    let mut all = vec![
        Request::AwaitChecks {
            producers: "p".parse().unwrap(),
            max: 9,
            wait: Duration::from_secs(3),
            topics: Vec::new(),
        },
        QueueCall::View(Mark::retry(shop.receipt())).into(),
        Request::Send(Sending::new(t(), by(), Manner::Atomic)),
        Request::Send(Sending::new("new".parse().unwrap(), by(), Manner::Atomic)),
        join("new", "t"),
        join("g", "mine"),
        Request::Settle(vec![Settlement {
            receipts: Span { first: Receipt(0), count: u64::MAX },
            verdict: Verdict::Ack,
        }]),
        Request::Backup(BackupStep::Begin),
    ];
    all.extend(
        [
            KeyCall::List,
            KeyCall::Create(key, Secret("s".into())),
            KeyCall::Revoke("other".parse().unwrap()),
        ]
        .map(|own| Request::Key(Box::new(own))),
    );
    all.extend(
        [
            Query::Topics(None),
            Query::Topic(t()),
            Query::Groups(None),
            Query::Group(g()),
            Query::Peek(first()),
            Query::DeadLetters(g(), None),
            Query::Scheduled(t(), Which::All, None),
            Query::Undecided(None),
            Query::Find("k".into()),
            Query::Explain(Place::Released(first())),
            Query::May(Right::ANY.into(), Source::Topic(t())),
        ]
        .map(Request::Query),
    );
    for source in sources {
        let queue = Queue { source: source.clone(), number: 0 };
        all.push(
            QueueCall::Pull(Pull {
                member: None,
                queue: queue.clone(),
                offset: 0,
                max: 9,
                wait: Duration::ZERO,
            })
            .into(),
        );
        all.push(
            QueueCall::Survey(Survey { source, number: None, group: None, time: None }).into(),
        );
        all.push(
            QueueCall::Commit(Commit {
                group: g(),
                queue,
                offset: 1,
                by: by(),
                movement: Movement::Imposed,
            })
            .into(),
        );
    }
    all.extend(
        [
            QueueCall::Find(t(), "k".into()),
            QueueCall::SendBack(SendBack {
                group: g(),
                message: copied,
                by: by(),
                verdict: Verdict::DeadLetter(Reason::new("")),
                max_retries: None,
            }),
            QueueCall::Lock(g(), member, vec![queue()]),
            QueueCall::Unlock(g(), member, vec![queue()]),
        ]
        .map(Request::from),
    );
    all.extend(
        [
            BridgeCall::Bookmarks(t()),
            BridgeCall::Carry(Carry {
                topic: t(),
                by: by(),
                runs: vec![(1, 0)],
                bookmarks: Vec::new(),
            }),
            BridgeCall::Read(t(), Vec::new(), 9),
            BridgeCall::Place(g(), t()),
            BridgeCall::Advance(g(), queue(), 9),
            BridgeCall::Failed(g(), t(), None),
            BridgeCall::Adopt(Adoption {
                group: g(),
                topic: t(),
                by: by(),
                failures: vec![Reason::new("")],
                retry_after: None,
            }),
            BridgeCall::Withdraw(t(), Vec::new()),
        ]
        .map(Request::from),
    );
    all.extend(
        [
            Command::SetTopic(t(), TopicChange { queues: Some(9), ..TopicChange::default() }),
            Command::LimitTopic(t(), TopicChange::default()),
            Command::Declare(Box::new(Declaration {
                topic: t(),
                change: TopicChange::default(),
                custom: false,
                groups: vec![declared],
            })),
            Command::SetGroup(g(), GroupChange { rate: Some(1), ..GroupChange::default() }),
            Command::Subscribe("new".parse().unwrap(), t(), None, RewindTo::Start),
            Command::PauseGroup(g(), true),
            Command::Rewind(g(), t(), RewindTo::End),
            Command::Redrive(g(), vec![first()]),
            Command::DropDead(g(), vec![first()]),
            Command::Reschedule(t(), Which::Id(shop.timer), Due::After(Duration::from_secs(99))),
            Command::Cancel(t(), Which::All),
            Command::Commit(t(), shop.half),
            Command::RollBack(t(), shop.half),
            Command::PurgeTopic(t()),
            Command::DeleteGroup(g()),
            Command::DeleteTopic(t()),
        ]
        .map(Request::Command),
    );
    all
}

#[test]
fn native() {
    let (shop, mut message) = (Shop::open(), BatchBuilder::default());
    message.push(MessageId::from_number(1), &Message::text("x")).unwrap();
    let message = message.finish();
    shop.check(|key| {
        let Ok(mut caller) = Native::to(&shop.server.address, key) else { return vec![("the hello".into(), true)] };
        let each = native_requests(&shop).into_iter().zip(1..).map(|(request, number)| {
            caller.call(number, request.clone(), message.bytes());
            // What it can't be asked for by name, it is only not shown.
            let is_refused = match caller.answer().unwrap() {
                Err(error) if matches!(&request, Request::Queue(own) if matches!(**own, QueueCall::View(_))) => error.kind() == ErrorKind::NotFound,
                Err(error) => error.kind() == ErrorKind::Denied,
                Ok(Reply::Topics(all)) => all.is_empty(),
                Ok(Reply::Groups(all)) => all.is_empty(),
                Ok(Reply::Found(all)) => all.is_empty(),
                Ok(Reply::Waiting(all)) => all.is_empty(),
                Ok(_) => false,
            };
            (format!("{request:?}"), is_refused)
        });
        each.collect()
    });
}

#[test]
fn remoting() {
    let shop = Shop::open();
    let fields = json!({
        "topic": "t", "consumerGroup": "g", "group": "g", "groupName": "g", "producerGroup": "p", "a": "p", "b": "t", "queueId": 0,
        "queueOffset": 0, "commitOffset": 1, "maxMsgNums": 9, "sysFlag": 4, "subscription": "*", "offset": 0, "delayLevel": 0,
        "timestamp": 0, "key": "k", "maxNum": 9, "perm": 6, "readQueueNums": 9, "writeQueueNums": 9,
        "recallHandle": base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE, format!("v1 t b 0 {}", shop.timer)),
    });
    let body = json!({
        "clientID": "c", "clientId": "c", "topic": "t", "consumerGroup": "g", "groupName": "g",
        "consumerDataSet": [{ "groupName": "g", "subscriptionDataSet": [{ "topic": "t" }] }],
        "mqSet": [{ "topic": "t", "brokerName": "b", "queueId": 0 }],
    });
    use code::*;
    let codes = [
        ROUTE,
        SEND,
        SEND_SHORT,
        SEND_REPLY,
        SEND_REPLY_SHORT,
        RECALL,
        HEARTBEAT,
        PULL,
        LITE_PULL,
        SEND_BACK,
        READ_OFFSET,
        OFFSET_AT_TIME,
        MAX_OFFSET,
        MIN_OFFSET,
        COMMIT_OFFSET,
        LOCK,
        UNLOCK,
        MEMBERS,
        ASSIGNMENT,
        TOPIC_STATUS,
        TOPIC_SETTINGS,
        UPDATE_TOPIC,
        GROUPS_OF_TOPIC,
        GROUP_SETTINGS,
        UPDATE_GROUP,
        PROGRESS,
        RESET_OFFSET,
        CONSUMER_CONNECTIONS,
        QUERY_MESSAGE,
        DELETE_GROUP,
        DELETE_TOPIC,
    ];
    // These name no topic, or are answered with only what the key may see.
    let unnamed = [
        CLUSTER,
        TOPICS,
        GROUPS,
        VIEW_MESSAGE,
        END_TRANSACTION,
        UNREGISTER,
        CHECK_FILTER,
        DELETE_ROUTE,
        RUNTIME_INFO,
        SEND_BATCH,
    ];
    shop.check(|key| {
        let mut caller = Remoting::to(&shop.server.address);
        let each = codes.iter().chain(&unnamed).map(|own| {
            let fields = fields.as_object().unwrap().iter().map(|(name, value)| {
                (name, value.as_str().map_or(value.to_string(), String::from))
            });
            let request = fields
                .fold(Packet::request(*own, 1), |request, (name, value)| request.with(name, value));
            let response = caller.ask(signed(request.with_body(body.to_string()), key));
            let shows_nothing = !String::from_utf8_lossy(&response.body).contains(['t', 'g'])
                || [CLUSTER, RUNTIME_INFO].contains(own);
            let lists_nothing = ["\"topicList\":[]", "\"subscriptionGroupTable\":{}"]
                .iter()
                .any(|empty| String::from_utf8_lossy(&response.body).contains(empty));
            (
                own.to_string(),
                response.code == NO_PERMISSION
                    || (key == OTHER && unnamed.contains(own) && (shows_nothing || lists_nothing)),
            )
        });
        each.collect()
    });
}

#[test]
fn grpc() {
    use grpc::*;
    let shop = Shop::open();
    let named = |name: &str| Some(Resource { name: name.into(), ..Resource::default() });
    let (topic, group, receipt) = (|| named("t"), || named("g"), format!("T{}", shop.receipt()));
    let parcel = Parcel {
        topic: topic(),
        head: Some(Head { id: "1".into(), ..Head::default() }),
        body: "x".into(),
        ..Parcel::default()
    };
    let receive = ReceiveMessage {
        group: group(),
        queue: Some(Queue { topic: topic(), ..Queue::default() }),
        wait: Some(Duration::ZERO.into()),
        ..ReceiveMessage::default()
    };
    let entries = vec![AckEntry { receipt: receipt.clone(), ..AckEntry::default() }];
    let calls = [
        ("QueryRoute", QueryRoute { topic: topic(), endpoints: None }.encode_to_vec()),
        ("QueryAssignment", QueryAssignment { topic: topic(), endpoints: None }.encode_to_vec()),
        (
            "SendMessage",
            SendMessage { messages: vec![parcel.encode_to_vec().into()] }.encode_to_vec(),
        ),
        (
            "RecallMessage",
            RecallMessage { topic: topic(), handle: shop.timer.to_string() }.encode_to_vec(),
        ),
        (
            "EndTransaction",
            EndTransaction {
                topic: topic(),
                id: shop.half.to_string(),
                resolution: 1,
                ..Default::default()
            }
            .encode_to_vec(),
        ),
        ("ReceiveMessage", receive.encode_to_vec()),
        (
            "ChangeInvisibleDuration",
            ChangeInvisibleDuration { receipt: receipt.clone(), ..Default::default() }
                .encode_to_vec(),
        ),
        ("AckMessage", AckMessage { entries, ..Default::default() }.encode_to_vec()),
        (
            "ForwardMessageToDeadLetterQueue",
            ForwardToDeadLetters { receipt, ..Default::default() }.encode_to_vec(),
        ),
    ];
    let unnamed = [
        (
            "Telemetry",
            Notice { settings: Some(Settings::default()), ..Notice::default() }.encode_to_vec(),
        ),
        ("Heartbeat", Vec::new()),
        ("NotifyClientTermination", Vec::new()),
    ];
    shop.check(|key| {
        let each =
            calls.iter().chain(unnamed.iter().filter(|_| key != OTHER)).map(|(method, message)| {
                let status =
                    callers::grpc(&shop.server.address, key, method, message, message.len());
                (
                    method.to_string(),
                    status.is_some_and(|own| {
                        [code::UNAUTHORISED, code::FORBIDDEN].contains(&own.code)
                    }),
                )
            });
        each.collect()
    });
}

#[test]
fn http() {
    let shop = Shop::open();
    let body_for = |path: &str| match path.rsplit('/').next().unwrap() {
        "messages" => json!({ "messages": [{ "body": "x" }] }),
        "receive" => json!({ "topic": "t" }),
        "settle" => json!({ "settlements": [{ "receipt": shop.receipt, "outcome": "ack" }] }),
        "cancel" => json!({ "all": true }),
        "reschedule" => json!({ "id": shop.timer, "delay_ms": 0 }),
        "decide" => json!({ "id": shop.half, "commit": true }),
        "rewind" => json!({ "topic": "t", "to": "end" }),
        "redrive" | "drop" => json!({ "letters": [{ "topic": "t", "sequence": 0 }] }),
        "keys" => json!({ "name": "new" }),
        _ => json!({}),
    };
    let paths = shop.root.json("GET /openapi.json", "")["paths"].take();
    let calls = paths.as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path))
    });
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(method, _)| (method != "GET", method == "DELETE"));
    assert!(calls.len() >= 30);
    shop.check(|key| {
        let (caller, is_own) = (Http::to(&shop.server.address, key), |path: &str| {
            key == OTHER && ["/v1/tokens", "/v1/status"].contains(&path)
        });
        let each = calls.iter().filter(|(_, path)| !is_own(path)).map(|(method, path)| {
            let filled =
                path.replace("{topic}", "t").replace("{group}", "g").replace("{name}", "other");
            let response = caller.ask(&format!("{method} {filled}?q=k"), body_for(path));
            (
                format!("{method} {path}"),
                [401, 403].contains(&response.status) || response.text.contains(r#""items":[]"#),
            )
        });
        let described = (key != OTHER)
            .then(|| ("/openapi.json".into(), caller.ask("GET /openapi.json", "").status == 401));
        each.chain(described).collect()
    });
    assert_eq!(Http::to(&shop.server.address, None).ask("GET /rocketmq/nsaddr", "").status, 200);
}

#[test]
fn ezviz() {
    let shop = Shop::open();
    let root = App::of(&shop.server, ROOT.unwrap()).unwrap();
    let theirs = format!(
        "consumerId={}",
        root.call("mq/v1/consumer/g", "").unwrap()["consumerId"].as_str().unwrap()
    );
    shop.check(|key| {
        let mut app = App::of(&shop.server, ROOT.unwrap()).unwrap();
        // With no token of its own, it tries one for the right key that is signed with something else.
        let forged = format!("{}.x", root.token.rsplit_once('.').unwrap().0);
        app.token =
            key.and_then(|key| App::of(&shop.server, key).ok()).map_or(forged, |own| own.token);
        let paths = [
            "v1/consumer/new",
            "v2/consumer/g",
            "v1/consumer/messages",
            "v2/consumer/messages",
            "v1/consumer/offsets",
        ];
        paths
            .map(|path| (path.to_owned(), app.call(&format!("mq/{path}"), &theirs).is_err()))
            .into()
    });
}

#[test]
fn a_key_cannot_reach_another_topic_through_a_broadcast_or_drop_messages_without_admin() {
    let shop = Shop::open();
    shop.server.add_key("app", "--allow send,consume");
    let ask = |key, request| {
        let mut caller = Native::to(&shop.server.address, key).unwrap();
        caller.call(1, request, &[]);
        caller.answer().unwrap().map(drop).map_err(|error| error.kind())
    };
    let (member, group) = (MemberId([9; 16]), || "all".parse::<GroupName>().unwrap());
    let join = Join::new(
        member,
        "c".parse().unwrap(),
        group(),
        vec![("t".parse().unwrap(), None)],
        Duration::from_secs(600),
    );
    assert_eq!(ask(ROOT, Request::Join(Box::new(Join { broadcast: true, ..join }))), Ok(()));
    assert_eq!(ask(OTHER, Request::Leave(member)), Err(ErrorKind::Denied));
    assert_eq!(
        ask(OTHER, Request::Command(Command::PauseGroup(group(), true))),
        Err(ErrorKind::Denied)
    );

    let (app, topic) = (Some(("app", "app-secret")), || "unmade".parse::<TopicName>().unwrap());
    let declare = |change| {
        Command::Declare(Box::new(Declaration {
            topic: topic(),
            change,
            custom: false,
            groups: Vec::new(),
        }))
    };
    let tiny = || TopicChange { max_bytes: Some(1), ..TopicChange::default() };
    for command in [declare(tiny()), Command::LimitTopic(topic(), tiny())] {
        assert_eq!(ask(app, Request::Command(command)), Err(ErrorKind::Denied));
    }
    assert_eq!(ask(app, Request::Command(declare(TopicChange::default()))), Ok(()));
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
