//! What one request asks of the stores, and what it holds of them.

use std::rc::Rc;
use std::task::Poll;

use super::line::Ticket;
use super::prefetch::Lateness;
use super::rounds::{Progress, Rounds};
use crate::config::{Enforcement, RuleId};
use crate::engine::context::Context;
use crate::engine::delay_queue::Key;
use crate::engine::settle::Charges;
use crate::id::AdmissionId;
use crate::policy::{Check, Demand};
use crate::store::{Issuer, Owner, Query};
use crate::time::{Instant, Millis, Now};
use crate::verdict::{CheckResult, Decision, Verdict};

/// What an admission is opened with.
pub struct Question {
    pub demand: Demand,
    pub purpose: Purpose,
    /// Rules that let the request pass uncounted, since a value that they need is unavailable.
    pub waived: Vec<RuleId>,
    /// The request has already waited out the timeout for a lookup, and must not do so again.
    pub is_late: bool,
}

impl Question {
    pub fn of_shadow(demand: Demand) -> Self {
        Self { demand, purpose: Purpose::Shadow, waived: Vec::new(), is_late: false }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Enforce,
    Shadow,
    /// To read the counters for `quota_path`.
    Inform,
}

impl Purpose {
    pub fn enforcement(self) -> Enforcement {
        if self == Self::Shadow { Enforcement::Shadow } else { Enforcement::Enforced }
    }
}

/// Checks that are charged all together or not at all: those of a request's enforced policies, or
/// those of one shadow policy.
pub struct Admission {
    pub(super) id: AdmissionId,
    pub enforcement: Enforcement,
    pub(super) arrived: Instant,
    /// Set if it has been held for room.
    pub(super) ticket: Option<Ticket>,
    /// When it last began to ask. No store decided it before this.
    pub began: Instant,
    pub(super) state: State,
    pub charges: Charges,
    /// Redis made none of its charges before this. Unset if it has made none.
    pub(super) asked: Option<Instant>,
    /// A query can outlast the verdict, and still bring grants.
    pub(super) queries_out: usize,
    /// These join the verdict only after it has been cached, since they are this request's own.
    pub(super) waived: Vec<RuleId>,
}

pub(super) enum State {
    Deciding {
        rounds: Rounds,
        retry: Option<Retry>,
    },
    /// For room, since it got this refusal. It holds no charge.
    Waiting {
        verdict: Verdict,
        if_room: Decision,
        since: Instant,
    },
    Decided(Rc<Verdict>),
}

/// For a group whose hash slot is moving to another node.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub timer: Key,
    /// When it is given up.
    pub until: Instant,
}

impl Admission {
    pub fn verdict(&self) -> Option<&Rc<Verdict>> {
        if let State::Decided(verdict) = &self.state { Some(verdict) } else { None }
    }

    pub fn decided(&mut self) -> Option<(&Rc<Verdict>, &mut Charges)> {
        let State::Decided(verdict) = &self.state else { return None };
        Some((verdict, &mut self.charges))
    }

    pub fn checks(&self) -> &[Check] {
        match &self.state {
            State::Deciding { rounds, .. } => &rounds.checks,
            State::Waiting { verdict, .. } => &verdict.checks,
            State::Decided(verdict) => &verdict.checks,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting { .. })
    }

    /// For room, and then for its turn in its leaky buckets.
    pub fn time_held(&self) -> Millis {
        self.began.since(self.arrived) + self.verdict().map_or(Millis::ZERO, |it| it.delay())
    }

    /// Asks whatever can be asked now. Returns whether each check then has a result.
    pub(super) fn ask_stores(&mut self, cx: &mut Context, now: Now) -> bool {
        let Self { id, state: State::Deciding { rounds, .. }, charges, queries_out, .. } = self
        else {
            return false;
        };
        let priority = self.enforcement.into();
        loop {
            let store = cx.stores.primary();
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
                    Poll::Ready(Ok(readings)) => rounds.record(group, charges.keep(readings)),
                    Poll::Ready(Err(_)) => rounds.mark(group, Progress::Failed),
                    Poll::Pending => {
                        rounds.mark(group, Progress::Asked);
                        *queries_out += 1;
                    }
                }
            }
            if rounds.has(Progress::Asked) {
                return false;
            }
            rounds.fall_back(&cx.config, |checks, intent| {
                charges.keep(cx.stores.memory.fall_back(checks, intent, priority, now.wall))
            });
            if !rounds.has(Progress::Unasked) {
                return true;
            }
        }
    }

    /// For when its request is about to be let through. Under `prefetch`, a charge counts from then,
    /// so one that has aged too much in a slow worker is renewed, or the request gets 503.
    pub fn confirm(&mut self, cx: &mut Context, now: Now) {
        let (State::Decided(verdict), Some(asked)) = (&mut self.state, self.asked) else { return };
        if verdict.decision != Decision::Admit || !verdict.checks.iter().any(Check::is_prefetched) {
            return;
        }
        let (age, held) = (now.steady.since(asked), verdict.delay());
        let lateness = |(check, result): (&Check, &CheckResult)| match result {
            CheckResult::Read(_) => Lateness::of(check, age, held),
            _ => Lateness::None,
        };
        if verdict.each().any(|it| lateness(it) == Lateness::TooLate) {
            Rc::make_mut(verdict).decision = Decision::Unavailable;
            return cx.reporter.overload(now.steady);
        }
        for (index, _) in verdict.each().enumerate().filter(|it| lateness(it.1) > Lateness::None) {
            self.charges.renew(&verdict.checks, index, Issuer::Redis, &mut cx.stores, now);
        }
    }

    /// Whether nothing more can happen to it.
    pub fn is_over(&self) -> bool {
        self.verdict().is_some() && self.queries_out == 0 && self.charges.are_settled()
    }
}
