//! What a counter answers.

use super::Millis;

/// Identifies a charge, so that it can be refunded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    /// The time of the charge; for a fixed window, the time that the window opened.
    pub at: Millis,
    /// The charge's place in a leaky bucket's queue.
    pub mark: u64,
}

/// What became of one cost on one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Spent. The request may go after `delay`.
    Charged { receipt: Receipt, delay: Millis },
    /// There is room, but nothing was spent.
    Room,
    /// There will be room after this long.
    Wait(Millis),
    /// The cost is more than the counter can ever hold.
    Never,
}

/// A counter's state after a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub outcome: Outcome,
    pub used: u64,
    /// How long until the counter has more room. Zero if it is empty.
    pub reset: Millis,
}

impl Reading {
    /// The refusal that needs no counter.
    pub const NEVER: Self = Self { outcome: Outcome::Never, used: 0, reset: 0 };

    pub fn refuses(&self) -> bool {
        matches!(self.outcome, Outcome::Wait(_) | Outcome::Never)
    }

    pub fn receipt(&self) -> Option<Receipt> {
        match self.outcome {
            Outcome::Charged { receipt, .. } => Some(receipt),
            _ => None,
        }
    }

    /// This reading without the charge that it reports.
    pub fn refunded(self, cost: u64) -> Self {
        let used = self.used.saturating_sub(cost);
        Self { outcome: Outcome::Room, used, reset: if used == 0 { 0 } else { self.reset } }
    }

    /// This reading as it stands `elapsed` later.
    pub fn aged(self, elapsed: Millis) -> Self {
        let outcome = match self.outcome {
            Outcome::Wait(wait) => Outcome::Wait(wait.saturating_sub(elapsed)),
            other => other,
        };
        Self { outcome, reset: self.reset.saturating_sub(elapsed), ..self }
    }
}
