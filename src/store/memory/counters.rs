//! All-or-nothing decisions, over any place that can update one counter atomically.

use crate::algorithm::{Counter, Reading, Receipt};
use crate::policy::Check;
use crate::store::grant::{Charge, Priority};
use crate::time::Timestamp;

/// It may be applied more than once, each time to a fresh copy of the counter.
pub type Update<'a> = &'a dyn Fn(&mut Counter) -> (Reading, Option<Receipt>);

pub trait Counters {
    /// Applies `update` to the check's counter. A new counter is kept only if it is then in use.
    fn update(
        &mut self,
        check: &Check,
        priority: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>);

    /// Charges every check or none; with `charge` unset, only reads.
    fn decide(
        &mut self,
        checks: &[&Check],
        charge: bool,
        priority: Priority,
        now: Timestamp,
    ) -> Vec<(Reading, Option<Receipt>)> {
        let mut decide_each = |charge| -> Vec<_> {
            let decide = |check: &&Check| match check.quota.limit {
                0 => (Reading::NEVER, None),
                _ => self.update(check, priority, now, &|it| {
                    it.decide(&check.quota, check.cost, charge, now)
                }),
            };
            checks.iter().map(decide).collect()
        };
        let any_refuses = |results: &[(Reading, _)]| results.iter().any(|(it, _)| it.refuses());
        // Counters change one at a time. Reading all of them first keeps the charges of a request
        // that will be refused from taking room, even briefly, that another worker could use.
        if checks.len() > 1 {
            let results = decide_each(false);
            if !charge || any_refuses(&results) {
                return results;
            }
        }
        let mut results = decide_each(charge);
        // Another worker may have taken the room between the reading and the charge.
        if any_refuses(&results) {
            for (check, (reading, receipt)) in checks.iter().zip(&mut results) {
                if let Some(receipt) = receipt.take() {
                    self.refund(&Charge { check: Check::clone(check), receipt, priority }, now);
                    *reading = reading.refunded(check.cost);
                }
            }
        }
        results
    }

    fn refund(&mut self, Charge { check, receipt, priority }: &Charge, now: Timestamp) {
        self.update(check, *priority, now, &|counter| {
            counter.refund(&check.quota, check.cost, *receipt, now);
            counter.decide(&check.quota, check.cost, false, now)
        });
    }
}
