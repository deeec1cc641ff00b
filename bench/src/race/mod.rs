//! The standard workloads on every system, in turn, and the reports on them.

mod chart;
mod targets;

use std::{fmt::Write, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::json;
use yizhan_workloads::Workload;

use crate::{
    Arguments, PLAN,
    field::{Field, Run},
    figures::figure,
    ours,
    system::System,
};

/// Every peer that syncs can take this rate on a fast disk.
const PACED: Workload = Workload::Paced(2000);

#[derive(clap::Args)]
pub struct Choice {
    #[arg(long = "workload", value_delimiter = ',', default_values_t = [
        Workload::Send(1), Workload::Send(64), Workload::Send(1024), Workload::Batches,
        Workload::Drain, Workload::Flow, PACED,
    ])]
    workloads: Vec<Workload>,
    /// Only these, in place of all
    #[arg(long = "system", value_delimiter = ',')]
    systems: Vec<System>,
}

/// One system's runs of one workload, slowest first.
struct Row {
    workload: Workload,
    system: System,
    runs: Vec<Run>,
}

impl Row {
    fn median(&self) -> &Run {
        &self.runs[self.runs.len() / 2]
    }
}

pub fn print(arguments: &Arguments, choice: &Choice) -> Result<()> {
    let Arguments { yizhan, dir, .. } = arguments;
    let rows = measure(arguments, choice)?;
    let (start, idle_mib) = ours::start_up(yizhan, dir)?;
    let report = format!(
        "{}\n{}\nA new server confirmed a message after {start:.1?}, and idled in {idle_mib:.0} MiB.\n",
        table(&rows)?,
        targets::table(&rows)?
    );
    let runs = rows.iter().map(|Row { workload, system, runs }| {
        json!({ "workload": workload.to_string(), "system": system, "runs": runs })
    });
    fs::write(dir.join("performance.json"), serde_json::to_vec_pretty(&Vec::from_iter(runs))?)?;
    fs::write(dir.join("performance.md"), &report)?;
    fs::write(dir.join("performance.svg"), chart::draw(&rows)?)?;
    println!("{report}");
    eprintln!("See performance.json, performance.md and performance.svg in {}", dir.display());
    Ok(())
}

fn measure(arguments: &Arguments, Choice { workloads, systems }: &Choice) -> Result<Vec<Row>> {
    let systems = if systems.is_empty() { System::value_variants() } else { systems };
    let mut rows = Vec::new();
    for &workload in workloads {
        let entered = systems.iter().filter(|system| system.runs(workload));
        rows.extend(entered.map(|&system| Row { workload, system, runs: Vec::new() }));
    }
    let mut field = Field::new(arguments);
    if !systems.iter().all(|system| system.is_limit()) {
        field.prepare_rocketmq(workloads.len() * (arguments.rounds + 1))?;
    }
    // Round 0 is the warm-up.
    for round in 0..=arguments.rounds {
        for Row { workload, system, runs } in &mut rows {
            let plan = if round == 0 { system.warm_up(*workload, PLAN) } else { Some(PLAN) };
            let Some(plan) = plan else { continue };
            let name = format!("round {round}, {workload}, {system}");
            let run = field.run(*system, *workload, plan).context(name.clone())?;
            eprintln!("{name}: {:.0}", run.rate);
            runs.extend((round > 0).then_some(run));
            runs.sort_by_key(|run| match (*workload, &run.details) {
                (Workload::Paced(_), Some(details)) => u64::MAX - details.p99_us,
                _ => run.rate as u64,
            });
        }
    }
    Ok(rows)
}

fn table(rows: &[Row]) -> Result<String> {
    let mut text = String::from(
        "| Workload | System | Thousands a second | p50 ms | p99 ms | Broker CPU, µs a message | Client CPU | Broker peak MiB |\n\
         |---|---|--:|--:|--:|--:|--:|--:|\n",
    );
    for row @ Row { workload, system, .. } in rows {
        let Run { rate, details } = row.median();
        let cells = details.as_ref().map_or([0.0; 5], |own| {
            let (broker, client) =
                (own.broker.unwrap_or(own.client), own.broker.map(|_| own.client));
            let [p50, p99] = [own.p50_us, own.p99_us].map(|us| us as f64 / 1e3);
            [p50, p99, broker.cpu_us, client.map_or(0.0, |own| own.cpu_us), broker.peak_mib]
        });
        let cells = cells.map(figure).join(" | ");
        writeln!(text, "| {workload} | {system} | {} | {cells} |", figure(rate / 1e3))?;
    }
    Ok(text)
}
