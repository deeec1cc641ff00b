//! The HTTP API, beside an axum route that does nothing and beside Redis.

mod connection;

use std::{
    cell::Cell,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use memchr::memmem;
use yizhan_workloads::{Plan, Workload};

use self::connection::{Connection, request};
use crate::{
    Arguments, PLAN, block_on,
    figures::medians,
    ours::{client, json_of, serve},
    peers::redis,
    process::Process,
};

const SENDING: &str = "POST /v1/topics/t/messages";
const RECEIVING: &str = "POST /v1/groups/g/receive";
const BATCH: usize = 100;
/// With batches, that is about 1,024 messages under way.
const BATCH_CONNECTIONS: usize = 10;
const POLLS: usize = 10_000;

/// What was confirmed: the messages a second, and how many.
pub struct Sent {
    pub rate: f64,
    count: usize,
}

pub fn serve_idle_route(port: u16) -> Result<()> {
    let route = axum::routing::post(async |_: axum::body::Bytes| r#"{"results":[{"id":""}]}"#);
    let routes = axum::Router::new().route("/v1/topics/{topic}/messages", route);
    block_on(async {
        Ok(axum::serve(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?, routes).await?)
    })
}

pub fn print(Arguments { yizhan, dir, rounds, .. }: &Arguments) -> Result<()> {
    let (own, mut figures) = (std::env::current_exe()?, Vec::new());
    for round in 1..=*rounds {
        let idle = Process::start(dir, |port, _| {
            let mut command = Command::new(&own);
            command.args(["--yizhan=-", "--dir=-", "idle-route", &port.to_string()]);
            command
        })?;
        let nothing = block_on(send(&idle, 64, 1, PLAN))?.rate;
        let singly = block_on(send(&serve(yizhan, dir)?, 64, 1, PLAN))?.rate;
        let server = serve(yizhan, dir)?;
        let Sent { rate: batched, count } =
            block_on(send(&server, BATCH_CONNECTIONS, BATCH, PLAN))?;
        let drained = block_on(drain(&server, count))?;
        drop((idle, server));
        let best = |workload| redis::Setup::best(dir, workload, PLAN).map(|(_, run)| run.rate);
        let redis_send = best(Workload::Send(1024))?.max(redis::own_benchmark(dir, PLAN)?);
        let found = [singly, nothing, batched, redis_send, drained, best(Workload::Drain)?];
        eprintln!("round {round}: {found:.0?}");
        figures.push(found);
    }
    println!("| Workload | Messages/s | Beside | Its rate | Share |\n|---|--:|---|--:|--:|");
    let names = [
        ("single sends", "an axum route that does nothing"),
        ("batches of 100", "Redis, send-1024"),
        ("receiving and acking 100", "Redis, drain"),
    ];
    for ((name, peer), [ours, theirs]) in names.into_iter().zip(medians(&figures).as_chunks().0) {
        println!("| {name} | {ours:.0} | {peer} | {theirs:.0} | {:.0}% |", 100.0 * ours / theirs);
    }
    block_on(idle_polls(yizhan, &serve(yizhan, dir)?))
}

pub async fn send(server: &Process, connections: usize, batch: usize, plan: Plan) -> Result<Sent> {
    let body = || {
        format!(
            r#"{{"body":"{}"}}"#,
            String::from_iter((0..plan.body_bytes).map(|_| fastrand::alphanumeric()))
        )
    };
    let request = request(
        SENDING,
        format!(r#"{{"messages":[{}]}}"#, Vec::from_iter((0..batch).map(|_| body())).join(","))
            .as_bytes(),
    );
    let (start, count) = (Instant::now(), Cell::new(0));
    try_join_all((0..connections).map(async |_| {
        let mut connection = Connection::to(server).await?;
        while start.elapsed() < plan.duration {
            ensure!(
                memmem::find_iter(connection.ask(&request).await?, br#"{"id":"#).count() == batch,
                "a send failed"
            );
            count.set(count.get() + batch);
        }
        Ok(())
    }))
    .await?;
    Ok(Sent { rate: count.get() as f64 / start.elapsed().as_secs_f64(), count: count.get() })
}

async fn drain(server: &Process, total: usize) -> Result<f64> {
    let receiving = request(RECEIVING, format!(r#"{{"topic":"t","max":{BATCH}}}"#).as_bytes());
    let (start, count, receipt) =
        (Instant::now(), Cell::new(0), memmem::Finder::new(br#""receipt":""#));
    try_join_all((0..BATCH_CONNECTIONS).map(async |_| {
        let mut connection = Connection::to(server).await?;
        loop {
            let (reply, mut acks, mut got) =
                (connection.ask(&receiving).await?, br#"{"settlements":["#.to_vec(), 0);
            for at in receipt.find_iter(reply) {
                let end =
                    at + memchr::memchr(b'}', &reply[at..]).context("a message has no end")?;
                acks.extend(
                    [&b"{"[..], &reply[at..end], br#","outcome":"ack"},"#].into_iter().flatten(),
                );
                got += 1;
            }
            if got == 0 {
                return Ok(());
            }
            acks.splice(acks.len() - 1.., *b"]}");
            let settled = connection.ask(&request("POST /v1/groups/g/settle", &acks)).await?;
            ensure!(memmem::find_iter(settled, b"{}").count() == got, "an ack failed");
            count.set(count.get() + got);
        }
    }))
    .await?;
    ensure!(count.get() == total, "{} of {total} came", count.get());
    Ok(total as f64 / start.elapsed().as_secs_f64())
}

async fn idle_polls(yizhan: &Path, server: &Process) -> Result<()> {
    let (poll, mut waiting) =
        (request(RECEIVING, br#"{"topic":"t","wait_ms":300000}"#), Vec::new());
    for _ in 0..POLLS {
        let mut connection = Connection::to(server).await?;
        connection.tell(&poll).await?;
        waiting.push(connection);
    }
    tokio::time::sleep(Duration::from_secs(3)).await;
    let (resident, before) = (server.memory_mib("VmRSS")?, server.cpu()?);
    tokio::time::sleep(Duration::from_secs(10)).await;
    let used = server.cpu()? - before;
    let shown: serde_json::Value =
        json_of(&mut client(yizhan, server, &["group", "show", "g", "--json"]))?;
    ensure!(
        shown["subscriptions"][0]["members"].as_array().map(Vec::len) == Some(POLLS),
        "not all are waiting"
    );
    println!(
        "\nWith {POLLS} idle long polls, the server had {resident:.0} MiB resident, and used {used:.1?} of CPU in 10 s."
    );
    Ok(())
}
