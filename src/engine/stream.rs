//! One request's phase, and what its grants come to.

use std::rc::Rc;

use super::admission::Admission;
use super::delay_queue::Key;
use super::gatherer::Gathered;
use crate::config::{Config, Enforcement, Rule, RuleId};
use crate::id::StreamId;
use crate::policy::Demand;
use crate::store::{Change, Grant, Settlement, Stores};
use crate::time::Instant;
use crate::verdict::{Decision, Verdict};

/// A stream only moves down this list, though it may skip phases. The request is paused in the
/// first three, and can be read only there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// Its checks are not known yet. It may wait for values from Redis.
    #[default]
    Gathering,
    /// It waits for the verdict of the enforced policies.
    Admitting,
    /// It was admitted, and waits for its turn in a leaky bucket.
    Delayed(Key),
    /// It was let through.
    Upstream { since: Instant, status: Option<u16> },
    /// Nothing that happens to it matters any more. A grant that comes late is settled at once.
    Settled(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The filter answered it.
    Answered,
    /// It ended before it was let through.
    Abandoned,
    /// It ended after it was let through.
    Forwarded { status: Option<u16> },
}

#[derive(Default)]
pub struct Stream {
    pub phase: Phase,
    /// Set once it has all that it will get of the values that it needs from Redis.
    pub gathered: Option<Box<Gathered>>,
    /// The same request before an internal redirect. That stream gets this one's status and end.
    pub predecessor: Option<StreamId>,
    /// Rules that let it pass uncounted, until its verdict takes them.
    pub waived: Vec<RuleId>,
    /// The enforced policies' admission, if any of them applies, then one for each shadow policy.
    pub admissions: Vec<Admission>,
    /// Shadow policies see only what the enforced ones let through, so these wait until then.
    pub shadow_demands: Vec<Demand>,
    /// Who the client is, for the log. When a shadow's verdict comes, the request cannot be read.
    pub shadow_client: String,
}

impl Stream {
    /// The verdict of the enforced policies.
    pub fn verdict(&self) -> Option<&Rc<Verdict>> {
        self.admissions.first().filter(|it| it.enforcement == Enforcement::Enforced)?.verdict()
    }

    /// The verdict as it stands at `now`, if the request was let through. What its status gives
    /// back is taken out already.
    pub fn verdict_at(&self, config: &Config, now: Instant) -> Option<Rc<Verdict>> {
        let Phase::Upstream { since, status } = self.phase else { return None };
        let mut verdict = self.verdict()?.clone();
        if now > since {
            Rc::make_mut(&mut verdict).age(now.since(since));
        }
        if let Some(status) = status {
            Rc::make_mut(&mut verdict).change_readings(&|check, reading| match config
                .rule(check.rule)
                .and_then(|rule| change_on(status, rule))
            {
                Some(Change::To(final_cost)) => reading.settled(check.cost, final_cost),
                Some(Change::Clear) => reading.refunded(reading.used),
                None => reading,
            });
        }
        Some(verdict)
    }

    /// All of them, or `only` one.
    pub fn admissions(&mut self, only: Option<usize>) -> impl Iterator<Item = &mut Admission> {
        let (first, count) = only.map_or((0, usize::MAX), |index| (index, 1));
        self.admissions.iter_mut().skip(first).take(count)
    }

    /// Settles each grant whose final cost is known by now. No other code settles one, but for a
    /// slot that a renewal replaces.
    pub fn settle(&mut self, only: Option<usize>, config: &Config, stores: &mut Stores) {
        let phase = self.phase;
        for admission in self.admissions(only) {
            let Some((verdict, grants)) = admission.verdict_and_grants() else { continue };
            let settlement = |grant: &Grant| settlement(grant, verdict.decision, phase, config);
            for grant in grants.extract_if(.., |grant| settlement(grant).is_some()) {
                let settlement = settlement(&grant).unwrap_or(Settlement::Keep);
                // What the fallback was told of, it is told the end of too.
                if let Settlement::Amend(change) = settlement
                    && config.has_fallback(grant.rule())
                    && let Some(check) = verdict.read_checks().find(|check| grant.is_for(check))
                {
                    stores.memory.follow_change(check, change);
                }
                stores.settle(grant, settlement);
            }
        }
    }

    /// Whether it can be forgotten.
    pub fn is_over(&self) -> bool {
        // Admissions mostly finish in order, so looking from the end finds an open one at once.
        matches!(self.phase, Phase::Settled(_))
            && self.admissions.iter().rev().all(Admission::is_over)
    }
}

/// What a grant comes to, or nothing if that is not known yet.
fn settlement(
    grant: &Grant,
    decision: Decision,
    phase: Phase,
    config: &Config,
) -> Option<Settlement> {
    let refund = Some(Settlement::Amend(Change::REFUND));
    let rule = || config.rule(grant.rule());
    match phase {
        _ if decision != Decision::Admit => refund,
        Phase::Settled(Ending::Abandoned) => refund,
        Phase::Upstream { status: Some(status), .. }
        | Phase::Settled(Ending::Forwarded { status: Some(status) })
            if let Some(change) = rule().and_then(|rule| change_on(status, rule)) =>
        {
            Some(Settlement::Amend(change))
        }
        Phase::Settled(_) if rule().is_some_and(Rule::is_in_flight) => refund,
        Phase::Settled(_) => Some(Settlement::Keep),
        _ => None,
    }
}

fn change_on(status: u16, rule: &Rule) -> Option<Change> {
    if rule.reset_on.contains(status) {
        return Some(Change::Clear);
    }
    rule.refund_on.contains(status).then_some(Change::REFUND)
}
