//! From checks to a verdict, by way of the stores.

pub mod admission;
mod flood_guard;
mod prefetch;
pub mod replies;
mod rounds;
mod verdict_cache;

use std::rc::Rc;
use std::task::Poll;

use super::caps::Caps;
use super::delay_queue::DelayQueue;
use super::settle::slots::Slots;
use crate::algorithm::Reading;
use crate::config::{Config, RuleId};
use crate::id::AdmissionId;
use crate::invariant::Required;
use crate::order::sort_by;
use crate::policy::{Check, Demand};
use crate::store::{
    Grant, Intent, Issuer, Owner, Query, QueryResult, Readings, StoreError, Stores,
};
use crate::time::{Instant, Millis, Now};
use crate::verdict::{CheckResult, Decision, Verdict};
use admission::{Admission, Purpose, Retry, State};
use flood_guard::FloodGuard;
use prefetch::{Lateness, Leases};
use rounds::{Progress, Rounds};

/// The pause before a group whose hash slot is moving is asked again.
const RETRY_DELAY: Millis = Millis(5);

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
    pub leases: Leases,
    /// Admissions that wait to retry, or to renew their slots.
    timers: DelayQueue<AdmissionId>,
    /// How the slots that open streams hold have changed, until that is reported.
    pub slot_changes: Vec<(RuleId, i64)>,
    /// The admissions that have no verdict yet.
    waiting: usize,
}

impl Admitter {
    pub fn new(config: Rc<Config>, stores: Stores, caps: Caps, seed: u64) -> Self {
        Self {
            leases: Leases::new(config.clone(), caps.accounts, seed),
            config,
            stores,
            flood_guard: FloodGuard::new(caps.refusals),
            timers: DelayQueue::new(),
            slot_changes: Vec::new(),
            waiting: 0,
        }
    }

    /// The leases must be idle.
    pub fn set_config(&mut self, config: Rc<Config>, caps: Caps, seed: u64) {
        self.leases = Leases::new(config.clone(), caps.accounts, seed);
        (self.config, self.flood_guard) = (config, FloodGuard::new(caps.refusals));
    }

    /// Asks no store. Unless the verdict is known without one, [`Admitter::advance`] must follow.
    pub fn open(
        &mut self,
        id: AdmissionId,
        demand: Demand,
        purpose: Purpose,
        now: Now,
    ) -> Admission {
        let mut grants = Vec::new();
        let state = match demand.rejection.filter(|_| demand.checks.is_empty()) {
            Some(rejection) => State::Decided(Verdict::rejecting(rejection, now.wall).into()),
            None => self.begin(demand, purpose, &mut grants, now),
        };
        self.waiting += usize::from(matches!(state, State::Deciding { .. }));
        let mut admission = Admission::new(id, purpose, state, now.steady);
        admission.grants = grants;
        admission
    }

    fn begin(
        &mut self,
        Demand { mut checks, rejection, .. }: Demand,
        purpose: Purpose,
        grants: &mut Vec<Grant>,
        now: Now,
    ) -> State {
        let grouping = self.stores.primary().grouping();
        sort_by(&mut checks, |one, other| grouping.group_of(one).cmp(&grouping.group_of(other)));
        let deciding = |rounds| State::Deciding { rounds, retry: None };
        let refusal = self.flood_guard.recall_refusal(&checks, now.steady);
        let if_room = match (rejection, purpose) {
            (None, Purpose::Inform) => {
                let recalled = (refusal.filter(|it| it.is_refused_by_guard()))
                    .or_else(|| self.flood_guard.recall_quotas(&checks, now.steady));
                return recalled
                    .map_or_else(|| deciding(Rounds::informing(checks.into())), State::Decided);
            }
            (Some(_), Purpose::Inform) => Decision::Inform,
            (Some(rejection), _) => Decision::Reject(rejection),
            (None, _) => Decision::Admit,
        };
        // This worker's own lease may be what has filled the counter, so it goes before a refusal.
        // Otherwise a refused flood is no reason to lease anything.
        if if_room == Decision::Admit
            && (refusal.is_none() || self.leases.cover(&checks, now.steady))
            && let Some(readings) = self.leases.spend(
                &checks,
                purpose.enforcement().into(),
                &mut self.stores,
                now.steady,
            )
        {
            let verdict = Verdict::admitting(checks.into(), own(readings, grants), now.wall);
            return State::Decided(verdict.into());
        }
        refusal.map_or_else(|| deciding(Rounds::new(checks.into(), if_room)), State::Decided)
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
                    owner: Owner::Admission(*id),
                    all_checks: rounds.checks.clone(),
                    group: group.clone(),
                    intent: rounds.intent(group.len()),
                    priority,
                    asked: now.steady,
                    made: now.wall,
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
                own(self.stores.memory.fall_back(checks, intent, priority, now.wall), grants)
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
        if let Intent::Renew(_) = query.intent {
            let Admission { renewals, grants, .. } = admission;
            return renewals.on_result(&query, result, grants, &mut self.stores);
        }
        if !matches!(result, Err(StoreError::Late)) {
            let others = admission.queries_out.checked_sub(1).required("a result has a query");
            admission.queries_out = others.unwrap_or_default();
        }
        let result = result.map(|readings| own(readings, &mut admission.grants));
        let State::Deciding { rounds, retry } = &mut admission.state else { return };
        match result {
            Ok(readings) => {
                // For a late reading, the fallback has counted the request itself.
                self.stores.tell_fallback(&self.config, &query, &readings);
                admission.asked =
                    Some(admission.asked.map_or(query.asked, |it| it.min(query.asked)));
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
        let Admission { slots: Some(slots), renewals, grants, .. } = admission else {
            return self.advance(admission, now);
        };
        for issuer in [Issuer::Memory, Issuer::Redis] {
            slots.renew(issuer, renewals, grants, &self.config, &mut self.stores, now);
        }
        slots.timer = Some(self.timers.insert(now.steady + slots.interval(), admission.id));
    }

    fn hold_slots(&mut self, admission: &mut Admission, verdict: &Verdict, now: Now) {
        admission.slots = Slots::new(&verdict.checks);
        let Admission { slots: Some(slots), renewals, grants, .. } = admission else { return };
        if self.stores.redis.is_some() {
            slots.renew(Issuer::Memory, renewals, grants, &self.config, &mut self.stores, now);
        }
        slots.timer = Some(self.timers.insert(admission.began + slots.interval(), admission.id));
        self.slot_changes.extend(slots.checks().map(|check| (check.rule, check.cost as i64)));
    }

    /// For when its request is about to be let through. Returns false if it must not be any more.
    pub fn confirm(&mut self, admission: &mut Admission, now: Now) -> bool {
        let Admission { state: State::Decided(verdict), asked: Some(asked), .. } = admission else {
            return true;
        };
        if verdict.decision != Decision::Admit || !verdict.checks.iter().any(Check::is_prefetched) {
            return true;
        }
        let (age, held) = (now.steady.since(*asked), verdict.delay());
        let lateness = |(check, result): (&Check, &CheckResult)| match result {
            CheckResult::Read(_) => Lateness::of(check, age, held),
            _ => Lateness::None,
        };
        if verdict.each().any(|it| lateness(it) == Lateness::TooLate) {
            Rc::make_mut(verdict).decision = Decision::Unavailable;
            return false;
        }
        for (index, _) in verdict.each().enumerate().filter(|it| lateness(it.1) > Lateness::None) {
            let (renewals, grants) = (&mut admission.renewals, &mut admission.grants);
            renewals.start(&verdict.checks, index, Issuer::Redis, grants, &mut self.stores, now);
        }
        true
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
        self.timers.next_due().into_iter().chain(self.leases.next_timer()).min()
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
        } else if !verdict.decision.keeps_charges() && !admission.grants.is_empty() {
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
