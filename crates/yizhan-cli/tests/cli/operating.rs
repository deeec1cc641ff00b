//! Metrics, health, and what the person on call sees in a terminal.

use serde_json::json;

use crate::{
    callers::Http,
    server::{Server, line},
};

fn metrics(server: &Server) -> String {
    Http::to(&server.address, None).ask("GET /metrics", "").text
}

#[test]
fn the_backlog_is_current_when_it_is_scraped_and_there_at_zero() {
    let server = Server::start();
    let backlog = |count| format!("\nyizhan_backlog_messages{{topic=\"t\",group=\"g\"}} {count}\n");
    server.run("group set g --topic t").text();
    assert!(metrics(&server).contains(&backlog(0)));
    server.run("send t a").text();
    assert!(metrics(&server).contains(&backlog(1)));
    server.run("send t b --delay 1ms").text();
    server.run("consume t --group g --max 2").text();
    let page = metrics(&server);
    assert!(
        page.contains(&backlog(0)) && page.contains("yizhan_timer_lateness_seconds_count 1\n"),
        "{page}"
    );
}

#[test]
fn labels_are_bounded_and_nothing_goes_uncounted() {
    let server = Server::start();
    let mq = yizhan::blocking::Client::connect(server.url()).unwrap();
    let names = Vec::from_iter((0..2100).map(|number| format!("t{number}")));
    let own: &yizhan::Client = &mq;
    mq.wait(futures_util::future::try_join_all(
        names.iter().map(|name| own.send(name, yizhan::Message::default())),
    ))
    .unwrap();
    let page = metrics(&server);
    let series = Vec::from_iter(page.lines().filter(|line| line.starts_with("yizhan_released")));
    assert_eq!(
        (series.len(), series[0]),
        (2001, r#"yizhan_released_messages_total{topic="*"} 100"#)
    );
}

#[test]
fn only_health_is_open_once_there_is_a_key() {
    let server = Server::start();
    server.add_key("root", "");
    let status = |key, path| Http::to(&server.address, key).ask(&format!("GET {path}"), "").status;
    assert_eq!(["/healthz", "/metrics", "/"].map(|path| status(None, path)), [200, 401, 401]);
    assert_eq!(
        ["/metrics", "/"].map(|path| status(Some(("root", "root-secret")), path)),
        [200, 200]
    );
}

#[cfg(feature = "service-tests")]
#[test]
fn promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries() {
    use crate::server::{piped, run};

    let server = Server::start();
    server.run("group set g --topic t").text();
    let promtool = |what: &str, input: &str| {
        let mut command = piped("promtool");
        command.args(what.split(' '));
        run(command, input.as_bytes()).text();
    };
    let (page, rules) = (metrics(&server), include_str!("../../../../deploy/alerts.yml"));
    let dashboard: serde_json::Value =
        serde_json::from_str(include_str!("../../../../deploy/grafana.json")).unwrap();
    let queries = dashboard["panels"].as_array().unwrap().iter().map(|panel| {
        json!({ "record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "5m") })
    });
    let queries = json!({ "groups": [{ "name": "dashboard", "rules": Vec::from_iter(queries) }] })
        .to_string();
    promtool("check metrics", &page);
    for text in [rules, &queries] {
        promtool("check rules /dev/stdin", text);
        let names = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("yizhan_"));
        names.for_each(|name| assert!(page.contains(&format!("\n{name}")), "{name}"));
    }
}

#[test]
fn top_puts_the_largest_backlog_first() {
    let server = Server::start();
    server.run("group set calm --topic quiet").text();
    server.run("group set swamped --topic t").text();
    server.pipe("send t --lines", b"a\nb\n").text();
    let rows = server.run("top --count 1 --interval 10ms --json").json();
    assert_eq!(
        [&rows[0]["group"], &rows[0]["backlog"], &rows[1]["group"]],
        [&json!("swamped"), &json!(2), &json!("calm")]
    );
    assert!(server.run("top --count 1 --interval 10ms").text().starts_with("GROUP"));
}

#[test]
fn a_terminal_is_given_no_control_character() {
    let server = Server::start();
    server.pipe("send t", b"\x1b]0;owned\x07\ttab\nline").text();
    for command in ["topic peek t", "consume t --group g --max 1"] {
        // `script` runs it on a terminal of its own.
        let mut script = std::process::Command::new("script");
        script.args([
            "-qec",
            &format!("{} {command} --url {}", env!("CARGO_BIN_EXE_yizhan"), server.url()),
            "/dev/null",
        ]);
        let shown = script.stdin(std::process::Stdio::null()).output().unwrap().stdout;
        assert_eq!(String::from_utf8(shown).unwrap(), "\\u{1b}]0;owned\\u{7}\ttab\r\nline\r\n");
    }
}

#[test]
fn help_has_examples_and_a_shell_has_completions() {
    assert!(
        line("dead redrive --help", "").text().contains("Examples:\n  yizhan dead redrive --group")
    );
    assert!(line("completions bash", "").text().contains("--dedup-key"));
}
