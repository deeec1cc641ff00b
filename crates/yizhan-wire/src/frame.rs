//! Frames on a byte stream: two little-endian `u32` lengths, a CBOR head, then messages as they are.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use minicbor::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use yizhan_core::{Error, ErrorKind, Result, limits};

use crate::MAGIC;

const LENGTHS_BYTES: usize = 8;
const USUAL_HEAD_BYTES: usize = 256;

/// The least room that a read is given, beyond the rest of the frame in progress.
const READ_AHEAD_BYTES: usize = 16 << 10;

/// A connection gives back a buffer that one large frame has grown past this.
const IDLE_BUFFER_BYTES: usize = 2 << 20;

/// Messages smaller than this are copied in among the heads. Larger ones are written in place.
const COPY_BELOW_BYTES: usize = 8 << 10;

/// Leaves space for the `missing` rest of a frame, and for a read of about `read_bytes`. A peer that
/// only announces a large frame gets little, since the space is in proportion to what it has sent.
#[inline]
pub fn make_room(buffer: &mut BytesMut, missing: usize, received: usize, read_bytes: usize) {
    let (spare, room) = (buffer.capacity() - buffer.len(), missing.min(received.saturating_mul(8)));
    if spare < read_bytes / 4 || (spare < room && room == missing) {
        buffer.reserve(room + read_bytes);
    }
}

/// A decoded head, and the messages after it, which are not yet checked.
pub struct Frame<T> {
    /// A hello, a call or an answer.
    pub head: T,
    /// The bytes of a batch.
    pub messages: Bytes,
}

/// The receiving half of a connection.
pub struct FrameReader<R> {
    stream: R,
    buffer: BytesMut,
    magic_seen: bool,
    /// The size of the frame in progress, once that is known.
    frame_bytes: usize,
    received: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// Reads from the start of a connection.
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new(), magic_seen: false, frame_bytes: 0, received: 0 }
    }

    /// The bytes that have been read, and not taken.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// The size of the frame in progress, or 0 until that is known.
    pub fn announced(&self) -> usize {
        self.frame_bytes
    }

    /// Reads once. The end of the stream is an error. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() && self.buffer.try_reclaim(IDLE_BUFFER_BYTES) {
            self.buffer = BytesMut::new();
        }
        let missing = self.frame_bytes.saturating_sub(self.buffer.len());
        make_room(&mut self.buffer, missing, self.received, READ_AHEAD_BYTES);
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            read => {
                self.received = self.received.saturating_add(read);
                Ok(())
            }
        }
    }

    /// The next frame, if all of it has been read. After an error the stream is unusable.
    pub fn take<T: for<'a> Decode<'a, ()>>(&mut self) -> Result<Option<Frame<T>>> {
        if !self.magic_seen {
            if self.buffer.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
                let message = "the other side does not speak Yizhan's protocol; check the address";
                return Err(Error::new(ErrorKind::Protocol, message));
            }
            if self.buffer.len() < MAGIC.len() {
                return Ok(None);
            }
            self.buffer.advance(MAGIC.len());
            self.magic_seen = true;
        }
        let Some(mut lengths) = self.buffer.get(..LENGTHS_BYTES) else { return Ok(None) };
        let (head_bytes, message_bytes) = (lengths.get_u32_le(), lengths.get_u32_le());
        let size = (head_bytes as usize).saturating_add(message_bytes as usize);
        limits::FRAME.check(size)?;
        self.frame_bytes = LENGTHS_BYTES + size;
        if self.buffer.len() < self.frame_bytes {
            return Ok(None);
        }
        let mut frame = self.buffer.split_to(std::mem::take(&mut self.frame_bytes));
        let head =
            minicbor::decode(&frame[LENGTHS_BYTES..][..head_bytes as usize]).map_err(|cause| {
                Error::new(ErrorKind::Protocol, format!("a malformed frame: {cause}"))
            })?;
        frame.advance(LENGTHS_BYTES + head_bytes as usize);
        Ok(Some(Frame { head, messages: frame.freeze() }))
    }

    /// Waits for the next frame. Cancelling it loses nothing.
    pub async fn read<T: for<'a> Decode<'a, ()>>(&mut self) -> Result<Frame<T>> {
        loop {
            if let Some(frame) = self.take()? {
                return Ok(frame);
            }
            self.fill().await.map_err(|e| Error::new(ErrorKind::Unavailable, e.to_string()))?;
        }
    }

    /// Gives the stream back.
    pub fn into_inner(self) -> R {
        self.stream
    }
}

/// The sending half of a connection. All that is put in between two writes leaves in one.
pub struct FrameWriter<W> {
    stream: W,
    /// To be written before `latest`.
    earlier: VecDeque<Bytes>,
    latest: BytesMut,
    unwritten: usize,
    /// Whether TLS may be holding some of what was written.
    is_unflushed: bool,
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    /// Writes from the start of a connection.
    pub fn new(stream: W) -> Self {
        Self {
            stream,
            earlier: VecDeque::new(),
            latest: MAGIC[..].into(),
            unwritten: MAGIC.len(),
            is_unflushed: false,
        }
    }

    /// Queues a frame, unless it is past the limit.
    pub fn put(&mut self, head: &impl Encode<()>, messages: &Bytes) -> Result<()> {
        let mut encoded = Vec::with_capacity(USUAL_HEAD_BYTES);
        minicbor::encode(head, &mut encoded).expect("writing to a Vec can't fail");
        let head = encoded;
        limits::FRAME.check(head.len() + messages.len())?;
        self.latest.put_u32_le(head.len() as u32);
        self.latest.put_u32_le(messages.len() as u32);
        self.latest.put_slice(&head);
        if messages.len() < COPY_BELOW_BYTES {
            self.latest.put_slice(messages);
        } else {
            self.earlier.extend([self.latest.split().freeze(), messages.clone()]);
        }
        self.unwritten += LENGTHS_BYTES + head.len() + messages.len();
        Ok(())
    }

    /// The bytes that are queued.
    pub fn unwritten(&self) -> usize {
        self.unwritten.max(self.is_unflushed.into())
    }

    /// Writes all that is queued. Cancelling it loses nothing.
    pub async fn flush(&mut self) -> io::Result<()> {
        while self.unwritten > 0 {
            let mut slices = [IoSlice::new(&[]); 32];
            let chunks = self.earlier.iter().map(|chunk| &chunk[..]).chain([&self.latest[..]]);
            let count = slices.iter_mut().zip(chunks).map(|(s, c)| *s = IoSlice::new(c)).count();
            match self.stream.write_vectored(&slices[..count]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.advance(written),
            }
        }
        if self.is_unflushed {
            self.stream.flush().await?;
            self.is_unflushed = false;
        }
        Ok(())
    }

    /// Writes all that is queued, and ends the stream.
    pub async fn finish(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.stream.shutdown().await
    }

    fn advance(&mut self, mut written: usize) {
        (self.unwritten, self.is_unflushed) = (self.unwritten - written, true);
        while let Some(chunk) = self.earlier.pop_front_if(|chunk| chunk.len() <= written) {
            written -= chunk.len();
        }
        match self.earlier.front_mut() {
            Some(chunk) => chunk.advance(written),
            None => self.latest.advance(written),
        }
    }
}
