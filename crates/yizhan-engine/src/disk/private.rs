//! Saving a file that has a secret in it, with the same care as the engine's own files get.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use super::system;

/// Replaces a file, whole and durably, with one that only its owner can read. On Windows it has
/// its directory's permissions.
pub fn save_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    // One that is left over could have other permissions.
    let _ = fs::remove_file(&draft);
    let mut file = system::options(0).create_new(true).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    system::sync_directory(path.parent().filter(|own| own.is_dir()).unwrap_or(Path::new(".")))
}
