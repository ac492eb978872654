//! From checks to a verdict, by way of the stores.

use std::rc::Rc;
use std::task::Poll;

use super::delay_queue::{DelayQueue, Key};
use super::refusal_cache::RefusalCache;
use super::rounds::{Progress, Rounds};
use crate::algorithm::Reading;
use crate::config::{Config, Enforcement};
use crate::id::AdmissionId;
use crate::invariant::Required;
use crate::policy::Demand;
use crate::store::{Grant, Query, QueryResult, Readings, StoreError, Stores};
use crate::time::{Instant, Millis, Now};
use crate::verdict::{CheckResult, Decision, Verdict};

/// The pause before a group whose hash slot is moving is asked again.
const RETRY_DELAY: Millis = Millis(5);

/// Checks that are charged all together or not at all: those of a request's enforced policies, or
/// those of one shadow policy.
pub struct Admission {
    id: AdmissionId,
    pub enforcement: Enforcement,
    /// The wait for Redis counts from here.
    began: Instant,
    state: State,
    /// The charges that were made for it, until its stream settles them.
    pub grants: Vec<Grant>,
    /// A query can outlast the verdict, and still bring grants.
    queries_out: usize,
}

enum State {
    /// The timer is for the deadline, or for an earlier retry.
    Deciding {
        rounds: Rounds,
        timer: Option<Key>,
    },
    Decided(Rc<Verdict>),
}

impl Admission {
    pub fn verdict(&self) -> Option<&Rc<Verdict>> {
        if let State::Decided(verdict) = &self.state { Some(verdict) } else { None }
    }

    pub fn verdict_mut(&mut self) -> Option<&mut Rc<Verdict>> {
        if let State::Decided(verdict) = &mut self.state { Some(verdict) } else { None }
    }

    /// Whether nothing more can happen to it.
    pub fn is_over(&self) -> bool {
        self.verdict().is_some() && self.queries_out == 0 && self.grants.is_empty()
    }
}

/// Moves the grants to their owner.
fn own(readings: Readings, grants: &mut Vec<Grant>) -> Vec<Reading> {
    grants.reserve_exact(readings.iter().filter(|(_, grant)| grant.is_some()).count());
    let own = |(reading, grant)| {
        grants.extend(grant);
        reading
    };
    readings.into_iter().map(own).collect()
}

/// What all admissions of one engine share.
pub struct Admitter {
    config: Rc<Config>,
    pub stores: Stores,
    refusals: RefusalCache,
    /// One for each admission that waits for Redis.
    timers: DelayQueue<AdmissionId>,
}

impl Admitter {
    pub fn new(config: Rc<Config>, stores: Stores, refusals_cap: usize) -> Self {
        Self {
            config,
            stores,
            refusals: RefusalCache::new(refusals_cap),
            timers: DelayQueue::new(),
        }
    }

    /// Asks no store. Unless the verdict is known without one, [`Admitter::advance`] must follow.
    pub fn open(
        &mut self,
        id: AdmissionId,
        demand: Demand,
        enforcement: Enforcement,
        began: Instant,
        now: Now,
    ) -> Admission {
        let state = match demand {
            Err(rejection) => State::Decided(Verdict::rejecting(rejection, now.wall).into()),
            Ok(mut checks) => {
                let grouping = self.stores.primary().grouping();
                checks.sort_by(|one, other| grouping.group_of(one).cmp(&grouping.group_of(other)));
                match self.refusals.recall(&checks, now.steady) {
                    Some(verdict) => State::Decided(verdict),
                    None => State::Deciding { rounds: Rounds::new(checks.into()), timer: None },
                }
            }
        };
        Admission { id, enforcement, began, state, grants: Vec::new(), queries_out: 0 }
    }

    /// Keeps an admission from asking Redis. `on_error` decides it, unless it is a shadow's, which
    /// is not worth even that work.
    pub fn shed(admission: &mut Admission) {
        if let State::Deciding { rounds, .. } = &mut admission.state {
            rounds.give_up(match admission.enforcement {
                Enforcement::Enforced => Progress::Failed,
                Enforcement::Shadow => Progress::Done(CheckResult::Unknown),
            });
        }
    }

    /// Asks whatever can be asked now, and gives the verdict if nothing is left to wait for.
    pub fn advance(&mut self, admission: &mut Admission, now: Now) {
        let Admission { id, state: State::Deciding { rounds, .. }, grants, queries_out, .. } =
            admission
        else {
            return;
        };
        let priority = admission.enforcement.into();
        let deadline = self.stores.primary().deadline(admission.began);
        if now.steady >= deadline {
            rounds.give_up(Progress::Failed);
        }
        loop {
            let store = self.stores.primary();
            while let Some(group) = rounds.next_group(store.grouping()) {
                let query = Query {
                    admission: *id,
                    all_checks: rounds.checks.clone(),
                    group: group.clone(),
                    charge: !rounds.is_doomed(),
                    priority,
                    deadline,
                };
                match store.decide(query, now) {
                    Poll::Ready(Ok(readings)) => rounds.record(group, own(readings, grants)),
                    Poll::Ready(Err(_)) => rounds.mark(group, Progress::Failed),
                    Poll::Pending => {
                        rounds.mark(group, Progress::Asked);
                        *queries_out += 1;
                    }
                }
            }
            if rounds.has(Progress::Asked) {
                return self.set_timer(admission, deadline);
            }
            rounds.fall_back(&self.config, |checks, charge| {
                own(self.stores.memory.decide_now(checks, charge, priority, now.wall), grants)
            });
            if !rounds.has(Progress::Unasked) {
                let verdict = rounds.verdict(now.wall);
                return self.conclude(admission, verdict, now);
            }
        }
    }

    pub fn on_result(
        &mut self,
        admission: &mut Admission,
        query: Query,
        result: QueryResult,
        now: Now,
    ) {
        let others = admission.queries_out.checked_sub(1).required("a result has a query");
        admission.queries_out = others.unwrap_or_default();
        let result = result.map(|readings| own(readings, &mut admission.grants));
        let State::Deciding { rounds, .. } = &mut admission.state else { return };
        match result {
            Ok(readings) => rounds.record(query.group, readings),
            Err(StoreError::Unavailable) => rounds.mark(query.group, Progress::Failed),
            Err(StoreError::TryAgain) => {
                rounds.retry_later(query.group);
                return self.set_timer(admission, query.deadline.min(now.steady + RETRY_DELAY));
            }
        }
        if admission.queries_out == 0 {
            self.advance(admission, now);
        }
    }

    /// An admission that must be advanced.
    pub fn pop_due(&mut self, now: Instant) -> Option<AdmissionId> {
        self.timers.pop_due(now)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next_due()
    }

    pub fn waiting(&self) -> usize {
        self.timers.len()
    }

    fn set_timer(&mut self, admission: &mut Admission, time: Instant) {
        if let State::Deciding { timer, .. } = &mut admission.state
            && let Some(earlier) = timer.replace(self.timers.insert(time, admission.id))
        {
            self.timers.remove(earlier);
        }
    }

    fn conclude(&mut self, admission: &mut Admission, mut verdict: Verdict, now: Now) {
        if let State::Deciding { timer: Some(timer), .. } = admission.state {
            self.timers.remove(timer);
        }
        if verdict.decision != Decision::Admit {
            admission.grants.iter().for_each(|grant| verdict.discount(grant.rule()));
        }
        let verdict = Rc::new(verdict);
        if verdict.decision == Decision::Refuse {
            self.refusals.remember(&verdict, admission.began, now.steady);
        }
        admission.state = State::Decided(verdict);
    }
}
