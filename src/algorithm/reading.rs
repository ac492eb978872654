//! What a counter answers.

use crate::time::{Millis, Timestamp};

/// Lets a counter find a charge again, so that it can be refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    /// The time of the charge; for a fixed window, the time that the window opened.
    pub at: Timestamp,
    /// The charge's place in a leaky bucket's queue.
    pub mark: u64,
}

/// Whether a counter has room for a cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It has. A request that was charged in a leaky bucket may go on after `delay`.
    Now { delay: Millis },
    /// It will have after this long.
    After(Millis),
    /// The cost is more than the counter can ever hold.
    Never,
}

impl Fit {
    pub const AT_ONCE: Self = Self::Now { delay: Millis::ZERO };
}

/// A counter's state after a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub fit: Fit,
    /// With the cost, if that was charged.
    pub used: u64,
    /// How long until the counter has more room. Zero if it is empty.
    pub reset: Millis,
}

impl Reading {
    /// The refusal that needs no counter.
    pub const NEVER: Self = Self { fit: Fit::Never, used: 0, reset: Millis::ZERO };

    pub fn refuses(&self) -> bool {
        !matches!(self.fit, Fit::Now { .. })
    }

    /// This reading without the charge that it reports.
    pub fn refunded(self, cost: u64) -> Self {
        let used = self.used.saturating_sub(cost);
        Self { fit: Fit::AT_ONCE, used, reset: if used == 0 { Millis::ZERO } else { self.reset } }
    }

    /// This reading as it stands `elapsed` later.
    pub fn aged(self, elapsed: Millis) -> Self {
        let fit = match self.fit {
            Fit::After(wait) => Fit::After(wait.saturating_sub(elapsed)),
            other => other,
        };
        Self { fit, reset: self.reset.saturating_sub(elapsed), ..self }
    }
}
