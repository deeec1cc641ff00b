//! Points in wall-clock time.

use std::{
    fmt,
    ops::Add,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use minicbor::{Decode, Encode};

use crate::{Result, limits};

const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);

/// A wall-clock time, to the microsecond. It prints as RFC 3339, in UTC.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Timestamp(#[n(0)] u64);

impl Timestamp {
    /// The time that many microseconds after the Unix epoch.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the Unix epoch.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// The time that many milliseconds after the Unix epoch, or the last that there is.
    #[doc(hidden)]
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// Whole milliseconds since the Unix epoch. It rounds down, so it is not for a due time.
    #[doc(hidden)]
    pub const fn as_millis(self) -> u64 {
        self.0 / 1000
    }

    /// How long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// When a delayed message is released, by the broker's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Due {
    /// This long after the broker is told.
    #[n(0)]
    After(#[n(0)] Duration),
    /// At this time, or at once if it has passed.
    #[n(1)]
    At(#[n(0)] Timestamp),
}

impl Due {
    /// The time that this means at `now`, unless it is past the limit.
    #[doc(hidden)]
    pub fn resolve(self, now: Timestamp) -> Result<Timestamp> {
        let due = match self {
            Self::After(delay) => now + delay,
            Self::At(time) => time,
        };
        limits::check_delay("the delay", due.since(now)).map(|()| due)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        let micros = u64::try_from(wait.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(micros))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(u64::try_from(since_epoch.as_micros()).unwrap_or(u64::MAX))
    }
}

/// A time that the system can't hold becomes the end of the year 9999.
impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        let exact = UNIX_EPOCH.checked_add(Duration::from_micros(time.0));
        exact.unwrap_or_else(|| UNIX_EPOCH + END_OF_9999)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::try_from(SystemTime::from(*self));
        write!(f, "{:.3}", time.unwrap_or(jiff::Timestamp::MAX))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for Timestamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let time = String::deserialize(source)?.parse::<jiff::Timestamp>();
        let advice = |_| serde::de::Error::custom("write a time such as 2027-01-31T09:00:00+08:00");
        time.and_then(SystemTime::try_from).map(Self::from).map_err(advice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_time_can_be_made_converted_and_shown() {
        let last = Timestamp::from_millis(u64::MAX);
        assert_eq!(last.as_millis(), u64::MAX / 1000);
        assert!(SystemTime::from(last) >= UNIX_EPOCH + END_OF_9999);
        assert!(last.to_string().starts_with("9999-"));
    }
}
