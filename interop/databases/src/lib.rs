//! A real database of one's own, on loopback and in a temporary directory, with its default
//! durability. `scripts/install databases` installs the servers.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// Which database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// PostgreSQL.
    Postgres,
    /// MariaDB.
    MariaDb,
    /// SQLite, which has a file and no server.
    Sqlite,
}

/// An empty database. Its server and its data go when this is dropped.
pub struct Database {
    kind: Kind,
    port: u16,
    server: Option<Child>,
    dir: TempDir,
}

impl Database {
    /// Makes one in a new folder under `parent`, and waits until it serves.
    pub fn start(kind: Kind, parent: impl AsRef<Path>) -> Result<Self> {
        let mut database = Self { kind, port: 0, server: None, dir: tempfile::tempdir_in(parent)? };
        if let Some(mut command) = database.first_command()? {
            let made = command.stdin(Stdio::null()).output()?;
            ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        }
        database.serve(|| Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port()))?;
        Ok(database)
    }

    /// What sqlx and `yizhan relay` connect to.
    pub fn url(&self) -> String {
        match self.kind {
            Kind::Postgres => format!("postgres://yizhan@127.0.0.1:{}/postgres", self.port),
            Kind::MariaDb => format!("mysql://yizhan@127.0.0.1:{}/shop", self.port),
            Kind::Sqlite => format!("sqlite://{}/shop.db?mode=rwc", self.dir.path().display()),
        }
    }

    /// Ends the server at once, so that it has to recover from its log.
    pub fn crash(&mut self) -> Result<()> {
        if let Some(mut server) = self.server.take() {
            // SIGKILL would leave PostgreSQL's other processes running.
            let signal = if self.kind == Kind::Postgres { Signal::QUIT } else { Signal::KILL };
            kill_process(Pid::from_child(&server), signal)?;
            server.wait()?;
        }
        Ok(())
    }

    /// Starts it again after a crash, at the same URL.
    pub fn recover(&mut self) -> Result<()> {
        let port = self.port;
        self.serve(|| Ok(port))
    }

    fn serve(&mut self, port: impl Fn() -> Result<u16>) -> Result<()> {
        for _ in 0..100 {
            self.port = port()?;
            let Some((mut command, ready)) = self.command()? else { return Ok(()) };
            let server =
                self.server.insert(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?);
            let mut log = BufReader::new(server.stderr.take().expect("it is piped"))
                .lines()
                .map_while(Result::ok);
            let mut said = String::new();
            while let Some(line) = log.next() {
                if line.contains(ready) {
                    thread::spawn(move || log.count());
                    return Ok(());
                }
                said = said + &line + "\n";
            }
            self.crash()?;
            // An outgoing connection can be given the port for a moment.
            ensure!(said.contains("Address already in use"), "the database did not start:\n{said}");
            thread::sleep(Duration::from_millis(100));
        }
        bail!("the port {} stays in use", self.port)
    }

    /// What makes the server's files.
    fn first_command(&self) -> Result<Option<Command>> {
        Ok(match self.kind {
            Kind::Postgres => {
                let mut command = unprivileged("initdb")?;
                command.args(["--no-sync", "--auth=trust", "--username=yizhan", "--encoding=UTF8"]);
                command.arg("--locale=C").arg(self.dir.path());
                Some(command)
            }
            Kind::MariaDb => {
                fs::create_dir(self.dir.path().join("shop"))?;
                let mut command = self.command()?.map(|(command, _)| command);
                command.iter_mut().for_each(|command| _ = command.arg("--bootstrap"));
                command
            }
            Kind::Sqlite => None,
        })
    }

    /// The server's command, and what it logs once it serves.
    fn command(&self) -> Result<Option<(Command, &'static str)>> {
        let (dir, port) = (self.dir.path().display(), format!("--port={}", self.port));
        Ok(match self.kind {
            Kind::Postgres => {
                let mut command = unprivileged("postgres")?;
                command.arg("-D").arg(self.dir.path()).arg(port);
                command.args(["--listen_addresses=127.0.0.1", "--unix_socket_directories="]);
                Some((command, "ready to accept connections"))
            }
            Kind::MariaDb => {
                let mut command = unprivileged("mariadbd")?;
                command.args([
                    "--no-defaults",
                    "--skip-grant-tables",
                    "--bind-address=127.0.0.1",
                    &port,
                ]);
                command.args([
                    format!("--datadir={dir}"),
                    format!("--tmpdir={dir}"),
                    "--socket=socket".into(),
                ]);
                Some((command, "ready for connections"))
            }
            Kind::Sqlite => None,
        })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}

/// Neither server runs as root, so root goes by another number in a user namespace.
fn unprivileged(name: &str) -> Result<Command> {
    let program =
        find(name).with_context(|| format!("{name} is missing; run scripts/install databases"))?;
    if !geteuid().is_root() {
        return Ok(Command::new(program));
    }
    let mut command = Command::new("unshare");
    command.args(["--map-user=65534", "--map-group=65534"]).arg(program);
    Ok(command)
}

/// Debian keeps servers off the `PATH`.
fn find(name: &str) -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin")).chain(["/usr/sbin".into()]);
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(debian).map(|dir| dir.join(name)).find(|program| program.exists())
}
