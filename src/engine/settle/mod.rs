//! What a request's charges come to, once its response or its end is known: each is kept, refunded,
//! cleared or adjusted.

mod charges;
mod metering;
mod slots;

use std::rc::Rc;

pub use charges::Charges;
pub use metering::Metering;
pub use slots::Slots;

use super::context::Context;
use crate::config::{Config, Rule, RuleId};
use crate::money::{Measure, Quantity};
use crate::policy::Check;
use crate::store::{Change, Grant, Settlement};
use crate::telemetry::Metric;
use crate::time::Millis;
use crate::verdict::{Decision, Verdict};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The filter answered it.
    Answered,
    /// The filter answered a caller whose key it does not know. The rules on `ip` count that as a 401.
    Unauthorized,
    /// It ended before it was let through.
    Abandoned,
    /// It ended after it was let through.
    Forwarded { status: Option<u16> },
}

/// How far a stream has come, as far as its charges depend on that.
#[derive(Clone, Copy, Default)]
pub struct Progress<'a> {
    pub status: Option<u16>,
    /// Unset while the stream is open.
    pub ending: Option<Ending>,
    /// Those that are known, if it meets a rule with `settle`.
    pub final_costs: Option<&'a [(RuleId, u64)]>,
}

impl Progress<'_> {
    /// Whether it has ended in a way that has a final cost.
    pub fn is_complete(self) -> bool {
        matches!(self.ending, Some(Ending::Forwarded { .. } | Ending::Unauthorized))
    }

    pub fn settle(
        self,
        verdict: &Verdict,
        charges: &mut Charges,
        slots: &mut Slots,
        cx: &mut Context,
    ) {
        if self.final_costs.is_some()
            && self.is_complete()
            && !std::mem::replace(&mut charges.is_counted, true)
        {
            self.count_costs(verdict, cx);
        }
        self.settle_grants(verdict, charges, cx);
        if let Some(renewal) = charges.renewal.take_if(|_| self.ending.is_some()) {
            slots.stop_renewing(renewal, verdict, cx);
        }
    }

    /// Settles each grant whose final cost is known by now. No other code settles a stream's grant,
    /// but for one that a renewal or another attempt replaces.
    pub fn settle_grants(self, verdict: &Verdict, charges: &mut Charges, cx: &mut Context) {
        let settlement = |grant: &_| self.settlement(grant, verdict, &cx.config);
        for grant in charges.grants.extract_if(.., |grant| settlement(grant).is_some()) {
            let settlement = settlement(&grant).unwrap_or(Settlement::Keep);
            // The fallback has a copy of what Redis read for this check, so the copy changes too.
            if let Settlement::Amend(change) = settlement
                && cx.config.has_fallback(grant.rule())
                && let Some(check) = verdict.read_checks().find(|check| grant.is_for(check))
            {
                cx.stores.memory.follow_change(check, change);
            }
            cx.stores.settle(grant, settlement);
        }
    }

    /// What a grant comes to, or nothing if that is not known yet.
    fn settlement(self, grant: &Grant, verdict: &Verdict, config: &Config) -> Option<Settlement> {
        let refund = Some(Settlement::Amend(Change::REFUND));
        // Redis has answered late. It gets the fallback's charge for this request, and must not have both.
        let is_duplicate = || {
            let mut results = verdict.each().filter(|(check, _)| grant.is_for(check));
            grant.is_replaceable() && results.any(|(_, it)| it.is_fallback())
        };
        match self.ending {
            _ if !verdict.decision.keeps_charges() || is_duplicate() => refund,
            Some(Ending::Abandoned) => refund,
            _ if let Some(change) = self.change(grant.check(), config) => {
                Some(Settlement::Amend(change))
            }
            Some(_) if config.rule(grant.rule()).is_some_and(Rule::is_in_flight) => refund,
            Some(_) => Some(Settlement::Keep),
            None => None,
        }
    }

    /// What the response so far makes of a rule's charge.
    fn change(self, check: &Check, config: &Config) -> Option<Change> {
        match self.status.and_then(|status| Some((status, config.rule(check.rule)?))) {
            Some((status, rule)) if rule.reset_on.contains(status) => {
                Some(if check.is_certain { Change::Clear } else { Change::REFUND })
            }
            Some((status, rule)) if rule.refund_on.contains(status) => Some(Change::REFUND),
            _ => self.final_costs?.iter().find(|it| it.0 == check.rule).map(|it| Change::To(it.1)),
        }
    }

    /// The verdict as it stands this long after it was given, with those changes in it.
    pub fn applied_to(self, verdict: &Rc<Verdict>, age: Millis, config: &Config) -> Rc<Verdict> {
        let mut verdict = verdict.clone();
        if age > Millis::ZERO {
            Rc::make_mut(&mut verdict).age(age);
        }
        if self.status.is_some() {
            Rc::make_mut(&mut verdict).change_readings(&|check, reading| match self
                .change(check, config)
            {
                Some(Change::To(final_cost)) => reading.settled(check.cost, final_cost),
                Some(Change::Clear) => reading.refunded(reading.used),
                None => reading,
            });
        }
        verdict
    }

    fn cost_in(self, check: &Check, config: &Config) -> u64 {
        match self.change(check, config) {
            Some(Change::To(final_cost)) => final_cost,
            Some(Change::Clear) => 0,
            None => check.cost,
        }
    }

    /// What these checks' request has cost: in the first rule that counts money, or else in the first
    /// that has `settle`, or else in the first.
    pub fn cost<'c>(
        self,
        checks: impl Iterator<Item = &'c Check>,
        config: &Config,
    ) -> Option<Quantity> {
        let rank = |check: &&Check| {
            let rule = config.rule(check.rule);
            (rule.map(|it| (it.measure != Measure::Money, it.settle.is_none())), check.rule)
        };
        let check = checks.min_by_key(rank)?;
        Some(config.measure(check.rule).of(self.cost_in(check, config)))
    }

    /// For the metrics of the rules that have `settle`.
    fn count_costs(self, verdict: &Verdict, Context { config, reporter, .. }: &mut Context) {
        for check in verdict.checks.iter().filter(|_| verdict.decision == Decision::Admit) {
            let cost = self.cost_in(check, config);
            if cost > 0 && config.rule(check.rule).is_some_and(|rule| rule.settle.is_some()) {
                reporter.record(Metric::Cost(check.rule, cost));
            }
        }
    }
}
