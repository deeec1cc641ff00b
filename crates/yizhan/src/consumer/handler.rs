//! Handlers of other shapes: typed, and blocking. Each adapter fits wherever a handler does.

use std::{borrow::Borrow, error::Error, panic, sync::Arc};

use futures_util::future::{BoxFuture, Either, Ready, ready};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::{Delivery, Outcome, supervise::note_thread};

/// Any error that a handler returns with `?`.
pub type HandlerError = Box<dyn Error + Send + Sync>;

pub(crate) type Handled = Result<Outcome, HandlerError>;

/// A handler whose type no longer matters.
pub(crate) type Boxed<Input> = Arc<dyn Fn(Input) -> BoxFuture<'static, Handled> + Send + Sync>;

/// A delivery whose body has been decoded.
#[derive(Clone, Debug)]
pub struct Json<T> {
    /// The body.
    pub body: T,
    /// The rest: its id, tag, attempt and so on.
    pub delivery: Delivery,
}

impl<T> Borrow<Delivery> for Json<T> {
    fn borrow(&self) -> &Delivery {
        &self.delivery
    }
}

/// Decodes each body as JSON for `handler`. No retry could mend one that can't be decoded, so it
/// becomes a dead letter at once, with the reason.
///
/// ```
/// # #[tokio::main] async fn main() -> yizhan::Result<()> {
/// # use yizhan::{Message, Outcome, testing::TestKit};
/// use yizhan::handler::{Json, json};
///
/// # let kit = TestKit::new().await?;
/// # let mq = kit.client();
/// let add = json(|amounts: Json<Vec<u32>>| async move {
///     println!("{}", amounts.body.iter().sum::<u32>());
///     Ok(Outcome::Ack)
/// });
/// let _totals = mq.consumer("totals").follow("amounts").start(add).await?;
///
/// mq.send("amounts", Message::text("[1, -2]")).await?;
/// kit.idle().await;
/// let dead = kit.dead_letters("totals").await?;
/// assert!(dead[0].failures[0].reason.as_str().contains("expected u32"));
/// # Ok(()) }
/// ```
pub fn json<T, H, F>(
    handler: H,
) -> impl Fn(Delivery) -> Either<F, Ready<Result<Outcome, HandlerError>>> + Send + Sync + 'static
where
    T: DeserializeOwned,
    H: Fn(Json<T>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Outcome, HandlerError>>,
{
    move |delivery| match decode(&delivery) {
        Ok(body) => Either::Left(handler(Json { body, delivery })),
        Err(outcome) => Either::Right(ready(Ok(outcome))),
    }
}

/// Runs a plain function as a handler, on a thread where it may block.
///
/// A thread can't be cancelled. It is told through [`Delivery::is_cancelled`], its message is
/// retried within about a second whatever it then returns, and its worker takes nothing new until
/// it has returned.
pub fn blocking<Input, Output, H>(
    handler: H,
) -> impl Fn(Input) -> BoxFuture<'static, Result<Output, HandlerError>> + Send + Sync + 'static
where
    Input: Send + 'static,
    Output: Send + 'static,
    H: Fn(Input) -> Result<Output, HandlerError> + Send + Sync + 'static,
{
    let handler = Arc::new(handler);
    move |input| {
        let handler = handler.clone();
        Box::pin(async move {
            let running = note_thread();
            // If the pool has no thread for it until after it is cancelled, it must not start then.
            let (_wanted, mut unwanted) = oneshot::channel::<()>();
            let thread = tokio::task::spawn_blocking(crate::trace::carried_over(move || {
                let _running = running;
                match unwanted.try_recv() {
                    Err(oneshot::error::TryRecvError::Empty) => handler(input),
                    _ => Err("it was cancelled before it started".into()),
                }
            }));
            match thread.await.map_err(|failure| failure.try_into_panic()) {
                Ok(handled) => handled,
                Err(Ok(panic)) => panic::resume_unwind(panic),
                Err(Err(shut_down)) => Err(shut_down.into()),
            }
        })
    }
}

pub(crate) fn boxed<Input, H, F>(handler: H) -> Boxed<Input>
where
    H: Fn(Input) -> F + Send + Sync + 'static,
    F: Future<Output = Handled> + Send + 'static,
{
    Arc::new(move |input| Box::pin(handler(input)))
}

pub(super) fn decode<T: DeserializeOwned>(delivery: &Delivery) -> Result<T, Outcome> {
    delivery.json().map_err(|error| Outcome::DeadLetter(error.message().to_owned()))
}
