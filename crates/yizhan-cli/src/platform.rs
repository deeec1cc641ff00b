//! All that differs between operating systems.

pub use imp::*;

/// Huge pages throughout would double an idle connection's memory, so the allocator is built not to ask
/// for them. It then forbids them to the whole process, though the engine's disk buffers need them.
pub fn allow_huge_pages() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}

#[cfg(unix)]
mod imp {
    use std::{fs::File, io, os::fd::AsFd};

    use rustix::process::{
        Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit,
    };
    use tokio::{
        process::Command,
        signal::unix::{self, SignalKind, signal},
    };

    /// What macOS allows where the hard limit is none, since it can refuse a soft limit of none.
    const OPEN_MAX: u64 = 10_240;

    pub type Signals = (unix::Signal, unix::Signal);

    /// Catches SIGTERM and Ctrl-C.
    pub fn catch_signals() -> io::Result<Signals> {
        Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    /// Has a command lead a process group, which our Ctrl-C does not reach.
    pub fn lead_group(command: &mut Command) -> &mut Command {
        command.process_group(0)
    }

    /// Kills such a command and all that it has started.
    pub fn kill_group(leader: u32) {
        if let Some(leader) = Pid::from_raw(leader as i32) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }

    /// Standard output, where whole lines that are written are not held back.
    pub fn direct_stdout() -> io::Result<File> {
        Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
    }

    /// The usual limit, of 1,024 or 256, is only for programs that can't handle more.
    pub fn allow_more_open_files() {
        let files = getrlimit(Resource::Nofile);
        let allow = |current| setrlimit(Resource::Nofile, Rlimit { current, ..files });
        if allow(files.maximum).is_err() && files.current.is_some_and(|most| most < OPEN_MAX) {
            let _ = allow(Some(OPEN_MAX));
        }
    }
}

#[cfg(windows)]
mod imp {
    use std::io;

    use tokio::{
        process::Command,
        signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c},
    };

    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

    pub type Signals = (CtrlBreak, CtrlC);

    pub fn catch_signals() -> io::Result<Signals> {
        Ok((ctrl_break()?, ctrl_c()?))
    }

    pub fn lead_group(command: &mut Command) -> &mut Command {
        command.creation_flags(CREATE_NEW_PROCESS_GROUP)
    }

    pub fn kill_group(leader: u32) {
        let mut taskkill = std::process::Command::new("taskkill");
        let _ = taskkill.args(["/F", "/T", "/PID"]).arg(leader.to_string()).output();
    }

    /// Only this converts UTF-8 for a console.
    pub fn direct_stdout() -> io::Result<io::Stdout> {
        Ok(io::stdout())
    }

    pub fn allow_more_open_files() {}
}
