//! The real binary on a small, real file system.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Command, Stdio},
};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::server::{PATIENCE, Running, Server, until};

const LINES_PER_SEND: usize = 500;

/// A tmpfs in a mount namespace of its own, which needs no privilege and goes with its process.
struct SmallDisk {
    path: PathBuf,
    _holder: Running,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn new() -> Self {
        let mount_point = TempDir::new().unwrap();
        let script = r#"mount -t tmpfs -o size=48m small "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(mount_point.path());
        let mut holder =
            Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "this test needs user namespaces, to mount a small file system");
        let path = format!("/proc/{}/root{}", holder.0.id(), mount_point.path().display()).into();
        Self { path, _holder: holder, _mount_point: mount_point }
    }

    fn serve(&self) -> Server {
        Server::start_in(TempDir::new_in(&self.path).unwrap())
    }

    /// Takes all the free space, as another program would, until the file is dropped.
    fn hog(&self) -> File {
        let mut file = tempfile::tempfile_in(&self.path).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
        file
    }
}

/// Numbers of 1,000 digits. Padding them with `format!` would take seconds.
fn lines(from: usize, count: usize) -> String {
    let zeros = "0".repeat(992);
    (from..from + count).map(|number| format!("{zeros}{number:08}\n")).collect()
}

/// Sends numbered lines until one is refused. Returns how many were stored, and the refusal.
fn fill(server: &Server, topic: &str) -> (usize, String) {
    let send = |from| {
        (
            from,
            server.pipe(
                &format!("send {topic} --lines --atomic"),
                lines(from, LINES_PER_SEND).as_bytes(),
            ),
        )
    };
    let mut sends = (0..200_000).step_by(LINES_PER_SEND).map(send);
    let (stored, refused) =
        sends.find(|(_, ran)| ran.code != Some(0)).expect("the disk never filled");
    refused.fails(1, "rejected: the disk is full");
    (stored, refused.stderr)
}

fn consume(server: &Server, count: usize) -> String {
    server.run(&format!("consume orders --group billing --max {count}")).text()
}

fn sends_resume(server: &Server) {
    until(|| {
        (server.pipe("send after --lines", lines(0, 2000).as_bytes()).code == Some(0)).then_some(())
    });
}

#[test]
fn a_full_disk_names_the_group_lets_it_consume_and_takes_sends_again() {
    let disk = SmallDisk::new();
    let mut server = disk.serve();
    server.run("group set billing --topic orders").text();
    let (stored, refusal) = fill(&server, "orders");
    assert!(stored > 25_000, "only {stored} KB fit in 48 MiB");
    assert!(
        refusal.contains(&format!("the group billing has yet to consume {stored} ")),
        "{refusal}"
    );

    server.restart(Signal::KILL);
    assert!(consume(&server, stored) == lines(0, stored));
    sends_resume(&server);
}

#[test]
fn consumed_messages_make_way_so_that_a_group_that_keeps_up_never_sees_a_refusal() {
    let disk = SmallDisk::new();
    let server = disk.serve();
    for from in (0..200_000).step_by(5000) {
        let text = lines(from, 5000);
        server.pipe("send orders --lines", text.as_bytes()).text();
        assert!(consume(&server, 5000) == text);
    }
}

#[test]
fn consuming_one_at_a_time_goes_on_when_another_program_takes_the_free_space() {
    let disk = SmallDisk::new();
    let mut server = disk.serve();
    server.run("group set billing --topic orders").text();
    server.pipe("send orders --lines", lines(0, 20_000).as_bytes()).text();
    let mut hogs = vec![disk.hog()];
    fill(&server, "more");

    // Each ack is a frame of its own, and together they are several times the reserve.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        let mq = yizhan::Client::connect(server.url()).await.unwrap();
        let receiver =
            mq.consumer("billing").follow("orders").prefetch(0).receiver().await.unwrap();
        for number in 0..4000 {
            let (delivery, acker) = receiver.receive().await.unwrap();
            assert_eq!(delivery.text().unwrap().parse(), Ok(number));
            acker.ack().await.unwrap();
        }
        receiver.shutdown(PATIENCE).await.unwrap();
    });
    hogs.push(disk.hog());
    server.restart(Signal::KILL);
    assert!(consume(&server, 16_000) == lines(4000, 16_000));
    sends_resume(&server);
}

#[test]
fn a_purge_or_freed_space_ends_the_refusals() {
    let disk = SmallDisk::new();
    let server = disk.serve();
    let (_, refusal) = fill(&server, "unread");
    assert!(
        refusal.contains("unread holds") && refusal.contains("no group has received"),
        "{refusal}"
    );
    server.run("topic purge unread --yes").text();
    sends_resume(&server);

    let hog = disk.hog();
    fill(&server, "orders");
    drop(hog);
    sends_resume(&server);
}
