//! `yizhan backup`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use yizhan::admin::Admin;
use yizhan_engine::disk::FileDisk;

use yizhan_core::notation::show_size;

use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// A directory that is empty or missing. To restore, serve it or a copy of it
    #[arg(value_name = "DEST")]
    directory: PathBuf,
}

pub async fn run(Arguments { directory }: Arguments, admin: &Admin, json: bool) -> Result<()> {
    let style = ProgressStyle::with_template("{bar} {bytes} of {total_bytes}, {eta} to go")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let copy = admin.backup(&directory, move |so_far| {
        bar.set_length(so_far.total);
        bar.set_position(so_far.copied);
    });
    let bytes = copy.await?.total;

    let (spinner, disk) = (output::busy("checking the copy"), FileDisk::open(&directory)?);
    let checked = tokio::task::spawn_blocking(|| yizhan_engine::verify(disk)).await??;
    drop(spinner);
    let (path, messages) = (directory.display(), checked.messages);
    ensure!(
        checked.damage.is_empty(),
        "the backup in {path} is complete but damaged, as the broker's own data may be: {}",
        checked.damage.join("; ")
    );
    if json {
        let report = serde_json::json!({ "directory": path.to_string(), "messages": messages, "bytes": bytes });
        return Ok(output::print_json([report])?);
    }
    output::note(format_args!("backed up {messages} messages to {path}, in {}", show_size(bytes)));
    Ok(())
}
