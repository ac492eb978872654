//! One policy against one request, under each of its readings.

use super::check::{Check, Rejection, RuleResult};
use super::demand::Demand;
use super::matching::{applies, may_apply};
use super::rule::apply_rule;
use super::trace::Trace;
use crate::canonical::PathForm;
use crate::config::{AttributeId, OnError, OnMissing, Policy, Rule, RuleId};
use crate::request::Attributes;

/// What a policy makes of a request. The default is that it does not apply.
#[derive(Default)]
pub struct Applied {
    pub demand: Demand,
    /// It may apply, and needs a body that is still on its way.
    pub is_postponed: bool,
    /// It may apply, and is passed over since a value is unavailable.
    pub is_waived: bool,
    /// Its first rule, if `on_error` decided it because a value is unavailable.
    pub lacks_value: Option<RuleId>,
}

pub struct Application<'a, 'r> {
    pub policy: &'a Policy,
    /// The rules that have counted the request already, and are left out.
    pub counted: &'a [RuleId],
    pub attributes: &'a Attributes<'r>,
}

impl Application<'_, '_> {
    pub fn rules(&self) -> impl Iterator<Item = (RuleId, &Rule)> {
        self.attributes.config.rules_of(self.policy).filter(|(id, _)| !self.counted.contains(id))
    }

    /// The request gets no more than its strictest reading allows.
    pub fn under_each_reading(&self, trace: &mut dyn Trace) -> Applied {
        let (mut applied, mut excused, mut is_known) = (Applied::default(), None, false);
        let readings = self.attributes.each_reading(&mut || {
            let Some(demand) = self.under_this_reading(&mut applied, trace) else { return };
            // A stale cookie beside a good one is no reason for a 401.
            if let Some(Rejection::Unauthorized(_, missing)) = demand.rejection
                && self.attributes.is_incidental(missing)
            {
                excused.get_or_insert(demand);
            } else {
                is_known = true;
                applied.demand.merge(self.second_tenant(&applied.demand, &demand, trace));
                applied.demand.merge(demand);
            }
        });
        excused.filter(|_| !is_known).into_iter().for_each(|it| applied.demand.merge(it));

        if let Err(attribute) = readings
            && may_apply(self.policy, self.attributes, &|id| self.attributes.is_unread(id))
            && let Some((first, _)) = self.rules().next()
        {
            applied.demand.merge(reject(Rejection::Ambiguous(first, attribute), trace));
        }
        if self.rules().any(|(_, rule)| !rule.reset_on.is_empty()) {
            let is_one_path =
                self.attributes.other_paths().iter().all(|it| it.0 == PathForm::AsSent);
            let is_certain = readings == Ok(1) && is_one_path;
            applied.demand.checks.iter_mut().for_each(|check| check.is_certain = is_certain);
        }
        applied
    }

    /// A request is charged once in a counter, and so can be only one tenant of it. Of a browser's two
    /// cookies, the first stands.
    fn second_tenant(&self, known: &Demand, reading: &Demand, trace: &mut dyn Trace) -> Demand {
        let attributes = self.attributes;
        let rejection = |check: &Check| {
            known.checks.iter().find(|it| it.key == check.key && it.share != check.share)?;
            let mut ids = attributes.config.rule(check.rule)?.share.iter().copied();
            let id =
                ids.find(|id| attributes.is_ambiguous(*id) && !attributes.is_incidental(*id))?;
            Some(Rejection::Ambiguous(check.rule, id))
        };
        reading.checks.iter().find_map(rejection).map(|it| reject(it, trace)).unwrap_or_default()
    }

    /// Nothing if the policy does not apply, or only marks `applied`.
    fn under_this_reading(&self, applied: &mut Applied, trace: &mut dyn Trace) -> Option<Demand> {
        let Self { policy, attributes, .. } = *self;
        let applies_if =
            |assumed: &dyn Fn(AttributeId) -> bool| applies(policy, attributes, assumed);
        if let Some((attribute, problem)) = attributes.first_unread(&policy.body_attributes)
            && applies_if(&|id| attributes.is_unread(id))
            && let Some((first, _)) = self.rules().next()
        {
            applied.is_postponed |= problem.is_none();
            return Some(reject(Rejection::BadBody(first, attribute, problem?), trace));
        }
        let is_applied = applies_if(&|_| false);
        let is_unavailable = |id: AttributeId| attributes.is_unavailable(id);
        let mut demand = Demand::default();
        if !policy.is_shadow()
            && policy.lookups.iter().chain(&policy.body_attributes).copied().any(is_unavailable)
            && applies_if(&is_unavailable)
            && let Some((first, _)) = self.rules().next()
        {
            applied.lacks_value = Some(first);
            match policy.on_error {
                OnError::Deny => return Some(Rejection::Unavailable(first).into()),
                // It goes on as for a client that has no such value.
                OnError::Local if is_applied => {}
                OnError::Local | OnError::Allow => {
                    applied.is_waived = true;
                    return None;
                }
            }
        }
        for (id, rule) in is_applied.then(|| self.rules())? {
            let result = apply_rule(id, rule, attributes, trace);
            trace.on_rule(id, &result);
            demand.add(result);
            demand.tests_key |= rule.on_missing == OnMissing::Unauthorized;
        }
        Some(demand)
    }
}

fn reject(rejection: Rejection, trace: &mut dyn Trace) -> Demand {
    trace.on_rule(rejection.rule(), &RuleResult::Reject(rejection));
    rejection.into()
}
