//! The grants of one admission, until they are settled.

use std::rc::Rc;
use std::task::Poll;

use crate::algorithm::Reading;
use crate::engine::delay_queue::Key;
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::store::{
    Change, Grant, Intent, Issuer, Owner, Priority, Query, QueryResult, Readings, Settlement,
    StoreError, Stores,
};
use crate::time::Now;
use crate::verdict::Verdict;

pub struct Charges {
    pub(super) admission: AdmissionId,
    priority: Priority,
    pub(super) grants: Vec<Grant>,
    /// The checks whose renewal is with Redis. Their old grants wait here, where none is settled:
    /// giving back a charge that has been replaced could free another request's.
    renewing: Vec<(usize, Option<Grant>)>,
    /// When its slots are next renewed. Set while an open stream holds any.
    pub(super) renewal: Option<Key>,
    /// Whether its final costs are in the metrics.
    pub(super) is_counted: bool,
}

impl Charges {
    pub fn new(admission: AdmissionId, priority: Priority) -> Self {
        let (grants, renewing) = Default::default();
        Self { admission, priority, grants, renewing, renewal: None, is_counted: false }
    }

    /// Takes the grants out of a store's result.
    pub fn keep(&mut self, readings: Readings) -> Vec<Reading> {
        self.grants.reserve_exact(readings.iter().filter(|(_, grant)| grant.is_some()).count());
        let keep = |(reading, grant)| {
            self.grants.extend(grant);
            reading
        };
        readings.into_iter().map(keep).collect()
    }

    /// Takes what is about to be refunded out of what the client is told.
    pub fn leave_out_of(&self, verdict: &mut Verdict) {
        let has_grant = |check: &Check| self.grants.iter().any(|grant| grant.is_for(check));
        verdict.change_readings(&|check, reading| match has_grant(check) {
            true => reading.refunded(check.quota.fitted(check.cost, reading.granted)),
            false => reading,
        });
    }

    pub fn are_settled(&self) -> bool {
        self.grants.is_empty() && self.renewing.is_empty()
    }

    pub(super) fn is_renewing(&self, index: usize) -> bool {
        self.renewing.iter().any(|(pending, _)| *pending == index)
    }

    /// Swaps what `issuer` has granted for the check at `index` for a new grant, or else charges it afresh.
    /// That is one step in the store, so the request is never counted twice or not at all.
    pub fn renew(
        &mut self,
        checks: &Rc<[Check]>,
        index: usize,
        issuer: Issuer,
        stores: &mut Stores,
        now: Now,
    ) {
        let (Some(check), Some(store)) = (checks.get(index), stores.get(issuer)) else { return };
        let is_held = |grant: &mut Grant| grant.is_for(check) && grant.issuer() == issuer;
        let old = self.grants.extract_if(.., is_held).next();
        let query = Query {
            owner: Owner::Admission(self.admission),
            all_checks: checks.clone(),
            group: index..index + 1,
            intent: Intent::Renew(old.as_ref().map(Grant::receipt)),
            priority: self.priority,
            asked: now.steady,
            made: now.wall,
        };
        match store.decide(query, now) {
            Poll::Ready(result) => self.replace(old, result, stores),
            Poll::Pending => {
                self.renewing.push((index, old));
                // The admission's own reply can come after a renewal has taken a slot for it.
                for spare in self.grants.extract_if(.., is_held) {
                    stores.settle(spare, Settlement::Amend(Change::REFUND));
                }
            }
        }
    }

    pub fn on_renewal(&mut self, query: &Query, result: QueryResult, stores: &mut Stores) {
        let renewal = self.renewing.extract_if(.., |(index, _)| *index == query.group.start).next();
        self.replace(renewal.and_then(|(_, old)| old), result, stores);
    }

    fn replace(&mut self, old: Option<Grant>, result: QueryResult, stores: &mut Stores) {
        if let Err(StoreError::Unavailable | StoreError::TimedOut | StoreError::TryAgain) = result {
            return self.grants.extend(old);
        }
        // If the reply is lost, whichever of the two charges stands is left to lapse.
        old.into_iter().for_each(|old| stores.settle(old, Settlement::Keep));
        self.grants.extend(result.into_iter().flatten().filter_map(|(_, grant)| grant));
    }
}
