//! Standard input as lines, read on a thread of its own.

use std::io::{self, Read};

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;
use yizhan_core::limits;

const READ_BYTES: usize = 256 << 10;

/// So few that a chunk is sent in one piece, however much metadata each line is given.
const LINES_PER_CHUNK: usize = 256;

/// Chunks of lines, each as soon as it has been read. An error is the last item.
///
/// A line does not include its LF or CRLF. A byte-order mark is dropped, and if it says UTF-16 the
/// text becomes UTF-8. All other bytes stay as they are.
pub fn from_stdin() -> mpsc::Receiver<Result<Vec<Bytes>>> {
    let (chunks, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let input = decoded(io::stdin());
        if let Err(error) = split(input, |chunk| chunks.blocking_send(Ok(chunk)).is_ok()) {
            let _ = chunks.blocking_send(Err(error));
        }
    });
    receiver
}

/// Gives chunks to `deliver` until the input ends, or it returns `false`.
fn split(mut input: impl Read, mut deliver: impl FnMut(Vec<Bytes>) -> bool) -> Result<()> {
    let (mut block, mut pending) = (vec![0; READ_BYTES], BytesMut::new());
    loop {
        let read = input.read(&mut block).context("can't read standard input")?;
        pending.extend_from_slice(&block[..read]);
        let whole = match memchr::memrchr(b'\n', &block[..read]) {
            Some(last) => pending.len() - read + last + 1,
            None if read == 0 => pending.len(),
            None => 0,
        };
        let mut lines = lines_of(pending.split_to(whole).freeze()).peekable();
        while lines.peek().is_some() {
            let fitting = std::iter::from_fn(|| lines.next_if(|l| l.len() <= limits::BODY.max));
            let chunk = Vec::from_iter(fitting.take(LINES_PER_CHUNK));
            if chunk.is_empty() {
                return Err(too_long());
            }
            if !deliver(chunk) {
                return Ok(());
            }
        }
        if pending.len() > limits::BODY.max + "\r".len() {
            return Err(too_long());
        }
        if read == 0 {
            return Ok(());
        }
    }
}

fn lines_of(mut text: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let end = memchr::memchr(b'\n', &text).map_or(text.len(), |at| at + 1);
        let mut line = Some(text.split_to(end)).filter(|line| !line.is_empty())?;
        let content = line.strip_suffix(b"\n").map(|l| l.strip_suffix(b"\r").unwrap_or(l));
        line.truncate(content.map_or(end, <[u8]>::len));
        Some(line)
    })
}

/// The refusal of input that was not read to its end.
pub fn too_long() -> anyhow::Error {
    limits::BODY.refusal(format_args!("more than {}", limits::BODY.max)).into()
}

/// Drops a byte-order mark, and makes UTF-8 of what that says is UTF-16.
pub fn decoded(input: impl io::Read) -> impl io::Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
