//! The SDK on a real RocketMQ cluster, beside RocketMQ's own Java gRPC client.

use std::{collections::BTreeMap, env, time::Duration};

use anyhow::Result;
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments,
    rocketmq::{Figures, Java, make_topics},
};

const PLAN: Plan = Plan { body_bytes: 1024, duration: Duration::from_secs(3), backlog: 50_000 };
const WARM_UP: Plan = Plan { duration: Duration::from_secs(15), ..PLAN };

/// A consumer of the Java client's, or none for the SDK.
type System = Option<&'static str>;

pub fn print(arguments: &Arguments, workloads: &[Workload]) -> Result<()> {
    let systems = |workload| match workload {
        Workload::Send(_) => &[None, Some("push")][..],
        _ => &[None, Some("push"), Some("simple")],
    };
    let warm_ups = systems(Workload::Flow).iter().map(|system| (Workload::Flow, *system, WARM_UP));
    let warm_ups = [(Workload::Send(1024), Some("push"), WARM_UP)].into_iter().chain(warm_ups);
    let rounds = (0..arguments.rounds).flat_map(|_| workloads);
    let timed = rounds
        .flat_map(|workload| systems(*workload).iter().map(|system| (*workload, *system, PLAN)));
    let runs = Vec::from_iter(warm_ups.chain(timed));
    let topics = make_topics(runs.len())?;

    let (mut java, mut all) =
        (Java::start(&arguments.dir, "grpc")?, BTreeMap::<_, Vec<Figures>>::new());
    for ((workload, system, plan), topic) in runs.into_iter().zip(topics) {
        let figures = match system {
            Some(consumer) => java.measure(workload, consumer, &topic, plan)?,
            None => sdk(arguments, workload, &topic, plan)?,
        };
        eprintln!("{workload}, {}: {figures:.0?}", name(system));
        if plan.duration == PLAN.duration {
            all.entry((workloads.iter().position(|own| *own == workload), system))
                .or_default()
                .push(figures);
        }
    }
    println!("| Workload | Client | Messages/s | Client CPU µs/message |\n|---|---|--:|--:|");
    for ((place, system), mut runs) in all {
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (workload, (rate, cpu_us)) =
            (workloads[place.unwrap_or_default()], runs[runs.len() / 2]);
        println!("| {workload} | {} | {rate:.0} | {cpu_us:.0} |", name(system));
    }
    Ok(())
}

fn name(system: System) -> String {
    system.map_or("Yizhan SDK".into(), |consumer| format!("Java, {consumer} consumer"))
}

fn sdk(arguments: &Arguments, workload: Workload, topic: &str, plan: Plan) -> Result<Figures> {
    let mut command =
        crate::bench_command(&arguments.yizhan, &arguments.dir, &workload.to_string(), plan);
    command.env("YIZHAN_URL", env::var("ROCKETMQ_URL")?).args(["--topic", topic]);
    let measured: Measurement = serde_json::from_value(crate::json_of(command)?)?;
    Ok((measured.rate, measured.client.cpu_us))
}
