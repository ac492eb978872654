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
use crate::policy::{Check, Demand};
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
    /// No store decided it before this.
    began: Instant,
    state: State,
    /// The charges that were made for it, until its stream settles them.
    grants: Vec<Grant>,
    /// A query can outlast the verdict, and still bring grants.
    queries_out: usize,
}

enum State {
    Deciding { rounds: Rounds, retry: Option<Retry> },
    Decided(Rc<Verdict>),
}

#[derive(Clone, Copy)]
struct Retry {
    timer: Key,
    /// When a group that is still moving is given up.
    until: Instant,
}

/// Why an admission may not ask Redis.
#[derive(Clone, Copy, PartialEq)]
pub enum Barrier {
    /// Too many requests wait.
    Overload,
    /// Its request has already waited out the timeout.
    Timeout,
}

impl Admission {
    pub fn verdict(&self) -> Option<&Rc<Verdict>> {
        if let State::Decided(verdict) = &self.state { Some(verdict) } else { None }
    }

    pub fn verdict_mut(&mut self) -> Option<&mut Rc<Verdict>> {
        if let State::Decided(verdict) = &mut self.state { Some(verdict) } else { None }
    }

    pub fn verdict_and_grants(&mut self) -> Option<(&Verdict, &mut Vec<Grant>)> {
        let State::Decided(verdict) = &self.state else { return None };
        Some((verdict, &mut self.grants))
    }

    pub fn checks(&self) -> &[Check] {
        match &self.state {
            State::Deciding { rounds, .. } => &rounds.checks,
            State::Decided(verdict) => &verdict.checks,
        }
    }

    /// Keeps it from asking Redis, and returns whether it would have.
    pub fn bar(&mut self, barrier: Barrier) -> bool {
        let State::Deciding { rounds, .. } = &mut self.state else { return false };
        let would_ask = rounds.has(Progress::Unasked);
        match (barrier, self.enforcement) {
            // A shadow's is not worth even the fallback's work.
            (_, Enforcement::Shadow) => rounds.ask_no_more(Progress::Done(CheckResult::Unknown)),
            (Barrier::Overload, _) if would_ask => rounds.shed(),
            _ => rounds.ask_no_more(Progress::Failed),
        }
        would_ask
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
    pub refusals: RefusalCache,
    retries: DelayQueue<AdmissionId>,
    /// The admissions that have no verdict yet.
    waiting: usize,
}

impl Admitter {
    pub fn new(config: Rc<Config>, stores: Stores, refusals_cap: usize) -> Self {
        Self {
            config,
            stores,
            refusals: RefusalCache::new(refusals_cap),
            retries: DelayQueue::new(),
            waiting: 0,
        }
    }

    /// Asks no store. Unless the verdict is known without one, [`Admitter::advance`] must follow.
    pub fn open(
        &mut self,
        id: AdmissionId,
        demand: Demand,
        enforcement: Enforcement,
        now: Now,
    ) -> Admission {
        let state = match demand {
            Err(rejection) => State::Decided(Verdict::rejecting(rejection, now.wall).into()),
            Ok(mut checks) => {
                let grouping = self.stores.primary().grouping();
                checks.sort_by(|one, other| grouping.group_of(one).cmp(&grouping.group_of(other)));
                match self.refusals.recall(&checks, now.steady) {
                    Some(verdict) => State::Decided(verdict),
                    None => {
                        self.waiting += 1;
                        State::Deciding { rounds: Rounds::new(checks.into()), retry: None }
                    }
                }
            }
        };
        Admission { id, enforcement, began: now.steady, state, grants: Vec::new(), queries_out: 0 }
    }

    /// Asks whatever can be asked now, and gives the verdict if nothing is left to wait for.
    pub fn advance(&mut self, admission: &mut Admission, now: Now) {
        let Admission { id, state: State::Deciding { rounds, .. }, grants, queries_out, .. } =
            admission
        else {
            return;
        };
        let priority = admission.enforcement.into();
        loop {
            let store = self.stores.primary();
            while let Some(group) = rounds.next_group(store.grouping()) {
                let query = Query {
                    admission: *id,
                    all_checks: rounds.checks.clone(),
                    group: group.clone(),
                    charge: !rounds.is_doomed(),
                    priority,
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
                return;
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
        if !matches!(result, Err(StoreError::Late)) {
            let others = admission.queries_out.checked_sub(1).required("a result has a query");
            admission.queries_out = others.unwrap_or_default();
        }
        let result = result.map(|readings| own(readings, &mut admission.grants));
        let State::Deciding { rounds, retry } = &mut admission.state else { return };
        match result {
            Ok(readings) => {
                self.tell_fallback(query.checks(), &readings, admission.began, now);
                rounds.record(query.group, readings);
            }
            Err(StoreError::TryAgain) if retry.is_none_or(|it| now.steady < it.until) => {
                rounds.retry_later(query.group);
                return self.schedule_retry(retry, admission.id, now.steady);
            }
            Err(error) => {
                rounds.mark(query.group, Progress::Failed);
                match error {
                    // A second round could take as long again.
                    StoreError::Late => rounds.ask_no_more(Progress::Failed),
                    StoreError::TryAgain | StoreError::Overloaded => rounds.shed(),
                    StoreError::Unavailable => {}
                }
            }
        }
        if !rounds.has(Progress::Asked) {
            self.advance(admission, now);
        }
    }

    /// Only of readings that are in time. For a late one, the fallback has counted the request itself.
    fn tell_fallback(&mut self, checks: &[Check], readings: &[Reading], asked: Instant, now: Now) {
        let asked = now.wall - now.steady.since(asked);
        for (check, reading) in checks.iter().zip(readings) {
            if self.config.has_fallback(check.rule) {
                self.stores.memory.follow(check, *reading, asked);
            }
        }
    }

    fn schedule_retry(&mut self, retry: &mut Option<Retry>, id: AdmissionId, now: Instant) {
        let timeout = self.config.redis.as_ref().map_or(Millis::ZERO, |redis| redis.timeout);
        retry.iter().for_each(|earlier| self.retries.remove(earlier.timer));
        let until = retry.map_or(now + timeout, |earlier| earlier.until);
        *retry = Some(Retry { timer: self.retries.insert(now + RETRY_DELAY, id), until });
    }

    /// An admission that must be advanced.
    pub fn pop_due(&mut self, now: Instant) -> Option<AdmissionId> {
        self.retries.pop_due(now)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.retries.next_due()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Ends the wait of an admission whose client has left. Nothing more is asked for it.
    pub fn abandon(&mut self, admission: &mut Admission, now: Now) {
        if let State::Deciding { rounds, .. } = &admission.state {
            let verdict = rounds.no_verdict(now.wall);
            self.conclude(admission, verdict, now);
        }
    }

    fn conclude(&mut self, admission: &mut Admission, mut verdict: Verdict, now: Now) {
        self.waiting -= 1;
        if let State::Deciding { retry: Some(retry), .. } = admission.state {
            self.retries.remove(retry.timer);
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
