//! From checks to a verdict, by way of the stores.

use std::rc::Rc;
use std::task::Poll;

use super::delay_queue::{DelayQueue, Key};
use super::flood_guard::FloodGuard;
use super::rounds::{Progress, Rounds};
use super::slots::Slots;
use crate::algorithm::Reading;
use crate::config::{Config, Enforcement, RuleId};
use crate::id::AdmissionId;
use crate::invariant::Required;
use crate::order::sort_by;
use crate::policy::{Check, Demand};
use crate::store::{Grant, Intent, Issuer, Query, QueryResult, Readings, StoreError, Stores};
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
    /// Set once it is admitted, if a check is in flight.
    slots: Option<Box<Slots>>,
    /// Whether its final costs are in the metrics.
    is_counted: bool,
}

/// What an admission is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Enforce,
    Shadow,
    /// To read the counters for `quota_path`.
    Inform,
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

    /// Its verdict if that admits, but only once.
    pub fn take_uncounted(&mut self) -> Option<&Verdict> {
        let State::Decided(verdict) = &self.state else { return None };
        let was_counted = std::mem::replace(&mut self.is_counted, true);
        (verdict.decision == Decision::Admit && !was_counted).then_some(verdict)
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
        self.verdict().is_some()
            && self.queries_out == 0
            && self.grants.is_empty()
            && self.slots.as_ref().is_none_or(|slots| !slots.is_renewing())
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
    pub flood_guard: FloodGuard,
    /// Admissions that wait to retry, or to renew their slots.
    timers: DelayQueue<AdmissionId>,
    /// How the slots that open streams hold have changed, until that is reported.
    pub slot_changes: Vec<(RuleId, i64)>,
    /// The admissions that have no verdict yet.
    waiting: usize,
}

impl Admitter {
    pub fn new(config: Rc<Config>, stores: Stores, refusals_cap: usize) -> Self {
        Self {
            config,
            stores,
            flood_guard: FloodGuard::new(refusals_cap),
            timers: DelayQueue::new(),
            slot_changes: Vec::new(),
            waiting: 0,
        }
    }

    /// Asks no store. Unless the verdict is known without one, [`Admitter::advance`] must follow.
    pub fn open(
        &mut self,
        id: AdmissionId,
        demand: Demand,
        purpose: Purpose,
        now: Now,
    ) -> Admission {
        let state = match demand {
            Err(rejection) => State::Decided(Verdict::rejecting(rejection, now.wall).into()),
            Ok(mut checks) => {
                let grouping = self.stores.primary().grouping();
                sort_by(&mut checks, |one, other| {
                    grouping.group_of(one).cmp(&grouping.group_of(other))
                });
                let (recalled, start): (_, fn(_) -> _) = match purpose {
                    Purpose::Inform => {
                        (self.flood_guard.recall_quotas(&checks, now.steady), Rounds::informing)
                    }
                    _ => (self.flood_guard.recall_refusal(&checks, now.steady), Rounds::new),
                };
                match recalled {
                    Some(verdict) => State::Decided(verdict),
                    None => {
                        self.waiting += 1;
                        State::Deciding { rounds: start(checks.into()), retry: None }
                    }
                }
            }
        };
        let enforcement =
            if purpose == Purpose::Shadow { Enforcement::Shadow } else { Enforcement::Enforced };
        Admission {
            id,
            enforcement,
            began: now.steady,
            state,
            grants: Vec::new(),
            queries_out: 0,
            slots: None,
            is_counted: false,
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
        loop {
            let store = self.stores.primary();
            while let Some(group) = rounds.next_group(store.grouping()) {
                let query = Query {
                    admission: *id,
                    all_checks: rounds.checks.clone(),
                    group: group.clone(),
                    intent: rounds.intent(group.len()),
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
            rounds.fall_back(&self.config, |checks, intent| {
                own(self.stores.memory.decide_now(checks, intent, priority, now.wall), grants)
            });
            if !rounds.has(Progress::Unasked) {
                rounds.begin_bans();
            }
            if !rounds.has(Progress::Unasked) && !rounds.has(Progress::Failed) {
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
        if let (Intent::Renew(_), Some(slots)) = (query.intent, &mut admission.slots) {
            return slots.on_result(&query, result, &mut admission.grants, &mut self.stores);
        }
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
                    StoreError::Unavailable | StoreError::Lost => {}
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
        retry.iter().for_each(|earlier| self.timers.remove(earlier.timer));
        let until = retry.map_or(now + timeout, |earlier| earlier.until);
        *retry = Some(Retry { timer: self.timers.insert(now + RETRY_DELAY, id), until });
    }

    /// An admission for [`Admitter::on_timer`].
    pub fn pop_due(&mut self, now: Instant) -> Option<AdmissionId> {
        self.timers.pop_due(now)
    }

    pub fn on_timer(&mut self, admission: &mut Admission, now: Now) {
        let Some(slots) = &mut admission.slots else { return self.advance(admission, now) };
        for issuer in [Issuer::Memory, Issuer::Redis] {
            slots.renew(issuer, &mut admission.grants, &self.config, &mut self.stores, now);
        }
        slots.timer = Some(self.timers.insert(now.steady + slots.interval(), admission.id));
    }

    fn hold_slots(&mut self, admission: &mut Admission, verdict: &Verdict, now: Now) {
        admission.slots = Slots::new(admission.id, admission.enforcement.into(), &verdict.checks);
        let Some(slots) = &mut admission.slots else { return };
        if self.stores.redis.is_some() {
            slots.renew(Issuer::Memory, &mut admission.grants, &self.config, &mut self.stores, now);
        }
        slots.timer = Some(self.timers.insert(admission.began + slots.interval(), admission.id));
        self.slot_changes.extend(slots.checks().map(|check| (check.rule, check.cost as i64)));
    }

    /// For when its stream has ended. The slots themselves are released as its grants are settled.
    pub fn stop_renewing(&mut self, admission: &mut Admission) {
        if let Some(slots) = &mut admission.slots
            && let Some(timer) = slots.timer.take()
        {
            self.timers.remove(timer);
            self.slot_changes.extend(slots.checks().map(|it| (it.rule, -(it.cost as i64))));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next_due()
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
            self.timers.remove(retry.timer);
        }
        if verdict.decision == Decision::Admit {
            self.hold_slots(admission, &verdict, now);
        } else if !admission.grants.is_empty() {
            // What is being refunded is taken out of what the client is told.
            verdict.change_readings(&|check, reading| {
                let is_charged = admission.grants.iter().any(|grant| grant.is_for(check));
                if is_charged { reading.refunded(check.cost) } else { reading }
            });
        }
        let verdict = Rc::new(verdict);
        self.flood_guard.remember(&verdict, admission.began, now.steady);
        admission.state = State::Decided(verdict);
    }
}
