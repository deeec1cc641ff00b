//! What an access key, TLS and an open console cost the native workloads.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, PLAN,
    figures::medians,
    ours::{bench, client, json_of, serve},
    process::output_of,
};

/// Many short runs in turn say more than a few long ones, on a machine whose speed drifts.
const SHORT: Plan = Plan { duration: Duration::from_secs(1), ..PLAN };
/// Four times as often as the console's overview asks, so that every run has a look in it.
const CONSOLE_PERIOD: Duration = Duration::from_millis(500);
const VARIANTS: [Variant; 4] = [Variant::Plain, Variant::Key, Variant::Console, Variant::Tls];

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Plain,
    /// One that is limited to a pattern, so that each call is held against it.
    Key,
    Console,
    Tls,
}

pub fn print(arguments: &Arguments) -> Result<()> {
    println!(
        "| Workload | Messages/s | With a key | With a console open | With TLS |\n|---|--:|--:|--:|--:|"
    );
    for workload in [Workload::Send(64), Workload::Send(1024), Workload::Drain, Workload::Flow] {
        let mut figures = Vec::new();
        for round in 0..arguments.rounds {
            let mut rates = [0.0; VARIANTS.len()];
            // Each goes first in turn.
            for place in (0..VARIANTS.len()).map(|place| (place + round) % VARIANTS.len()) {
                rates[place] = measure(arguments, workload, VARIANTS[place])?;
            }
            let [plain, others @ ..] = rates;
            let [key, console, tls] = others.map(|rate| 100.0 * rate / plain);
            figures.push([plain, key, console, tls]);
        }
        let [plain, key, console, tls] = medians(&figures);
        println!("| {workload} | {plain:.0} | {key:.0}% | {console:.0}% | {tls:.0}% |");
    }
    Ok(())
}

fn measure(
    Arguments { yizhan, dir, .. }: &Arguments,
    workload: Workload,
    variant: Variant,
) -> Result<f64> {
    let server = serve(yizhan, dir)?;
    // By its answer, the certificate has been made too.
    output_of(&mut client(yizhan, &server, &["topic", "list"]))?;
    let address = server.address();
    let url = match variant {
        Variant::Key => {
            let made: serde_json::Value = json_of(&mut client(
                yizhan,
                &server,
                &["key", "create", "k", "--topic=t*", "--group=t*", "--json"],
            ))?;
            format!("yizhan://k:{}@{address}", made["secret"].as_str().context("no secret")?)
        }
        Variant::Tls => {
            format!("yizhan://{address}?ca={}", server.data.path().join("tls.pem").display())
        }
        _ => format!("yizhan://{address}"),
    };
    let mut command = bench(yizhan, dir, workload, SHORT);
    command.args(["--url", &url, "--topic", "t"]);
    let (running, ended) = mpsc::channel();
    let console = (variant == Variant::Console)
        .then(|| thread::spawn(move || look_as_the_console_does(&address, &ended)));
    let rate = json_of::<Measurement>(&mut command).map(|own| own.rate);
    drop(running);
    if let Some(console) = console {
        console.join().ok().context("the console's thread has panicked")??;
    }
    rate
}

fn look_as_the_console_does(address: &str, ended: &mpsc::Receiver<()>) -> Result<()> {
    while ended.recv_timeout(CONSOLE_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
        let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
        stream.write_all(b"GET /v1/status HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut reply)?;
        ensure!(reply.contains("backlog"), "{reply}");
    }
    Ok(())
}
