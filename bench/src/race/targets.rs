//! What Yizhan aims at, as ratios within one run.

use std::fmt::Write;

use anyhow::Result;
use yizhan_workloads::Workload::{self, Batches, Drain, Flow, Send};

use self::Figure::{Cpu, Memory, P99, Rate};
use super::Row;
use crate::system::System::{self, *};

const SYNCING: &[System] = &[RocketmqSync, Rabbitmq, NatsSync, Redis, RedisOwnTool, KafkaSync];
const ACKING: &[System] = &[Rabbitmq, NatsSync, Nats, Redis];
const COMMITTING: &[System] = &[RocketmqSync, RocketmqAsync, KafkaSync, Kafka];
const ANY: &[System] =
    &[RocketmqSync, RocketmqAsync, Rabbitmq, NatsSync, Nats, Redis, RedisOwnTool, KafkaSync, Kafka];
const ROCKETMQ: &[System] = &[RocketmqSync, RocketmqAsync];

/// A rate is to be at least so many times that of the fastest of some systems, and the others at most.
const TARGETS: &[(System, Workload, Figure, f64, &[System])] = &[
    (Sdk, Send(1), Rate, 1.0, SYNCING),
    (Sdk, Send(1), Rate, 0.85, &[BareBroker]),
    // Either of these two will do.
    (Sdk, Send(64), Rate, 4.0, SYNCING),
    (Sdk, Send(64), Rate, 0.8, &[BareBroker]),
    (Sdk, Send(1024), Rate, 4.0, ANY),
    (Sdk, Drain, Rate, 4.0, ACKING),
    (Sdk, Drain, Rate, 2.0, COMMITTING),
    (Sdk, Flow, Rate, 3.0, ANY),
    (Sdk, Flow, P99, 0.33, ANY),
    (Sdk, Batches, Rate, 0.7, &[BareBroker]),
    (BatchConsumer, Drain, Rate, 0.5, &[Loopback]),
    (Embedded, Send(1024), Rate, 0.6, &[BareLog]),
    (Java, Send(64), Rate, 2.0, &[RocketmqSync]),
    (Java, Send(64), Rate, 1.0, &[RocketmqAsync]),
    (Java, Send(64), Cpu, 0.2, ROCKETMQ),
    (Java, Send(1024), Rate, 2.0, &[RocketmqSync]),
    (Java, Send(1024), Rate, 1.0, &[RocketmqAsync]),
    (Java, Send(1024), Cpu, 0.2, ROCKETMQ),
    (Java, Batches, Rate, 2.0, &[RocketmqSync]),
    (Java, Batches, Rate, 1.0, &[RocketmqAsync]),
    (Java, Batches, Cpu, 0.2, ROCKETMQ),
    (Java, Batches, Memory, 0.1, ROCKETMQ),
    (Java, Drain, Rate, 1.5, ROCKETMQ),
    (Java, Drain, Cpu, 0.33, ROCKETMQ),
    (Grpc, Send(1024), Rate, 2.0, &[RocketmqGrpc]),
    (Grpc, Drain, Rate, 2.0, &[RocketmqGrpc]),
];

#[derive(Clone, Copy, PartialEq)]
enum Figure {
    Rate,
    P99,
    Cpu,
    Memory,
}

/// It leaves out the targets whose systems were not run.
pub fn table(rows: &[Row]) -> Result<String> {
    let mut text = String::from(
        "| Interface | Workload | Figure | Beside | Ratio | Target | Met |\n|---|---|---|---|--:|--:|---|\n",
    );
    for &(system, workload, figure, target, others) in TARGETS {
        let fastest = |systems: &[System]| {
            // A bare broker knows nothing of batches.
            let workload =
                if (workload, systems[0]) == (Batches, BareBroker) { Send(1024) } else { workload };
            let own =
                rows.iter().filter(|row| row.workload == workload && systems.contains(&row.system));
            own.max_by(|a, b| a.median().rate.total_cmp(&b.median().rate))
        };
        let Some((ours, other)) = fastest(&[system]).zip(fastest(others)) else { continue };
        let Some(ratio) = figure.of(ours).zip(figure.of(other)).map(|(a, b)| a / b) else {
            continue;
        };
        let (is_met, sign) =
            if figure == Rate { (ratio >= target, '≥') } else { (ratio <= target, '≤') };
        let (name, other, verdict) =
            (figure.name(), other.system, if is_met { "yes" } else { "no" });
        writeln!(
            text,
            "| {system} | {workload} | {name} | {other} | {ratio:.2} | {sign} {target} | {verdict} |"
        )?;
    }
    Ok(text)
}

impl Figure {
    fn of(self, row: &Row) -> Option<f64> {
        let details = row.median().details.as_ref();
        Some(match self {
            Rate => row.median().rate,
            P99 => details?.p99_us as f64,
            Cpu => details?.broker?.cpu_us,
            Memory => details?.broker?.peak_mib,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Rate => "rate",
            P99 => "p99",
            Cpu => "broker CPU",
            Memory => "broker memory",
        }
    }
}
