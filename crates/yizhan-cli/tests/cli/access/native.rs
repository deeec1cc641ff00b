//! Our own protocol.

use std::time::Duration;

use yizhan::Message;
use yizhan_core::{
    BatchBuilder, Due, ErrorKind, GroupChange, GroupName, MemberId, MessageId, Reason, Receipt,
    Sequence, Span, TopicChange, TopicName,
    operation::*,
    rights::{Right, Rights},
};

use super::{OTHER, ROOT, Shop};
use crate::callers::Native;

fn requests(shop: &Shop) -> Vec<Request> {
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
fn each_call_needs_a_key_with_the_right() {
    let (shop, mut message) = (Shop::open(), BatchBuilder::default());
    message.push(MessageId::from_number(1), &Message::text("x")).unwrap();
    let message = message.finish();
    shop.check(|key| {
        let Ok(mut caller) = Native::to(&shop.server.address, key) else { return vec![("the hello".into(), true)] };
        let each = requests(&shop).into_iter().zip(1..).map(|(request, number)| {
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
