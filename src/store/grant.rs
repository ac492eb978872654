//! A charge as a value that somebody owns.

use crate::algorithm::{Reading, Receipt};
use crate::config::{Enforcement, RuleId};
use crate::invariant;
use crate::policy::Check;
use crate::time::Instant;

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
pub struct Charge {
    pub check: Check,
    pub receipt: Receipt,
    pub priority: Priority,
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

#[derive(Clone, Debug)]
pub struct Amendment {
    pub charge: Charge,
    pub change: Change,
    /// For an extra charge that has failed: when it is no longer sent again.
    pub gives_up: Option<Instant>,
}

impl Amendment {
    /// Whether it raises the charge. Losing any other leaves a counter too full, which is safe.
    pub fn is_extra(&self) -> bool {
        matches!(self.change, Change::To(final_cost) if final_cost > self.charge.check.cost)
    }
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
            let charge = receipt.map(|receipt| Charge { check: check.clone(), receipt, priority });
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
        let Settlement::Amend(change) = settlement else { return None };
        let amendment = || Amendment { charge: self.charge.clone(), change, gives_up: None };
        (change != Change::To(self.charge.check.cost)).then(amendment)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if !self.is_settled {
            invariant::broken("every grant is settled");
        }
    }
}
