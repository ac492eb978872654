//! Lengths of time, and points on two kinds of clock, as types that cannot be mixed up.
//!
//! All count whole milliseconds, as the script does.

use std::ops::{Add, Div, Mul, Sub};

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub u64);

impl Millis {
    pub const ZERO: Self = Self(0);
    pub const DAY: Self = Self::seconds(86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(1000 * seconds)
    }

    /// Rounded up, so that a client that waits this long has waited enough.
    pub fn whole_seconds(self) -> u64 {
        self.0.div_ceil(1000)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Millis {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Mul<u64> for Millis {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        Self(self.0 * factor)
    }
}

impl Div<u64> for Millis {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

macro_rules! point_in_time {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub u64);

        impl $name {
            /// Zero if `earlier` is in fact later.
            pub fn since(self, earlier: Self) -> Millis {
                Millis(self.0.saturating_sub(earlier.0))
            }
        }

        impl Add<Millis> for $name {
            type Output = Self;

            fn add(self, length: Millis) -> Self {
                Self(self.0 + length.0)
            }
        }

        /// Stops at zero.
        impl Sub<Millis> for $name {
            type Output = Self;

            fn sub(self, length: Millis) -> Self {
                Self(self.0.saturating_sub(length.0))
            }
        }
    };
}

point_in_time! {
    /// A point on one worker's steady clock, which never moves backwards. For deadlines and caches.
    Instant
}

point_in_time! {
    /// A point on the wall clock of whoever keeps a counter, which can be set back. For counters
    /// and headers.
    Timestamp
}

impl Timestamp {
    pub const EPOCH: Self = Self(0);

    /// A reading is less than this behind the clock: it is rounded down, and a host may reuse it
    /// for a millisecond. So two workers' readings that are closer do not show which came first.
    pub const PRECISION: Millis = Millis(2);

    /// The last multiple of `step` that is not later.
    pub fn rounded_down(self, step: Millis) -> Self {
        Self(self.0 - self.0 % step.0.max(1))
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub steady: Instant,
    pub wall: Timestamp,
}
