//! `yizhan://`, which carries calls over TCP.

use std::{
    pin::pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::BoxFuture;
use yizhan_core::{
    Batch, Error, ErrorKind, Result, SessionId,
    operation::{Answer, Call, Reply},
};
use yizhan_wire::{DEFAULT_PORT, Frame, FrameReader, FrameWriter, Hello, NO_CALL, Proof, VERSION};

use super::{
    AccessKey, Backend, Channel,
    dial::{Dialler, Reader, Writer, lost},
    url::Url,
};

pub(crate) struct Remote {
    dialler: Dialler,
    key: Option<AccessKey>,
    session: SessionId,
    timeout: Duration,
}

impl Remote {
    /// Takes what follows `yizhan://`. A key in that comes before `key`.
    pub fn new(url: &str, key: Option<AccessKey>, timeout: Duration) -> Result<Self> {
        let url = Url::parse(url, DEFAULT_PORT, &["tls", "ca"])?;
        let dialler = Dialler::new(&url, url.tls()?.unwrap_or(false))?;
        Ok(Self {
            dialler,
            key: url.key.or(key),
            session: SessionId(crate::random_identity()?),
            timeout,
        })
    }

    async fn dial(&self) -> Result<Socket> {
        let (reader, writer) = self.dialler.dial().await?;
        let mut socket =
            Socket { reader: FrameReader::new(reader), writer: FrameWriter::new(writer) };
        let hello = Hello {
            version: VERSION,
            session: self.session,
            key: self.key.as_ref().map(|key| key.name.clone()),
        };
        socket.writer.put(&hello, Batch::default().bytes())?;
        if let (Reply::Challenge(challenge), Some(key)) = (socket.exchange().await?, &self.key) {
            socket.writer.put(&Proof::new(&key.secret, &challenge), Batch::default().bytes())?;
            socket.exchange().await?;
        }
        Ok(socket)
    }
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
                let (address, cause) = (&self.dialler.host, error.message());
                let verb = if error.kind() == ErrorKind::Denied { "use" } else { "reach" };
                Error::new(
                    error.kind(),
                    format!("can't {verb} yizhan://{address}: {cause}{advice}"),
                )
            })?;
            Ok(Box::new(socket) as _)
        })
    }

    fn reconnects(&self) -> bool {
        true
    }
}

struct Socket {
    reader: FrameReader<Reader>,
    writer: FrameWriter<Writer>,
}

impl Socket {
    async fn exchange(&mut self) -> Result<Reply> {
        self.writer.flush().await.map_err(lost)?;
        self.reader.read::<Answer>().await?.head.result
    }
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
