//! One request's phase, and what its grants come to.

use std::rc::Rc;

use super::admit::admission::Admission;
use super::delay_queue::Key;
use super::gather::bodies::Body;
use super::gather::lookups::Gathered;
use super::reporter::Reporter;
use super::settle::metering::{Metering, Progress};
use crate::budget::Buffer;
use crate::config::{Config, Enforcement, PolicyId, Rule, RuleId};
use crate::id::StreamId;
use crate::policy::{Check, Demand};
use crate::request::{Attributes, RequestCopy};
use crate::store::{Change, Grant, Settlement, Stores};
use crate::time::Instant;
use crate::verdict::{CheckResult, Verdict};

/// A stream only moves down this list, though it may skip phases. The request is paused in the
/// first three, and can be read only there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// Its checks are not known yet. It may wait for values from Redis, or for its body.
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
    /// The filter answered a caller whose key it does not know. To the guards, that is a 401.
    Unauthorized,
    /// It ended before it was let through.
    Abandoned,
    /// It ended after it was let through.
    Forwarded { status: Option<u16> },
}

/// Shadow policies that need the body. Nothing waits for them, so by then the request has gone on.
pub struct Postponed {
    pub policies: Vec<PolicyId>,
    pub request: RequestCopy<'static>,
}

impl Phase {
    pub fn is_paused(self) -> bool {
        matches!(self, Self::Gathering | Self::Admitting | Self::Delayed(_))
    }

    fn status(self) -> Option<u16> {
        match self {
            Self::Upstream { status, .. } | Self::Settled(Ending::Forwarded { status }) => status,
            Self::Settled(Ending::Unauthorized) => Some(401),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Stream {
    pub phase: Phase,
    /// Set once it has all that it will get of the values that it needs from Redis.
    pub gathered: Option<Box<Gathered>>,
    pub body: Body,
    /// What the host holds of the body while the request is paused.
    pub buffer: Option<Buffer>,
    /// What it would hold of a body that no policy reads, if a leaky bucket delays the request.
    pub unread_bytes: u64,
    /// Set if a rule that it meets has `settle`.
    pub metering: Option<Box<Metering>>,
    pub postponed: Option<Box<Postponed>>,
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
    pub fn give_body(&self, attributes: &mut Attributes) {
        match &self.body {
            Body::Absent | Body::Announced { .. } => attributes.forget_body(),
            Body::Arriving => attributes.give_body(None),
            Body::Read(values) => attributes.give_body(Some(values)),
        }
    }

    /// Those from its body and from Redis.
    pub fn give_values(&self, attributes: &mut Attributes) {
        self.give_body(attributes);
        self.gathered.iter().for_each(|gathered| gathered.give(attributes));
    }

    /// Whether its response can change a charge, now or once its body is read.
    pub fn is_counted(&self) -> bool {
        !self.admissions.is_empty() || self.postponed.is_some()
    }

    /// The verdict of the enforced policies.
    pub fn verdict(&self) -> Option<&Rc<Verdict>> {
        self.admissions.first().filter(|it| it.enforcement == Enforcement::Enforced)?.verdict()
    }

    /// The verdict as it stands at `now`, if the request was let through. What its status and
    /// headers make of its charges is in that already.
    pub fn verdict_at(&self, config: &Config, now: Instant) -> Option<Rc<Verdict>> {
        let Phase::Upstream { since, status } = self.phase else { return None };
        let mut verdict = self.verdict()?.clone();
        if now > since {
            Rc::make_mut(&mut verdict).age(now.since(since));
        }
        if status.is_some() {
            Rc::make_mut(&mut verdict).change_readings(&|check, reading| match change(
                check,
                self.phase,
                self.metering.as_deref(),
                config,
            ) {
                Some(Change::To(final_cost)) => reading.settled(check.cost, final_cost),
                Some(Change::Clear) => reading.refunded(reading.used),
                None => reading,
            });
        }
        Some(verdict)
    }

    /// All of them, or `only` one.
    pub fn admissions(&mut self, only: Option<usize>) -> impl Iterator<Item = &mut Admission> {
        some_of(&mut self.admissions, only)
    }

    /// Works out the final costs that are due, and counts them once the stream has ended.
    pub fn meter(&mut self, config: &Config, reporter: &mut Reporter) {
        let has_ended =
            matches!(self.phase, Phase::Settled(Ending::Forwarded { .. } | Ending::Unauthorized));
        let Some(mut metering) = self.metering.take() else { return };
        let prompt = if let Body::Read(values) = &self.body { values.prompt } else { None };
        let progress = Progress { status: self.phase.status(), has_ended, prompt };
        metering.conclude(config, progress, &|it| self.give_values(it), reporter);
        // A shadow's verdict can come after the end.
        for admission in self.admissions.iter_mut().filter(|_| has_ended) {
            let Some(verdict) = admission.take_uncounted() else { continue };
            let settles = |rule| config.rule(rule).is_some_and(|it| it.settle.is_some());
            for check in verdict.checks.iter().filter(|check| settles(check.rule)) {
                let cost = match change(check, self.phase, Some(&metering), config) {
                    Some(Change::To(final_cost)) => final_cost,
                    Some(Change::Clear) => 0,
                    None => check.cost,
                };
                reporter.cost(check.rule, cost);
            }
        }
        self.metering = Some(metering);
    }

    /// Settles each grant whose final cost is known by now. No other code settles a stream's grant,
    /// but for one that a renewal replaces.
    pub fn settle(&mut self, only: Option<usize>, config: &Config, stores: &mut Stores) {
        let (phase, metering) = (self.phase, self.metering.as_deref());
        for admission in some_of(&mut self.admissions, only) {
            let Some((verdict, grants)) = admission.verdict_and_grants() else { continue };
            let settlement = |grant: &Grant| settlement(grant, verdict, phase, metering, config);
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

fn some_of(
    admissions: &mut [Admission],
    only: Option<usize>,
) -> impl Iterator<Item = &mut Admission> {
    let (first, count) = only.map_or((0, usize::MAX), |index| (index, 1));
    admissions.iter_mut().skip(first).take(count)
}

/// What a grant comes to, or nothing if that is not known yet.
fn settlement(
    grant: &Grant,
    verdict: &Verdict,
    phase: Phase,
    metering: Option<&Metering>,
    config: &Config,
) -> Option<Settlement> {
    let refund = Some(Settlement::Amend(Change::REFUND));
    // Redis has answered late. It gets the fallback's charge for this request, and must not have both.
    let is_duplicate = || {
        let mut results = verdict.each().filter(|(check, _)| grant.is_for(check));
        grant.is_replaceable() && results.any(|(_, it)| matches!(it, CheckResult::Fallback(_)))
    };
    match phase {
        _ if !verdict.decision.keeps_charges() || is_duplicate() => refund,
        Phase::Settled(Ending::Abandoned) => refund,
        _ if let Some(change) = change(grant.check(), phase, metering, config) => {
            Some(Settlement::Amend(change))
        }
        Phase::Settled(_) if config.rule(grant.rule()).is_some_and(Rule::is_in_flight) => refund,
        Phase::Settled(_) => Some(Settlement::Keep),
        _ => None,
    }
}

/// What the response so far makes of a rule's charge.
fn change(
    check: &Check,
    phase: Phase,
    metering: Option<&Metering>,
    config: &Config,
) -> Option<Change> {
    match phase.status().and_then(|status| Some((status, config.rule(check.rule)?))) {
        Some((status, rule)) if rule.reset_on.contains(status) => {
            Some(if check.is_certain { Change::Clear } else { Change::REFUND })
        }
        Some((status, rule)) if rule.refund_on.contains(status) => Some(Change::REFUND),
        _ => metering?.final_cost(check.rule).map(Change::To),
    }
}
