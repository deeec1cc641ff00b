//! The SDK on a real RocketMQ cluster, beside RocketMQ's own Java gRPC client.

use std::{env, time::Duration};

use anyhow::Result;
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments,
    java::{Java, Target},
    median,
    ours::{bench, json_of},
    peers::rocketmq::Broker,
};

const PLAN: Plan = Plan { body_bytes: 1024, duration: Duration::from_secs(3), backlog: 30_000 };
/// Four JVMs compile their code on two cores, which takes a minute or two of load.
const WARM_UP: Plan = Plan { duration: Duration::from_secs(20), ..PLAN };
const WARM_UPS: [(Workload, Client); 5] = [
    (Workload::Send(1024), Client::Push),
    (Workload::Send(1024), Client::Batching),
    (Workload::Flow, Client::Sdk),
    (Workload::Flow, Client::Simple),
    (Workload::Flow, Client::Push),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Client {
    Sdk,
    /// The SDK with `batches=true`.
    Batching,
    /// The Java client, by its kind of consumer.
    Push,
    Simple,
}

pub fn print(
    Arguments { yizhan, dir, rounds, .. }: &Arguments,
    workloads: &[Workload],
) -> Result<()> {
    let runs = WARM_UPS.len() + 4 * rounds * workloads.len();
    let mut cluster = Broker::prepare("proxy", "DefaultCluster", runs)?;
    let (mut java, url) = (Java::start(dir, "grpc")?, env::var("ROCKETMQ_URL")?);
    let mut measure = |workload, client, plan| -> Result<Measurement> {
        let target = Target { server: url.clone(), ..cluster.classic()? };
        let measured = match client {
            Client::Sdk | Client::Batching => {
                let mut command = bench(yizhan, dir, workload, plan);
                let url = format!("{url}?batches={}", client == Client::Batching);
                json_of(command.args(["--url", &url, "--topic", &target.topic]))?
            }
            Client::Push => java.measure(&target, workload, plan)?,
            Client::Simple => {
                java.measure(&Target { option: "simple", ..target }, workload, plan)?
            }
        };
        eprintln!("{workload}, {client:?}: {:.0}, {:.0} µs", measured.rate, measured.client.cpu_us);
        Ok(measured)
    };
    for (workload, client) in WARM_UPS {
        measure(workload, client, WARM_UP)?;
    }
    println!("| Workload | Client | Messages/s | Client CPU µs/message |\n|---|---|--:|--:|");
    for workload in workloads {
        let clients = match workload {
            Workload::Send(_) => &[Client::Sdk, Client::Batching, Client::Push][..],
            _ => &[Client::Sdk, Client::Batching, Client::Push, Client::Simple],
        };
        let mut runs = Vec::new();
        for round in 0..*rounds {
            // Each goes first in turn.
            for client in clients.iter().cycle().skip(round).take(clients.len()) {
                runs.push((client, measure(*workload, *client, PLAN)?));
            }
        }
        for client in clients {
            let own = runs.iter().filter(|(other, _)| *other == client).map(|(_, run)| run);
            let (rates, cpus) = own.map(|run| (run.rate, run.client.cpu_us)).unzip();
            let [rate, cpu_us] = [rates, cpus].map(|series| median(series).unwrap_or_default());
            println!("| {workload} | {client:?} | {rate:.0} | {cpu_us:.0} |");
        }
    }
    Ok(())
}
