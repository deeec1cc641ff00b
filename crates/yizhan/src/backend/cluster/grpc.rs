//! gRPC on one HTTP/2 connection: each message behind its length, and the outcome in the trailers.
//!
//! It is written on `h2` because tonic's client spends more on a call than all the rest of a send does.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream, client::SendRequest};
use http::{HeaderMap, Method, Request, StatusCode, Uri};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::{
    io::{BufReader, copy_buf, duplex, join},
    sync::Mutex,
    time::timeout,
};
use yizhan_core::limits;
use yizhan_wire::grpc::{PREFIX_BYTES, SERVICE, code, prefix, split_message};

use super::fault::Fault;
use crate::backend::dial::Dialler;

const DIAL_PATIENCE: Duration = Duration::from_secs(5);
const GATHERED_BYTES: usize = 128 << 10;
/// The calls that are made before the other side has said how many it takes at once.
const FIRST_CALLS: usize = 100;
const WINDOW_BYTES: u32 = 8 << 20;

/// It dials at the first call, and again after the other side has closed it. A failure to dial is final.
pub(super) struct Connection {
    dialler: Arc<Dialler>,
    /// The start of each method's URI.
    service: String,
    sender: Mutex<Option<Result<SendRequest<Bytes>, Fault>>>,
}

/// What the other side says in one call. Dropping it ends the call.
pub(super) struct Answers {
    body: RecvStream,
    unread: BytesMut,
    _ours: SendStream<Bytes>,
}

impl Connection {
    pub fn to(dialler: &Arc<Dialler>) -> Arc<Self> {
        let service = format!("{}://{}{SERVICE}/", dialler.scheme(), dialler.host);
        Arc::new(Self { dialler: dialler.clone(), service, sender: Mutex::default() })
    }

    /// Makes a call with one message. With `stays_open`, our side of it does not end there.
    pub async fn call(
        &self,
        (method, headers): (&str, HeaderMap),
        asked: &impl Message,
        stays_open: bool,
    ) -> Result<Answers, Fault> {
        let mut request = Request::new(());
        let uri = Uri::try_from([&self.service, method].concat()).map_err(Fault::unsent)?;
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, uri, headers);
        let size = asked.encoded_len();
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + size);
        bytes.extend_from_slice(&prefix(size.try_into().map_err(Fault::unsent)?));
        asked.encode(&mut bytes).map_err(Fault::unsent)?;

        let (response, mut ours) =
            self.sender().await?.send_request(request, false).map_err(Fault::unsent)?;
        ours.send_data(bytes.into(), !stays_open).map_err(Fault::unanswered)?;
        let (head, body) = response.await.map_err(Fault::unanswered)?.into_parts();
        let refused = |code| Err(Fault::refused(code, head.status));
        match head.status {
            // A call that fails at once has its outcome here.
            StatusCode::OK => check(&head.headers)?,
            StatusCode::UNAUTHORIZED => refused(code::UNAUTHORISED)?,
            StatusCode::FORBIDDEN => refused(code::FORBIDDEN)?,
            StatusCode::NOT_FOUND => refused(code::BAD_REQUEST)?,
            other => Err(Fault::unanswered(other))?,
        }
        Ok(Answers { body, unread: BytesMut::new(), _ours: ours })
    }

    async fn sender(&self) -> Result<SendRequest<Bytes>, Fault> {
        let mut own = self.sender.lock().await;
        if let Some(dialled) = own.clone()
            && let Ok(sender) = dialled?.ready().await
        {
            return Ok(sender);
        }
        let silent = |_| Err(Fault::unsent(format_args!("no answer in {DIAL_PATIENCE:?}")));
        let dialled = timeout(DIAL_PATIENCE, Box::pin(self.dial())).await.unwrap_or_else(silent);
        own.insert(dialled).clone()
    }

    /// `h2` flushes after each request's body. So it writes to a pipe in memory, and all that has
    /// gathered there goes to the socket at once.
    async fn dial(&self) -> Result<SendRequest<Bytes>, Fault> {
        let (reader, mut writer) =
            self.dialler.dial().await.map_err(|error| Fault::unsent(error.message()))?;
        let ((pipe, gathered), mut settings) = (duplex(GATHERED_BYTES), h2::client::Builder::new());
        settings.initial_max_send_streams(FIRST_CALLS);
        settings.initial_window_size(WINDOW_BYTES / 4).initial_connection_window_size(WINDOW_BYTES);
        let (sender, connection) = settings
            .enable_push(false)
            .handshake(join(reader, pipe))
            .await
            .map_err(Fault::unsent)?;
        let mut gathered = BufReader::with_capacity(GATHERED_BYTES, gathered);
        // Its calls report whatever ends it.
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                _ = copy_buf(&mut gathered, &mut writer) => {}
            }
        });
        Ok(sender)
    }
}

impl Answers {
    /// The next message, or `None` once the call has ended well. Cancelling it loses nothing.
    pub async fn next<Told: Message + Default>(&mut self) -> Result<Option<Told>, Fault> {
        loop {
            let next = split_message(&mut self.unread, limits::FRAME.max);
            if let Some(bytes) = next.map_err(|error| Fault::unanswered(error.message()))? {
                return Told::decode(bytes).map(Some).map_err(Fault::unanswered);
            }
            let Some(data) = self.body.data().await.transpose().map_err(Fault::unanswered)? else {
                break;
            };
            self.body.flow_control().release_capacity(data.len()).map_err(Fault::unanswered)?;
            self.unread.extend_from_slice(&data);
        }
        self.body.trailers().await.map_err(Fault::unanswered)?.iter().try_for_each(check)?;
        if self.unread.is_empty() {
            Ok(None)
        } else {
            Err(Fault::unanswered("its answer was cut short"))
        }
    }
}

/// Passes an outcome that is good, or none.
fn check(headers: &HeaderMap) -> Result<(), Fault> {
    let header = |name| headers.get(name).map(|value| value.as_bytes());
    let cause =
        || percent_decode(header("grpc-message").unwrap_or(b"the call failed")).decode_utf8_lossy();
    const INVALID_ARGUMENT: &[u8] = b"3";
    const PERMISSION_DENIED: &[u8] = b"7";
    const UNIMPLEMENTED: &[u8] = b"12";
    const UNAUTHENTICATED: &[u8] = b"16";
    Err(match header("grpc-status") {
        None | Some(b"0") => return Ok(()),
        Some(UNAUTHENTICATED) => Fault::refused(code::UNAUTHORISED, cause()),
        Some(PERMISSION_DENIED) => Fault::refused(code::FORBIDDEN, cause()),
        Some(INVALID_ARGUMENT | UNIMPLEMENTED) => Fault::refused(code::BAD_REQUEST, cause()),
        Some(_) => Fault::unanswered(cause()),
    })
}
