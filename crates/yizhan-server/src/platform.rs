//! All that differs between operating systems.

pub(crate) use imp::*;

#[cfg(unix)]
mod imp {
    use std::{
        fs::{File, OpenOptions},
        io,
        os::unix::fs::OpenOptionsExt,
        path::Path,
    };

    use rustix::process::{Resource, getrlimit};

    /// How many files and sockets the process may have open.
    pub fn most_open_files() -> usize {
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize)
    }

    /// Has a new file be readable only by its owner.
    pub fn for_owner(options: &mut OpenOptions) -> &mut OpenOptions {
        options.mode(0o600)
    }

    /// Makes durable the name that an open file has been given.
    pub fn sync_name(_: &File, path: &Path) -> io::Result<()> {
        File::open(path.parent().filter(|own| own.is_dir()).unwrap_or(Path::new(".")))?.sync_all()
    }
}

#[cfg(windows)]
mod imp {
    use std::{
        fs::{File, OpenOptions},
        io,
        path::Path,
    };

    pub fn most_open_files() -> usize {
        usize::MAX
    }

    /// A file has the permissions that its directory passes on.
    pub fn for_owner(options: &mut OpenOptions) -> &mut OpenOptions {
        options
    }

    /// NTFS keeps a file's name among its metadata.
    pub fn sync_name(file: &File, _: &Path) -> io::Result<()> {
        file.sync_all()
    }
}
