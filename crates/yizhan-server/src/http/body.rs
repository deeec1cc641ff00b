//! Reading a request's body within the limits of size, time and memory, and then as JSON.

use std::{fmt, marker::PhantomData, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};
use yizhan_core::{Error, ErrorKind, Result, limits, notation::show_size};

use super::Problem;
use crate::flow::{Claim, TICK};

const SILENCE: Duration = Duration::from_secs(10);
/// A parser's complaint can quote what it was given.
const COMPLAINT_BYTES: usize = 400;

/// `claim` is left holding the body.
pub(crate) async fn read(mut body: Body, most: usize, claim: &mut Claim) -> Result<Bytes, Problem> {
    let too_large = || {
        let message = format!(
            "the request is over its limit of {}; send less at once",
            show_size(most as u64)
        );
        Problem {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            error: Error::new(ErrorKind::LimitExceeded, message),
        }
    };
    let too_slow = |error| Problem { status: StatusCode::REQUEST_TIMEOUT, error };
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let (mut first, mut all, mut times) = (Bytes::new(), BytesMut::new(), None);
    while !body.is_end_stream() {
        let is_in_budget = claim.hold(first.len() + all.len());
        // Most bodies have come with their headers, and need no timer.
        let frame = match is_in_budget.then(|| body.frame().now_or_never()).flatten() {
            Some(frame) => frame,
            None => {
                let (next_tick, heard_at) =
                    times.get_or_insert_with(|| (Instant::now() + TICK, Instant::now()));
                tokio::select! {
                    frame = body.frame(), if is_in_budget => frame.inspect(|_| *heard_at = Instant::now()),
                    () = sleep_until(*next_tick) => {
                        *next_tick += TICK;
                        claim.tick().map_err(too_slow)?;
                        if heard_at.elapsed() > SILENCE {
                            return Err(too_slow(Error::invalid(format!("no more of the request came for {SILENCE:?}; send all of it"))));
                        }
                        continue;
                    }
                }
            }
        };
        let Some(frame) = frame else { break };
        let broken = |cause| Error::invalid(format!("the request's body can't be read: {cause}"));
        let piece = frame.map_err(broken)?.into_data().unwrap_or_default();
        if first.len() + all.len() + piece.len() > most {
            return Err(too_large());
        } else if first.is_empty() && all.is_empty() {
            first = piece;
        } else {
            all.extend_from_slice(&std::mem::take(&mut first));
            all.extend_from_slice(&piece);
        }
    }
    let whole = if all.is_empty() { first } else { all.freeze() };
    claim.hold(whole.len());
    Ok(whole)
}

/// No body is as good as an empty object. A refusal names the field.
pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    serde_json::from_slice(bytes).map_err(|cause| {
        // Keeping track of the path slows every request, so only one that has failed does it.
        let again = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(bytes),
        );
        let complaint = again
            .err()
            .filter(|_| cause.is_data())
            .map_or(cause.to_string(), |own| own.to_string());
        unfit("the JSON", complaint)
    })
}

pub(super) fn unfit(what: &str, complaint: impl ToString) -> Error {
    let complaint = complaint.to_string();
    Error::invalid(format!(
        "{what} can't be used: {}",
        &complaint[..complaint.floor_char_boundary(COMPLAINT_BYTES)]
    ))
}

/// A list in which each item is read, or refused, by itself.
pub(super) struct Each<T>(pub Vec<Result<T>>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Each<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_seq(EachVisitor(PhantomData))
    }
}

struct EachVisitor<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for EachVisitor<T> {
    type Value = Each<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Each<T>, A::Error> {
        let mut each = Vec::new();
        while let Some(item) = items.next_element::<&RawValue>()? {
            if each.len() == limits::REQUEST_ITEMS.max {
                return Err(de::Error::custom(
                    limits::REQUEST_ITEMS.refusal("there are more").message(),
                ));
            }
            each.push(parse(item.get().as_bytes()));
        }
        Ok(Each(each))
    }
}
