//! All-or-nothing decisions, over any place that can update one counter atomically.

use crate::algorithm::{Counter, Millis, Outcome, Reading, Receipt};
use crate::policy::Check;

pub trait Store {
    /// Applies `act` to the check's counter. A new counter is kept only if `act` charges it.
    fn update(
        &mut self,
        check: &Check,
        now: Millis,
        act: impl Fn(&mut Counter) -> Reading,
    ) -> Reading;

    /// Charges every check or none; with `charge` unset, only asks.
    fn decide(&mut self, checks: &[&Check], charge: bool, now: Millis) -> Vec<Reading> {
        let mut decide_each = |charge| -> Vec<_> {
            let decide = |check: &&Check| match check.quota.limit {
                0 => Reading::NEVER,
                _ => self.update(check, now, |it| it.decide(&check.quota, check.cost, charge, now)),
            };
            checks.iter().map(decide).collect()
        };
        // Asking first keeps a doomed request's charges from getting in anybody's way.
        if checks.len() > 1 {
            let readings = decide_each(false);
            if !charge || readings.iter().any(Reading::refuses) {
                return readings;
            }
        }
        let mut readings = decide_each(charge);
        // Another worker may have taken the room in between.
        if readings.iter().any(Reading::refuses) {
            for (check, reading) in checks.iter().zip(&mut readings) {
                if let Outcome::Charged { receipt, .. } = reading.outcome {
                    self.refund(check, receipt, now);
                    *reading = reading.refunded(check.cost);
                }
            }
        }
        readings
    }

    fn refund(&mut self, check: &Check, receipt: Receipt, now: Millis) {
        self.update(check, now, |counter| {
            counter.refund(&check.quota, check.cost, receipt, now);
            counter.decide(&check.quota, check.cost, false, now)
        });
    }
}
