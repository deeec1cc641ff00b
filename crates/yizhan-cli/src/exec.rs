//! Running a shell command for one delivery.

use std::{
    collections::BTreeMap,
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStderr, Command},
};
use yizhan::Delivery;
use yizhan_core::limits;

use crate::platform;

/// Something that the command left running can keep its standard error open for ever.
const STDERR_PATIENCE: Duration = Duration::from_millis(200);

/// Runs `script` with `sh -c`. A failed attempt gives the reason to record, and the outer error is
/// one that is no fault of the message. Dropping the future kills the command and all it started.
pub async fn run(script: &str, group: &str, delivery: &Delivery) -> io::Result<Result<(), String>> {
    let mut stderr_tail = Vec::new();
    match spawn_and_wait(script, group, delivery, &mut stderr_tail).await {
        Ok(status) if status.success() => Ok(Ok(())),
        Ok(status) => Ok(Err(reason(status, &stderr_tail))),
        Err(cause) if cause.kind() == io::ErrorKind::ArgumentListTooLong => {
            Ok(Err(format!("the metadata does not fit in the environment: {cause}")))
        }
        Err(cause) => Err(cause),
    }
}

/// How the command ended, and as much of the end of its standard error as a reason can hold.
fn reason(status: ExitStatus, stderr_tail: &[u8]) -> String {
    let outcome = status.to_string();
    let said = String::from_utf8_lossy(stderr_tail);
    let said = said.trim();
    if said.is_empty() {
        return outcome;
    }
    let room = limits::REASON_BYTES.saturating_sub(outcome.len() + ": ".len());
    format!("{outcome}: {}", &said[said.ceil_char_boundary(said.len().saturating_sub(room))..])
}

async fn spawn_and_wait(
    script: &str,
    group: &str,
    delivery: &Delivery,
    stderr_tail: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let mut command = Command::new("sh");
    command.arg("-c").arg(script).envs(variables(group, delivery));
    let mut child =
        platform::lead_group(&mut command).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut running = ProcessGroup(child.id());
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());

    let mut pipes = std::pin::pin!(async {
        // The command need not read the body, so a closed pipe is no failure.
        let feed = async { stdin?.write_all(delivery.body()).await.ok() };
        tokio::join!(feed, relay(stderr, stderr_tail));
    });
    let (status, drained) = tokio::select! {
        status = child.wait() => (status, false),
        () = &mut pipes => (child.wait().await, true),
    };
    running.0 = None;
    if !drained {
        let _ = tokio::time::timeout(STDERR_PATIENCE, pipes).await;
    }
    status
}

/// The metadata goes into the environment, so that none of it is ever read as shell code.
fn variables(group: &str, delivery: &Delivery) -> impl Iterator<Item = (&'static str, String)> {
    let properties = BTreeMap::from_iter(delivery.properties());
    [
        ("YIZHAN_ID", delivery.id().to_string()),
        ("YIZHAN_TOPIC", delivery.topic().to_owned()),
        ("YIZHAN_GROUP", group.to_owned()),
        ("YIZHAN_TAG", delivery.tag().unwrap_or_default().to_owned()),
        ("YIZHAN_KEYS", Vec::from_iter(delivery.keys()).join(" ")),
        ("YIZHAN_ORDER_KEY", delivery.order_key().unwrap_or_default().to_owned()),
        ("YIZHAN_PROPERTIES", serde_json::json!(properties).to_string()),
        ("YIZHAN_ATTEMPT", delivery.attempt().to_string()),
        ("YIZHAN_RESEND", delivery.is_resend().to_string()),
    ]
    .into_iter()
    // A variable can't hold a NUL.
    .map(|(name, value)| (name, value.replace('\0', "\u{FFFD}")))
}

/// Passes the command's standard error on to ours, and keeps the end of it.
async fn relay(stderr: Option<ChildStderr>, tail: &mut Vec<u8>) {
    let Some(mut stderr) = stderr else { return };
    let (mut block, mut ours) = ([0; 8192], tokio::io::stderr());
    while let Ok(read @ 1..) = stderr.read(&mut block).await {
        tail.extend_from_slice(&block[..read]);
        tail.drain(..tail.len().saturating_sub(2 * limits::REASON_BYTES));
        let _ = ours.write_all(&block[..read]).await;
    }
    let _ = ours.flush().await;
}

/// Kills a process group when dropped.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            platform::kill_group(leader);
        }
    }
}
