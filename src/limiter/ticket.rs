//! One request on its way to a verdict: which groups to ask when, and what their answers add up to.

use std::ops::Range;
use std::rc::Rc;

use super::verdict::{Decision, Finding, Verdict};
use crate::algorithm::{Millis, Reading};
use crate::config::{Config, OnError};
use crate::memory::Store;
use crate::policy::Check;

/// Checks with equal groups can go in one script call. The group of everybody sorts last.
pub fn group_of(check: &Check, sharded: bool) -> (bool, &str) {
    if sharded { (check.key.is_for_everybody(), check.key.tag()) } else { (false, "") }
}

pub struct Ticket {
    /// Sorted by group.
    pub checks: Rc<[Check]>,
    findings: Vec<Finding>,
    /// Groups whose slot is moving. Redis has their counters, so no fallback may grant a second.
    moving: Vec<Range<usize>>,
    denied: bool,
}

impl Ticket {
    pub fn new(checks: Rc<[Check]>) -> Self {
        // A limit of 0 needs no counter, and makes the other checks pointless.
        let is_blocked = checks.iter().any(|check| check.quota.limit == 0);
        let finding = if is_blocked { Finding::Unknown } else { Finding::Unasked };
        Self { findings: vec![finding; checks.len()], checks, moving: Vec::new(), denied: false }
    }

    pub fn has(&self, finding: Finding) -> bool {
        self.findings.contains(&finding)
    }

    /// Whether the request is known not to pass. Its other checks are then asked, not charged.
    pub fn is_doomed(&self) -> bool {
        self.denied
            || self.findings.iter().any(Finding::refuses)
            || self.checks.iter().any(Check::can_never_fit)
    }

    /// The next group of this round. Everybody's counters wait until the others have answered, or
    /// one abuser's doomed charges would starve everyone.
    pub fn next_group(&self, sharded: bool) -> Option<Range<usize>> {
        let start = self.findings.iter().position(|finding| *finding == Finding::Unasked)?;
        let rest = self.checks.get(start..)?;
        let group @ (is_everybody, _) = group_of(rest.first()?, sharded);
        if is_everybody && (self.has(Finding::Asked) || self.has(Finding::Failed)) {
            return None;
        }
        Some(start..start + rest.iter().take_while(|it| group_of(it, sharded) == group).count())
    }

    pub fn mark(&mut self, group: Range<usize>, finding: Finding) {
        self.findings.get_mut(group).unwrap_or_default().fill(finding);
    }

    pub fn record(&mut self, group: Range<usize>, readings: Vec<Reading>) {
        self.moving.retain(|moving| *moving != group);
        for (finding, reading) in self.findings.iter_mut().skip(group.start).zip(readings) {
            *finding = Finding::Redis(reading);
        }
    }

    pub fn retry_later(&mut self, group: Range<usize>) {
        if !self.moving.contains(&group) {
            self.moving.push(group.clone());
        }
        self.mark(group, Finding::Unasked);
    }

    /// Whatever has no answer yet will get none.
    pub fn give_up(&mut self) {
        let open =
            self.findings.iter_mut().filter(|it| matches!(it, Finding::Unasked | Finding::Asked));
        open.for_each(|finding| *finding = Finding::Failed);
    }

    /// Lets the strictest `on_error` among the failed checks decide them.
    pub fn fall_back(&mut self, config: &Config, store: &mut impl Store, now: Millis) {
        if !self.has(Finding::Failed) {
            return;
        }
        let is_failed = |finding: &Finding| *finding == Finding::Failed;
        let failed: Vec<_> = (self.checks.iter().zip(&self.findings))
            .filter_map(|(check, finding)| is_failed(finding).then_some(check))
            .collect();
        let policies = failed.iter().filter_map(|check| config.policy_of(check.rule));
        let on_error = policies.map(|policy| policy.on_error).max();
        self.denied |= !self.moving.is_empty() || on_error == Some(OnError::Deny);
        let mut readings = match on_error {
            Some(OnError::Local) if !self.denied => store.decide(&failed, !self.is_doomed(), now),
            _ => Vec::new(),
        }
        .into_iter();
        for finding in self.findings.iter_mut().filter(|finding| is_failed(finding)) {
            *finding = readings.next().map_or(Finding::Unknown, Finding::Memory);
        }
    }

    /// Any refusal wins.
    pub fn finish(&mut self, now: Millis) -> Verdict {
        let mut findings = std::mem::take(&mut self.findings);
        for (check, finding) in self.checks.iter().zip(&mut findings) {
            if *finding == Finding::Unknown && check.can_never_fit() {
                *finding = Finding::Redis(Reading::NEVER);
            }
        }
        let decision = match self.denied {
            _ if findings.iter().any(Finding::refuses) => Decision::Refuse,
            true => Decision::Unavailable,
            false => Decision::Admit,
        };
        Verdict { decision, checks: self.checks.clone(), findings, at: now }
    }
}
