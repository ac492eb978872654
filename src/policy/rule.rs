//! One rule against one request.

use super::amount::{resolve, resolve_cost};
use super::check::{Check, Rejection, RuleResult};
use super::key::{CounterKey, tenant_name};
use super::price::reservation;
use super::trace::Trace;
use crate::algorithm::{Algorithm, Anchor, Calendar, Quota, Zone};
use crate::body::BodyProblem;
use crate::config::{
    Attribute, AttributeId, Cost, Day, Limit, OnMissing, Rule, RuleId, Schedule, Shape, Wait,
    Weight,
};
use crate::request::Attributes;

pub fn apply_rule(
    id: RuleId,
    rule: &Rule,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> RuleResult {
    let counter = match counter_of(rule, attributes) {
        Ok(counter) => counter,
        Err(missing) if rule.on_missing == OnMissing::Skip => return RuleResult::Skip(missing),
        Err(missing) => return RuleResult::Reject(for_lack_of(missing, id, rule, attributes)),
    };
    let Some(quota) = resolve_quota(rule, attributes, trace) else { return RuleResult::Uncounted };
    let cost = match attributes.config.prices.as_ref().filter(|_| rule.is_priced()) {
        Some(prices) => reservation(id, prices, attributes),
        None => resolve_cost(&rule.cost, attributes, trace)
            .map(Some)
            .map_err(|attribute| Rejection::BadCost(id, attribute)),
    };
    let capacity = quota.capacity();
    let cost = match cost {
        // It only reserves, and an estimate above the limit must not be refused for ever.
        Ok(Some(Cost(cost))) if quota.cuts_costs => cost,
        Ok(Some(Cost(cost))) if capacity > 0 && rule.settle.is_some() => cost.min(capacity),
        Ok(Some(Cost(cost))) if cost > 0 || capacity == 0 => cost.max(1),
        Ok(_) => return RuleResult::Uncounted,
        Err(rejection) => return RuleResult::Reject(rejection),
    };
    RuleResult::Check(check_in_rule((id, rule), counter, quota, cost, attributes, trace))
}

/// A client's key in a rule, and its name as a tenant if the rule has `share`.
type ClientCounter = (CounterKey, Option<String>);

/// Fails with the attribute that has no value, unless `on_missing` stands in for it.
pub(super) fn counter_of(
    rule: &Rule,
    attributes: &Attributes,
) -> Result<ClientCounter, AttributeId> {
    let tenant = (!rule.share.is_empty()).then(|| tenant_name(rule, attributes));
    Ok((CounterKey::new(rule, attributes)?, tenant.transpose()?))
}

/// Under `on_missing: unauthorized`. A 401 would tell a good client that its credentials are bad, so
/// it is not for a value that Redis could not give, nor for a field that only says what a caller wants.
fn for_lack_of(
    missing: AttributeId,
    id: RuleId,
    rule: &Rule,
    attributes: &Attributes,
) -> Rejection {
    let table = &attributes.config.attributes;
    let is_field =
        |it| !table.is_secret(it) && table.get(it).is_some_and(Attribute::reads_request_body);
    let callers = || rule.identity().filter(|it| *it != AttributeId::IP && !is_field(*it));
    let missing = callers().find(|it| attributes.subject(*it).is_none()).unwrap_or(missing);
    let is_model = table.get(missing).is_some_and(Attribute::is_model);
    if attributes.is_unavailable(missing) {
        Rejection::Unavailable(id)
    } else if is_model || (is_field(missing) && callers().next().is_some()) {
        Rejection::BadBody(id, missing, BodyProblem::Missing)
    } else {
        Rejection::Unauthorized(id, missing)
    }
}

/// With what its rule adds to a plain check. The memory store answers at once, and needs no leases.
pub(super) fn check_in_rule(
    (id, rule): (RuleId, &Rule),
    (key, tenant): ClientCounter,
    quota: Quota,
    cost: u64,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> Check {
    let mut check = Check::new(id, key, quota, cost).with_ban(rule.ban.as_ref());
    if let Some(Wait(wait)) = rule.wait.as_ref().and_then(|it| resolve(it, attributes, trace)) {
        check.wait = wait;
    }
    match tenant {
        Some(tenant) => check.with_tenant(tenant, resolve_weight(rule, attributes, trace)),
        None => check.with_prefetch(rule.prefetch && attributes.config.redis.is_some()),
    }
}

pub fn resolve_weight(rule: &Rule, attributes: &Attributes, trace: &mut dyn Trace) -> u64 {
    rule.weight.as_ref().and_then(|it| resolve(it, attributes, trace)).map_or(1, |Weight(it)| it)
}

/// Nothing if the limit is `unlimited`.
pub fn resolve_quota(rule: &Rule, attributes: &Attributes, trace: &mut dyn Trace) -> Option<Quota> {
    let Limit::Of(limit) = resolve(&rule.limit, attributes, trace)? else { return None };
    quota_with_limit(rule, limit, attributes, trace)
}

pub fn quota_with_limit(
    rule: &Rule,
    limit: u64,
    attributes: &Attributes,
    trace: &mut dyn Trace,
) -> Option<Quota> {
    let (algorithm, period) = match &rule.shape {
        Shape::SlidingWindow { period } => {
            (Algorithm::SlidingWindow, resolve(period, attributes, trace)?.0)
        }
        Shape::FixedWindow { period } => (Algorithm::FixedWindow, period.0),
        Shape::Calendar(schedule) => {
            (Algorithm::Calendar(calendar(schedule, attributes, trace)), schedule.unit.longest())
        }
        Shape::TokenBucket { period, burst } => {
            let burst = match burst {
                Some(burst) => resolve(burst, attributes, trace)?.0,
                None => limit,
            };
            (Algorithm::TokenBucket { burst }, period.0)
        }
        Shape::LeakyBucket { period, queue } => {
            (Algorithm::LeakyBucket { queue: queue.unwrap_or(limit) }, period.0)
        }
        Shape::InFlight { expire_after } => (Algorithm::InFlight, expire_after.0),
    };
    let overage = rule.overage.as_ref().and_then(|it| resolve(it, attributes, trace));
    let overage = overage.map_or(0, |it| it.past(limit));
    let cuts_costs = rule.settle.is_some() && rule.schedule().is_some();
    Some(Quota {
        algorithm,
        limit,
        period,
        overage,
        notifies: !rule.notify().is_empty(),
        cuts_costs,
        tenant: None,
    })
}

fn calendar(schedule: &Schedule, attributes: &Attributes, trace: &mut dyn Trace) -> Calendar {
    let renews = schedule.renews.as_ref().and_then(|it| resolve(it, attributes, trace));
    let zone = schedule.zone.as_ref().and_then(|it| resolve(it, attributes, trace));
    let anchor =
        Anchor { renews: renews.map_or(1, |Day(day)| day), zone: zone.unwrap_or(Zone::UTC) };
    Calendar { unit: schedule.unit, anchor: (renews.is_some() || zone.is_some()).then_some(anchor) }
}
