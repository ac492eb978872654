//! Keeps an open stream's `in_flight` slots from lapsing.
//!
//! A renewal is a query whose new grant takes the old one's place. It needs no old one, so the same
//! step gives a slot to a stream that has none: in Redis after an outage or a reset, and in the
//! fallback, which thereby knows this Envoy's open streams if Redis fails.

use std::rc::Rc;
use std::task::Poll;

use super::delay_queue::Key;
use crate::config::Config;
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::store::{
    Change, Grant, Intent, Issuer, Priority, Query, QueryResult, Settlement, StoreError, Stores,
};
use crate::time::{Millis, Now};

/// A slot lasts at least 7/8 of `expire_after`, so two renewals in a row may fail.
const RENEWALS_PER_EXPIRY: u64 = 4;

pub struct Slots {
    admission: AdmissionId,
    priority: Priority,
    checks: Rc<[Check]>,
    /// For the next renewal. Unset once the stream has ended.
    pub timer: Option<Key>,
    /// The checks whose renewal is with Redis. Their old grants wait here, where none is settled:
    /// releasing a slot that has been replaced could free another stream's.
    renewing: Vec<(usize, Option<Grant>)>,
}

impl Slots {
    /// Nothing if no check is in flight.
    pub fn new(
        admission: AdmissionId,
        priority: Priority,
        checks: &Rc<[Check]>,
    ) -> Option<Box<Self>> {
        checks.iter().any(|check| check.quota.is_in_flight()).then(|| {
            let checks = checks.clone();
            Box::new(Self { admission, priority, checks, timer: None, renewing: Vec::new() })
        })
    }

    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.quota.is_in_flight())
    }

    pub fn interval(&self) -> Millis {
        self.checks().map(|check| check.quota.period).min().unwrap_or_default()
            / RENEWALS_PER_EXPIRY
    }

    pub fn is_renewing(&self) -> bool {
        !self.renewing.is_empty()
    }

    pub fn renew(
        &mut self,
        issuer: Issuer,
        grants: &mut Vec<Grant>,
        config: &Config,
        stores: &mut Stores,
        now: Now,
    ) {
        let all_checks = self.checks.clone();
        for (index, check) in all_checks.iter().enumerate().filter(|it| it.1.quota.is_in_flight()) {
            let is_held = |grant: &Grant| grant.is_for(check) && grant.issuer() == issuer;
            let is_due = match issuer {
                Issuer::Redis => self.renewing.iter().all(|(renewing, _)| *renewing != index),
                Issuer::Memory => {
                    grants.iter().any(is_held)
                        || config.redis.is_none()
                        || config.has_fallback(check.rule)
                }
            };
            let Some(store) = stores.get(issuer).filter(|_| is_due) else { continue };
            let old = grants.extract_if(.., |grant| is_held(grant)).next();
            let query = Query {
                admission: self.admission,
                all_checks: all_checks.clone(),
                group: index..index + 1,
                intent: Intent::Renew(old.as_ref().map(Grant::receipt)),
                priority: self.priority,
            };
            match store.decide(query, now) {
                Poll::Ready(result) => replace(old, result, grants, stores),
                Poll::Pending => {
                    self.renewing.push((index, old));
                    // The admission's own reply can come after a renewal has taken a slot for it.
                    for spare in grants.extract_if(.., |grant| is_held(grant)) {
                        stores.settle(spare, Settlement::Amend(Change::REFUND));
                    }
                }
            }
        }
    }

    pub fn on_result(
        &mut self,
        query: &Query,
        result: QueryResult,
        grants: &mut Vec<Grant>,
        stores: &mut Stores,
    ) {
        if !matches!(result, Err(StoreError::Late)) {
            let renewal =
                self.renewing.extract_if(.., |(index, _)| *index == query.group.start).next();
            replace(renewal.and_then(|(_, old)| old), result, grants, stores);
        }
    }
}

fn replace(old: Option<Grant>, result: QueryResult, grants: &mut Vec<Grant>, stores: &mut Stores) {
    if matches!(result, Err(StoreError::Unavailable | StoreError::TryAgain)) {
        return grants.extend(old);
    }
    // If the reply is lost, whichever of the two slots stands is left to lapse.
    old.into_iter().for_each(|old| stores.settle(old, Settlement::Keep));
    grants.extend(result.into_iter().flatten().filter_map(|(_, grant)| grant));
}
