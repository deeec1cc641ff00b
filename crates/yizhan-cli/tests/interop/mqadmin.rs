//! RocketMQ's own `mqadmin`, in one JVM for many commands, since each start takes seconds of CPU.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{ChildStdout, Stdio},
    sync::Mutex,
};

use tempfile::TempDir;

use crate::{
    program::java,
    server::{Running, until},
};

/// Its JVM starts at the first command, and ends with this or with the process.
pub struct Mqadmin {
    profile: &'static str,
    name_server: String,
    jvm: Mutex<Option<Jvm>>,
}

struct Jvm {
    process: Running,
    output: BufReader<ChildStdout>,
    _home: Option<TempDir>,
}

impl Mqadmin {
    /// `profile` names the class path, as `scripts/interop-build` does.
    pub fn new(profile: &'static str, name_server: &str) -> Self {
        Self { profile, name_server: name_server.into(), jvm: Mutex::default() }
    }

    /// Runs a command whose arguments have no spaces in them, and returns all that it prints.
    pub fn run(&self, line: &str) -> String {
        self.run_with(&Vec::from_iter(line.split(' ')))
    }

    pub fn run_with(&self, arguments: &[&str]) -> String {
        let mut jvm = self.jvm.lock().unwrap();
        let jvm = jvm.get_or_insert_with(|| self.start());
        // Its 5 s for a call include loading its classes, so a busy machine can make it late.
        let mut tries = (0..4).map(|_| jvm.ask(arguments));
        tries.find(|said| !said.contains("RemotingTimeoutException")).expect("mqadmin timed out")
    }

    /// Runs an `updateTopic` that must reach so many brokers, and waits until the name server knows.
    pub fn update_topic(&self, arguments: &[&str], brokers: usize) {
        let said = self.run_with(arguments);
        assert_eq!(said.matches(" success.").count(), brokers, "{arguments:?}: {said}");
        let topic = arguments.iter().skip_while(|own| **own != "-t").nth(1).unwrap();
        until(|| {
            let route = self.run_with(&["topicRoute", "-t", topic]);
            (route.matches("writeQueueNums").count() == brokers).then_some(())
        });
    }

    fn start(&self) -> Jvm {
        // The home that `scripts/rocketmq` makes has the access key.
        let (home, own_home) = match env::var_os("ROCKETMQ_HOME") {
            Some(home) => (PathBuf::from(home), None),
            None => {
                let home = TempDir::new().unwrap();
                fs::create_dir(home.path().join("conf")).unwrap();
                (home.path().to_owned(), Some(home))
            }
        };
        let mut command = java(self.profile, &home);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/Mqadmin.java"));
        command.env("NAMESRV_ADDR", &self.name_server).env("ROCKETMQ_HOME", home);
        let mut process =
            Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        Jvm { output: BufReader::new(process.0.stdout.take().unwrap()), process, _home: own_home }
    }
}

impl Jvm {
    fn ask(&mut self, arguments: &[&str]) -> String {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{}", arguments.join("\t")).unwrap();
        let mut bytes = Vec::new();
        self.output.read_until(0, &mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        text.strip_suffix('\0').unwrap_or_else(|| panic!("mqadmin ended: {text}")).to_owned()
    }
}
