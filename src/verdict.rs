//! The answer to one admission, from which headers, replies and metrics are made.

use std::cmp::Reverse;
use std::rc::Rc;

use crate::algorithm::{Fit, Quota, Reading};
use crate::config::RuleId;
use crate::policy::{Check, Rejection};
use crate::time::{Millis, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Admit,
    /// A counter has no room.
    Refuse,
    /// The request lacks something that a rule needs. No counter but the guards was asked.
    Reject(Rejection),
    /// Nothing refused, but a check could not be made and the request may not pass without it.
    Unavailable,
    /// The request only asked what the counters hold.
    Inform,
}

impl Decision {
    /// Whether the filter answers a caller whose key it does not know, and keeps what it has charged
    /// for that. For a known caller on `quota_path` it charges nothing.
    pub fn charges_guess(self) -> bool {
        matches!(self, Self::Reject(Rejection::Unauthorized(..)) | Self::Inform)
    }

    pub fn keeps_charges(self) -> bool {
        self == Self::Admit || self.charges_guess()
    }
}

/// What became of one check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckResult {
    Read(Reading),
    /// From the memory store, because Redis failed.
    Fallback(Reading),
    Unknown,
}

impl CheckResult {
    pub fn reading(&self) -> Option<&Reading> {
        match self {
            Self::Read(reading) | Self::Fallback(reading) => Some(reading),
            Self::Unknown => None,
        }
    }

    pub fn change(&mut self, change: impl FnOnce(Reading) -> Reading) {
        if let Self::Read(reading) | Self::Fallback(reading) = self {
            *reading = change(*reading);
        }
    }

    pub fn is_fallback(&self) -> bool {
        matches!(self, Self::Fallback(_))
    }

    pub fn refuses(&self) -> bool {
        self.reading().is_some_and(Reading::refuses)
    }
}

/// What a rule has left, ordered so that a client is told of the least: by its remaining, and then the
/// one whose room comes back last. A limit in flight is usually the smallest and would hide the
/// quota, so it comes after all others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room(pub [u64; 3]);

impl Room {
    pub fn of(quota: &Quota, reading: &Reading) -> Self {
        Self([
            quota.is_in_flight().into(),
            reading.remaining(quota),
            u64::MAX - reading.own_reset(quota).0,
        ])
    }
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    pub checks: Rc<[Check]>,
    /// One for each check.
    pub results: Vec<CheckResult>,
    /// Rules that let the request pass uncounted, since a value that they need is unavailable.
    pub waived: Vec<RuleId>,
    /// The time from which the readings' waits and resets count.
    pub at: Timestamp,
}

impl Verdict {
    pub fn rejecting(rejection: Rejection, at: Timestamp) -> Self {
        let (checks, results, waived) = Default::default();
        Self { decision: Decision::Reject(rejection), checks, results, waived, at }
    }

    pub fn admitting(checks: Rc<[Check]>, readings: Vec<Reading>, at: Timestamp) -> Self {
        let results = readings.into_iter().map(CheckResult::Read).collect();
        Self { decision: Decision::Admit, checks, results, waived: Vec::new(), at }
    }

    /// With the checks of another verdict that stands at the same time.
    pub fn joined(&self, other: &Self) -> Self {
        let checks = self.checks.iter().chain(&*other.checks).cloned().collect();
        Self { checks, results: [&*self.results, &other.results].concat(), ..self.clone() }
    }

    pub fn is_refused_by_guard(&self) -> bool {
        self.each().any(|(check, result)| check.is_guard && result.refuses())
    }

    /// Without the checks that only a request with a right key has.
    pub fn of_guards(&self) -> Self {
        let (checks, results): (Vec<_>, _) =
            self.each().filter(|it| it.0.is_guard).map(|(check, it)| (check.clone(), *it)).unzip();
        Self { checks: checks.into(), results, waived: Vec::new(), ..*self }
    }

    /// The rules that had a say.
    pub fn rules(&self) -> impl Iterator<Item = RuleId> {
        let rejecting = match self.decision {
            Decision::Reject(rejection) => Some(rejection.rule()),
            _ => None,
        };
        self.checks.iter().map(|check| check.rule).chain(rejecting)
    }

    pub fn each(&self) -> impl Iterator<Item = (&Check, &CheckResult)> {
        self.checks.iter().zip(&self.results)
    }

    pub fn readings(&self) -> impl Iterator<Item = (&Check, &Reading)> {
        self.each().filter_map(|(check, result)| Some((check, result.reading()?)))
    }

    /// Of a rule's counters, the tightest.
    pub fn reading_of(&self, rule: RuleId) -> Option<(&Check, &Reading)> {
        self.tightest_of(&|check, _| check.rule == rule)
    }

    /// The rules that have admitted the request past their limits.
    pub fn overages(&self) -> impl Iterator<Item = RuleId> {
        let is_over = |(check, it): &(&Check, &Reading)| it.is_overage(&check.quota, check.cost);
        let is_admitted = self.each().all(|(_, result)| !result.refuses());
        self.readings().filter(move |it| is_admitted && is_over(it)).map(|(check, _)| check.rule)
    }

    /// The checks that the first store to be asked has decided.
    pub fn read_checks(&self) -> impl Iterator<Item = &Check> {
        let read = self.each().filter(|(_, result)| matches!(result, CheckResult::Read(_)));
        read.map(|(check, _)| check)
    }

    pub fn tightest(&self) -> Option<(&Check, &Reading)> {
        self.tightest_of(&|_, _| true)
    }

    /// Of the checks that pass `filter`, the one that refuses for longest, else the one with the
    /// least [`Room`].
    pub fn tightest_of(
        &self,
        filter: &dyn Fn(&Check, &Reading) -> bool,
    ) -> Option<(&Check, &Reading)> {
        self.readings().filter(|(check, it)| filter(check, it)).max_by_key(|(check, reading)| {
            let wait = reading.fit.wait().or(reading.refuses().then_some(Millis(u64::MAX)));
            (wait, Reverse(Room::of(&check.quota, reading)), Reverse(check.rule))
        })
    }

    /// The rules whose bans this request has started.
    pub fn new_bans(&self) -> impl Iterator<Item = RuleId> {
        let is_new = |(_, it): &(_, &Reading)| matches!(it.fit, Fit::Banned { is_new: true, .. });
        self.readings().filter(is_new).map(|(check, _)| check.rule)
    }

    /// For repeating it to other requests, which have started no ban.
    pub fn as_repeated(self: &Rc<Self>) -> Rc<Self> {
        let mut verdict = self.clone();
        if self.new_bans().next().is_some() {
            Rc::make_mut(&mut verdict).change_readings(&|_, reading| match reading.fit {
                Fit::Banned { wait, .. } => reading.banned(wait, false),
                _ => reading,
            });
        }
        verdict
    }

    /// Gives its checks the costs that they were charged.
    pub fn fit_costs(&mut self) {
        if self.checks.iter().any(|it| it.quota.cuts_costs && it.cost > it.quota.capacity()) {
            let fitted = |(check, result): (&Check, &CheckResult)| {
                check.fitted(result.reading().unwrap_or(&Reading::EMPTY))
            };
            self.checks = self.checks.iter().zip(&self.results).map(fitted).collect();
        }
    }

    pub fn change_readings(&mut self, change: &dyn Fn(&Check, Reading) -> Reading) {
        for (check, result) in self.checks.iter().zip(&mut self.results) {
            result.change(|reading| change(check, reading));
        }
    }

    /// How long the request must wait for its turn in all of its leaky buckets.
    pub fn delay(&self) -> Millis {
        let delay = |(_, reading): (_, &Reading)| match reading.fit {
            Fit::Now { delay } if self.decision == Decision::Admit => delay,
            _ => Millis::ZERO,
        };
        self.readings().map(delay).max().unwrap_or_default()
    }

    /// Makes the waits and resets true for a client that is told `elapsed` later.
    pub fn age(&mut self, elapsed: Millis) {
        self.at = self.at + elapsed;
        self.results.iter_mut().for_each(|result| result.change(|it| it.aged(elapsed)));
    }
}
