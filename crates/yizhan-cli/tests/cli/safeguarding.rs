//! `backup`, `verify` and `repair`.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::TryStreamExt;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::task::block_in_place;
use yizhan::{Client, ErrorKind, Message, admin::Sequence};

use crate::server::{Ran, Server, eventually, run, serve, yizhan};

fn offline(command: &str, directory: &Path) -> Ran {
    run(
        yizhan(&Vec::from_iter(
            command.split(' ').chain(["--data-dir", directory.to_str().unwrap()]),
        )),
        b"",
    )
}

/// Damages the first place in a file that has some text.
pub fn flip(file: &Path, text: &str) {
    let mut bytes = fs::read(file).unwrap();
    let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
}

async fn stored(mq: &Client, topic: &str) -> Vec<usize> {
    let number = |stored: yizhan::admin::StoredMessage| {
        stored.message.unwrap().text().unwrap().trim().parse::<usize>().unwrap()
    };
    mq.admin().peek(topic, Sequence(0)).map_ok(number).try_collect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_under_load_restores_whole() {
    let (server, parent) = (Server::start(), TempDir::new().unwrap());
    let mq = Client::connect(server.url()).await.unwrap();
    let (confirmed, stop) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    // The limit on the log keeps files being packed and removed while they are copied.
    server.run("topic create log --max-size 1MB").text();
    let load = tokio::spawn({
        let (mq, confirmed, stop) = (mq.clone(), confirmed.clone(), stop.clone());
        async move {
            for from in (0..200_000).step_by(20).take_while(|_| !stop.load(SeqCst)) {
                let numbers =
                    (from..from + 20).map(|number| Message::text(format!("{number:500}")));
                let (kept, noise) =
                    (mq.send_batch("t", numbers), mq.send("log", Message::new(vec![0; 100_000])));
                let _ = (kept.await.unwrap(), noise.await.unwrap());
                confirmed.store(from + 20, SeqCst);
            }
        }
    });
    eventually(async || server.data.path().join("checkpoint").exists()).await;
    let (before, backup) = (confirmed.load(SeqCst), TempDir::new_in(parent.path()).unwrap());
    block_in_place(|| server.run(&format!("backup {}", backup.path().display())).text());
    stop.store(true, SeqCst);
    load.await.unwrap();

    let restored = Server::start_in(backup);
    let numbers = stored(&Client::connect(restored.url()).await.unwrap(), "t").await;
    assert!(numbers.len() >= before && numbers.iter().copied().eq(0..numbers.len()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn receipts_and_positions_from_after_a_backup_name_nothing_in_its_restore() {
    let (mut server, backup) = (Server::start(), TempDir::new().unwrap());
    let mq = Client::connect(server.url()).await.unwrap();
    let consumer = || mq.consumer("g").follow("t").prefetch(0).lease(Duration::from_secs(600));
    mq.send("t", Message::text("1")).await.unwrap();
    mq.admin().backup(backup.path(), |_| ()).await.unwrap();
    mq.send_batch("t", ["2", "3"].map(Message::text)).await.unwrap();
    let earlier = consumer().receiver().await.unwrap();
    let [one, two, three] = [(); 3].map(|()| earlier.receive());
    let ((_, one), (_, two)) = (one.await.unwrap(), two.await.unwrap());
    three.await.unwrap().1.dead_letter("in the lost future").await.unwrap();
    let lost_letter: Vec<_> = mq.admin().dead_letters("g").try_collect().await.unwrap();

    let _original = std::mem::replace(&mut server.data, backup);
    block_in_place(|| server.restart(Signal::KILL));
    mq.send_batch("t", ["4", "5"].map(Message::text)).await.unwrap();
    let later = consumer().receiver().await.unwrap();
    let mut held = Vec::new();
    while held.len() < 3 {
        held.push(later.receive().await.unwrap());
    }
    for acker in [one, two] {
        assert_eq!(acker.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
    }
    let bodies =
        BTreeSet::from_iter(held.iter().map(|(delivery, _)| delivery.text().unwrap().to_owned()));
    assert!(bodies.into_iter().eq(["1", "4", "5"]));
    for (_, acker) in held {
        acker.dead_letter("in the new one").await.unwrap();
    }
    assert!(mq.admin().drop_dead("g", [&lost_letter[0].position]).await.unwrap()[0].is_err());
    assert_eq!(stored(&mq, "t").await, [1, 4, 5]);
    assert_eq!([&server.progress()["dead"], &server.progress()["backlog"]], [3, 0]);
}

#[test]
fn a_backup_needs_an_empty_directory_and_an_unfinished_one_is_not_served() {
    let (server, parent) = (Server::start(), TempDir::new().unwrap());
    let backup = parent.path().join("a/b");
    server.run("send t hello").text();
    assert_eq!(server.run(&format!("backup {} --json", backup.display())).json()[0]["messages"], 1);
    server.run(&format!("backup {}", backup.display())).fails(1, "it is not empty");

    fs::rename(backup.join("backup"), backup.join("backup.unfinished")).unwrap();
    run(serve(&backup, "127.0.0.1:0"), b"").fails(1, "a backup that was not finished");
}

#[test]
fn verify_passes_what_a_crash_leaves_and_needs_a_directory_that_nobody_serves() {
    let mut server = Server::start();
    server.pipe("send t --lines", b"a\nb\n").text();
    offline("verify", server.data.path()).fails(1, "is locked");
    server.stop(Signal::KILL);

    assert_eq!(offline("verify", server.data.path()).text(), "sound: 2 messages, 92 B\n");
    assert!(offline("repair", server.data.path()).text().starts_with("nothing is damaged"));
    offline("verify", &server.data.path().join("missing")).fails(1, "there is no data directory");
}

#[test]
fn a_repair_saves_all_but_the_damaged_message_and_keeps_the_original() {
    let mut server = Server::start();
    let ids = server.pipe("send t --lines", b"first\nsecond\nthird\nfourth\n").text();
    assert_eq!(server.run("consume t --group g --max 1").text(), "first\n");
    server.stop(Signal::TERM);
    let (data, segment) =
        (server.data.path().to_owned(), server.data.path().join("0000000001.log"));
    flip(&segment, "third");
    let damaged = fs::read(&segment).unwrap();

    run(serve(&data, "127.0.0.1:0"), b"")
        .fails(1, "0000000001.log is damaged from byte 4096 to byte 8192");
    offline("verify", &data).fails(1, "yizhan repair");
    let repair = offline("repair --json", &data).json().remove(0);
    let [loss] = &repair["losses"].as_array().unwrap()[..] else { panic!("{repair}") };
    assert_eq!((&loss["sequence"], loss["id"].as_str()), (&2.into(), ids.lines().nth(2)));
    assert!(fs::read(data.join("before-repair-1/0000000001.log")).unwrap() == damaged);
    assert!(
        fs::read_to_string(data.join("before-repair-1/lost.txt")).unwrap().contains("sequence 2")
    );

    offline("verify", &data).text();
    server = Server::start_in(server.data);
    assert_eq!(server.run("consume t --group g --max 2").text(), "second\nfourth\n");
    assert_eq!(server.progress()["dead"], 1);
}
