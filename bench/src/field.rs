//! How a workload is run on each system.

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, block_on, commands, http,
    java::{Java, Target},
    limits::{self, BareLog},
    ours,
    peers::{kafka, nats, rabbitmq::RabbitMq, redis, rocketmq::Broker},
    process::{Process, memory_mib},
    system::System,
};

/// One run: its rate, and the rest if the tool that made it measures that.
#[derive(Clone, Serialize)]
pub struct Run {
    pub rate: f64,
    pub details: Option<Measurement>,
}

/// What lasts from run to run, each started when it is first needed. Programs on a virtual machine stay
/// up, so that they are warm, and so does the Yizhan that the Java clients use. Every other run has a
/// fresh server.
pub struct Field<'a> {
    arguments: &'a Arguments,
    runs: usize,
    clients: HashMap<&'static str, Java>,
    rocketmq: HashMap<&'static str, Broker>,
    redis: HashMap<Workload, redis::Setup>,
    rabbitmq: Option<RabbitMq>,
    kafka: Option<Process>,
    ours: Option<Process>,
    log: Option<BareLog>,
}

impl<'a> Field<'a> {
    pub fn new(arguments: &'a Arguments) -> Self {
        let (runs, clients, rocketmq, redis, rabbitmq, kafka, ours, log) = Default::default();
        Self { arguments, runs, clients, rocketmq, redis, rabbitmq, kafka, ours, log }
    }

    pub fn run(&mut self, system: System, workload: Workload, plan: Plan) -> Result<Run> {
        let (Arguments { yizhan, dir, .. }, plan) = (self.arguments, system.fit(plan));
        let window = if let Workload::Send(window) = workload { window } else { 0 };
        // What the last one left unwritten would otherwise be written in this one's time.
        rustix::fs::sync();
        self.runs += 1;
        let rate = match system {
            System::Commands => commands::measure(yizhan, dir, workload, plan)?,
            System::Http => block_on(http::send(&ours::serve(yizhan, dir)?, window, 1, plan))?.rate,
            System::RedisOwnTool => redis::own_benchmark(dir, plan)?,
            System::BareBroker => {
                started(&mut self.log, || BareLog::new(dir))?.serve(window, plan)?
            }
            System::BareLog => started(&mut self.log, || BareLog::new(dir))?.write(window, plan)?,
            System::Loopback => limits::loopback(plan)?,
            _ => {
                let details = self.measure(system, workload, plan)?;
                return Ok(Run { rate: details.rate, details: Some(details) });
            }
        };
        Ok(Run { rate, details: None })
    }

    fn measure(&mut self, system: System, workload: Workload, plan: Plan) -> Result<Measurement> {
        let (Arguments { yizhan, dir, .. }, topic) = (self.arguments, format!("t{}", self.runs));
        let at = |server: &Process, scheme, option| {
            let (server, pid) = (format!("{scheme}{}", server.address()), server.pid());
            Target { server, pid, topic: topic.clone(), option }
        };
        match system {
            System::BatchConsumer => ours::over_tcp(yizhan, dir, "drain-batch", plan),
            System::Embedded => {
                ours::json_of(ours::bench(yizhan, dir, workload, plan).arg("--backend=embedded"))
            }
            System::Java | System::Grpc => {
                let (profile, scheme) =
                    if system == System::Java { ("java-5", "") } else { ("grpc", "rocketmq://") };
                let target = at(started(&mut self.ours, || ours::serve(yizhan, dir))?, scheme, "");
                self.client(profile)?.measure(&target, workload, plan)
            }
            System::RocketmqSync => self.on_rocketmq("sync", workload, plan),
            System::RocketmqAsync => self.on_rocketmq("async", workload, plan),
            System::RocketmqGrpc => self.on_rocketmq("proxied", workload, plan),
            System::Rabbitmq => {
                started(&mut self.rabbitmq, || RabbitMq::start(dir))?.measure(workload, plan)
            }
            System::NatsSync | System::Nats => {
                nats::measure(dir, system == System::NatsSync, workload, plan)
            }
            System::Redis => match self.redis.entry(workload) {
                Entry::Occupied(setup) => setup.get().measure(dir, workload, plan),
                Entry::Vacant(place) => {
                    let (setup, measured) = redis::Setup::best(dir, workload, plan)?;
                    eprintln!("Redis is at its best with {:?}", place.insert(setup));
                    Ok(measured)
                }
            },
            System::KafkaSync | System::Kafka => {
                let option = if system == System::KafkaSync { "sync" } else { "" };
                let target = at(started(&mut self.kafka, || kafka::start(dir))?, "", option);
                self.client("kafka")?.measure(&target, workload, plan)
            }
            _ => ours::over_tcp(yizhan, dir, workload, plan),
        }
    }

    fn on_rocketmq(&mut self, name: &str, workload: Workload, plan: Plan) -> Result<Measurement> {
        let broker = self.rocketmq.get_mut(name).context("RocketMQ has no topics yet")?;
        let (mut target, mut profile) = (broker.classic()?, "java-5");
        if name == "proxied" {
            (target.server, profile) = ("rocketmq://127.0.0.1:8081".into(), "grpc");
        }
        broker.set_running(true)?;
        // It first catches up with its periodic tasks.
        std::thread::sleep(Duration::from_secs(1));
        let mut measured = self.client(profile)?.measure(&target, workload, plan)?;
        self.rocketmq[name].set_running(false)?;
        // It maps its log, where the others' is in the page cache and so is not counted either.
        let own_mib = memory_mib(target.pid, "RssAnon")?;
        measured.broker.iter_mut().for_each(|usage| usage.peak_mib = own_mib);
        Ok(measured)
    }

    /// Makes the topics of RocketMQ's brokers, and keeps each stopped until its turn.
    pub fn prepare_rocketmq(&mut self, topics: usize) -> Result<()> {
        for name in ["sync", "async", "proxied"] {
            let broker = Broker::prepare(name, name, topics)?;
            broker.set_running(false)?;
            self.rocketmq.insert(name, broker);
        }
        Ok(())
    }

    fn client(&mut self, profile: &'static str) -> Result<&mut Java> {
        Ok(match self.clients.entry(profile) {
            Entry::Occupied(client) => client.into_mut(),
            Entry::Vacant(place) => place.insert(Java::start(&self.arguments.dir, profile)?),
        })
    }
}

fn started<T>(place: &mut Option<T>, start: impl FnOnce() -> Result<T>) -> Result<&mut T> {
    let running = place.take().map_or_else(start, Ok)?;
    Ok(place.insert(running))
}
