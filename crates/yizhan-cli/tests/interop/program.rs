//! The programs in `interop/`, which obey lines and report in lines.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    io::{BufRead, BufReader, Write},
    ops::Index,
    path::{Path, PathBuf},
    process::{ChildStdin, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::server::{PATIENCE, Running};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Java4,
    Java5,
    Go,
    Ons17,
    Ons18,
    Starter,
    Stream,
    JavaGrpc,
    Python,
    Node,
}

pub struct Program {
    input: ChildStdin,
    lines: mpsc::Receiver<Line>,
    /// The reports that came while an answer was awaited.
    reports: VecDeque<Line>,
    _process: Running,
    _home: TempDir,
}

#[derive(Clone)]
pub struct Line {
    pub word: String,
    pub values: BTreeMap<String, String>,
}

fn built() -> PathBuf {
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        interfaces.lines().count() <= 1,
        "stock clients call out; run them with scripts/interop"
    );
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("interop")
}

/// A JVM on one of the class paths, which keeps its logs and offsets in `home`.
pub fn java(profile: &str, home: &Path) -> Command {
    let (mut java, folder) = (Command::new("java"), built().join(profile));
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-Dfile.encoding=UTF-8"]);
    java.args(
        ["java.nio", "sun.nio.ch", "java.lang"]
            .map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")),
    );
    java.arg(format!("-Duser.home={}", home.display()));
    java.arg("-cp").arg(format!("{0}/classes:{0}/lib/*", folder.display()));
    java
}

impl Program {
    /// `settings` are the JVM's system properties, and `SECRET=…` is that of the access key `key`.
    pub fn start(client: Client, address: &str, settings: &[String]) -> Self {
        let home = TempDir::new().unwrap();
        let on_jvm = |profile| {
            let mut command = java(profile, home.path());
            command.args(settings.iter().map(|setting| format!("-D{setting}"))).arg("interop.Main");
            command
        };
        let script = |interpreter: PathBuf, file| {
            let mut command = Command::new(interpreter);
            command.arg(built().join(file));
            command
        };
        let mut command = match client {
            Client::Java4 => on_jvm("java-4"),
            Client::Java5 => on_jvm("java-5"),
            Client::Go => Command::new(built().join("go")),
            Client::Ons17 => on_jvm("ons-1.7"),
            Client::Ons18 => on_jvm("ons-1.8"),
            Client::Starter => on_jvm("starter"),
            Client::Stream => on_jvm("stream"),
            Client::JavaGrpc => on_jvm("grpc"),
            Client::Python => script(built().join("python/bin/python"), "python/main.py"),
            Client::Node => script("node".into(), "node/main.js"),
        };
        if !matches!(client, Client::Ons17 | Client::Ons18) {
            command.env("NAMESRV_ADDR", address);
        }
        command.envs(
            settings
                .iter()
                .filter_map(|own| own.split_once('=').filter(|(name, _)| *name == "SECRET")),
        );
        command
            .env("HOME", home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = Running(command.spawn().unwrap());
        let (output, (report, lines)) =
            (BufReader::new(process.0.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            for text in output.lines().map_while(Result::ok) {
                println!("{client:?}: {text:.400}");
                text.strip_prefix("> ").map(|line| report.send(Line::parse(line)));
            }
        });
        Self {
            input: process.0.stdin.take().unwrap(),
            lines,
            reports: VecDeque::new(),
            _process: process,
            _home: home,
        }
    }

    /// Gives a command, such as `send topic=t body=a+b`, and returns its answer or its error.
    pub fn attempt(&mut self, command: impl fmt::Display) -> Result<Line, String> {
        let command = command.to_string();
        let (word, values) = command.split_once(' ').unwrap();
        writeln!(self.input, "{word} {}", values.replace(' ', "&")).unwrap();
        loop {
            let line = self.lines.recv_timeout(PATIENCE).expect("the program does not answer");
            match line.word.as_str() {
                "ok" => return Ok(line),
                "error" => return Err(line["text"].to_owned()),
                _ => self.reports.push_back(line),
            }
        }
    }

    #[track_caller]
    pub fn ask(&mut self, command: impl fmt::Display) -> Line {
        self.attempt(&command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub fn report_within(&mut self, time: Duration) -> Option<Line> {
        self.reports.pop_front().or_else(|| self.lines.recv_timeout(time).ok())
    }

    /// Its reports, up to the first after which they satisfy a condition.
    #[track_caller]
    pub fn reports_until(&mut self, is_enough: impl Fn(&[Line]) -> bool) -> Vec<Line> {
        let (mut reports, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        while !is_enough(&reports) {
            let next = self.report_within(deadline.saturating_duration_since(Instant::now()));
            reports
                .push(next.unwrap_or_else(|| panic!("no more came after {:?}", bodies(&reports))));
        }
        reports
    }

    #[track_caller]
    pub fn reports(&mut self, count: usize) -> Vec<Line> {
        self.reports_until(|reports| reports.len() == count)
    }
}

impl Line {
    fn parse(text: &str) -> Self {
        let (word, query) = text.split_once(' ').unwrap_or((text, ""));
        Self {
            word: word.into(),
            values: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        }
    }

    pub fn number(&self, name: &str) -> u64 {
        self[name].parse().unwrap()
    }
}

/// A missing value is empty.
impl Index<&str> for Line {
    type Output = str;

    fn index(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }
}

pub fn bodies(lines: &[Line]) -> Vec<&str> {
    lines.iter().map(|line| &line["body"]).collect()
}

pub fn sorted(lines: &[Line]) -> Vec<&str> {
    let mut bodies = bodies(lines);
    bodies.sort_unstable();
    bodies
}
