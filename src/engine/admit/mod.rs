//! From checks to a verdict: by a remembered refusal, by leases, or by asking the stores.

mod admission;
mod flood_guard;
mod line;
mod lines;
mod pace;
mod prefetch;
mod rounds;
mod waiting;

use std::ops::Range;
use std::rc::Rc;

pub use admission::{Admission, Purpose, Question};
use admission::{Retry, State};
use fastrand::Rng;
use flood_guard::FloodGuard;
use lines::Lines;
use prefetch::Leases;
use rounds::{Progress, Rounds};

use super::context::Context;
use super::delay_queue::{DelayQueue, Key};
use super::gather::Inputs;
use super::settle::Charges;
use crate::budget::Claim;
use crate::config::Config;
use crate::id::{AccountId, AdmissionId, StreamId};
use crate::invariant::Required;
use crate::order::sort_by;
use crate::policy::Demand;
use crate::reply::LocalReply;
use crate::store::{Change, Query, QueryResult, Settlement, StoreError, Stores};
use crate::time::{Instant, Millis, Now};
use crate::verdict::{CheckResult, Decision, Verdict};

/// The pause before a group whose hash slot is moving is asked again.
const RETRY_DELAY: Millis = Millis(5);

pub struct Admitter {
    flood_guard: FloodGuard,
    leases: Leases,
    /// In a flood, many requests share a verdict, and so a reply. These are one run's, and a host that
    /// can be flooded keeps them few by `Caps::answers`.
    replies: Vec<(Rc<Verdict>, Rc<LocalReply>)>,
    /// For `retry_jitter`, under which each reply has a wait of its own.
    rng: Rng,
    has_jitter: bool,
    lines: Lines,
    /// For the admissions in those, and for the ones whose hash slots are moving.
    retries: DelayQueue<AdmissionId>,
    /// Requests that wait for their turn in a leaky bucket.
    turns: DelayQueue<StreamId>,
    /// The admissions that have no verdict yet: those that have been held for room, and the others.
    held: usize,
    waiting: usize,
}

impl Admitter {
    pub fn new(Context { config, caps, .. }: &Context, seed: u64) -> Self {
        Self {
            flood_guard: FloodGuard::new(caps.refusals),
            leases: Leases::new(config.clone(), caps.accounts, seed),
            replies: Vec::new(),
            rng: Rng::with_seed(seed),
            has_jitter: config.policies().any(|(_, it)| it.response.retry_jitter > Millis::ZERO),
            retries: DelayQueue::new(),
            turns: DelayQueue::new(),
            lines: Lines::new(seed),
            held: 0,
            waiting: 0,
        }
    }

    /// `waiting` is how many requests the worker holds already. The verdict may be known at once.
    pub fn open(
        &mut self,
        id: AdmissionId,
        Question { demand, purpose, waived, is_late }: Question,
        waiting: usize,
        cx: &mut Context,
        now: Now,
    ) -> Admission {
        let enforcement = purpose.enforcement();
        let mut charges = Charges::new(id, enforcement.into());
        let mut state = self.recall(demand, purpose, &mut charges, &mut cx.stores, now);
        if let State::Deciding { rounds, .. } = &mut state {
            self.waiting += 1;
            let is_shadow = purpose == Purpose::Shadow;
            let (cap, claim) = match is_shadow {
                true => (cx.caps.waiting / 4, Claim::Shadow),
                false => (cx.caps.waiting, Claim::Request),
            };
            let is_full = (cx.stores.redis.is_some() && waiting >= cap) || !cx.budget.allows(claim);
            // Even a line's refusal can take a call, to start a ban.
            if !is_full {
                rounds.refuse_unasked(&mut |check| self.lines.refusal_of(check, now.steady));
            }
            if is_late {
                rounds.ask_no_more(Progress::Failed);
            } else if is_full && is_shadow {
                // It is not worth even the fallback's work.
                rounds.ask_no_more(Progress::Done(CheckResult::Unknown));
            } else if is_full && rounds.has(Progress::Unasked) {
                rounds.shed();
                cx.reporter.overload(now.steady);
            }
        }
        let (arrived, began, asked, ticket, queries_out) = (now.steady, now.steady, None, None, 0);
        let mut admission = Admission {
            id,
            enforcement,
            arrived,
            ticket,
            began,
            state,
            charges,
            asked,
            queries_out,
            waived,
        };
        self.ask(&mut admission, cx, now);
        admission
    }

    /// Decides what needs no store: a rejection, a verdict that is repeated, or a charge to leases.
    fn recall(
        &mut self,
        Demand { mut checks, rejection, .. }: Demand,
        purpose: Purpose,
        charges: &mut Charges,
        stores: &mut Stores,
        now: Now,
    ) -> State {
        if let Some(rejection) = rejection.filter(|_| checks.is_empty()) {
            return State::Decided(Verdict::rejecting(rejection, now.wall).into());
        }
        let grouping = stores.primary().grouping();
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
        let priority = purpose.enforcement().into();
        if if_room == Decision::Admit
            && checks.iter().all(|check| check.is_prefetched() && !check.exceeds_quota())
            && (refusal.is_none() || self.leases.cover(&checks, now.steady))
            && let Some(readings) = self.leases.spend(&checks, priority, stores, now.steady)
        {
            let verdict = Verdict::admitting(checks.into(), charges.keep(readings), now.wall);
            return State::Decided(verdict.into());
        }
        refusal.map_or_else(|| deciding(Rounds::new(checks.into(), if_room)), State::Decided)
    }

    /// Asks whatever can be asked now, and gives the verdict if nothing is left to wait for.
    fn ask(&mut self, admission: &mut Admission, cx: &mut Context, now: Now) {
        while admission.ask_stores(cx, now) && !self.hold(admission, cx, now) {
            let State::Deciding { rounds, .. } = &mut admission.state else { return };
            rounds.begin_bans();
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
        cx: &mut Context,
        now: Now,
    ) {
        let others = admission.queries_out.checked_sub(1).required("a result has a query");
        admission.queries_out = others.unwrap_or_default();
        // The attempt that has made this query was refused, and has given back what it had.
        if admission.is_waiting() || query.asked < admission.began {
            let grants = result.into_iter().flatten().filter_map(|(_, grant)| grant);
            return grants.for_each(|it| cx.stores.settle(it, Settlement::Amend(Change::REFUND)));
        }
        let result = result.map(|readings| admission.charges.keep(readings));
        // After the verdict, only the result's grants matter.
        let State::Deciding { rounds, retry } = &mut admission.state else { return };
        match result {
            Ok(readings) => {
                cx.stores.tell_fallback(&cx.config, &query, &readings);
                admission.asked =
                    Some(admission.asked.map_or(query.asked, |it| it.min(query.asked)));
                rounds.record(query.group, readings);
            }
            Err(StoreError::TryAgain) if retry.is_none_or(|retry| now.steady < retry.until) => {
                rounds.retry_later(query.group);
                let timeout = cx.config.redis.as_ref().map_or(Millis::ZERO, |redis| redis.timeout);
                retry.iter().for_each(|earlier| self.retries.remove(earlier.timer));
                let until = retry.map_or(now.steady + timeout, |earlier| earlier.until);
                let timer = self.retries.insert(now.steady + RETRY_DELAY, admission.id);
                *retry = Some(Retry { timer, until });
                return;
            }
            Err(StoreError::TimedOut) => return self.time_out(admission, query.group, cx, now),
            Err(StoreError::Unavailable | StoreError::Lost) => {
                rounds.mark(query.group, Progress::Failed)
            }
            Err(StoreError::TryAgain | StoreError::Overloaded) => {
                rounds.mark(query.group, Progress::Failed);
                rounds.shed();
            }
        }
        if !rounds.has(Progress::Asked) {
            self.ask(admission, cx, now);
        }
    }

    /// Leaves a group to `on_error`, and with it those that are unasked: they could take as long again.
    pub fn time_out(
        &mut self,
        admission: &mut Admission,
        group: Range<usize>,
        cx: &mut Context,
        now: Now,
    ) {
        if let State::Deciding { rounds, .. } = &mut admission.state {
            rounds.mark(group, Progress::Failed);
            rounds.ask_no_more(Progress::Failed);
            self.ask(admission, cx, now);
        }
    }

    /// Ends the wait of an admission whose client has left. Nothing more is asked for it.
    pub fn abandon(&mut self, admission: &mut Admission, now: Now) {
        self.stop_waiting(admission, now);
        if let State::Deciding { rounds, .. } = &admission.state {
            let verdict = rounds.no_verdict(now.wall);
            self.conclude(admission, verdict, now);
        }
    }

    fn conclude(&mut self, admission: &mut Admission, mut verdict: Verdict, now: Now) {
        *if admission.ticket.is_some() { &mut self.held } else { &mut self.waiting } -= 1;
        if let Some(ticket) = &mut admission.ticket {
            self.lines.leave(ticket, &verdict.checks, &mut self.retries, now.steady);
        }
        if let State::Deciding { retry: Some(retry), .. } = admission.state {
            self.retries.remove(retry.timer);
        }
        if !verdict.decision.keeps_charges() && !admission.charges.are_settled() {
            admission.charges.leave_out_of(&mut verdict);
        } else if verdict.decision == Decision::Admit {
            verdict.fit_costs();
        }
        let verdict = Rc::new(verdict);
        // A new request has all of its wait before it.
        if admission.ticket.is_none() {
            self.flood_guard.remember(&verdict, admission.began, now.steady);
        }
        admission.state = State::Decided(verdict);
    }

    /// For a paused request that has got its verdict. Returns its turn, if a leaky bucket has it wait.
    pub fn schedule(
        &mut self,
        admission: &mut Admission,
        inputs: &mut Inputs,
        cx: &mut Context,
        now: Instant,
    ) -> Option<Key> {
        let State::Decided(verdict) = &mut admission.state else { return None };
        if !admission.waived.is_empty() {
            Rc::make_mut(verdict).waived = std::mem::take(&mut admission.waived);
        }
        let delay = Some(verdict.delay()).filter(|delay| *delay > Millis::ZERO)?;
        if self.delayed() < cx.caps.delayed && inputs.hold_body(&cx.budget) {
            Rc::make_mut(verdict).age(delay);
            return Some(self.turns.insert(now + delay, admission.id.stream));
        }
        // The request cannot be held, and may not jump the queue.
        inputs.release_body();
        cx.reporter.overload(now);
        Rc::make_mut(verdict).decision = Decision::Unavailable;
        None
    }

    /// The requests that count towards `Caps::delayed`.
    fn delayed(&self) -> usize {
        self.turns.len() + self.held
    }

    /// For a stream that was let through at `since` and has ended, and so may give room back.
    pub fn on_end(&mut self, admission: &Admission, since: Instant) {
        self.lines.on_end(admission.checks(), since);
    }

    pub fn cancel_turn(&mut self, turn: Key) {
        self.turns.remove(turn);
    }

    /// Nothing for an admitted request.
    pub fn reply_to(&mut self, verdict: &Rc<Verdict>, config: &Config) -> Option<Rc<LocalReply>> {
        if let Some((_, reply)) = self.replies.iter().find(|(known, _)| Rc::ptr_eq(known, verdict))
        {
            return Some(reply.clone());
        }
        let reply = Rc::new(LocalReply::for_verdict(config, verdict, &mut self.rng)?);
        if !self.has_jitter && verdict.decision == Decision::Refuse {
            self.replies.push((verdict.clone(), reply.clone()));
        }
        Some(reply)
    }

    /// Leases are asked for after the run's requests, so that their size takes those into account.
    pub fn end_run(&mut self, stores: &mut Stores, now: Now) {
        self.replies.clear();
        self.lines.end_run(&mut self.retries, now.steady);
        self.leases.ask(stores, now);
    }

    pub fn on_lease(
        &mut self,
        id: AccountId,
        query: &Query,
        result: QueryResult,
        stores: &mut Stores,
        now: Now,
    ) {
        self.leases.on_result(id, query, result, stores, now);
    }

    pub fn wants_leases(&self) -> bool {
        self.leases.has_work()
    }

    pub fn has_leases(&self) -> bool {
        !self.leases.is_idle()
    }

    pub fn close_leases(&mut self, stores: &mut Stores, now: Instant) {
        self.leases.close(stores, now);
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn next_timer(&self) -> Option<Instant> {
        [self.retries.next_due(), self.turns.next_due(), self.leases.next_timer()]
            .into_iter()
            .flatten()
            .min()
    }

    /// An admission for [`Self::wake`].
    pub fn pop_retry(&mut self, now: Instant) -> Option<AdmissionId> {
        self.retries.pop_due(now)
    }

    /// Returns the streams whose turn has come.
    pub fn on_timer(&mut self, stores: &mut Stores, now: Instant) -> Vec<StreamId> {
        self.leases.on_timer(stores, now);
        std::iter::from_fn(|| self.turns.pop_due(now)).collect()
    }

    #[cfg(test)]
    pub fn held(&self, mut held: super::contract::Caps) -> super::contract::Caps {
        (held.waiting, held.delayed) = (held.waiting + self.waiting, self.delayed());
        (held.refusals, held.accounts) = (self.flood_guard.len(), self.leases.len());
        held
    }
}
