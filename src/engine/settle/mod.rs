//! What a request's charges come to, once its response or its end is known.

mod charges;
mod costs;
mod metering;
mod progress;

use std::rc::Rc;

pub use charges::Charges;
pub use costs::Costs;
pub use metering::Metering;
pub use progress::{Ending, Progress};

use super::context::Context;
use super::delay_queue::DelayQueue;
use crate::body::Fields;
use crate::config::{Config, RuleId};
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::request::Request;
use crate::store::{Issuer, Settlement};
use crate::telemetry::Metric;
use crate::time::{Instant, Millis, Now};
use crate::verdict::{Decision, Verdict};

/// A slot lasts at least 7/8 of `expire_after`, so two renewals in a row may fail.
const RENEWALS_PER_EXPIRY: u64 = 4;

pub struct Settler {
    /// What is read from a response's body.
    fields: Rc<Fields>,
    /// The admissions that hold slots in `in_flight` rules, by when those must be renewed.
    renewals: DelayQueue<AdmissionId>,
}

/// With their places among its checks.
fn slots(verdict: &Verdict) -> impl Iterator<Item = (usize, &Check)> {
    verdict.checks.iter().enumerate().filter(|(_, check)| check.quota.is_in_flight())
}

/// Nothing if it has no slots.
fn renewal_interval(verdict: &Verdict) -> Option<Millis> {
    Some(slots(verdict).map(|(_, check)| check.quota.period).min()? / RENEWALS_PER_EXPIRY)
}

impl Settler {
    pub fn new(config: &Config) -> Self {
        Self { fields: Fields::of_responses(config).into(), renewals: DelayQueue::new() }
    }

    pub fn set_config(&mut self, config: &Config) {
        self.fields = Fields::of_responses(config).into();
    }

    /// Begins to follow a request to its final cost in these rules, if there are any.
    pub fn meter(
        &self,
        rules: Vec<RuleId>,
        request: &dyn Request,
        config: &Config,
    ) -> Option<Box<Metering>> {
        (!rules.is_empty()).then(|| Metering::new(rules, request, config, &self.fields).into())
    }

    /// Settles each grant whose final cost is known by now. No other code settles a stream's grant,
    /// but for one that a renewal replaces.
    pub fn settle(
        &mut self,
        verdict: &Verdict,
        charges: &mut Charges,
        costs: Costs,
        cx: &mut Context,
    ) {
        let Context { config, stores, reporter, .. } = cx;
        if costs.are_final() && verdict.decision == Decision::Admit && !charges.is_counted {
            charges.is_counted = true;
            costs
                .settled(verdict, config)
                .for_each(|(rule, cost)| reporter.record(Metric::Cost(rule, cost)));
        }
        let settlement = |grant: &_| costs.settlement(grant, verdict, config);
        for grant in charges.grants.extract_if(.., |grant| settlement(grant).is_some()) {
            let settlement = settlement(&grant).unwrap_or(Settlement::Keep);
            // The fallback has a copy of what Redis read for this check, so the copy changes too.
            if let Settlement::Amend(change) = settlement
                && config.has_fallback(grant.rule())
                && let Some(check) = verdict.read_checks().find(|check| grant.is_for(check))
            {
                stores.memory.follow_change(check, change);
            }
            stores.settle(grant, settlement);
        }
        if let Some(timer) = charges.renewal.take_if(|_| costs.progress.ending.is_some()) {
            self.renewals.remove(timer);
            slots(verdict)
                .for_each(|(_, it)| reporter.record(Metric::Slots(it.rule, -(it.cost as i64))));
        }
    }

    /// Keeps the slots of an admitted request from lapsing. The first renewal is timed from `began`,
    /// which is the earliest that a store can have charged them.
    pub fn hold_slots(
        &mut self,
        verdict: &Verdict,
        charges: &mut Charges,
        began: Instant,
        cx: &mut Context,
        now: Now,
    ) {
        let Some(interval) =
            renewal_interval(verdict).filter(|_| verdict.decision == Decision::Admit)
        else {
            return;
        };
        if cx.stores.redis.is_some() {
            renew(Issuer::Memory, verdict, charges, cx, now);
        }
        charges.renewal = Some(self.renewals.insert(began + interval, charges.admission));
        slots(verdict)
            .for_each(|(_, it)| cx.reporter.record(Metric::Slots(it.rule, it.cost as i64)));
    }

    pub fn renew_slots(
        &mut self,
        verdict: &Verdict,
        charges: &mut Charges,
        cx: &mut Context,
        now: Now,
    ) {
        [Issuer::Memory, Issuer::Redis]
            .into_iter()
            .for_each(|it| renew(it, verdict, charges, cx, now));
        let next = renewal_interval(verdict).map(|interval| now.steady + interval);
        charges.renewal = next.map(|time| self.renewals.insert(time, charges.admission));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.renewals.next_due()
    }

    /// An admission for [`Self::renew_slots`].
    pub fn pop_renewal(&mut self, now: Instant) -> Option<AdmissionId> {
        self.renewals.pop_due(now)
    }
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
