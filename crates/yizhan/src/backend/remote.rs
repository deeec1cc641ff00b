//! `yizhan://`, which carries calls over TCP.

use std::{
    pin::pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::net::{
    TcpStream,
    tcp::{OwnedReadHalf, OwnedWriteHalf},
};
use yizhan_core::{
    Batch, Error, ErrorKind, Result, SessionId,
    operation::{Answer, Call},
};
use yizhan_wire::{DEFAULT_PORT, Frame, FrameReader, FrameWriter, Hello, NO_CALL, VERSION};

use super::{Backend, Channel, url::Url};

pub(crate) struct Remote {
    /// `HOST:PORT`.
    address: String,
    session: SessionId,
    timeout: Duration,
}

impl Remote {
    /// Takes what follows `yizhan://`.
    pub fn new(url: &str, timeout: Duration) -> Result<Self> {
        let Url { key, hosts, .. } = Url::parse(url, DEFAULT_PORT, &[])?;
        let (None, [host]) = (key, &hosts[..]) else {
            return Err(Error::invalid(
                "a server has one address and no access key; use yizhan://HOST:PORT",
            ));
        };
        Ok(Self {
            address: host.to_string(),
            session: SessionId(crate::random_identity()?),
            timeout,
        })
    }

    async fn dial(&self) -> Result<Socket> {
        let stream = TcpStream::connect(&self.address).await.map_err(lost)?;
        stream.set_nodelay(true).map_err(lost)?;
        let (reader, writer) = stream.into_split();
        let (mut reader, mut writer) = (FrameReader::new(reader), FrameWriter::new(writer));
        writer.put(&Hello { version: VERSION, session: self.session }, Batch::default().bytes())?;
        writer.flush().await.map_err(lost)?;
        reader.read::<Answer>().await?.head.result?;
        Ok(Socket { reader, writer })
    }
}

fn lost(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Unavailable, cause.to_string())
}

impl Backend for Remote {
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Channel>>> {
        Box::pin(async {
            let dialled = tokio::time::timeout(self.timeout, self.dial()).await;
            let silent = |_| Err(lost(format_args!("no answer in {:?}", self.timeout)));
            let socket = dialled.unwrap_or_else(silent).map_err(|error| {
                let advice = match error.kind() {
                    ErrorKind::Unavailable => "; check the URL, and that `yizhan serve` is running",
                    _ => "",
                };
                let (address, cause) = (&self.address, error.message());
                Error::new(error.kind(), format!("can't reach yizhan://{address}: {cause}{advice}"))
            })?;
            Ok(Box::new(socket) as _)
        })
    }

    fn reconnects(&self) -> bool {
        true
    }
}

struct Socket {
    reader: FrameReader<OwnedReadHalf>,
    writer: FrameWriter<OwnedWriteHalf>,
}

impl Channel for Socket {
    fn put(&mut self, call: &Call) -> Result<()> {
        self.writer.put(call, call.messages.bytes())
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer>> {
        // These futures keep their progress in the reader and the writer, so fresh ones carry on.
        // A failed write shows as a failed read too, after the answers that did arrive.
        let _ = pin!(self.writer.flush()).poll(cx);
        let Frame { head, messages } = ready!(pin!(self.reader.read::<Answer>()).poll(cx))?;
        Poll::Ready(match head {
            Answer { number: NO_CALL, result: Err(reason), .. } => Err(reason),
            head => Ok(Answer { messages: Batch::parse(messages)?, ..head }),
        })
    }
}
