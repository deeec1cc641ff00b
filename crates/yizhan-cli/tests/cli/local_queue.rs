//! A batch consumer that is killed while slices sit in its local queue.

use std::{
    collections::BTreeSet,
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::process::Signal;
use yizhan::{Message, OnError, Outcome, Slice, blocking::Client, handler::blocking};

use crate::server::{Running, Server};

/// Set for the copy of a test that plays the consumer.
const VICTIM: &str = "YIZHAN_TEST_VICTIM_URL";
const MESSAGES: usize = 1000;
const FAILED: &str = "failed: ";

/// Fails every slice into a queue that is never drained, and says so.
fn be_the_victim(url: &str) -> ! {
    let mq = Client::connect(url).unwrap();
    let fail = |slice: Slice| async move {
        println!("\n{FAILED}{}", slice.len());
        Err("the bank is down".into())
    };
    let consumer = mq.consumer("g").follow("t").concurrency(5).lease(Duration::from_secs(3));
    let queue = OnError::local_queue(2000, |_| std::future::pending());
    let _pool = mq.wait(consumer.batch(10, Duration::ZERO).on_error(queue).start(fail)).unwrap();
    loop {
        thread::park();
    }
}

fn nothing_is_lost(url: &str) {
    let mq = Client::connect(url).unwrap();
    let sent = mq.send_batch("t", vec![Message::default(); MESSAGES]).unwrap();
    mq.close().unwrap();

    let mut victim = Command::new(env::current_exe().unwrap());
    victim.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(VICTIM, url);
    let mut victim = Running(victim.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(victim.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let sizes = lines.filter_map(|line| line.strip_prefix(FAILED)?.parse::<usize>().ok());
    let mut queued = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    assert_eq!(queued.find(|total| *total >= MESSAGES), Some(MESSAGES));
    victim.signal(Signal::KILL);
    victim.wait();

    // With these waits it would take hours, if each were sat out for each message.
    let (mq, (report, got), wait) =
        (Client::connect(url).unwrap(), mpsc::channel(), Duration::from_secs(30));
    let handler = blocking(move |slice: Slice| {
        slice.iter().try_for_each(|one| report.send((one.id(), one.is_resend(), one.attempt())))?;
        Ok(Outcome::Ack)
    });
    let heir = mq.consumer("g").follow("t").pull_interval(wait).batch(10, wait);
    let _heir = mq.wait(heir.start(handler)).unwrap();
    let got = BTreeSet::from_iter((0..MESSAGES).map(|_| got.recv_timeout(wait).unwrap()));
    assert_eq!(got, sent.into_iter().map(|id| (id, true, 1)).collect());
}

#[test]
fn killing_a_consumer_of_a_server_loses_nothing() {
    match env::var(VICTIM) {
        Ok(url) => be_the_victim(&url),
        Err(_) => nothing_is_lost(&Server::start().url()),
    }
}

#[test]
fn killing_a_program_with_its_embedded_engine_loses_nothing() {
    match env::var(VICTIM) {
        Ok(url) => be_the_victim(&url),
        Err(_) => {
            nothing_is_lost(&format!("file:{}", tempfile::tempdir().unwrap().path().display()))
        }
    }
}
