//! For how long a permit may be spent, from when Redis was asked for it.

use crate::algorithm::{Algorithm, Reading};
use crate::policy::Check;
use crate::time::Millis;

/// The last eighth is for the time from reading the clock to letting the request through, for
/// clocks that count whole milliseconds, and for giving back what is left.
pub fn spendable(length: Millis) -> Millis {
    length * 7 / 8
}

/// Of a lease that Redis has answered with this reading.
pub fn lifetime(check: &Check, reading: &Reading) -> Millis {
    spendable(match check.quota.algorithm {
        Algorithm::SlidingWindow => check.lease,
        // The permits are those of one window.
        _ => check.lease.min(reading.reset),
    })
}

/// A request that has waited for Redis itself can be let through late too, if its worker was slow.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Lateness {
    None,
    /// Its charge would lapse less than a period from now, and must be renewed.
    Late,
    /// Its charge may lapse before a renewal is in.
    TooLate,
}

impl Lateness {
    /// `held` is the part of its age that it has waited for its turn in a leaky bucket. That is no
    /// fault, and no reason to turn it away.
    pub fn of(check: &Check, age: Millis, held: Millis) -> Self {
        if check.margin() == Millis::ZERO || age < spendable(check.lease) {
            Self::None
        } else if age < held + check.quota.period / 2 {
            Self::Late
        } else {
            Self::TooLate
        }
    }
}
