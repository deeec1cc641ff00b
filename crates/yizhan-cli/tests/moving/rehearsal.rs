//! The steps of `docs/moving-in.md`, under a live stock producer and two stock groups.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::{
    MQADMIN, NAME_SERVER,
    bridges::{bodies, in_background, step},
    client, make_topic,
    program::{Client, Program},
    server::{PATIENCE, Running, Server, line},
};

const GROUPS: [&str; 2] = ["stock", "ledger"];
/// The first retry's wait, and the delay of level 3, with some to spare.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// One message in so many is delayed.
const DELAY_EVERY: u32 = 11;
const FOLLOWING: Duration = Duration::from_secs(5);

/// Programs that can be pointed at another broker.
#[derive(Default)]
struct Shop {
    producer: Option<Program>,
    consumers: BTreeMap<&'static str, Program>,
    sent: u32,
    /// How often each group has finished each message.
    finished: BTreeMap<(&'static str, u32), u32>,
}

impl Shop {
    fn produce_on(&mut self, address: &str) {
        let mut producer = Program::start(client(), address, &[]);
        producer.ask("produce group=shop");
        // The old one goes on meanwhile, so it leaves a timer however long that start took.
        (0..DELAY_EVERY).for_each(|_| self.turn());
        self.producer = Some(producer);
    }

    fn consume_on(&mut self, group: &'static str, address: &str) {
        let mut consumer = Program::start(client(), address, &[]);
        consumer.ask(format_args!("consume group={group} topic=orders from=FIRST_OFFSET max=1"));
        self.consumers.insert(group, consumer);
    }

    fn stop(&mut self, group: &str) {
        self.consumers.get_mut(group).unwrap().ask(format_args!("stop name={group}"));
        self.turn();
        self.consumers.remove(group);
    }

    /// Sends one that no attempt will finish.
    fn poison(&mut self, body: &str) {
        self.producer
            .as_mut()
            .unwrap()
            .ask(format_args!("send topic=orders body={body} p.fail=99"));
    }

    /// Sends one more, and hears from the consumers. Some fail once, and some are delayed.
    fn turn(&mut self) {
        if let Some(producer) = &mut self.producer {
            let fail = u32::from(self.sent.is_multiple_of(7));
            let delay = if self.sent.is_multiple_of(DELAY_EVERY) { " p.DELAY=3" } else { "" };
            producer.ask(format_args!("send topic=orders body={} p.fail={fail}{delay}", self.sent));
            self.sent += 1;
        }
        for (group, consumer) in &mut self.consumers {
            while let Some(got) = consumer.report_within(Duration::ZERO) {
                if let (Ok(number), true) =
                    (got["body"].parse(), got.number("times") >= got.number("p.fail"))
                {
                    *self.finished.entry((group, number)).or_default() += 1;
                }
            }
        }
        thread::sleep(Duration::from_millis(40));
    }

    fn run_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.run_until(|_| Instant::now() >= end);
    }

    #[track_caller]
    fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !is_done(self) {
            assert!(Instant::now() < deadline, "these never came: {:?}", self.missing(self.sent));
            self.turn();
        }
    }

    fn missing(&self, below: u32) -> Vec<(&str, u32)> {
        let all =
            GROUPS.into_iter().flat_map(|group| (0..below).map(move |number| (group, number)));
        all.filter(|own| !self.finished.contains_key(own)).collect()
    }

    fn repeats(&self) -> u32 {
        self.finished.values().map(|times| times - 1).sum()
    }

    /// One group is behind and one is live. Both have retries waiting, and timers wait too.
    fn move_to(&mut self, address: &str, mirror: &str) -> Running {
        self.stop("ledger");
        self.run_for(Duration::from_secs(2));
        let mirror = in_background(mirror);
        self.run_for(Duration::from_secs(2));
        self.stop("stock");
        self.run_for(FOLLOWING);
        GROUPS.into_iter().for_each(|group| self.consume_on(group, address));
        self.run_for(Duration::from_secs(2));
        self.produce_on(address);
        mirror
    }
}

fn stop(mut mirror: Running) {
    mirror.signal(Signal::TERM);
    assert!(mirror.wait().success());
}

#[test]
fn a_live_system_moves_in_and_back() {
    let (ours, mut shop) = (Server::start(), Shop::default());
    let step = |number| {
        step("moving-in", number, &[("old:9876", NAME_SERVER), ("new:9876", &ours.address)])
    };
    make_topic("DefaultCluster", "orders");
    shop.produce_on(NAME_SERVER);
    shop.poison("poison-old");
    GROUPS.into_iter().for_each(|group| shop.consume_on(group, NAME_SERVER));
    // By then a retry has come round in each group.
    shop.run_until(|shop| shop.sent > 100 && shop.missing(100).is_empty());

    println!("{}", line(&step(1), "").text());
    let (mirror, sent_on_apache) = (shop.move_to(&ours.address, &step(2)), shop.sent);
    shop.poison("poison-new");
    shop.run_for(LONGEST_WAIT);
    stop(mirror);
    line(&step(5), "").text();
    shop.run_until(|shop| shop.missing(sent_on_apache).is_empty());
    let repeats_inward = shop.repeats();
    println!(
        "{repeats_inward} of {sent_on_apache} messages for each of two groups were repeated on the way in"
    );
    for group in GROUPS {
        shop.run_until(|_| ours.progress_of(group)["dead"].as_u64() >= Some(2));
        let dead = ours.run(&format!("dead list --group {group} --json")).json();
        let mut dead = bodies(&dead);
        dead.sort_unstable();
        assert_eq!(dead, ["poison-new", "poison-old"]);
    }

    let mirror = shop.move_to(NAME_SERVER, &step(6));
    stop(mirror);
    let last = line(&step(8), "");
    if client() == Client::Java4 {
        last.fails(1, "RocketMQ 4 has no timers");
        let mirror = in_background(&step(6));
        shop.run_for(LONGEST_WAIT);
        stop(mirror);
        line(&step(8), "").text();
    } else {
        last.text();
    }
    drop(ours);
    shop.producer = None;
    shop.run_until(|shop| shop.missing(shop.sent).is_empty());
    println!(
        "{} of {} were repeated on the way back",
        shop.repeats() - repeats_inward,
        shop.sent - sent_on_apache
    );
    let dead = MQADMIN.run("printMsg -t %DLQ%stock");
    assert_eq!(
        ["BODY: poison-old", "BODY: poison-new"].map(|body| dead.matches(body).count()),
        [1, 1],
        "{dead}"
    );
}
