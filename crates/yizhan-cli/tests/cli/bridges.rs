//! Running `yizhan bridge`, for the tests of each pair of brokers.

use std::{collections::BTreeSet, fs, process::Stdio, thread, time::Duration};

use serde_json::Value;

use crate::server::{Running, Server, line, yizhan};

pub fn in_background(text: &str) -> Running {
    let mut command = yizhan(&Vec::from_iter(text.split_whitespace()));
    Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

/// The command in a numbered step of a page of the manual, with real addresses for its own.
pub fn step(page: &str, number: u32, addresses: &[(&str, &str)]) -> String {
    let text =
        fs::read_to_string(format!("{}/../../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let rest = text.split_once(&format!("\n{number}. ")).unwrap().1;
    let own = rest.split(&format!("\n{}. ", number + 1)).next().unwrap();
    let command = own.lines().find_map(|line| line.strip_prefix("   yizhan ")).unwrap();
    addresses.iter().fold(command.into(), |command, (name, real)| command.replace(name, real))
}

/// All that a group can get of a topic now. `consume` asks the broker before it ends.
pub fn drain(server: &Server, topic: &str, group: &str) -> Vec<Value> {
    server.run(&format!("consume {topic} --group {group} --idle 200ms --json")).json()
}

pub fn bodies(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["body"].as_str().unwrap()).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Victim {
    Source,
    Target,
}

/// Carries a topic while the bridge and each side are killed at random moments.
pub struct Storm<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub topic: &'a str,
    pub rounds: u64,
    /// Enough messages that the bridge is still at work when it is killed.
    pub each_round: u64,
}

impl Storm<'_> {
    /// The last stands for no order key.
    const KEYS: u64 = 3;

    /// `restart` kills one side and brings it back.
    pub fn blow(&self, mut restart: impl FnMut(Victim)) {
        let Self { from, to, topic, rounds, .. } = self;
        let mut random = fastrand::Rng::with_seed(22);
        let bridge = format!("bridge --from {from} --to {to} --topic {topic}");
        for round in 0..*rounds {
            let numbers = round * self.each_round..(round + 1) * self.each_round;
            let lines = String::from_iter(numbers.map(|number| format!("{number:0300}\n")));
            let key = round % Self::KEYS;
            let key =
                if key + 1 < Self::KEYS { format!("--order-key {key}") } else { String::new() };
            line(&format!("send {topic} --lines --url {from} {key}"), &lines).text();
            let running = in_background(&bridge);
            thread::sleep(Duration::from_millis(random.u64(10..150)));
            if let Some(victim) = [Victim::Source, Victim::Target].get(random.usize(..4)) {
                restart(*victim);
                thread::sleep(Duration::from_millis(random.u64(..600)));
            }
            drop(running);
        }
        line(&format!("{bridge} --once"), "").text();
    }

    /// Checks that a server has each message, those of a key in order, and gives how many repeat.
    pub fn repeats_on(&self, server: &Server) -> usize {
        // To consume them would take a round trip for each message of a key.
        let text = server.run(&format!("topic peek {} --max 1000000", self.topic)).text();
        let (all, mut seen) = (Vec::from_iter(text.lines()), BTreeSet::new());
        let firsts = all.iter().map(|body| body.parse().unwrap());
        let firsts: Vec<u64> = firsts.filter(|number| seen.insert(*number)).collect();
        assert_eq!(firsts.len() as u64, self.rounds * self.each_round);
        for key in 0..Self::KEYS - 1 {
            assert!(
                firsts.iter().filter(|own| *own / self.each_round % Self::KEYS == key).is_sorted()
            );
        }
        all.len() - firsts.len()
    }
}
