//! The two counters that name messages, and runs of them.

use std::{
    fmt,
    ops::{Add, Range, Sub},
};

use minicbor::{Decode, Encode};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Encode, Decode, serde::Serialize, serde::Deserialize)]
        #[cbor(transparent)]
        pub struct $name(#[n(0)] pub u64);

        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, count: u64) -> Self {
                Self(self.0.saturating_add(count))
            }
        }

        /// The distance from an earlier value, or zero.
        impl Sub for $name {
            type Output = u64;

            fn sub(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// A message's place in its topic, from 0. A message gets it when it is released.
    Sequence
}

counter! {
    /// The number of one lease on one message. No number is used twice.
    Receipt
}

/// Consecutive sequences or receipts. Leases and acks are kept as spans in memory, in the log and
/// on the wire, so that a thousand of them cost as much as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Span<T> {
    /// The first value.
    #[n(0)]
    pub first: T,
    /// How many values there are.
    #[n(1)]
    pub count: u64,
}

impl<T: Copy + Ord + Add<u64, Output = T>> Span<T> {
    /// The span of a single value.
    pub fn one(first: T) -> Self {
        Self { first, count: 1 }
    }

    /// The value after the last.
    pub fn end(self) -> T {
        self.first + self.count
    }

    /// The same values as a range.
    pub fn range(self) -> Range<T> {
        self.first..self.end()
    }

    /// Each value in turn.
    pub fn iter(self) -> impl Iterator<Item = T> {
        (0..self.count).map(move |offset| self.first + offset)
    }

    /// Grows to include `next` if that follows directly, and says whether it did.
    pub(crate) fn absorb(&mut self, next: Self) -> bool {
        let follows = self.end() == next.first;
        if follows {
            self.count += next.count;
        }
        follows
    }

    /// Adds this span to a list, as part of the last one where it can be.
    pub fn append_to(self, spans: &mut Vec<Self>) {
        if !spans.last_mut().is_some_and(|last| last.absorb(self)) {
            spans.push(self);
        }
    }
}

impl<T: Copy + Sub<Output = u64>> From<Range<T>> for Span<T> {
    fn from(range: Range<T>) -> Self {
        Self { first: range.start, count: range.end - range.start }
    }
}
