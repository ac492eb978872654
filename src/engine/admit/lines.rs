//! `wait`: which refusals are held for room, and in which line.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use siphasher::sip128::SipHasher13;

use super::line::{Line, Next, Ticket, Timers};
use super::pace::MAX_IDLE;
use crate::algorithm::{Fit, MAX_PERIOD, Reading};
use crate::config::{Config, Rule};
use crate::policy::Check;
use crate::time::{Instant, Millis};
use crate::verdict::{CheckResult, Verdict};

/// A stream's slot is left to other workers' lines for this part of the time that it was held. Otherwise
/// a worker with a long line would keep it for good.
const GRACE: u64 = 16;

pub struct Lines {
    /// By [`Check::room_id`].
    lines: IndexMap<u128, Line, FxBuildHasher>,
    hasher: SipHasher13,
    /// The lines for which a stream has ended since the last run, each with that stream's start.
    refunded: Vec<(u128, Instant)>,
}

/// Whether a charge can come back before its time.
fn has_refunds(check: &Check, config: &Config) -> bool {
    check.quota.is_in_flight() || config.rule(check.rule).is_some_and(Rule::reads_status)
}

/// The least time for which a request waits behind these costs, after its counter next has room.
fn time_behind(ahead: u64, Check { quota, cost, .. }: &Check, reading: &Reading) -> Millis {
    let limit = (reading.limit(quota) + quota.overage).max(1);
    let time = match quota.is_bucket() {
        true => ahead.saturating_mul(quota.period.0) / limit,
        false => ((ahead + cost).saturating_sub(1) / limit).saturating_mul(quota.period.0),
    };
    Millis(time).min(MAX_PERIOD)
}

fn pause(line: &mut Line, (check, result): (&Check, &CheckResult), config: &Config, now: Instant) {
    if let Some(Fit::After(wait)) = result.reading().map(|it| it.fit) {
        line.pace.pause(&check.quota, wait, has_refunds(check, config), now);
    }
}

impl Lines {
    pub fn new(seed: u64) -> Self {
        let (lines, refunded) = Default::default();
        Self { lines, hasher: SipHasher13::new_with_keys(seed, !seed), refunded }
    }

    fn get(&mut self, check: &Check) -> Option<&mut Line> {
        let may_have_one = check.wait > Millis::ZERO && !self.lines.is_empty();
        self.lines.get_mut(&may_have_one.then(|| check.room_id(self.hasher))?)
    }

    /// What a new request's check comes to without asking, if others wait for that room. The fallback
    /// may have spoken only because another key of one of them has failed.
    pub fn refusal_of(&mut self, check: &Check, now: Instant) -> Option<CheckResult> {
        let line = self.get(check).filter(|_| !check.exceeds_quota())?;
        line.keeps_out(check.cost).then(|| line.refusal(now)).filter(|it| !it.is_fallback())
    }

    /// Takes in the answer that a request has got, and returns whether it is now in a line. It joins none
    /// that has `longest` others.
    pub fn hold(
        &mut self,
        ticket: &mut Ticket,
        verdict: &mut Verdict,
        longest: usize,
        (config, timers): (&Config, &mut Timers),
        now: Instant,
    ) -> bool {
        let (hasher, own) = (self.hasher, ticket.check);
        let slowest = self.slowest(ticket, verdict, longest, config, now);
        let nth = |index: Option<usize>| verdict.each().nth(index?);
        let mut next = slowest;
        if let Some((check, result)) = nth(own)
            && let Some(line) = self.get(check)
        {
            line.on_answer(check, *result, now);
            let common = nth(slowest).filter(|it| line.common.contains(&it.0.room_id(hasher)));
            pause(line, common.unwrap_or((check, result)), config, now);
            line.waits_for_other = common.is_some() && !result.refuses();
            next = common.and(own).or(next);
        }
        if next != own {
            self.leave(ticket, &verdict.checks, timers, now);
        }
        let Some((check, result)) = nth(next) else { return false };
        let patient = verdict.checks.iter().filter(|it| it.wait > Millis::ZERO);
        let ids: Vec<_> = patient.map(|it| it.room_id(hasher)).collect();
        let line = self.lines.entry(check.room_id(hasher)).or_insert_with(|| {
            let mut line = Line::new(check, *result, ids.clone(), now);
            pause(&mut line, (check, result), config, now);
            line
        });
        line.common.retain(|id| ids.contains(id));
        ticket.check = next;
        line.join(*ticket, check.cost, timers);
        line.call_next(timers, now);
        true
    }

    /// The position of the check that will be the last to have room. Nothing if none refuses, or one cannot
    /// have room in time. If that is for the length of its line, the verdict's wait allows for that.
    fn slowest(
        &mut self,
        ticket: &mut Ticket,
        verdict: &mut Verdict,
        longest: usize,
        config: &Config,
        now: Instant,
    ) -> Option<usize> {
        let waits = verdict.each().filter(|(_, result)| result.refuses()).map(|it| it.0.wait);
        ticket.deadline = ticket.deadline.max(ticket.arrived + waits.max()?);
        let (mut slowest, mut is_hopeless) = (None, false);
        for (index, (check, result)) in verdict.checks.iter().zip(&mut verdict.results).enumerate()
        {
            let Some(&reading @ Reading { fit: Fit::After(wait), .. }) = result.reading() else {
                is_hopeless |= result.refuses();
                continue;
            };
            // One that has been held comes before those who are there.
            let line = self.get(check).filter(|_| ticket.check.is_none());
            let (ahead, is_full) = line.map_or((0, false), |it| (it.cost, it.len() >= longest));
            let behind = match ahead == 0 || has_refunds(check, config) {
                true => Millis::ZERO,
                false => time_behind(ahead, check, &reading),
            };
            let least = if check.quota.is_in_flight() { Millis::ZERO } else { wait + behind }
                .max(Millis(1));
            if is_full || least > check.wait || now + least > ticket.deadline {
                is_hopeless = true;
                // After the rule's wait, those who are ahead have left the line one way or the other.
                result
                    .change(|it| Reading { fit: Fit::After(wait + behind.min(check.wait)), ..it });
            }
            slowest = slowest.max(Some((least, index)));
        }
        slowest.map(|(_, index)| index).filter(|_| !is_hopeless)
    }

    /// For a request whose timer has fired.
    pub fn wake(
        &mut self,
        ticket: &Ticket,
        checks: &[Check],
        timers: &mut Timers,
        now: Instant,
    ) -> Next {
        let Some(check) = ticket.check.and_then(|it| checks.get(it)) else { return Next::GiveUp };
        self.get(check).map_or(Next::GiveUp, |line| line.wake(ticket, check.cost, timers, now))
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
        line.remove(ticket, timers);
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
            let time = now + (now.since(since) / GRACE).min(MAX_IDLE);
            self.lines.get_mut(&id).into_iter().for_each(|line| line.on_refund(time, timers));
        }
    }
}
