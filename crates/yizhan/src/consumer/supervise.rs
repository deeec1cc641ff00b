//! Running one handler to its end: an outcome, an error, a panic or a cancellation.

use std::{any::Any, cell::RefCell, error::Error, panic::AssertUnwindSafe};

use futures_util::{FutureExt, future::join_all};
use tokio::sync::oneshot;

use super::{Outcome, handler::Handled};

tokio::task_local! {
    /// One for each thread that the running handler has started. It closes when the thread is done.
    static THREADS: RefCell<Vec<oneshot::Receiver<()>>>;
}

/// Gives what a thread of the running handler is to hold until it is done.
pub(super) fn note_thread() -> oneshot::Sender<()> {
    let (running, done) = oneshot::channel();
    let _ = THREADS.try_with(|threads| threads.borrow_mut().push(done));
    running
}

/// Runs a handler, and gives its outcome, the reason why it failed, or `None` if it was cancelled.
/// By then none of it is running, so it can't overlap with the worker's next.
pub(super) async fn supervise(
    handling: impl Future<Output = Handled>,
    cancelled: impl Future<Output = ()>,
) -> Option<Result<Outcome, String>> {
    let supervised = async {
        tokio::select! {
            biased;
            handled = AssertUnwindSafe(handling).catch_unwind() => return Some(match handled {
                Ok(handled) => handled.map_err(|error| with_causes(&*error)),
                Err(panic) => Err(panic_text(&*panic)),
            }),
            () = cancelled => {}
        }
        join_all(THREADS.with(RefCell::take)).await;
        None
    };
    THREADS.scope(RefCell::default(), supervised).await
}

pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    format!("the handler panicked: {}", text.unwrap_or("with no message"))
}
