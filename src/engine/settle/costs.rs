//! Which charges are kept, refunded, cleared or adjusted.

use std::rc::Rc;

use super::metering::Metering;
use super::progress::{Ending, Progress};
use crate::config::{Config, Rule, RuleId};
use crate::policy::Check;
use crate::store::{Change, Grant, Settlement};
use crate::time::Millis;
use crate::verdict::{CheckResult, Verdict};

/// All that decides what a stream's charges come to.
#[derive(Clone, Copy)]
pub struct Costs<'a> {
    pub progress: Progress,
    pub metering: Option<&'a Metering>,
}

impl Costs<'_> {
    /// What a grant comes to, or nothing if that is not known yet.
    pub(super) fn settlement(
        self,
        grant: &Grant,
        verdict: &Verdict,
        config: &Config,
    ) -> Option<Settlement> {
        let refund = Some(Settlement::Amend(Change::REFUND));
        // Redis has answered late. It gets the fallback's charge for this request, and must not have both.
        let is_duplicate = || {
            let mut results = verdict.each().filter(|(check, _)| grant.is_for(check));
            grant.is_replaceable() && results.any(|(_, it)| matches!(it, CheckResult::Fallback(_)))
        };
        match self.progress.ending {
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
        match self.progress.status.and_then(|status| Some((status, config.rule(check.rule)?))) {
            Some((status, rule)) if rule.reset_on.contains(status) => {
                Some(if check.is_certain { Change::Clear } else { Change::REFUND })
            }
            Some((status, rule)) if rule.refund_on.contains(status) => Some(Change::REFUND),
            _ => self.metering?.final_cost(check.rule).map(Change::To),
        }
    }

    /// The verdict as it stands this long after it was given, with those changes in it.
    pub fn applied_to(self, verdict: &Rc<Verdict>, age: Millis, config: &Config) -> Rc<Verdict> {
        let mut verdict = verdict.clone();
        if age > Millis::ZERO {
            Rc::make_mut(&mut verdict).age(age);
        }
        if self.progress.status.is_some() {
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

    /// Whether a stream with `settle` has ended, so that its costs can change no more.
    pub(super) fn are_final(self) -> bool {
        self.metering.is_some() && self.progress.is_complete()
    }

    /// The cost in each rule that has `settle`, where it is not zero.
    pub(super) fn settled(
        self,
        verdict: &Verdict,
        config: &Config,
    ) -> impl Iterator<Item = (RuleId, u64)> {
        verdict.checks.iter().filter_map(move |check| {
            config.rule(check.rule)?.settle.as_ref()?;
            let cost = match self.change(check, config) {
                Some(Change::To(final_cost)) => final_cost,
                Some(Change::Clear) => 0,
                None => check.cost,
            };
            (cost > 0).then_some((check.rule, cost))
        })
    }
}
