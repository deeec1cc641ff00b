//! `yizhan verify`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use yizhan_engine::disk::FileDisk;

use yizhan_core::notation::show_size;

use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The data directory
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
}

impl Arguments {
    /// Unlike `serve`, it does not make a directory that is missing.
    pub fn open(&self) -> Result<FileDisk> {
        let has_files = self.data_dir.read_dir().is_ok_and(|mut files| files.next().is_some());
        ensure!(
            has_files,
            "there is no data directory at {}; check the path",
            self.data_dir.display()
        );
        Ok(FileDisk::open(&self.data_dir)?)
    }
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let (disk, path) = (arguments.open()?, arguments.data_dir.display());
    let spinner = output::busy("checking");
    let found = yizhan_engine::verify(disk)?;
    drop(spinner);
    if json {
        output::print_json([&found])?;
    } else if found.damage.is_empty() {
        writeln!(io::stdout(), "sound: {} messages, {}", found.messages, show_size(found.bytes))?;
    } else {
        found.damage.iter().try_for_each(|damage| writeln!(io::stdout(), "{damage}"))?;
    }
    let advice = format!("restore a backup, or run `yizhan repair --data-dir {path}`");
    ensure!(found.damage.is_empty(), "{path} is damaged; {advice}");
    Ok(())
}
