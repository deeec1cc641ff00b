//! Saving a file that has a secret in it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use crate::platform;

/// Replaces a file, whole and durably, with one that only its owner can read.
pub(crate) fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    // One that is left over could have other permissions.
    let _ = fs::remove_file(&draft);
    let mut file =
        platform::for_owner(File::options().write(true).create_new(true)).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    platform::sync_name(&file, path)
}
