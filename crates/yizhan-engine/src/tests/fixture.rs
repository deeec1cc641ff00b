//! The stored data directories in `fixtures/`, which every later version must open whole.
//!
//! Each has one story twice: under the name `old` in its checkpoint and packs, and under `new` in
//! the log after that. To add a format's, run this test with `YIZHAN_FIXTURE` naming a new folder.
//! Never change one that is there.

use std::{fs, path::Path, time::Duration};

use yizhan_core::{operation::*, *};

use super::client::{Client, LEASE, retry};
use crate::{
    Engine, ManualClock, Opening, Options, Tuning,
    disk::{Disk, FileDisk},
    simulator::Machine,
};

const DAY: Duration = Duration::from_secs(86_400);
const NAMES: [&str; 2] = ["old", "new"];

fn name<T: std::str::FromStr<Err = Error>>(story: &str, what: &str) -> T {
    format!("{story}.{what}").parse().unwrap()
}

fn join(story: &str, group: &str, filter: Filter) -> Join {
    Join {
        member: MemberId(
            xxhash_rust::xxh3::xxh3_128(format!("{story}{group}").as_bytes()).to_le_bytes(),
        ),
        name: "consumer".parse().unwrap(),
        group: name(story, group),
        topics: vec![(name(story, "orders"), Some(filter))],
        settings: GroupChange::default(),
        lease: LEASE,
        unseen_from: Receipt(u64::MAX),
        start: RewindTo::Start,
        broadcast: group == "screens",
        custom: false,
        reading: None,
        fault: None,
        skips_old: false,
        defers: false,
    }
}

/// Each message's id is its topic and its body.
fn sending(topic: TopicName, manner: Manner, messages: &[(&str, Message)]) -> (Request, Batch) {
    let mut batch = BatchBuilder::default();
    for (body, message) in messages {
        batch
            .push(
                format!("{topic}.{body}").parse().unwrap(),
                &message.clone().body(body.to_string()),
            )
            .unwrap();
    }
    (Request::Send(Sending::new(topic, "sender".parse().unwrap(), manner)), batch.finish())
}

fn tell_story(machine: &mut Machine, story: &str) {
    let (orders, log, billing) = (
        name::<TopicName>(story, "orders"),
        name::<TopicName>(story, "log"),
        name::<GroupName>(story, "billing"),
    );
    let (plain, id) =
        (Message::default().tag("A"), |body: &str| name(story, &format!("orders.{body}")));
    let half = Manner::Prepare(CheckBack { producers: name(story, "shop"), after: LEASE });
    let (later, keyed) = (plain.clone().delay(9 * DAY).key("k"), plain.clone().order_key("o"));
    let sends = [
        sending(
            orders.clone(),
            Manner::Each,
            &[("acked", plain.clone()), ("discarded", plain.clone()), ("dropped", plain.clone())],
        ),
        sending(
            orders.clone(),
            Manner::Atomic,
            &[("dead", keyed.clone()), ("parked", keyed), ("retrying", plain.clone())],
        ),
        sending(
            orders.clone(),
            Manner::Each,
            &[("leased", plain.clone()), ("other", Message::default().tag("B").property("n", "2"))],
        ),
        sending(
            orders.clone(),
            Manner::Each,
            &[("later", later.clone()), ("cancelled", later), ("soon", plain.clone().delay(DAY))],
        ),
        sending(
            orders.clone(),
            half,
            &[
                ("undecided", plain.clone()),
                ("committed", plain.clone()),
                ("undone", plain.clone()),
            ],
        ),
        sending(log.clone(), Manner::Each, &[("expired", plain.clone()), ("kept", plain.clone())]),
        sending(name(story, "purged"), Manner::Each, &[("gone", plain.clone())]),
        sending(name(story, "deleted"), Manner::Each, &[("gone", plain.clone())]),
    ];
    let limits = TopicChange {
        max_bytes: Some(60),
        quota: Some(1 << 20),
        max_age: Some(100 * DAY),
        ..Default::default()
    };
    let settings = GroupChange {
        max_retries: Some(5),
        rate: Some(9000),
        ladder: Ladder::new([8 * DAY]).ok(),
        ..Default::default()
    };
    let sql = Filter::sql("n > 1").ok();
    let commands = [
        Command::SetTopic(
            orders.clone(),
            TopicChange { queues: Some(9), dedup_window: Some(30 * DAY), ..Default::default() },
        ),
        Command::SetTopic(log, limits),
        Command::SetGroup(billing.clone(), settings),
        Command::SetGroup(
            name(story, "audit"),
            GroupChange { idle_expiry: Some(99 * DAY), ..Default::default() },
        ),
        Command::Subscribe(name(story, "audit"), orders.clone(), sql, RewindTo::Start),
        Command::PauseGroup(name(story, "audit"), true),
        Command::Cancel(orders.clone(), Which::Id(id("cancelled"))),
        Command::Reschedule(orders.clone(), Which::key("k"), Due::After(10 * DAY)),
        Command::RollBack(orders.clone(), id("undone")),
        Command::PurgeTopic(name(story, "purged")),
        Command::DeleteTopic(name(story, "deleted")),
    ];
    let calls = sends
        .into_iter()
        .chain(commands.map(|command| (Request::Command(command), Batch::default())));
    for call in Vec::from_iter(calls.map(|(request, messages)| machine.submit(request, messages))) {
        machine.wait(call).result.unwrap();
    }

    let member = join(story, "billing", "A".parse().unwrap());
    machine.ask(Request::Join(join(story, "screens", Filter::everything()).into())).unwrap();
    machine.ask(Request::Join(member.clone().into())).unwrap();
    let poll = Request::Receive { member: member.member, max: 6, wait: Duration::ZERO, term: None };
    let Ok(Reply::Granted(grant)) = machine.ask(poll) else { panic!() };
    let dead = || Verdict::DeadLetter(Reason::new("never"));
    let verdicts =
        grant.leases().zip([Verdict::Ack, Verdict::Discard, dead(), dead(), retry("not now")]);
    let settlements = verdicts
        .map(|((receipt, _), verdict)| Settlement { receipts: Span::one(receipt), verdict });
    machine.ask(Request::Settle(settlements.collect())).unwrap();
    machine
        .command(Command::DropDead(
            billing,
            vec![Position { topic: orders.clone(), sequence: Sequence(2) }],
        ))
        .unwrap();
    machine.command(Command::Commit(orders.clone(), id("committed"))).unwrap();
    let (request, messages) = sending(orders, Manner::Each, &[("claimed", plain.dedup_key("d"))]);
    machine.call(request, messages).result.unwrap();
}

fn write(folder: &Path) {
    let tuning = Tuning {
        segment_bytes: 1 << 20,
        checkpoint_bytes: 1 << 19,
        page_rows: 2,
        ..Tuning::default()
    };
    let mut machine = Machine::with(tuning, 0, None);
    machine.keeper_runs = false;
    tell_story(&mut machine, "old");
    (0..2).for_each(|_| assert!(machine.keep(10_000)));
    machine.checkpoint();
    tell_story(&mut machine, "new");
    machine.tidy();
    machine.close();
    fs::create_dir_all(folder).unwrap();
    let names = machine
        .disk
        .list()
        .unwrap()
        .into_iter()
        .filter(|name| name != "ballast" && name != "segment.draft");
    names.for_each(|name| fs::write(folder.join(&name), machine.disk.read_file(&name)).unwrap());
}

fn check(fixture: &Path) {
    let copy = tempfile::tempdir().unwrap();
    let names =
        Vec::from_iter(fs::read_dir(fixture).unwrap().map(|file| file.unwrap().file_name()));
    names.iter().for_each(|name| _ = fs::copy(fixture.join(name), copy.path().join(name)).unwrap());
    for kind in [".log", ".pack", ".pages", "checkpoint"] {
        assert!(
            names.iter().any(|name| name.to_string_lossy().ends_with(kind)),
            "it has no {kind}"
        );
    }
    let found = crate::verify(FileDisk::open(copy.path()).unwrap()).unwrap();
    assert_eq!((found.damage, found.messages), (Vec::new(), 2 * 16));

    let clock = ManualClock::new();
    clock.set_wall_time(Machine::START);
    let options = Options { clock: clock.clone().into(), ..Opening::Server.into() };
    let mut client =
        Client::new(&Engine::open(FileDisk::open(copy.path()).unwrap(), options).unwrap());
    NAMES.iter().for_each(|story| check_as_it_was(&mut client, story));
    clock.advance(11 * DAY);
    NAMES.iter().for_each(|story| check_that_it_goes_on(&mut client, story));
}

fn check_as_it_was(client: &mut Client, story: &str) {
    let mut ask = |query| client.call(Request::Query(query)).unwrap().0;
    let Reply::Topics(orders) = ask(Query::Topic(name(story, "orders"))) else { panic!() };
    let TopicReport { messages, queues, scheduled, undecided, dedup_window_ms, .. } = orders[0];
    assert_eq!(
        (messages, queues, scheduled, undecided, dedup_window_ms),
        (10, 9, 2, 1, 30 * 86_400_000)
    );
    let Reply::Topics(log) = ask(Query::Topic(name(story, "log"))) else { panic!() };
    let limits = Retention { max_age: Some(100 * DAY), max_bytes: Some(60), quota: Some(1 << 20) };
    assert_eq!((log[0].messages, log[0].expired, log[0].retention), (1, 1, limits));
    let Reply::Groups(audit) = ask(Query::Group(name(story, "audit"))) else { panic!() };
    let (settings, filter) = (&audit[0].settings, &audit[0].subscriptions[0].filter);
    assert_eq!(
        (audit[0].paused, settings.idle_expiry, filter.as_str()),
        (true, Some(99 * DAY), "n > 1")
    );

    for (id, expected) in [
        ("orders.acked", "Acked"),
        ("orders.discarded", "Discarded"),
        ("orders.dropped", "Dropped"),
        ("orders.dead", "Dead"),
        ("orders.parked", "Behind"),
        ("orders.retrying", "Retrying"),
        ("orders.leased", "Leased"),
        ("orders.other", "FilteredOut"),
        ("orders.later", "Scheduled"),
        ("orders.cancelled", "Cancelled"),
        ("orders.undecided", "Undecided"),
        ("orders.committed", "NoConsumer"),
        ("orders.undone", "RolledBack"),
        ("log.expired", "Removed { cause: MaxBytes"),
        ("purged.gone", "Removed { cause: Purge"),
    ] {
        let Reply::Found(places) = ask(Query::Find(format!("{story}.{id}"))) else { panic!() };
        let Reply::Story(told) = ask(Query::Explain(places[0].clone())) else { panic!() };
        let billing = told.groups.iter().find(|group| group.group == name(story, "billing"));
        let state =
            billing.map_or(format!("{:?}", told.stage), |group| format!("{:?}", group.state));
        assert!(state.starts_with(expected), "{story}.{id} is {state}");
    }
    let Reply::Listed(dead) = ask(Query::DeadLetters(name(story, "billing"), None)) else {
        panic!()
    };
    assert_eq!((dead.len(), dead[0].failures[0].reason.as_str()), (1, "never"));
}

fn check_that_it_goes_on(client: &mut Client, story: &str) {
    let orders: TopicName = name(story, "orders");
    let (request, messages) =
        sending(orders.clone(), Manner::Each, &[("again", Message::default().dedup_key("d"))]);
    client.submit(request, messages);
    assert_eq!(
        client.answer().unwrap().0,
        Reply::NotStored(vec![(0, Ok(name(story, "orders.claimed")))])
    );
    client.command(Command::Commit(orders.clone(), name(story, "orders.undecided")));
    client.command(Command::Redrive(
        name(story, "billing"),
        vec![Position { topic: orders, sequence: Sequence(3) }],
    ));
    client.command(Command::SetGroup(
        name(story, "billing"),
        GroupChange { rate: Some(0), ..Default::default() },
    ));
    let member = join(story, "billing", "A".parse().unwrap());
    client.call(Request::Join(member.clone().into())).unwrap();
    let mut bodies = client.drain(member.member);
    bodies.sort();
    let owed = [
        "claimed",
        "committed",
        "dead",
        "later",
        "leased",
        "parked",
        "retrying",
        "soon",
        "undecided",
    ];
    assert_eq!(bodies, owed);
}

#[test]
fn every_stored_format_opens_whole() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"));
}

#[test]
fn this_version_writes_a_fixture_that_passes_the_same_checks() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("YIZHAN_FIXTURE").map_or(scratch.path().to_owned(), Into::into);
    write(&folder);
    check(&folder);
}
