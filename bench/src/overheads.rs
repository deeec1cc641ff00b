//! What an access key, TLS and an open console cost the native workloads.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use yizhan_workloads::{Measurement, Plan, Workload};

use crate::{
    Arguments, PLAN, median,
    ours::{bench, client, json_of, output_of, serve},
};

/// Many short runs in turn say more than a few long ones, on a machine whose speed drifts.
const SHORT: Plan = Plan { duration: Duration::from_secs(1), ..PLAN };
/// As often as the console's overview asks.
const CONSOLE_PERIOD: Duration = Duration::from_secs(2);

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
        let mut series = [Variant::Plain, Variant::Key, Variant::Console, Variant::Tls]
            .map(|own| (own, Vec::new()));
        for round in 0..arguments.rounds {
            // Each goes first in turn.
            for place in (0..series.len()).map(|place| (place + round) % 4) {
                let (variant, rates) = &mut series[place];
                rates.push(measure(arguments, workload, *variant)?);
            }
        }
        let plain = series[0].1.clone();
        let shares = series[1..].iter().map(|(_, rates)| {
            median(rates.iter().zip(&plain).map(|(own, plain)| own / plain).collect())
        });
        let shares =
            String::from_iter(shares.flatten().map(|share| format!(" {:.0}% |", 100.0 * share)));
        println!("| {workload} | {:.0} |{shares}", median(plain.clone()).unwrap_or_default());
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
    let address = format!("127.0.0.1:{}", server.port);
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
    let (running, ended) = mpsc::channel::<()>();
    let console = std::thread::spawn(move || {
        // The first look falls within the timed part, so a run this short has more than its share.
        let mut pause = SHORT.duration / 2;
        while variant == Variant::Console
            && ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            let (mut stream, mut reply) = (TcpStream::connect(&address)?, String::new());
            stream.write_all(b"GET /v1/status HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut reply)?;
            ensure!(reply.contains("backlog"), "{reply}");
            pause = CONSOLE_PERIOD;
        }
        Ok(())
    });
    let rate = json_of::<Measurement>(&mut command).map(|own| own.rate);
    drop(running);
    console.join().ok().context("the console's thread has panicked")?.and(rate)
}
