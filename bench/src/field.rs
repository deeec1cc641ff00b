//! Every system that is measured, and how a workload is run on each.

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, block_on, http,
    java::{Java, Target},
    limits::{self, BareLog},
    ours,
    peers::{kafka, nats, rabbitmq::RabbitMq, redis, rocketmq::Broker},
    process::{Process, memory_mib},
};

/// A broker, with the client that drives it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Sdk,
    BatchConsumer,
    Embedded,
    Commands,
    Http,
    Java,
    Grpc,
    RocketmqSync,
    RocketmqAsync,
    RocketmqGrpc,
    Rabbitmq,
    NatsSync,
    Nats,
    Redis,
    RedisOwnTool,
    KafkaSync,
    Kafka,
    BareBroker,
    BareLog,
    Loopback,
}

/// One run: its rate, and the rest if the tool that made it measures that.
#[derive(Clone, Serialize)]
pub struct Run {
    pub rate: f64,
    pub details: Option<Measurement>,
}

/// What lasts from run to run, each started when it is first needed. Those on a virtual machine stay up, so
/// that they are warm. Every other run has a fresh server.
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

impl System {
    pub fn is_ours(self) -> bool {
        use System::*;
        matches!(self, Sdk | BatchConsumer | Embedded | Commands | Http | Java | Grpc)
    }

    pub fn is_limit(self) -> bool {
        matches!(self, Self::BareBroker | Self::BareLog | Self::Loopback)
    }

    pub fn runs(self, workload: Workload) -> bool {
        use {System::*, Workload::*};
        match self {
            Sdk | Embedded | Java | RocketmqSync | RocketmqAsync => true,
            Rabbitmq | NatsSync | Nats | Redis => workload != Batches,
            Grpc | RocketmqGrpc | Commands | KafkaSync | Kafka => {
                matches!(workload, Send(1024) | Drain)
            }
            BareBroker | BareLog => matches!(workload, Send(_)),
            BatchConsumer | Loopback => workload == Drain,
            RedisOwnTool => workload == Send(1024),
            Http => workload == Send(64),
        }
    }

    /// A JVM needs a while to compile its code, and Redis's set-up is chosen meanwhile. The others are
    /// as fast at once.
    pub fn warm_up(self, workload: Workload, plan: Plan) -> Option<Plan> {
        use System::*;
        let seconds = match (self, workload) {
            (RocketmqSync | RocketmqAsync, Workload::Send(1024)) => 25,
            (RocketmqGrpc, _) => 15,
            (RocketmqSync | RocketmqAsync | KafkaSync | Kafka | Grpc, _) => 5,
            (Java | Rabbitmq | Redis, _) => 1,
            _ => return None,
        };
        Some(Plan { duration: Duration::from_secs(seconds), ..plan })
    }

    /// Slow systems drain less, so that a round takes minutes.
    fn fit(self, plan: Plan) -> Plan {
        let divisor = match self {
            Self::NatsSync => 100,
            Self::Grpc | Self::RocketmqGrpc => 25,
            Self::Rabbitmq => 5,
            _ => 1,
        };
        Plan { backlog: plan.backlog.div_ceil(divisor), ..plan }
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sdk => "Yizhan, SDK",
            Self::BatchConsumer => "Yizhan, batch consumer",
            Self::Embedded => "Yizhan, embedded",
            Self::Commands => "Yizhan, command line",
            Self::Http => "Yizhan, HTTP",
            Self::Java => "Yizhan, Java client",
            Self::Grpc => "Yizhan, gRPC client",
            Self::RocketmqSync => "RocketMQ",
            Self::RocketmqAsync => "RocketMQ, no sync",
            Self::RocketmqGrpc => "RocketMQ, gRPC client",
            Self::Rabbitmq => "RabbitMQ",
            Self::NatsSync => "NATS",
            Self::Nats => "NATS, no sync",
            Self::Redis => "Redis",
            Self::RedisOwnTool => "Redis, redis-benchmark",
            Self::KafkaSync => "Kafka",
            Self::Kafka => "Kafka, no sync",
            Self::BareBroker => "bare broker",
            Self::BareLog => "bare log",
            Self::Loopback => "bare loopback",
        })
    }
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
            System::Commands if window == 0 => ours::commands(yizhan, dir, plan)?.consume,
            System::Commands => ours::commands(yizhan, dir, plan)?.send,
            System::Http => block_on(http::send(&ours::serve(yizhan, dir)?, window, 1, plan))?.0,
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
            let (server, pid) = (format!("{scheme}127.0.0.1:{}", server.port), server.child.id());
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
