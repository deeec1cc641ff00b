//! Every system that is measured, and which workloads suit it.

use std::{fmt, time::Duration};

use serde::Serialize;
use yizhan_workloads::{Plan, Workload};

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
    pub fn fit(self, plan: Plan) -> Plan {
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
