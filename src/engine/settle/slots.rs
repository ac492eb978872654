//! Keeps an open stream's slots in `in_flight` rules from lapsing.

use super::charges::Charges;
use crate::engine::context::Context;
use crate::engine::delay_queue::{DelayQueue, Key};
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::store::Issuer;
use crate::telemetry::Metric;
use crate::time::{Instant, Now};
use crate::verdict::Verdict;

/// A slot lasts at least 7/8 of `expire_after`, so two renewals in a row may fail.
const RENEWALS_PER_EXPIRY: u64 = 4;

pub struct Slots {
    /// The admissions that hold any, by when those must be renewed.
    renewals: DelayQueue<AdmissionId>,
}

impl Slots {
    pub fn new() -> Self {
        Self { renewals: DelayQueue::new() }
    }

    /// For an admitted request. The first renewal is timed from `began`, which is the earliest that a
    /// store can have charged it.
    pub fn hold(
        &mut self,
        verdict: &Verdict,
        charges: &mut Charges,
        began: Instant,
        cx: &mut Context,
        now: Now,
    ) {
        if cx.stores.redis.is_some() {
            renew(Issuer::Memory, verdict, charges, cx, now);
        }
        self.schedule(verdict, charges, began);
        count(verdict, 1, cx);
    }

    pub fn renew(&mut self, verdict: &Verdict, charges: &mut Charges, cx: &mut Context, now: Now) {
        renew(Issuer::Memory, verdict, charges, cx, now);
        renew(Issuer::Redis, verdict, charges, cx, now);
        self.schedule(verdict, charges, now.steady);
    }

    fn schedule(&mut self, verdict: &Verdict, charges: &mut Charges, from: Instant) {
        let expiry = slots(verdict).map(|(_, check)| check.quota.period).min();
        let next = expiry.map(|expiry| from + expiry / RENEWALS_PER_EXPIRY);
        charges.renewal = next.map(|time| self.renewals.insert(time, charges.admission));
    }

    /// For a stream that has ended. The slots themselves are released as its grants are settled.
    pub(super) fn stop_renewing(&mut self, renewal: Key, verdict: &Verdict, cx: &mut Context) {
        self.renewals.remove(renewal);
        count(verdict, -1, cx);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.renewals.next_due()
    }

    /// An admission for [`Self::renew`].
    pub fn pop_due(&mut self, now: Instant) -> Option<AdmissionId> {
        self.renewals.pop_due(now)
    }
}

/// With their places among the verdict's checks.
fn slots(verdict: &Verdict) -> impl Iterator<Item = (usize, &Check)> {
    verdict.checks.iter().enumerate().filter(|(_, check)| check.quota.is_in_flight())
}

fn count(verdict: &Verdict, sign: i64, cx: &mut Context) {
    slots(verdict)
        .for_each(|(_, it)| cx.reporter.record(Metric::Slots(it.rule, sign * it.cost as i64)));
}

/// A renewal needs no old grant, so the same step gives a slot to a stream that has none: in Redis
/// after an outage or a reset, and in the fallback, which thereby knows this Envoy's open streams if
/// Redis fails.
fn renew(issuer: Issuer, verdict: &Verdict, charges: &mut Charges, cx: &mut Context, now: Now) {
    for (index, check) in slots(verdict) {
        let is_due = match issuer {
            Issuer::Redis => !charges.is_renewing(index),
            Issuer::Memory => {
                charges.grants.iter().any(|grant| grant.is_for(check) && grant.issuer() == issuer)
                    || cx.config.redis.is_none()
                    || cx.config.has_fallback(check.rule)
            }
        };
        if is_due {
            charges.renew(&verdict.checks, index, issuer, &mut cx.stores, now);
        }
    }
}
