//! What one request asks of the stores, and what it holds of them.

use std::rc::Rc;

use super::rounds::{Progress, Rounds};
use crate::config::Enforcement;
use crate::engine::delay_queue::Key;
use crate::engine::settle::renewals::Renewals;
use crate::engine::settle::slots::Slots;
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::store::Grant;
use crate::time::Instant;
use crate::verdict::{CheckResult, Decision, Verdict};

/// Checks that are charged all together or not at all: those of a request's enforced policies, or
/// those of one shadow policy.
pub struct Admission {
    pub(super) id: AdmissionId,
    pub enforcement: Enforcement,
    /// No store decided it before this.
    pub(super) began: Instant,
    pub(super) state: State,
    /// The charges that were made for it, until its stream settles them.
    pub(super) grants: Vec<Grant>,
    /// Redis made none of its charges before this. Unset if it has made none.
    pub(super) asked: Option<Instant>,
    /// A query can outlast the verdict, and still bring grants.
    pub(super) queries_out: usize,
    /// Set once it is admitted, if a check is in flight.
    pub(super) slots: Option<Box<Slots>>,
    pub(super) renewals: Renewals,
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

impl Purpose {
    pub fn enforcement(self) -> Enforcement {
        if self == Self::Shadow { Enforcement::Shadow } else { Enforcement::Enforced }
    }
}

pub(super) enum State {
    Deciding { rounds: Rounds, retry: Option<Retry> },
    Decided(Rc<Verdict>),
}

#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub timer: Key,
    /// When a group that is still moving is given up.
    pub until: Instant,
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
    pub(super) fn new(id: AdmissionId, purpose: Purpose, state: State, now: Instant) -> Self {
        let enforcement = purpose.enforcement();
        Self {
            id,
            enforcement,
            began: now,
            state,
            grants: Vec::new(),
            asked: None,
            queries_out: 0,
            slots: None,
            renewals: Renewals::new(id, enforcement.into()),
            is_counted: false,
        }
    }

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
            && self.renewals.is_empty()
    }
}
