//! `yizhan bridge`, beside what its source can drain and its target can take.

use std::{
    io::{Seek, Write},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use yizhan_workloads::{Plan, Workload};

use crate::{
    Arguments, PLAN,
    figures::medians,
    java::Java,
    ours::{client, lines, over_tcp, serve, url},
    peers::rocketmq::{Broker, NAME_SERVER},
    process::{Process, time},
};

const ON_ROCKETMQ: Plan = Plan { backlog: 200_000, ..PLAN };
const WARM_UP: Plan = Plan { duration: Duration::from_secs(15), ..PLAN };
const ROUTES: [&str; 3] = ["Yizhan to Yizhan", "Yizhan to RocketMQ", "RocketMQ to Yizhan"];

pub fn print(arguments: &Arguments) -> Result<()> {
    let Arguments { yizhan, dir, rounds, .. } = arguments;
    let mut apache = Broker::prepare("broker-a", "DefaultCluster", 1 + 3 * rounds)?;
    let rocketmq = format!("rocketmq4://{NAME_SERVER}");
    let mut java = Java::start(dir, "java-5")?;
    java.measure(&apache.classic()?, Workload::Send(1024), WARM_UP)?;

    // For each route: the source's drain, the target's send, and the bridge.
    let mut figures: [Vec<[f64; 3]>; 3] = Default::default();
    for round in 1..=*rounds {
        let ours = |workload| over_tcp(yizhan, dir, workload, PLAN).map(|own| own.rate);
        let (drain, send) = (ours("drain")?, ours("send-1024")?);
        let apache_drain = java.measure(&apache.classic()?, Workload::Drain, ON_ROCKETMQ)?.rate;
        let apache_send = java.measure(&apache.classic()?, Workload::Send(1024), ON_ROCKETMQ)?.rate;
        let name = apache.classic()?.topic;
        let carry = |from: &str, to: &str, plan| carry(arguments, (from, to), &name, plan);
        let between =
            carry(&url(&filled(arguments, &name, PLAN)?), &url(&serve(yizhan, dir)?), PLAN)?;
        let outward = carry(&url(&filled(arguments, &name, ON_ROCKETMQ)?), &rocketmq, ON_ROCKETMQ)?;
        let inward = carry(&rocketmq, &url(&serve(yizhan, dir)?), ON_ROCKETMQ)?;
        let found =
            [[drain, send, between], [drain, apache_send, outward], [apache_drain, send, inward]];
        eprintln!("round {round}: {found:.0?}");
        figures.iter_mut().zip(found).for_each(|(route, rates)| route.push(rates));
    }
    println!(
        "| Route | Source's drain | Target's send | Bridge | Share of the slower |\n|---|--:|--:|--:|--:|"
    );
    for (route, rounds) in ROUTES.into_iter().zip(figures) {
        let [drain, send, bridge] = medians(&rounds);
        println!(
            "| {route} | {drain:.0} | {send:.0} | {bridge:.0} | {:.0}% |",
            100.0 * bridge / drain.min(send)
        );
    }
    Ok(())
}

fn filled(Arguments { yizhan, dir, .. }: &Arguments, topic: &str, plan: Plan) -> Result<Process> {
    let (server, mut input) = (serve(yizhan, dir)?, tempfile::tempfile_in(dir)?);
    input.write_all(&lines(plan.body_bytes, plan.backlog))?;
    input.rewind()?;
    time(client(yizhan, &server, &["send", topic, "--lines"]).stdin(input))?;
    Ok(server)
}

/// Messages a second, timed as a whole command.
fn carry(
    Arguments { yizhan, .. }: &Arguments,
    (from, to): (&str, &str),
    topic: &str,
    plan: Plan,
) -> Result<f64> {
    let (mut bridge, start) = (Command::new(yizhan), Instant::now());
    let output =
        bridge.args(["bridge", "--once", "--from", from, "--to", to, "--topic", topic]).output()?;
    let (elapsed, said) = (start.elapsed(), String::from_utf8_lossy(&output.stderr));
    ensure!(
        output.status.success() && said.contains(&format!("carried {} messages", plan.backlog)),
        "{said}"
    );
    Ok(plan.backlog as f64 / elapsed.as_secs_f64())
}
