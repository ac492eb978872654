//! An admission's way into a line for room, and out of it.

use super::admission::{Admission, State};
use super::line::{Next, Ticket};
use super::rounds::Rounds;
use super::{Admitter, Context};
use crate::config::Enforcement;
use crate::engine::settle::Progress;
use crate::telemetry::Incident;
use crate::time::Now;

/// So that one client's line leaves places for others'. Shadow policies together get as many.
const LINES_PER_CAP: usize = 4;

impl Admitter {
    /// For an admission that has all of its results. Returns whether it now waits for room, with all that
    /// it was charged given back.
    pub(super) fn hold(&mut self, admission: &mut Admission, cx: &mut Context, now: Now) -> bool {
        let State::Deciding { rounds, retry } = &mut admission.state else { return false };
        if !rounds.take_patience() || (admission.ticket.is_none() && !rounds.is_refused()) {
            return false;
        }
        let longest = cx.caps.delayed.div_ceil(LINES_PER_CAP);
        let cap =
            if admission.enforcement == Enforcement::Shadow { longest } else { cx.caps.delayed };
        let has_place = admission.ticket.is_some() || self.delayed() < cap;
        let new = Ticket {
            id: admission.id,
            arrived: admission.arrived,
            deadline: admission.arrived,
            check: None,
        };
        let (mut ticket, mut verdict) = (admission.ticket.unwrap_or(new), rounds.verdict(now.wall));
        let is_held = has_place
            && self.lines.hold(
                &mut ticket,
                &mut verdict,
                longest,
                (&cx.config, &mut self.retries),
                now.steady,
            );
        if is_held && admission.ticket.is_none() {
            (self.waiting, self.held) = (self.waiting - 1, self.held + 1);
            cx.reporter
                .count(Incident::Waited, (admission.enforcement == Enforcement::Enforced).into());
        }
        admission.ticket = admission.ticket.or(is_held.then_some(new)).map(|_| ticket);
        if !is_held {
            rounds.set_results(&verdict.results);
            return false;
        }
        retry.iter().for_each(|retry| self.retries.remove(retry.timer));
        admission.charges.leave_out_of(&mut verdict);
        Progress::default().settle_grants(&verdict, &mut admission.charges, cx);
        admission.state = State::Waiting { verdict, if_room: rounds.if_room, since: now.steady };
        true
    }

    /// For an admission's timer: it asks again, unless its wait is over.
    pub fn wake(&mut self, admission: &mut Admission, cx: &mut Context, now: Now) {
        if let (State::Waiting { verdict, if_room, .. }, Some(ticket)) =
            (&admission.state, &admission.ticket)
        {
            match self.lines.wake(ticket, &verdict.checks, &mut self.retries, now.steady) {
                Next::Ask => {}
                Next::Wait => return,
                Next::GiveUp => return self.give_up(admission, cx, now),
            }
            let rounds = Rounds::new(verdict.checks.clone(), *if_room);
            admission.state = State::Deciding { rounds, retry: None };
            (admission.began, admission.asked) = (now.steady, None);
        }
        self.ask(admission, cx, now);
    }

    /// Lets the refusal of an admission that waits stand. It can now start a ban.
    pub fn give_up(&mut self, admission: &mut Admission, cx: &mut Context, now: Now) {
        self.stop_waiting(admission, now);
        self.ask(admission, cx, now);
    }

    pub(super) fn stop_waiting(&mut self, admission: &mut Admission, now: Now) {
        let (State::Waiting { verdict, if_room, since }, Some(ticket)) =
            (&mut admission.state, &mut admission.ticket)
        else {
            return;
        };
        verdict.age(now.steady.since(*since));
        let own = ticket.check.and_then(|it| verdict.results.get_mut(it));
        let newer = self.lines.leave(ticket, &verdict.checks, &mut self.retries, now.steady);
        // The fallback's word must not reach a client whose Redis works.
        if let Some((own, newer)) = own.zip(newer)
            && (own.is_fallback() || !newer.is_fallback())
        {
            *own = newer;
        }
        let mut rounds = Rounds::new(verdict.checks.clone(), *if_room);
        rounds.take_patience();
        rounds.set_results(&verdict.results);
        admission.state = State::Deciding { rounds, retry: None };
    }
}
