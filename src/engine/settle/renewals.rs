//! Swaps a grant for a new one in one step, so that its request is never counted twice or not at all.

use std::rc::Rc;
use std::task::Poll;

use crate::id::AdmissionId;
use crate::policy::Check;
use crate::store::{
    Change, Grant, Intent, Issuer, Owner, Priority, Query, QueryResult, Settlement, StoreError,
    Stores,
};
use crate::time::Now;

/// Those of one admission.
pub struct Renewals {
    admission: AdmissionId,
    priority: Priority,
    /// The checks whose renewal is with Redis. Their old grants wait here, where none is settled:
    /// giving back a charge that has been replaced could free another request's.
    pending: Vec<(usize, Option<Grant>)>,
}

impl Renewals {
    pub fn new(admission: AdmissionId, priority: Priority) -> Self {
        Self { admission, priority, pending: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn has(&self, index: usize) -> bool {
        self.pending.iter().any(|(pending, _)| *pending == index)
    }

    /// Renews what `issuer` has granted for the check at `index`, or else charges it afresh.
    pub fn start(
        &mut self,
        checks: &Rc<[Check]>,
        index: usize,
        issuer: Issuer,
        grants: &mut Vec<Grant>,
        stores: &mut Stores,
        now: Now,
    ) {
        let (Some(check), Some(store)) = (checks.get(index), stores.get(issuer)) else { return };
        let is_held = |grant: &mut Grant| grant.is_for(check) && grant.issuer() == issuer;
        let old = grants.extract_if(.., is_held).next();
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
            Poll::Ready(result) => replace(old, result, grants, stores),
            Poll::Pending => {
                self.pending.push((index, old));
                // The admission's own reply can come after a renewal has taken a slot for it.
                for spare in grants.extract_if(.., is_held) {
                    stores.settle(spare, Settlement::Amend(Change::REFUND));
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
                self.pending.extract_if(.., |(index, _)| *index == query.group.start).next();
            replace(renewal.and_then(|(_, old)| old), result, grants, stores);
        }
    }
}

fn replace(old: Option<Grant>, result: QueryResult, grants: &mut Vec<Grant>, stores: &mut Stores) {
    if matches!(result, Err(StoreError::Unavailable | StoreError::TryAgain)) {
        return grants.extend(old);
    }
    // If the reply is lost, whichever of the two charges stands is left to lapse.
    old.into_iter().for_each(|old| stores.settle(old, Settlement::Keep));
    grants.extend(result.into_iter().flatten().filter_map(|(_, grant)| grant));
}
