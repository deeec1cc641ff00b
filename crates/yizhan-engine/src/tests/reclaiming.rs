//! Disk use, memory and restart time, as messages come and go.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use yizhan_core::{
    operation::*,
    rights::{Pass, Right, Rights},
    *,
};

use super::client::{self, Client, LEASE};
use crate::{
    ManualClock, Opening, Tuning,
    disk::{Disk, SECTOR},
    simulator::Machine,
    state::KEPT,
};

const SEGMENT_BYTES: u32 = 256 << 10;
/// The ballast, the log's reserved end, and the headers of a fixed number of small files.
const ALLOWANCE: u64 = 4 << 20;
const YEAR: Duration = Duration::from_secs(365 * 86_400);
const MEMBER: MemberId = MemberId([1; 16]);

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

fn machine() -> Machine {
    let (checkpoint_bytes, memory_bytes) = (SEGMENT_BYTES.into(), 256 << 10);
    Machine::with(
        Tuning {
            segment_bytes: SEGMENT_BYTES,
            checkpoint_bytes,
            memory_bytes,
            page_rows: 32,
            tail_bytes: 0,
        },
        0,
        None,
    )
}

fn send(
    machine: &mut Machine,
    topic: &str,
    messages: impl IntoIterator<Item = Message>,
) -> Result<Reply> {
    let mut batch = BatchBuilder::default();
    messages.into_iter().for_each(|message| {
        batch
            .push(MessageId::from_number(NEXT_ID.fetch_add(1, Ordering::Relaxed).into()), &message)
            .unwrap()
    });
    let sending = Sending::new(topic.parse()?, "test".parse()?, Manner::Each);
    machine.call(Request::Send(sending), batch.finish()).result
}

fn kib() -> Message {
    Message::new(vec![7; 1024])
}

/// Gives all that a topic's group can get one verdict, and counts it.
fn settle_all(machine: &mut Machine, topic: &str, verdict: &Verdict) -> u64 {
    let topics = vec![(topic.parse().unwrap(), None)];
    let join = Join::new(MEMBER, "test".parse().unwrap(), topic.parse().unwrap(), topics, LEASE);
    machine.ask(Request::Join(join.into())).unwrap();
    let mut count = 0;
    while let Ok(Reply::Granted(grant)) =
        machine.ask(Request::Receive { member: MEMBER, max: 200, wait: Duration::ZERO, term: None })
    {
        count += grant.leases().count() as u64;
        let settlements = grant
            .runs
            .iter()
            .map(|run| Settlement { receipts: run.receipts, verdict: verdict.clone() });
        machine.ask(Request::Settle(settlements.collect())).unwrap();
    }
    count
}

/// The bytes of the messages that are kept, the bytes of all files, and how many files there are.
fn settled_use(machine: &mut Machine) -> (u64, u64, usize) {
    (0..30).for_each(|_| assert!(machine.keep(1_000_000)));
    let (live, files) = (
        machine.look(|ledger| ledger.common.holdings.bytes.count()),
        machine.disk.machine().sizes(),
    );
    (live, files.values().sum(), files.len())
}

#[test]
fn a_timer_in_every_segment_and_a_stalled_group_pin_only_their_own_bytes() {
    let mut machine = machine();
    machine
        .command(Command::Subscribe(
            "quiet".parse().unwrap(),
            "quiet".parse().unwrap(),
            None,
            RewindTo::Start,
        ))
        .unwrap();
    for _ in 0..400 {
        send(&mut machine, "busy", vec![kib(); 200]).unwrap();
        send(&mut machine, "busy", [kib().delay(YEAR)]).unwrap();
        send(&mut machine, "quiet", vec![kib(); 5]).unwrap();
        assert_eq!(settle_all(&mut machine, "busy", &Verdict::Ack), 200);
    }
    machine.clock.advance(2 * KEPT);
    let (live, used, files) = settled_use(&mut machine);
    assert!((2400 << 10..2600 << 10).contains(&live), "{live} bytes are live");
    assert!(used < 2 * live + ALLOWANCE && files < 160, "{used} bytes in {files} files");

    machine.restart(Opening::Server);
    machine.clock.advance(YEAR);
    assert_eq!(
        ["busy", "quiet"].map(|topic| settle_all(&mut machine, topic, &Verdict::Ack)),
        [400, 2000]
    );
}

#[test]
fn a_full_disk_whose_every_segment_is_just_over_half_live_is_packed() {
    let mut machine = machine();
    machine.disk.adjust(|disk| disk.capacity = Some(8 << 20));
    let mut pairs = 0;
    while send(&mut machine, "kept", vec![kib(); 13])
        .and(send(&mut machine, "purged", vec![kib(); 12]))
        .is_ok()
    {
        pairs += 1;
    }
    machine.command(Command::PurgeTopic("purged".parse().unwrap())).unwrap();
    settled_use(&mut machine);
    (0..pairs / 2).for_each(|_| _ = send(&mut machine, "more", vec![kib(); 12]).unwrap());
    assert!(settle_all(&mut machine, "kept", &Verdict::Ack) >= 13 * pairs);
}

#[test]
fn short_of_space_a_message_that_no_group_received_still_gets_its_72_hours() {
    let mut machine = machine();
    machine.disk.adjust(|disk| disk.capacity = Some(4 << 20));
    let subscribe = Command::Subscribe(
        "t".parse().unwrap(),
        "t".parse().unwrap(),
        "A".parse().ok(),
        RewindTo::Start,
    );
    machine.command(subscribe).unwrap();
    send(&mut machine, "t", [kib().tag("A"), kib().tag("B")]).unwrap();
    let refusal = (0..1000).find_map(|_| {
        settle_all(&mut machine, "t", &Verdict::Ack);
        send(&mut machine, "t", vec![kib().tag("A"); 50]).err()
    });
    assert!(refusal.unwrap().message().contains("behind a message that no group has received"));
    assert_eq!(machine.look(|ledger| ledger.topics.iter().next().unwrap().floor), Sequence(1));

    machine.clock.advance(KEPT);
    settled_use(&mut machine);
    send(&mut machine, "t", vec![kib().tag("A"); 50]).unwrap();
}

#[test]
fn a_send_back_needs_no_right_to_send_and_is_not_told_who_fills_the_disk() {
    let mut machine = machine();
    machine.disk.adjust(|disk| disk.capacity = Some(4 << 20));
    let group: GroupName = "own".parse().unwrap();
    let consumer = || {
        let own = Some(vec!["own".parse().unwrap()]);
        Pass::new(None, Rights::or_all(Some(vec![Right::Consume]), own.clone(), own))
    };
    let send_back = |machine: &mut Machine| {
        let mut copy = BatchBuilder::default();
        copy.push(MessageId::from_number(0), &Message::new(vec![7; 60 << 10])).unwrap();
        let back = SendBack {
            group: group.clone(),
            message: Returned::Copied { topic: None, attempt: 0 },
            by: "test".parse().unwrap(),
            verdict: client::retry("no"),
            max_retries: None,
        };
        machine.call(QueueCall::SendBack(back).into(), copy.finish()).result
    };
    machine.restrict(consumer());
    assert_eq!(send_back(&mut machine), Ok(Reply::Done));
    let direct = send(&mut machine, group.resent_topic().as_str(), [kib()]);
    assert_ne!(direct, Ok(Reply::Done));

    machine.restrict(Pass::new(None, Rights::default()));
    let told = (0..1000).find_map(|_| send(&mut machine, "secret", vec![kib(); 50]).err());
    assert!(told.unwrap().message().contains("secret"));
    machine.restrict(consumer());
    let refusal = (0..100).find_map(|_| send_back(&mut machine).err()).unwrap();
    assert_eq!(refusal.kind(), ErrorKind::DiskFull);
    assert!(!refusal.message().contains("secret"), "{refusal}");
}

#[test]
fn what_a_restart_reads_does_not_grow_with_the_backlog_the_timers_or_the_dead_letters() {
    let read_at_start = |thousands: usize| {
        let mut machine = machine();
        for _ in 0..thousands {
            send(&mut machine, "backlog", vec![Message::default(); 1000]).unwrap();
            send(&mut machine, "timers", vec![Message::default().delay(YEAR); 1000]).unwrap();
            send(&mut machine, "dead", vec![Message::default(); 1000]).unwrap();
            settle_all(&mut machine, "dead", &Verdict::DeadLetter(Reason::new("no")));
        }
        machine.checkpoint();
        machine.close();
        let disk = machine.disk.machine().now.after_kill();
        drop(machine.open(&disk, Opening::Server).unwrap());
        let headers = disk.list().unwrap().len() * SECTOR;
        disk.machine().bytes_read - headers
    };
    let (small, large) = (read_at_start(4), read_at_start(40));
    assert!(large < small + 2 * SEGMENT_BYTES as usize, "{small} bytes, and then {large}");
}

#[test]
fn ten_thousand_topics_with_their_groups_cost_no_file_apiece() {
    let disk = crate::simulator::disk::SimulatedDisk::default();
    let options = crate::Options { clock: ManualClock::new().into(), ..Opening::Server.into() };
    let mut client = Client::new(&crate::Engine::open(disk.clone(), options).unwrap());
    for name in (0..10_000).map(|number| format!("{}{number}", client::TOPIC)) {
        let subscribe =
            Command::Subscribe(name.parse().unwrap(), name.parse().unwrap(), None, RewindTo::Start);
        client.submit(Request::Command(subscribe), Batch::default());
    }
    (0..10_000).for_each(|_| drop(client.answer().unwrap()));
    assert!(disk.list().unwrap().len() < 10);
}
