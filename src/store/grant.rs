//! A charge as a value that somebody owns.

use crate::algorithm::{Reading, Receipt, Refund};
use crate::config::{Enforcement, RuleId};
use crate::invariant;
use crate::policy::Check;
use crate::time::Timestamp;

/// What a store gives up first when it is short of time or room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Normal,
    /// For work that no request waits for.
    Low,
}

impl From<Enforcement> for Priority {
    fn from(enforcement: Enforcement) -> Self {
        match enforcement {
            Enforcement::Enforced => Self::Normal,
            Enforcement::Shadow => Self::Low,
        }
    }
}

/// All that a store needs to undo a charge.
#[derive(Clone, Debug)]
struct Charge {
    check: Check,
    receipt: Receipt,
    priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issuer {
    Redis,
    Memory,
}

/// What a charge comes to in the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Keep,
    Amend(Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Gives back or charges the difference from this final cost.
    To(u64),
    /// Empties the charge's whole counter.
    Clear,
}

impl Change {
    /// Gives the charge back. For a slot, that is its release.
    pub const REFUND: Self = Self::To(0);
}

/// What happens to a counter after its request was decided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delta {
    Refund(Refund),
    /// A cost beyond the reservation, or what the fallback has admitted. Without a time it is just served.
    Usage {
        amount: u64,
        served: Option<Timestamp>,
    },
    Clear,
}

impl Delta {
    /// Nothing if the charge stays as it is.
    pub fn of(change: Change, cost: u64, receipt: Receipt) -> Option<Self> {
        match change {
            Change::Clear => Some(Self::Clear),
            Change::To(kept) if kept < cost => {
                Some(Self::Refund(Refund { amount: cost - kept, kept, receipt }))
            }
            Change::To(total) => {
                (total > cost).then_some(Self::Usage { amount: total - cost, served: None })
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Amendment {
    /// Names the counter. Its cost means nothing here.
    pub check: Check,
    pub priority: Priority,
    pub delta: Delta,
}

/// A charge that a store has made, and that is not yet final.
///
/// It is settled exactly once. It cannot be copied and `Stores::settle` consumes it, so there is no
/// second time; and dropping it in any other way breaks an invariant.
#[derive(Debug)]
#[must_use = "every grant must be settled"]
pub struct Grant {
    charge: Charge,
    issuer: Issuer,
    is_settled: bool,
}

impl Grant {
    /// Pairs each check's reading with a grant, if its counter gave a receipt.
    pub(super) fn issue<'a>(
        checks: impl IntoIterator<Item = &'a Check>,
        results: Vec<(Reading, Option<Receipt>)>,
        priority: Priority,
        issuer: Issuer,
    ) -> Vec<(Reading, Option<Self>)> {
        let with_grant = |(check, (reading, receipt)): (&Check, (_, Option<_>))| {
            let charge =
                receipt.map(|receipt| Charge { check: check.fitted(&reading), receipt, priority });
            (reading, charge.map(|charge| Self { charge, issuer, is_settled: false }))
        };
        checks.into_iter().zip(results).map(with_grant).collect()
    }

    pub fn rule(&self) -> RuleId {
        self.charge.check.rule
    }

    /// Whether it is a charge to this check's counter. A rule can have several in one request.
    pub fn is_for(&self, check: &Check) -> bool {
        self.charge.check.key == check.key
    }

    pub fn check(&self) -> &Check {
        &self.charge.check
    }

    /// Makes a part of the charge a grant of its own, unless it has less than that.
    pub fn split_off(&mut self, cost: u64) -> Option<Self> {
        self.charge.check.cost = self.charge.check.cost.checked_sub(cost)?;
        let mut part = Self { charge: self.charge.clone(), issuer: self.issuer, is_settled: false };
        part.charge.check.cost = cost;
        Some(part)
    }

    pub fn receipt(&self) -> Receipt {
        self.charge.receipt
    }

    pub fn issuer(&self) -> Issuer {
        self.issuer
    }

    /// Gives what its store must change, if anything.
    pub(super) fn close(mut self, settlement: Settlement) -> Option<Amendment> {
        self.is_settled = true;
        self.delta(settlement).map(|delta| self.amendment(delta))
    }

    fn delta(&self, settlement: Settlement) -> Option<Delta> {
        let Settlement::Amend(change) = settlement else { return None };
        Delta::of(change, self.charge.check.cost, self.charge.receipt)
    }

    fn amendment(&self, delta: Delta) -> Amendment {
        Amendment { check: self.charge.check.clone(), priority: self.charge.priority, delta }
    }

    /// Whether the fallback's charges of this kind go to Redis. A stream takes its slots there by
    /// renewing them, and a shadow policy's counts are not worth the room.
    fn is_carried_over(&self) -> bool {
        self.charge.priority == Priority::Normal && !self.charge.check.quota.is_in_flight()
    }

    /// Whether it is Redis's, and a charge by the fallback would take its place.
    pub fn is_replaceable(&self) -> bool {
        self.issuer == Issuer::Redis && self.is_carried_over()
    }

    /// What Redis must be told of a charge that the fallback made in its place. The receipt dates it, so
    /// it counts in the window that admitted it.
    pub(super) fn owed_to_redis(&self, settlement: Settlement) -> impl Iterator<Item = Amendment> {
        let Charge { check, receipt, .. } = &self.charge;
        let usage =
            |amount| (amount > 0).then_some(Delta::Usage { amount, served: Some(receipt.at) });
        let deltas = match self.issuer {
            Issuer::Memory if self.is_carried_over() => match self.delta(settlement) {
                Some(Delta::Refund(refund)) => [usage(refund.kept), None],
                Some(Delta::Clear) => [None, Some(Delta::Clear)],
                extra => [usage(check.cost), extra],
            },
            _ => [None, None],
        };
        deltas.into_iter().flatten().map(|delta| self.amendment(delta))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if !self.is_settled {
            invariant::broken("every grant is settled");
        }
    }
}
