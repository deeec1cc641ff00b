//! The SDK on a real RocketMQ cluster, beside RocketMQ's own Java gRPC client.

use std::{
    collections::BTreeMap,
    env,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::Arguments;

const PLAN: Plan = Plan { body_bytes: 1024, duration: Duration::from_secs(3), backlog: 50_000 };
const WARM_UP: Plan = Plan { duration: Duration::from_secs(20), ..PLAN };

/// A consumer of the Java client's, or none for the SDK.
type System = Option<&'static str>;

/// Messages a second, and the client's CPU time for each, in microseconds.
type Figures = (f64, f64);

/// One JVM for all its runs, so that they are on compiled code.
struct Java(Child, BufReader<ChildStdout>);

pub fn print(arguments: &Arguments, workloads: &[Workload]) -> Result<()> {
    let systems = |workload| match workload {
        Workload::Send(_) => &[None, Some("push")][..],
        _ => &[None, Some("push"), Some("simple")],
    };
    let warm_ups = systems(Workload::Flow).iter().map(|system| (Workload::Flow, *system, WARM_UP));
    let rounds = (0..arguments.rounds).flat_map(|_| workloads);
    let timed = rounds
        .flat_map(|workload| systems(*workload).iter().map(|system| (*workload, *system, PLAN)));
    let runs = Vec::from_iter(warm_ups.chain(timed));
    let topics = make_topics(runs.len())?;

    let (mut java, mut all) = (Java::start(arguments)?, BTreeMap::<_, Vec<Figures>>::new());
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

/// Each has 8 queues on each broker, and a group of the same name.
fn make_topics(count: usize) -> Result<Vec<String>> {
    let names =
        Vec::from_iter((0..count).map(|number| format!("bench-{}-{number}", std::process::id())));
    let topics = names
        .iter()
        .map(|name| json!({ "topicName": name, "readQueueNums": 8, "writeQueueNums": 8 }));
    let groups = names.iter().map(|name| json!({ "groupName": name }));
    for (command, list) in [
        ("updateTopicList", Value::from_iter(topics)),
        ("updateSubGroupList", Value::from_iter(groups)),
    ] {
        let file = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(&file, &list)?;
        let output = Command::new("mqadmin")
            .args([command, "-c", "DefaultCluster", "-f"])
            .arg(file.path())
            .output()?;
        ensure!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
    Ok(names)
}

fn sdk(arguments: &Arguments, workload: Workload, topic: &str, plan: Plan) -> Result<Figures> {
    let mut command =
        crate::bench_command(&arguments.yizhan, &arguments.dir, &workload.to_string(), plan);
    command.env("YIZHAN_URL", env::var("ROCKETMQ_URL")?).args(["--topic", topic]);
    let measured: Measurement = serde_json::from_value(crate::json_of(command)?)?;
    Ok((measured.rate, measured.client.cpu_us))
}

impl Java {
    fn start(Arguments { dir, .. }: &Arguments) -> Result<Self> {
        let mut java = Command::new("java");
        java.arg(format!("-Duser.home={}", env::var("ROCKETMQ_HOME")?)).arg("-cp");
        java.arg(format!("{0}/interop/grpc/classes:{0}/interop/grpc/lib/*", dir.display()))
            .arg("interop.Bench");
        let mut child =
            java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self(child, output))
    }

    fn measure(
        &mut self,
        workload: Workload,
        consumer: &str,
        topic: &str,
        plan: Plan,
    ) -> Result<Figures> {
        let (Plan { body_bytes, backlog, .. }, millis) = (plan, plan.duration.as_millis());
        let input = self.0.stdin.as_mut().context("it has no input")?;
        writeln!(
            input,
            "{workload} topic={topic}&consumer={consumer}&bytes={body_bytes}&millis={millis}&backlog={backlog}"
        )?;
        let answer =
            (&mut self.1).lines().map_while(Result::ok).find(|line| line.starts_with("> "));
        let answer = answer.context("the JVM has ended")?;
        let figure =
            |name| answer.split([' ', '&']).find_map(|pair| pair.strip_prefix(name)?.parse().ok());
        figure("rate=").zip(figure("cpu_us=")).context(answer)
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
