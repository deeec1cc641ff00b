//! The broker of a scenario: a `yizhan serve` of its own, or the Apache RocketMQ that all share.

use std::{
    env,
    io::{Read, Write},
    net::TcpListener,
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

use crate::{
    mqadmin::Mqadmin,
    program::{Client, Program},
    server::Server,
};

pub struct Broker {
    /// There is none when it is Apache's.
    pub server: Option<Server>,
    pub address: String,
    /// A name that no other scenario uses, for a topic, a group or both.
    pub name: String,
    mqadmin: Mqadmin,
}

impl Broker {
    pub fn start() -> Self {
        Self::of(env::var_os("YIZHAN_APACHE").is_none().then(Server::start))
    }

    pub fn of(server: Option<Server>) -> Self {
        static SCENARIOS: AtomicU32 = AtomicU32::new(0);
        let name = format!("shop{}", SCENARIOS.fetch_add(1, Ordering::Relaxed));
        let address: String =
            server.as_ref().map_or("127.0.0.1:9876".into(), |server| server.address.clone());
        Self { server, mqadmin: Mqadmin::new("tools", &address), address, name }
    }

    pub fn ours(&self) -> &Server {
        self.server.as_ref().expect("this scenario is for Yizhan alone")
    }

    pub fn program(&self, client: Client) -> Program {
        Program::start(client, &self.address, &[])
    }

    /// A program that has a producer, and can use the scenario's topic.
    pub fn producer(&self, client: Client) -> Program {
        self.prepare(&self.name);
        let mut program = self.program(client);
        program.ask(format_args!("produce group={}_producers", self.name));
        program
    }

    /// Makes a topic on Apache's broker, whose consumers would take half a minute to find a new one.
    pub fn prepare(&self, topic: &str) {
        if self.server.is_none() {
            self.mqadmin.update_topic(&["updateTopic", "-c", "DefaultCluster", "-t", topic], 1);
        }
    }

    /// Shortens a group's ladder, as `scripts/rocketmq` has Apache's.
    pub fn retry_soon(&self, group: &str) {
        self.server.iter().for_each(|server| {
            drop(server.run(&format!("group set {group} --retry 100ms")).text())
        });
    }

    /// Runs `mqadmin`, and returns all that it prints.
    pub fn admin(&self, line: &str) -> String {
        let text = self.mqadmin.run(line);
        println!("mqadmin {line}\n{text}");
        // It prints "success." for a command's first request, whatever comes of the rest.
        assert!(!text.contains("is not supported"), "mqadmin {line}");
        text
    }

    /// Where ONS's client asks for the address. Apache has no such page, so this stands in for it.
    pub fn discovery_url(&self) -> String {
        if self.server.is_some() {
            return format!("http://{}/rocketmq/nsaddr4client-internal", self.address);
        }
        let (page, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.address.clone());
        let url = format!("http://{}/", page.local_addr().unwrap());
        thread::spawn(move || {
            for mut caller in page.incoming().map_while(Result::ok) {
                let _ = caller
                    .read(&mut [0; 4096])
                    .and_then(|_| writeln!(caller, "HTTP/1.0 200 OK\r\n\r\n{address}"));
            }
        });
        url
    }
}
