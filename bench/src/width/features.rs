//! One large job for each feature, timed beside a bystander.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use yizhan::{Client, Consumer, Delivery, Message, Outcome};

use super::bystander::Bystander;
use crate::{
    Arguments, PLAN, block_on,
    figures::{figure, medians},
    ours::{client, disk_bytes, lines, serve, url},
    process::{Process, output_of},
};

const MESSAGES: u64 = 1_000_000;
const GROUPS: u64 = 100;
const FAILING: u64 = 200_000;
const RETRIES: u32 = 4;
/// One message in so many passes the filters.
const RARITY: u64 = 1000;
const TIMER_LEAD: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(300);

struct Rig<'a> {
    arguments: &'a Arguments,
    server: Process,
    mq: Client,
    /// For each job: its seconds, its thousands a second, and the bystander's two waits.
    found: Vec<(&'static str, [f64; 4])>,
}

pub fn print(arguments: &Arguments) -> Result<()> {
    let rounds = (0..arguments.rounds).map(|_| block_on(run_all(arguments)));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    println!("\n| Job | Seconds | Thousands a second | A bystander's send, p99 ms | Its longest |");
    println!("|---|--:|--:|--:|--:|");
    for (row, (job, _)) in rounds[0].iter().enumerate() {
        let cells = medians(&Vec::from_iter(rounds.iter().map(|round| round[row].1))).map(figure);
        println!("| {job} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn run_all(arguments: &Arguments) -> Result<Vec<(&'static str, [f64; 4])>> {
    let server = serve(&arguments.yizhan, &arguments.dir)?;
    let mq = Client::connect(url(&server)).await?;
    let mut rig = Rig { arguments, server, mq, found: Vec::new() };
    rig.time("nothing", 0, async |_| {
        tokio::time::sleep(PLAN.duration).await;
        Ok(())
    })
    .await?;
    rig.backlog().await?;
    rig.groups().await?;
    rig.failures().await?;
    rig.timers().await?;
    Ok(rig.found)
}

impl Rig<'_> {
    async fn backlog(&mut self) -> Result<()> {
        let label = |number, message: Message| {
            let kind = if number % RARITY == 0 { "rare" } else { "usual" };
            message.tag(kind).property("kind", kind).key(number)
        };
        let fill = async |rig: &Self| rig.fill("backlog", MESSAGES, label).await;
        self.time("sending a million with a tag, a key and a property", MESSAGES, fill).await?;
        let (all, tagged, chosen) = (
            self.mq.consumer("all").subscribe("backlog", "*"),
            self.mq.consumer("tagged").subscribe("backlog", "rare"),
            self.mq.consumer("chosen").subscribe_sql("backlog", "kind = 'rare'"),
        );
        for (job, consumer, count) in [
            ("draining them cold", all, MESSAGES),
            ("a tag filter that passes one in 1,000", tagged, MESSAGES / RARITY),
            ("a SQL filter that does", chosen, MESSAGES / RARITY),
        ] {
            self.time(job, MESSAGES, async |_| consume(consumer, count, Outcome::Ack).await)
                .await?;
        }
        self.time("`explain` of one key", 0, async |rig| rig.command(&["explain", "777"])).await?;
        let copy = tempfile::tempdir_in(&self.arguments.dir)?;
        let path = copy.path().join("backup").display().to_string();
        self.time("`backup`", MESSAGES, async |rig| rig.command(&["backup", &path])).await?;
        ensure!(disk_bytes(path.as_ref())? > MESSAGES * PLAN.body_bytes as u64);
        Ok(())
    }

    async fn groups(&mut self) -> Result<()> {
        let count = MESSAGES / GROUPS;
        self.time("10,000 flowing to each of 100 groups", MESSAGES, async |rig| {
            let group = |number| rig.mq.consumer(format!("g{number}")).subscribe("fan", "*");
            let all = (0..GROUPS).map(|number| consume(group(number), count, Outcome::Ack));
            tokio::try_join!(try_join_all(all), rig.fill("fan", count, |_, plain| plain)).map(drop)
        })
        .await
    }

    async fn failures(&mut self) -> Result<()> {
        self.fill("failing", FAILING, |_, plain| plain).await?;
        let consumer = |mq: &Client| {
            let consumer = mq.consumer("f").subscribe("failing", "*");
            consumer.retry([Duration::from_millis(100)]).max_retries(RETRIES)
        };
        let attempts = FAILING * u64::from(RETRIES + 1);
        let storm = async |rig: &Self| consume(consumer(&rig.mq), attempts, Outcome::Retry).await;
        self.time("200,000 that each fail five times", attempts, storm).await?;
        let redrive = async |rig: &Self| rig.command(&["dead", "redrive", "--group=f", "--yes"]);
        self.time("`dead redrive` of them", FAILING, redrive).await?;
        consume(consumer(&self.mq), FAILING, Outcome::Ack).await
    }

    async fn timers(&mut self) -> Result<()> {
        let due = SystemTime::now() + TIMER_LEAD;
        self.fill("timers", MESSAGES, |_, plain| plain.at(due)).await?;
        tokio::time::sleep(due.duration_since(SystemTime::now())?).await;
        let consumer = self.mq.consumer("t").subscribe("timers", "*");
        let receive = async |_: &Self| consume(consumer, MESSAGES, Outcome::Ack).await;
        self.time("a million timers due together, consumed", MESSAGES, receive).await
    }

    async fn time(
        &mut self,
        job: &'static str,
        count: u64,
        work: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let (bystander, start) = (Bystander::start(url(&self.server)), Instant::now());
        tokio::time::timeout(PATIENCE, work(self)).await??;
        let (seconds, [p99, longest]) = (start.elapsed().as_secs_f64(), bystander.finish()?);
        eprintln!("{job}: {seconds:.2} s");
        self.found.push((job, [seconds, count as f64 / seconds / 1e3, p99, longest]));
        Ok(())
    }

    async fn fill(
        &self,
        topic: &str,
        count: u64,
        label: impl Fn(u64, Message) -> Message,
    ) -> Result<()> {
        let plain = Message::new(lines(PLAN.body_bytes - 1, 1));
        self.mq.send_batch(topic, (0..count).map(|number| label(number, plain.clone()))).await?;
        Ok(())
    }

    fn command(&self, words: &[&str]) -> Result<()> {
        output_of(&mut client(&self.arguments.yizhan, &self.server, words)).map(drop)
    }
}

/// Ends so many deliveries in one way, and fails if there are more.
async fn consume(consumer: Consumer, count: u64, outcome: Outcome) -> Result<()> {
    let shared = Arc::new((AtomicU64::new(0), Notify::new()));
    let own = shared.clone();
    let handler = move |_: Delivery| {
        if own.0.fetch_add(1, Ordering::Relaxed) + 1 == count {
            own.1.notify_one();
        }
        ready(Ok(outcome.clone()))
    };
    let listener = consumer.start(handler).await?;
    shared.1.notified().await;
    listener.shutdown(PATIENCE).await?;
    ensure!(shared.0.load(Ordering::Relaxed) == count, "more came than were sent");
    Ok(())
}
