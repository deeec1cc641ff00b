//! One connection of HTTP/1 or HTTP/2.

use std::{
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{Router, extract::Request};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep, timeout},
};
use tower::Service;

use crate::{
    caller::Caller,
    flow::{Budget, TICK},
};

/// How often a silent HTTP/2 client is asked whether it is there.
const PING: Duration = Duration::from_secs(30);
/// How long an HTTP/1 client has from one response to the end of its next request's headers.
const IDLE: Duration = Duration::from_secs(120);
/// Any connection is closed within twice this of its last request. No poll lasts as long.
const LONGEST_IDLE: Duration = Duration::from_secs(360);
const CALLS_AT_ONCE: u32 = 1024;
const HEADER_BYTES: usize = 64 << 10;

/// Serves one client, until it leaves or the server stops.
pub(crate) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    caller: Caller,
    routes: Router,
) {
    let (station, caller) = (caller.station.clone(), Arc::new(caller));
    let has_heard = AtomicBool::new(false);
    let service = service_fn(|mut request: Request<Incoming>| {
        has_heard.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(caller.clone());
        routes.clone().call(request)
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(2 * HEADER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .max_concurrent_streams(CALLS_AT_ONCE);
    let stream = Impatient { stream, budget: station.budget.clone(), stall: None };
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let idle = async {
        sleep(LONGEST_IDLE).await;
        while has_heard.swap(false, Ordering::Relaxed) {
            sleep(LONGEST_IDLE).await;
        }
    };
    let serving = async {
        tokio::select! {
            outcome = &mut connection => return outcome,
            () = idle => {}
            () = station.stopped() => {}
        }
        connection.as_mut().graceful_shutdown();
        timeout(LONGEST_IDLE, connection).await?
    };
    let has_broken = tokio::select! {
        outcome = serving => outcome.is_err(),
        () = caller.hang_up.notified() => true,
    };
    caller.has_broken.store(has_broken, Ordering::SeqCst);
}

/// A stream whose writes fail once the client has read nothing for too long.
struct Impatient<S> {
    stream: S,
    budget: Arc<Budget>,
    /// Since when, and when to look again.
    stall: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl<S> Impatient<S> {
    fn watch<T>(
        &mut self,
        written: Poll<io::Result<T>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        let (since, look) =
            self.stall.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(TICK))));
        while since.elapsed() <= self.budget.patience() {
            ready!(look.as_mut().poll(context));
            look.as_mut().reset(Instant::now() + TICK);
        }
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.watch(written, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
