//! Following a message through `tracing`, and through the W3C property `traceparent`.
//!
//! A send and a delivery each have a span at the level `DEBUG`. What a handler sends carries the
//! `traceparent` of the message that it is handling, so a trace goes on from queue to queue. A program
//! that has a tracer of its own [gives that](set_source) instead.

use std::sync::{Arc, OnceLock};

use futures_util::future::Either;
use tracing::{Instrument, Span};
use yizhan_core::Message;

use crate::Delivery;

const PROPERTY: &str = "traceparent";

static SOURCE: OnceLock<fn() -> Option<String>> = OnceLock::new();

tokio::task_local! {
    static HANDLED: Arc<str>;
}

/// Has each send that has no `traceparent` ask `source` for one, as from the program's current
/// OpenTelemetry context. Only the first call in a process counts.
pub fn set_source(source: fn() -> Option<String>) {
    let _ = SOURCE.set(source);
}

pub(crate) fn sending(topic: &str) -> Span {
    tracing::debug_span!("send", topic)
}

/// A message that has no room for the property goes without.
#[inline]
pub(crate) fn carrying(message: Message) -> Message {
    let parent = SOURCE
        .get()
        .and_then(|source| source())
        .or_else(|| HANDLED.try_with(|own| own.to_string()).ok());
    let Some(parent) = parent.filter(|_| !message.has_property(PROPERTY)) else { return message };
    Some(message.clone().property(PROPERTY, parent))
        .filter(|own| own.check().is_ok())
        .unwrap_or(message)
}

/// Runs a handler within its delivery's span and trace.
pub(crate) fn handling<F: Future>(
    delivery: Delivery,
    handler: impl FnOnce(Delivery) -> F,
) -> impl Future<Output = F::Output> {
    let (topic, group, traceparent) =
        (delivery.topic(), delivery.group(), delivery.property(PROPERTY));
    let span = tracing::debug_span!("delivery", topic, group, id = %delivery.id(), attempt = delivery.attempt(), traceparent);
    let parent = traceparent.map(Arc::from);
    let work = async { handler(delivery).await }.instrument(span);
    match parent {
        Some(parent) => Either::Left(HANDLED.scope(parent, work)),
        None => Either::Right(work),
    }
}

/// Takes both along to another thread.
pub(crate) fn carried_over<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let (span, parent) = (Span::current(), HANDLED.try_with(Arc::clone).ok());
    move || {
        span.in_scope(|| match parent {
            Some(parent) => HANDLED.sync_scope(parent, work),
            None => work(),
        })
    }
}
