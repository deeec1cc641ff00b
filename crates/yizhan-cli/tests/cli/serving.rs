//! Starting and stopping `serve`, and its settings.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    safeguarding::flip,
    server::{Running, Server, piped, run, serve, start, yizhan},
};

#[test]
fn sigterm_and_ctrl_c_stop_the_server_cleanly() {
    let mut server = Server::start();
    for signal in [Signal::TERM, Signal::INT] {
        server.run("send t a").text();
        assert!(server.restart(signal).success());
    }
    assert_eq!(server.run("topic peek t").text(), "a\na\n");
    assert_eq!(
        fs::read_dir(server.data.path()).unwrap().count(),
        5,
        "a segment, the lock, two reserves and the certificate"
    );

    server.stop(Signal::TERM);
    server.run("send t a").fails(1, "rejected: can't reach yizhan://127.0.0.1");
}

#[test]
fn an_address_other_than_loopback_is_refused_before_anything_is_made() {
    let parent = TempDir::new().unwrap();
    let data = parent.path().join("data");
    for address in ["0.0.0.0:0", "[::]:0"] {
        run(serve(&data, address), b"").fails(1, "is not a loopback address");
    }
    run(serve(&data, "9876"), b"").fails(1, "HOST:PORT");
    assert!(!data.exists());
}

#[test]
fn a_port_or_a_directory_in_use_is_refused_and_its_user_carries_on() {
    let (server, other) = (Server::start(), TempDir::new().unwrap());
    run(serve(other.path(), &server.address), b"").fails(1, "in use");
    run(serve(server.data.path(), "127.0.0.1:0"), b"").fails(1, "is locked by another process");
    let embedded = format!("send t a --url file:{}", server.data.path().display());
    server.run(&embedded).fails(1, "is locked by another process");
    server.run("send t a").text();
}

#[test]
fn an_unwritable_directory_is_named() {
    let parent = TempDir::new().unwrap();
    let (data, program) = (parent.path().join("data"), parent.path().join("yizhan"));
    fs::create_dir(&data).unwrap();
    fs::set_permissions(&data, fs::Permissions::from_mode(0o555)).unwrap();
    let mut command = serve(&data, "127.0.0.1:0");
    if rustix::process::geteuid().is_root() {
        // Nothing is unwritable to root, so another user runs a copy that it can reach.
        fs::set_permissions(parent.path(), fs::Permissions::from_mode(0o755)).unwrap();
        assert!(
            Command::new("cp").arg(command.get_program()).arg(&program).status().unwrap().success()
        );
        let mut unprivileged = piped(program);
        unprivileged.args(command.get_args()).uid(65_534);
        command = unprivileged;
    }
    run(command, b"")
        .fails(1, &format!("can't use {} for data: Permission denied", data.display()));
}

#[test]
fn a_corrupt_log_stops_the_start_and_is_left_as_it_is() {
    let mut server = Server::start();
    server.run("send t precious").text();
    server.stop(Signal::TERM);
    let log = server.data.path().join("0000000001.log");
    flip(&log, "precious");
    let bytes = fs::read(&log).unwrap();

    run(serve(server.data.path(), "127.0.0.1:0"), b"")
        .fails(1, "0000000001.log is damaged from byte");
    assert!(fs::read(&log).unwrap() == bytes);
}

#[test]
fn settings_come_from_a_file_however_it_was_saved_and_a_typo_is_named() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("yizhan.toml");
    let command = || yizhan(&["serve", "--config", file.to_str().unwrap()]);
    fs::write(&file, "\u{FEFF}# 配置\r\ndata-dir = '数据'\r\nlisten = \"127.0.0.1:0\"\r\n")
        .unwrap();
    start(command()).unwrap();
    assert!(directory.path().join("数据/lock").exists());

    fs::write(&file, "lisen = '127.0.0.1:0'").unwrap();
    run(command(), b"").fails(1, "did you mean listen?");
}

#[test]
fn flags_win_over_the_environment_and_that_over_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("yizhan.toml");
    let serve_with = |text: &str, variables: &[(&str, &str)], flags: &[&str]| {
        fs::write(&file, text).unwrap();
        let mut command = yizhan(&["serve", "--config", file.to_str().unwrap()]);
        command.args(flags).envs(variables.iter().copied());
        start(command).map(|(_, address)| address.split(':').next().unwrap().to_owned())
    };
    let (text, listen) = (
        "\u{feff}data-dir = 'data'\r\nlisten = '127.0.0.1:0'\r\nallow-anonymous = true",
        ("YIZHAN_LISTEN", "127.0.0.2:0"),
    );
    assert_eq!(serve_with(text, &[], &[]).unwrap(), "127.0.0.1");
    assert_eq!(serve_with(text, &[listen], &[]).unwrap(), "127.0.0.2");
    assert_eq!(serve_with(text, &[listen], &["--listen=127.0.0.3:0"]).unwrap(), "127.0.0.3");
    assert!(
        serve_with(text, &[("YIZHAN_ALLOW_ANONYMOUS", "false")], &["--listen=0.0.0.0:0"])
            .unwrap_err()
            .contains("not a loopback")
    );
    assert!(serve_with("data_dir = 'x'", &[], &[]).unwrap_err().contains("did you mean data-dir?"));
    assert!(
        serve_with("zzz = 1", &[], &[]).unwrap_err().contains("the settings are data-dir, listen")
    );
}

#[test]
fn the_log_can_be_json() {
    let data = tempfile::tempdir().unwrap();
    let mut command = serve(data.path(), "127.0.0.1:0");
    let mut process = Running(command.args(["--log-format", "json"]).spawn().unwrap());
    let first: Value = serde_json::Deserializer::from_reader(process.0.stderr.take().unwrap())
        .into_iter()
        .next()
        .unwrap()
        .unwrap();
    assert!(
        first["level"] == "INFO" && first["message"].as_str().unwrap().starts_with("listening on")
    );
}
