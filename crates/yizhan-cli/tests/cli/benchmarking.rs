//! `bench`, for what it reports and not for how fast.

use crate::server::{Server, run, yizhan};

#[test]
fn a_paced_run_sends_exactly_its_share_and_batches_arrive_whole() {
    let data = tempfile::tempdir().unwrap();
    let mut bench =
        yizhan(&["bench", "--json", "--backend=tcp", "--connections=3", "--duration=50ms"]);
    bench.arg("--workload=paced-1000,send-batch").current_dir(&data);
    let rows = run(bench, b"").json();
    let counts = Vec::from_iter(rows.iter().map(|row| row["messages"].as_u64().unwrap()));
    assert!(matches!(counts[..], [50, batched] if batched > 0 && batched % 128 == 0), "{rows:?}");
}

#[test]
fn bench_runs_every_workload_on_both_backends_and_leaves_nothing_behind() {
    let directory = tempfile::tempdir().unwrap();
    let mut bench = yizhan(&["bench", "--duration=50ms", "--backlog=3000", "--json"]);
    bench.current_dir(&directory);
    let rows = run(bench, b"").json();

    let names =
        Vec::from_iter(rows.iter().map(|row| format!("{} {}", row["backend"], row["workload"])));
    let expected = ["embedded", "tcp"].into_iter().flat_map(|backend| {
        ["send-1", "send-64", "send-1024", "drain", "flow"]
            .map(|name| format!("{backend:?} {name:?}"))
    });
    assert_eq!(names, Vec::from_iter(expected));
    for row in &rows {
        assert!(
            row["rate"].as_f64().unwrap() > 0.0 && row["p99_us"].as_u64() >= row["p50_us"].as_u64()
        );
        assert_eq!(row["broker"]["peak_mib"].is_number(), row["backend"] == "tcp");
    }
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn bench_measures_order_keys_and_delays_too() {
    let directory = tempfile::tempdir().unwrap();
    let mut bench =
        yizhan(&["bench", "--workload=flow-ordered,send-delayed", "--duration=50ms", "--json"]);
    bench.current_dir(&directory);
    let lateness =
        Vec::from_iter(run(bench, b"").json().iter().map(|row| row["timers_late_p99_us"].is_u64()));
    assert_eq!(lateness, [false, true, false, true]);
}

#[test]
fn bench_can_use_a_running_server_and_removes_its_topic_there() {
    let server = Server::start();
    let line = format!(
        "bench --workload drain --backlog 100 --json --url {} --dir {}",
        server.url(),
        server.data.path().display()
    );
    assert_eq!(server.run(&line).json()[0]["messages"], 100);
    assert_eq!(server.run("topic list --json").text(), "");
}

#[test]
fn bench_takes_neither_its_broker_nor_its_servers_settings_from_the_environment() {
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let mut bench = server.command(&["bench", "--workload=drain", "--backlog=100", "--json"]);
    bench.env("YIZHAN_LOG_LEVEL", "warn").env("YIZHAN_REQUIRE_TLS", "true").current_dir(&directory);
    let rows = run(bench, b"").json();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["backend"])), ["embedded", "tcp"]);
    server.run("bench --topic t").fails(1, "needs --url");
}
