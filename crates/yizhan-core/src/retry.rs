//! How long a failed message waits, how often it is tried, and what is kept of each failure.

use std::{convert::Infallible, str::FromStr, sync::Arc, time::Duration};

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::{ClientName, Error, Result, Timestamp, limits, text::travels_as_text};

/// RocketMQ's ladder: 10 s, 30 s, 1 to 10 min, 20 min, 30 min, 1 h and 2 h.
const DEFAULT_WAITS_S: [u64; 16] =
    [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

const DEFAULT_MAX_RETRIES: u32 = 16;

/// The waits before a message's first retry, its second, and so on. The last wait repeats.
#[derive(Clone, Debug, PartialEq, Eq, Encode)]
#[cbor(transparent)]
pub struct Ladder(#[n(0)] Vec<Duration>);

impl Ladder {
    /// A ladder of one or more waits.
    pub fn new(waits: impl IntoIterator<Item = Duration>) -> Result<Self> {
        let waits = Vec::from_iter(waits.into_iter().take(limits::LADDER.max + 1));
        if waits.is_empty() {
            return Err(Error::invalid("the retry ladder is empty; give it at least one wait"));
        }
        limits::LADDER.check(waits.len())?;
        waits.iter().try_for_each(|wait| limits::check_delay("a retry's wait", *wait))?;
        Ok(Self(waits))
    }

    /// The waits, in order.
    pub fn waits(&self) -> &[Duration] {
        &self.0
    }

    /// The wait after a message has already been retried `retries` times and fails again.
    #[doc(hidden)]
    pub fn wait_after(&self, retries: u32) -> Duration {
        self.0[(retries as usize).min(self.0.len() - 1)]
    }
}

impl Default for Ladder {
    fn default() -> Self {
        Self(DEFAULT_WAITS_S.map(Duration::from_secs).into())
    }
}

impl<C> Decode<'_, C> for Ladder {
    fn decode(d: &mut minicbor::Decoder<'_>, _: &mut C) -> Result<Self, minicbor::decode::Error> {
        Self::new(d.decode::<Vec<Duration>>()?).map_err(minicbor::decode::Error::message)
    }
}

impl Serialize for Ladder {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Duration::as_millis))
    }
}

/// A group's rule for failed messages.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RetryPolicy {
    /// The waits between attempts.
    #[n(0)]
    #[serde(rename = "retry_ms")]
    pub ladder: Ladder,
    /// Retries after the first delivery. The failure after the last one makes a dead letter.
    #[n(1)]
    pub max_retries: u32,
}

impl RetryPolicy {
    /// The wait when a message that has been retried so often fails again, or `None` if it dies.
    #[doc(hidden)]
    pub fn wait_after(&self, retries: u32) -> Option<Duration> {
        (retries < self.max_retries).then(|| self.ladder.wait_after(retries))
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { ladder: Ladder::default(), max_retries: DEFAULT_MAX_RETRIES }
    }
}

/// Why an attempt failed, cut to [`limits::REASON_BYTES`].
#[derive(Clone, PartialEq, Eq)]
pub struct Reason(Arc<str>);

impl Reason {
    /// Keeps as much of the text's start as fits.
    pub fn new(text: &str) -> Self {
        Self(text[..text.floor_char_boundary(limits::REASON_BYTES)].into())
    }

    /// The reason as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Reason {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

travels_as_text!(Reason);

/// One failed attempt at a message.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Failure {
    /// Which attempt this was; the first delivery is 1.
    #[n(0)]
    pub attempt: u32,
    /// When the broker learnt of the failure.
    #[n(1)]
    pub at: Timestamp,
    /// The name of the consumer that had the message.
    #[n(2)]
    pub consumer: ClientName,
    /// The handler's error, or what else went wrong.
    #[n(3)]
    #[serde(rename = "error")]
    pub reason: Reason,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_wait_repeats() {
        let ladder = Ladder::new([1, 5].map(Duration::from_secs)).unwrap();
        assert_eq!([0, 1, 2].map(|retries| ladder.wait_after(retries).as_secs()), [1, 5, 5]);
    }

    #[test]
    fn a_ladder_is_neither_empty_nor_endless() {
        assert!(Ladder::new([]).is_err());
        assert!(Ladder::new([Duration::MAX]).unwrap_err().message().contains("10 years"));
        assert!(Ladder::new(std::iter::repeat(Duration::ZERO)).is_err());
    }

    #[test]
    fn a_reason_is_cut_between_characters() {
        assert_eq!(Reason::new(&"库".repeat(400)).as_str(), "库".repeat(341));
    }
}
