//! Requests to one name server or broker, over a connection that is made again when it breaks.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{Mutex, mpsc, oneshot},
    time::timeout,
};
use yizhan_core::{Error, ErrorKind, Result};
use yizhan_wire::remoting::Packet;

const DIAL_PATIENCE: Duration = Duration::from_secs(5);
const ONE_TRY: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 256 << 10;

type Requests = mpsc::UnboundedSender<(Packet, oneshot::Sender<Packet>)>;

pub(super) struct Peer {
    address: String,
    /// Dropping it ends the connection.
    connection: Mutex<Option<Requests>>,
    /// Its release, as it gave that in its latest answer.
    pub version: AtomicI32,
}

impl Peer {
    pub fn new(address: &str) -> Arc<Self> {
        Arc::new(Self {
            address: address.into(),
            connection: Mutex::default(),
            version: AtomicI32::new(0),
        })
    }

    pub async fn ask(&self, request: Packet) -> Result<Packet> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            let message = format!(
                "can't reach RocketMQ at {}: {cause}; check that it is running",
                self.address
            );
            Error::new(ErrorKind::Unavailable, message)
        };
        let requests =
            timeout(DIAL_PATIENCE, self.connect()).await.map_err(|cause| unreachable(&cause))?;
        let (requests, (answering, answer)) =
            (requests.map_err(|cause| unreachable(&cause))?, oneshot::channel());
        requests.send((request, answering)).map_err(|_| unreachable(&"it hung up"))?;
        let Ok(Ok(answer)) = timeout(ONE_TRY, answer).await else {
            // A connection can die without a sign.
            self.connection.lock().await.take_if(|own| own.same_channel(&requests));
            return Err(Error::outcome_unknown(format_args!(
                "RocketMQ at {} did not answer",
                self.address
            )));
        };
        self.version.store(answer.version, Ordering::Relaxed);
        Ok(answer)
    }

    async fn connect(&self) -> std::io::Result<Requests> {
        let mut connection = self.connection.lock().await;
        if let Some(open) = connection.as_ref().filter(|own| !own.is_closed()) {
            return Ok(open.clone());
        }
        let (stream, (requests, queued)) =
            (TcpStream::connect(&self.address).await?, mpsc::unbounded_channel());
        stream.set_nodelay(true)?;
        tokio::spawn(carry(stream, queued));
        Ok(connection.insert(requests).clone())
    }
}

/// Goes on until either side ends it. Those who wait learn of that as their answers are dropped.
async fn carry(
    mut stream: TcpStream,
    mut queued: mpsc::UnboundedReceiver<(Packet, oneshot::Sender<Packet>)>,
) -> Option<()> {
    let ((mut reader, mut writer), mut waiting) = (stream.split(), HashMap::new());
    let (mut input, mut output, mut opaque) = (BytesMut::new(), BytesMut::new(), 0_i32);
    loop {
        if input.capacity() - input.len() < READ_BYTES / 4 {
            input.reserve(READ_BYTES);
        }
        tokio::select! {
            biased;
            next = queued.recv() => {
                let (mut request, answering) = next?;
                opaque = opaque.wrapping_add(1);
                request.opaque = opaque;
                request.put(&mut output);
                waiting.insert(opaque, answering);
            }
            written = writer.write_buf(&mut output), if !output.is_empty() => { written.ok()?; }
            read = reader.read_buf(&mut input) => {
                read.ok().filter(|count| *count > 0)?;
                while let Some(packet) = Packet::take(&mut input).ok()? {
                    if let Some(answering) = packet.is_response().then(|| waiting.remove(&packet.opaque)).flatten() {
                        let _ = answering.send(packet);
                    }
                }
            }
        }
    }
}
