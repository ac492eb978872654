//! `wait`: which refusals are held for room, and in which line.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use siphasher::sip128::SipHasher13;

use super::line::{Line, Timers};
use crate::algorithm::{Fit, Reading};
use crate::config::Config;
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::time::{Instant, Millis};
use crate::verdict::{CheckResult, Verdict};

/// A stream's slot is left to other workers' lines for this part of the time that it was held, up to the
/// longest that those go without asking. Otherwise a worker with a long line would keep it for good.
const GRACE: (u64, Millis) = (16, Millis(250));

/// A request that has been held, from then until its verdict.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub id: AdmissionId,
    pub arrived: Instant,
    /// The position among its checks of the one in whose line it stands, if it still does.
    pub check: Option<usize>,
}

pub struct Lines {
    /// By [`Check::room_id`].
    lines: IndexMap<u128, Line, FxBuildHasher>,
    hasher: SipHasher13,
    /// The lines for which a stream has ended since the last run, each with that stream's start.
    refunded: Vec<(u128, Instant)>,
}

impl Lines {
    pub fn new(seed: u64) -> Self {
        let (lines, refunded) = Default::default();
        Self { lines, hasher: SipHasher13::new_with_keys(seed, !seed), refunded }
    }

    fn get(&mut self, check: &Check) -> Option<&mut Line> {
        let id = (!self.lines.is_empty()).then(|| check.room_id(self.hasher))?;
        self.lines.get_mut(&id)
    }

    /// What a new request's check comes to without asking, if others wait for that room.
    pub fn refusal_of(&mut self, check: &Check, now: Instant) -> Option<CheckResult> {
        let may_queue = check.wait > Millis::ZERO && !check.exceeds_quota();
        let line = may_queue.then(|| self.get(check))??;
        line.keeps_out(check.cost).then(|| line.refusal(now))
    }

    /// Takes in the answer that a request has got, and returns whether it is now in a line. That needs
    /// each rule that refuses it to have room in time, and no more than `longest` others in the line.
    /// If it is refused for a line's length, that is added to its wait.
    pub fn hold(
        &mut self,
        ticket: &mut Ticket,
        verdict: &mut Verdict,
        longest: usize,
        (config, timers): (&Config, &mut Timers),
        now: Instant,
    ) -> bool {
        if let Some((check, result)) = ticket.check.and_then(|it| verdict.each().nth(it))
            && let Some(line) = self.get(check)
        {
            line.on_answer(check, *result, now);
        }
        let (mut slowest, mut is_hopeless) = (None, false);
        let checks = verdict.checks.iter().zip(&mut verdict.results).enumerate();
        for (index, (check, result)) in checks.filter(|(_, (_, result))| result.refuses()) {
            let Some(&reading @ Reading { fit: Fit::After(wait), .. }) = result.reading() else {
                is_hopeless = true;
                continue;
            };
            let line = self.get(check).filter(|_| ticket.check != Some(index));
            let (ahead, length) = line.map_or((Millis::ZERO, 0), |line| {
                (line.time_to_serve(check.cost, &reading), line.len())
            });
            let least = if check.quota.is_in_flight() { Millis::ZERO } else { wait + ahead };
            let has_place = length < longest || ticket.check == Some(index);
            if !has_place || now + least.max(Millis(1)) > ticket.arrived + check.wait {
                is_hopeless = true;
                // By then those who are ahead have left the line, one way or the other.
                let ahead = ahead.min(check.wait);
                result.change(|it| Reading { fit: Fit::After(wait + ahead), ..it });
            }
            slowest = slowest.max(Some((least, index)));
        }
        let next = slowest.map(|(_, index)| index).filter(|_| !is_hopeless);
        if next != ticket.check {
            self.leave(ticket, &verdict.checks, timers, now);
        }
        let Some((check, result)) = next.and_then(|it| verdict.each().nth(it)) else {
            return false;
        };
        let has_refunds = check.quota.is_in_flight()
            || config.rule(check.rule).is_some_and(|rule| rule.reads_status());
        let line = self.lines.entry(check.room_id(self.hasher));
        let line = line.or_insert_with(|| Line::new(check, *result, has_refunds, now));
        line.join(ticket.id, check, ticket.arrived, timers);
        line.call_next(timers, now);
        ticket.check = next;
        true
    }

    /// For a request whose timer has fired. Returns whether it asks again.
    pub fn wake(&mut self, ticket: &Ticket, checks: &[Check], now: Instant) -> bool {
        let line = ticket.check.and_then(|it| self.get(checks.get(it)?));
        line.is_some_and(|line| line.wake(ticket.id, ticket.arrived, now))
    }

    /// Returns the last refusal of the line that it was in.
    pub fn leave(
        &mut self,
        ticket: &mut Ticket,
        checks: &[Check],
        timers: &mut Timers,
        now: Instant,
    ) -> Option<CheckResult> {
        let id = checks.get(ticket.check.take()?)?.room_id(self.hasher);
        let line = self.lines.get_mut(&id)?;
        line.remove(ticket.id, ticket.arrived, timers);
        line.call_next(timers, now);
        let refusal = line.refusal(now);
        if line.len() == 0 {
            self.lines.swap_remove(&id);
        }
        Some(refusal)
    }

    /// For a stream that was let through at `since`, and has ended.
    pub fn on_end(&mut self, checks: &[Check], since: Instant) {
        for check in checks.iter().filter(|_| !self.lines.is_empty()) {
            let id = check.room_id(self.hasher);
            self.refunded.extend(self.lines.contains_key(&id).then_some((id, since)));
        }
    }

    pub fn end_run(&mut self, timers: &mut Timers, now: Instant) {
        for (id, since) in self.refunded.drain(..) {
            let time = now + (now.since(since) / GRACE.0).min(GRACE.1);
            self.lines.get_mut(&id).into_iter().for_each(|line| line.on_refund(time, timers));
        }
    }
}
