//! An HTTP client that does next to nothing, since it shares two cores with the server.

use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::process::Process;

pub fn request(line: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("{line} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}

pub struct Connection {
    stream: TcpStream,
    reply: Vec<u8>,
}

impl Connection {
    pub async fn to(server: &Process) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", server.port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, reply: Vec::new() })
    }

    /// Does not wait for the reply.
    pub async fn tell(&mut self, request: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(request).await?)
    }

    /// Gives the reply's body.
    pub async fn ask(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.tell(request).await?;
        self.reply.clear();
        loop {
            self.reply.reserve(4096);
            ensure!(self.stream.read_buf(&mut self.reply).await? > 0, "the server hung up");
            if let Some(body) = body_in(&self.reply).filter(|body| body.end <= self.reply.len()) {
                ensure!(
                    self.reply.starts_with(b"HTTP/1.1 200"),
                    "{}",
                    String::from_utf8_lossy(&self.reply)
                );
                return Ok(&self.reply[body]);
            }
        }
    }
}

fn body_in(reply: &[u8]) -> Option<Range<usize>> {
    let head = str::from_utf8(&reply[..memmem::find(reply, b"\r\n\r\n")? + 4]).ok()?;
    let length: usize = head.split_once("content-length: ")?.1.split_once('\r')?.0.parse().ok()?;
    Some(head.len()..head.len() + length)
}
