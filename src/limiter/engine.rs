//! The requests of one worker that wait for Redis or for their turn.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use slab::Slab;

use super::courier::{Call, CallId, Courier, Delivery};
use super::held::Held;
use super::job::{Ask, Refund};
use super::refusals::Refusals;
use super::ticket::{Ticket, group_of};
use super::values::Values;
use super::verdict::{Decision, Finding, Verdict};
use super::{MAX_WAITING, Now, Waiter};
use crate::algorithm::{Millis, Reading};
use crate::config::{Config, Mode, OnError};
use crate::memory::Store;
use crate::policy::{Check, Lookup};
use crate::redis::{Cause, Failure};

const RETRY_DELAY: Millis = 5;
/// A worker counts as degraded for this long after a failure.
const DEGRADED_FOR: Millis = 2000;

pub enum Answer {
    /// The values that the request waited for are as good as they will get.
    Values,
    Verdict(Verdict),
}

enum Standing<W> {
    Waiting(W),
    /// Kept until the last reply is in, because a late charge may have to be refunded.
    Answered {
        admitted: bool,
    },
}

struct Pending<W> {
    ticket: Ticket,
    standing: Standing<W>,
    arrived: Millis,
    /// The deadline, or an earlier retry.
    timer: Millis,
    asks_out: usize,
}

pub struct Limiter<W, S> {
    config: Rc<Config>,
    timeout: Millis,
    sharded: bool,
    store: S,
    courier: Courier,
    values: Values<W>,
    refusals: Refusals,
    pending: Slab<Pending<W>>,
    timers: BTreeSet<(Millis, usize)>,
    held: Held<W>,
    answers: VecDeque<(W, Answer)>,
    degraded_until: Option<Millis>,
}

impl<W: Waiter, S: Store> Limiter<W, S> {
    pub fn new(config: Rc<Config>, store: S) -> Self {
        let (mode, timeout) =
            config.redis.as_ref().map_or((Mode::Standalone, 0), |it| (it.mode, it.timeout));
        Self {
            courier: Courier::new(config.clone(), mode, timeout),
            config,
            timeout,
            sharded: mode != Mode::Standalone,
            store,
            values: Values::new(),
            refusals: Refusals::new(),
            pending: Slab::new(),
            timers: BTreeSet::new(),
            held: Held::new(),
            answers: VecDeque::new(),
            degraded_until: None,
        }
    }

    fn waiting(&self) -> usize {
        self.pending.len() + self.values.waiting() + self.answers.len()
    }

    /// Fetches what is stale. True if the request must wait for [`Answer::Values`].
    pub fn await_values(&mut self, wanted: &[(Lookup, bool)], waiter: &W, now: Now) -> bool {
        let mut cold = Vec::new();
        for (lookup, is_enforced) in wanted.iter().filter(|_| self.config.redis.is_some()) {
            if !is_enforced && !self.courier.has_room_for_shadows() {
                continue;
            }
            let need = self.values.need(lookup, now.steady);
            let is_blocked = || self.courier.breakers.blocks(lookup.key(&self.config));
            if need.must_ask && (is_blocked() || !self.courier.outbox.push_lookup(lookup)) {
                self.values.keep(lookup, lookup.life(&self.config), now.steady);
            } else if need.is_cold && *is_enforced {
                cold.push(lookup.clone());
            }
        }
        let waits = !cold.is_empty() && self.waiting() < MAX_WAITING;
        if waits {
            self.values.wait(waiter.clone(), cold, now.steady + self.timeout / 2);
        }
        waits
    }

    /// Empty if there is none.
    pub fn value(&self, lookup: &Lookup) -> &[u8] {
        self.values.get(lookup)
    }

    /// Exactly one [`Answer::Verdict`] follows. Even one that is known at once is queued: Envoy
    /// sends a turn's refusals half again as fast in one run as between the reading of requests.
    pub fn decide(&mut self, mut checks: Vec<Check>, waiter: W, arrived: Millis, now: Now) {
        if self.sharded {
            checks.sort_by(|one, other| group_of(one, true).cmp(&group_of(other, true)));
        }
        if let Some(verdict) = self.refusals.recall(&checks, now.steady) {
            return self.answers.push_back((waiter, Answer::Verdict(verdict)));
        }
        let is_shadow = checks.iter().any(|check| check.shadow);
        let mut ticket = Ticket::new(checks.into());
        if is_shadow && self.waiting() >= MAX_WAITING / 4 {
            ticket.mark(0..ticket.checks.len(), Finding::Unknown);
        } else if self.waiting() >= MAX_WAITING {
            self.report_overload(now);
            ticket.give_up();
        }
        let standing = Standing::Waiting(waiter);
        let id = self.pending.insert(Pending { ticket, standing, arrived, timer: 0, asks_out: 0 });
        self.advance(id, now);
    }

    /// Gives back the charges of the rules whose `refund_on` has this status.
    pub fn on_status(&mut self, verdict: &Verdict, status: u16, now: Now) {
        for (check, finding) in verdict.each() {
            if self.config.rules.get(check.rule).is_some_and(|rule| rule.refunds_on(status)) {
                self.refund(check, *finding, now);
            }
        }
    }

    pub fn next_call(&mut self, now: Now) -> Option<Call> {
        let call = self.courier.next_call(now.steady);
        self.take_deliveries(now);
        call
    }

    /// Every call gets exactly one of these.
    pub fn on_reply(&mut self, call: CallId, body: Result<&[u8], Failure>, now: Now) {
        self.courier.on_reply(call, body, now.steady);
        self.take_deliveries(now);
    }

    pub fn on_timer(&mut self, now: Now) {
        self.answers.extend(self.values.take_ready(now.steady).map(|it| (it, Answer::Values)));
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= now.steady) {
            self.timers.pop_first();
            self.advance(id, now);
        }
        while let Some((waiter, verdict)) = self.held.take_due(now.steady) {
            self.answers.push_back((waiter, Answer::Verdict(verdict)));
        }
        self.degraded_until.take_if(|until| *until <= now.steady);
    }

    /// When [`Limiter::on_timer`] and [`Limiter::next_call`] next have something to do.
    pub fn next_timer(&self) -> Option<Millis> {
        let ticket = self.timers.first().map(|(time, _)| *time);
        let turn = self.held.next_turn();
        let call = self.courier.next_timer();
        [ticket, turn, call, self.values.next_deadline(), self.degraded_until]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn next_answer(&mut self) -> Option<(W, Answer)> {
        self.answers.pop_front()
    }

    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.courier.failures)
    }

    /// Whether there are calls, answers or failures to take.
    pub fn has_output(&self) -> bool {
        self.courier.has_calls() || !self.answers.is_empty() || !self.courier.failures.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting() == 0 && self.held.next_turn().is_none() && self.courier.is_idle()
    }

    pub fn is_degraded(&self) -> bool {
        self.degraded_until.is_some() || self.courier.breakers.is_any_open()
    }

    fn report_overload(&mut self, now: Now) {
        self.degraded_until = Some(now.steady + DEGRADED_FOR);
        self.courier.failures.push(Failure::new(Cause::Overload, "a worker's queue is full"));
    }

    fn take_deliveries(&mut self, now: Now) {
        let mut has_values = false;
        for delivery in std::mem::take(&mut self.courier.deliveries) {
            match delivery {
                Delivery::Decided(ask, result) => self.on_decided(&ask, result, now),
                Delivery::LookedUp(lookup, value) => {
                    let life = lookup.life(&self.config);
                    match value {
                        Some(value) => self.values.store(&lookup, &value, life, now.steady),
                        None => self.values.keep(&lookup, life, now.steady),
                    }
                    has_values = true;
                }
            }
        }
        if has_values {
            self.answers.extend(self.values.take_ready(now.steady).map(|it| (it, Answer::Values)));
        }
    }

    fn on_decided(&mut self, ask: &Ask, result: Result<Vec<Reading>, Cause>, now: Now) {
        let Some(pending) = self.pending.get_mut(ask.ticket) else { return };
        pending.asks_out -= 1;
        if result.as_ref().is_err_and(|cause| *cause != Cause::Moving) {
            self.degraded_until = Some(now.steady + DEGRADED_FOR);
        }
        if let Standing::Answered { admitted } = pending.standing {
            if pending.asks_out == 0 {
                self.pending.remove(ask.ticket);
            }
            for (check, reading) in
                ask.checks().iter().zip(result.unwrap_or_default()).filter(|_| !admitted)
            {
                self.refund(check, Finding::Redis(reading), now);
            }
            return;
        }
        match result {
            Ok(readings) => pending.ticket.record(ask.group.clone(), readings),
            Err(Cause::Moving) => {
                pending.ticket.retry_later(ask.group.clone());
                return self.set_timer(ask.ticket, ask.deadline.min(now.steady + RETRY_DELAY));
            }
            Err(_) => pending.ticket.mark(ask.group.clone(), Finding::Failed),
        }
        if pending.asks_out == 0 {
            self.advance(ask.ticket, now);
        }
    }

    fn set_timer(&mut self, id: usize, time: Millis) {
        if let Some(pending) = self.pending.get_mut(id) {
            self.timers.remove(&(std::mem::replace(&mut pending.timer, time), id));
            self.timers.insert((time, id));
        }
    }

    /// Asks whatever can be asked now, and gives the verdict if nothing is left to wait for.
    fn advance(&mut self, id: usize, now: Now) {
        let Some(Pending { ticket, arrived, asks_out, .. }) = self.pending.get_mut(id) else {
            return;
        };
        // Without Redis the timeout is zero, so everything goes straight to the memory store.
        let deadline = *arrived + self.timeout;
        if now.steady >= deadline {
            ticket.give_up();
        }
        loop {
            while let Some(group) = ticket.next_group(self.sharded) {
                let key = ticket.checks.get(group.start).map_or("", |check| check.key.as_str());
                if self.courier.breakers.blocks(key) {
                    ticket.mark(group, Finding::Failed);
                    continue;
                }
                ticket.mark(group.clone(), Finding::Asked);
                *asks_out += 1;
                let (all_checks, charge) = (ticket.checks.clone(), !ticket.is_doomed());
                self.courier.outbox.push_ask(Ask {
                    ticket: id,
                    all_checks,
                    group,
                    charge,
                    deadline,
                });
            }
            if ticket.has(Finding::Asked) {
                return self.set_timer(id, deadline);
            }
            ticket.fall_back(&self.config, &mut self.store, now.wall);
            if !ticket.has(Finding::Unasked) {
                return self.finish(id, now);
            }
        }
    }

    fn finish(&mut self, id: usize, now: Now) {
        let Some(pending) = self.pending.get_mut(id) else { return };
        let mut verdict = pending.ticket.finish(now.wall);
        let mut delay = if !verdict.is_shadow() && verdict.decision == Decision::Admit {
            verdict.delay()
        } else {
            0
        };
        let has_no_place = delay > 0 && !self.held.make_room(now.steady);
        if has_no_place {
            let mut policies =
                verdict.checks.iter().filter_map(|check| self.config.policy_of(check.rule));
            if policies.any(|policy| policy.on_error != OnError::Allow) {
                verdict.decision = Decision::Unavailable;
            }
            delay = 0;
        }

        let admitted = verdict.decision == Decision::Admit;
        let standing = std::mem::replace(&mut pending.standing, Standing::Answered { admitted });
        let arrived = pending.arrived;
        self.timers.remove(&(pending.timer, id));
        if pending.asks_out == 0 {
            self.pending.remove(id);
        }
        if has_no_place {
            self.report_overload(now);
        }
        if !admitted {
            self.refund_all(&mut verdict, now);
        }
        if verdict.decision == Decision::Refuse {
            self.refusals.remember(&verdict, arrived, now.steady);
        }

        let Standing::Waiting(waiter) = standing else { return };
        if delay == 0 {
            return self.answers.push_back((waiter, Answer::Verdict(verdict)));
        }
        verdict.age(delay);
        self.held.hold(waiter, verdict, now.steady + delay);
    }

    fn refund_all(&mut self, verdict: &mut Verdict, now: Now) {
        for (check, finding) in verdict.checks.iter().zip(&mut verdict.findings) {
            if finding.reading().and_then(Reading::receipt).is_some() {
                self.refund(check, *finding, now);
                finding.change(|reading| reading.refunded(check.cost));
            }
        }
    }

    fn refund(&mut self, check: &Check, finding: Finding, now: Now) {
        let Some(receipt) = finding.reading().and_then(Reading::receipt) else { return };
        if let Finding::Memory(_) = finding {
            self.store.refund(check, receipt, now.wall);
        } else if !self.courier.breakers.blocks(check.key.as_str()) {
            self.courier.outbox.push_refund(Refund { check: check.clone(), receipt });
        }
    }
}
