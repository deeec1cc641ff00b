//! All that differs between operating systems, but for files, which the engine's `disk` has.

/// How many files and sockets the process may have open.
#[cfg(unix)]
pub(crate) fn most_open_files() -> usize {
    use rustix::process::{Resource, getrlimit};

    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize)
}

#[cfg(windows)]
pub(crate) fn most_open_files() -> usize {
    usize::MAX
}
