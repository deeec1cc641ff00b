//! What the machine can do at all: a log, a broker and a stream that do nothing else.

use std::{
    fs::File,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use memmap2::{Advice, MmapMut};
use rustix::fs::OFlags;
use yizhan_workloads::Plan;

const SECTOR: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
const BUFFER_BYTES: usize = 4 << 20;
const LOG_BYTES: u64 = 256 << 20;
const REPLY_BYTES: usize = 16;
const STREAM_WRITE_BYTES: usize = 256 << 10;

/// A ring of space that has been written before, so that a write syncs no metadata.
pub struct BareLog {
    file: File,
    position: u64,
    /// In huge pages, as the engine's is.
    memory: MmapMut,
}

impl BareLog {
    pub fn new(dir: &Path) -> Result<Self> {
        let (name, flags) = (tempfile::NamedTempFile::new_in(dir)?, OFlags::DIRECT | OFlags::DSYNC);
        let file = File::options().write(true).custom_flags(flags.bits() as i32).open(&name)?;
        let mut memory = MmapMut::map_anon(BUFFER_BYTES + HUGE_PAGE)?;
        memory.advise(Advice::HugePage)?;
        fastrand::fill(&mut memory);
        let mut log = Self { file, position: 0, memory };
        log.append(LOG_BYTES as usize)?;
        Ok(log)
    }

    /// Messages a second, written `window` at a time.
    pub fn write(&mut self, window: usize, plan: Plan) -> Result<f64> {
        timed(plan, || self.append(window * plan.body_bytes).map(|()| window as f64))
    }

    /// Messages a second through a broker that appends what it reads, and then answers.
    pub fn serve(&mut self, window: usize, plan: Plan) -> Result<f64> {
        let (mut client, mut server) = connected()?;
        let bodies = noise(window * plan.body_bytes);
        let (mut replies, mut replied_bytes, mut sent) = (vec![0; window * REPLY_BYTES], 0, 0);
        thread::scope(|scope| {
            scope.spawn(move || -> Result<()> {
                let mut unanswered = 0;
                while let read @ 1.. = server.read(self.buffer())? {
                    self.append(read)?;
                    unanswered += read;
                    server
                        .write_all(&self.buffer()[..unanswered / plan.body_bytes * REPLY_BYTES])?;
                    unanswered %= plan.body_bytes;
                }
                Ok(())
            });
            timed(plan, move || {
                let room = window - (sent - replied_bytes / REPLY_BYTES);
                client.write_all(&bodies[..room * plan.body_bytes])?;
                let read = client.read(&mut replies)?;
                ensure!(read > 0, "the bare broker has failed");
                (sent, replied_bytes) = (sent + room, replied_bytes + read);
                Ok(read as f64 / REPLY_BYTES as f64)
            })
        })
    }

    fn append(&mut self, bytes: usize) -> Result<()> {
        for done in (0..bytes).step_by(BUFFER_BYTES) {
            let (size, start) =
                ((bytes - done).min(BUFFER_BYTES).next_multiple_of(SECTOR), self.start());
            if self.position + size as u64 > LOG_BYTES {
                self.position = 0;
            }
            self.file.write_all_at(&self.memory[start..][..size], self.position)?;
            self.position += size as u64;
        }
        Ok(())
    }

    fn buffer(&mut self) -> &mut [u8] {
        let start = self.start();
        &mut self.memory[start..][..BUFFER_BYTES]
    }

    fn start(&self) -> usize {
        self.memory.as_ptr().align_offset(HUGE_PAGE)
    }
}

/// Messages' worth of bytes a second through a TCP connection.
pub fn loopback(plan: Plan) -> Result<f64> {
    let ((mut client, mut server), mut buffer) = (connected()?, noise(BUFFER_BYTES));
    thread::spawn(move || {
        let block = noise(STREAM_WRITE_BYTES);
        while server.write_all(&block).is_ok() {}
    });
    timed(plan, || Ok(client.read(&mut buffer)? as f64 / plan.body_bytes as f64))
}

/// Repeats a step, which says how many messages it has done.
fn timed(plan: Plan, mut step: impl FnMut() -> Result<f64>) -> Result<f64> {
    let (start, mut done) = (Instant::now(), 0.0);
    while start.elapsed() < plan.duration {
        done += step()?;
    }
    Ok(done / start.elapsed().as_secs_f64())
}

fn connected() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (client, server) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    Ok((client, server))
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::fill(&mut noise);
    noise
}
