//! What the standard workloads leave out: other sizes and counts, and the other features.

mod bystander;
mod features;

use anyhow::Result;
use clap::ValueEnum;
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, PLAN,
    field::Field,
    figures::{figure, median, medians},
    ours::{bench, json_of},
    system::System,
};

/// What 50 workers that take 10 ms each could do in a second, if nothing else took any time.
const SLOW_IDEAL: f64 = 5000.0;

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    Bodies,
    Variations,
    Features,
}

/// What `yizhan bench` prints for a varied workload.
#[derive(serde::Deserialize)]
struct Variation {
    #[serde(flatten)]
    measured: Measurement,
    timers_late_p99_us: Option<u64>,
}

pub fn print(arguments: &Arguments, parts: &[Part]) -> Result<()> {
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    parts.iter().try_for_each(|part| match part {
        Part::Bodies => print_bodies(arguments),
        Part::Variations => print_variations(arguments),
        Part::Features => features::print(arguments),
    })
}

/// Small and large bodies, through each interface.
fn print_bodies(arguments: &Arguments) -> Result<()> {
    use System::*;
    let mut field = Field::new(arguments);
    for system in [Java, Grpc] {
        field.run(system, Workload::Send(1024), Plan { duration: PLAN.duration * 3, ..PLAN })?;
    }
    println!(
        "\n| System | Workload | 16 B, thousands a second | 64 KiB, MiB a second | 4 MiB, MiB a second |"
    );
    println!("|---|---|--:|--:|--:|");
    for workload in [Workload::Send(64), Workload::Drain] {
        let systems = [Sdk, Embedded, Commands, Http, Java, Grpc, BareBroker, Loopback];
        for system in
            systems.into_iter().filter(|own| own.runs(workload) || matches!(own, Commands | Grpc))
        {
            let mut cells = Vec::new();
            // RocketMQ's clients count the properties towards their 4 MiB.
            for body_bytes in [16, 64 << 10, (4 << 20) - 1024] {
                let plan = Plan {
                    body_bytes,
                    backlog: PLAN.backlog.min((512 << 20) / body_bytes as u64),
                    ..PLAN
                };
                let unit =
                    if body_bytes == 16 { 1e3 } else { f64::from(1 << 20) / body_bytes as f64 };
                let rates =
                    (0..arguments.rounds).map(|_| Ok(field.run(system, workload, plan)?.rate));
                cells.extend(median(rates.collect::<Result<_>>()?).map(|rate| figure(rate / unit)));
            }
            println!("| {system} | {workload} | {} |", cells.join(" | "));
        }
    }
    Ok(())
}

/// Connections, order keys, delays, many topics and other consumers, each beside the workload that it varies.
fn print_variations(Arguments { yizhan, dir, rounds, .. }: &Arguments) -> Result<()> {
    println!(
        "\n| Workload | Thousands a second | Share of | Share | Broker peak MiB | Timers late at p99, ms |"
    );
    println!("|---|--:|---|--:|--:|--:|");
    let run = |workload, connections| {
        let mut command = bench(yizhan, dir, workload, PLAN);
        json_of::<Variation>(
            command.arg("--backend=tcp").arg(format!("--connections={connections}")),
        )
    };
    for (workload, connections, base) in [
        ("send-1024", 100, Some("send-1024")),
        ("send-5000", 5000, Some("send-5000")),
        ("flow-ordered", 1, Some("flow")),
        ("flow-held-key", 1, Some("flow-ordered")),
        ("send-delayed", 1, Some("send-1024")),
        ("send-topics", 1, Some("send-1024")),
        ("drain-blocking", 1, Some("drain")),
        ("drain-slow", 1, None),
    ] {
        let mut figures = Vec::new();
        for _ in 0..*rounds {
            let plain = base.map(|base| run(base, 1)).transpose()?;
            let plain = plain.map_or(SLOW_IDEAL, |plain| plain.measured.rate);
            let Variation { measured: Measurement { rate, broker, .. }, timers_late_p99_us } =
                run(workload, connections)?;
            figures.push([
                rate / 1e3,
                100.0 * rate / plain,
                broker.map_or(0.0, |own| own.peak_mib),
                timers_late_p99_us.unwrap_or_default() as f64 / 1e3,
            ]);
        }
        let [rate, share, peak, late] = medians(&figures).map(figure);
        let spread =
            if connections > 1 { format!(", on {connections} connections") } else { String::new() };
        let base = base.unwrap_or("the ideal");
        println!("| {workload}{spread} | {rate} | {base} | {share}% | {peak} | {late} |");
    }
    Ok(())
}
