//! The answer to one request's checks.

use std::cmp::Reverse;
use std::rc::Rc;

use crate::algorithm::{Millis, Outcome, Reading};
use crate::policy::Check;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Admit,
    Refuse,
    /// Nothing refused, but a check could not be made and the request may not pass without it.
    Unavailable,
}

/// What is known of one check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Unasked,
    Asked,
    /// Redis gave no answer, and `on_error` has yet to be applied.
    Failed,
    /// Nothing has an answer.
    Unknown,
    Redis(Reading),
    Memory(Reading),
}

impl Finding {
    pub fn reading(&self) -> Option<&Reading> {
        match self {
            Self::Redis(reading) | Self::Memory(reading) => Some(reading),
            _ => None,
        }
    }

    pub(super) fn change(&mut self, change: impl FnOnce(Reading) -> Reading) {
        if let Self::Redis(reading) | Self::Memory(reading) = self {
            *reading = change(*reading);
        }
    }

    pub fn refuses(&self) -> bool {
        self.reading().is_some_and(Reading::refuses)
    }
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    pub checks: Rc<[Check]>,
    /// One for each check.
    pub findings: Vec<Finding>,
    /// The wall-clock time from which the readings' waits and resets count.
    pub at: Millis,
}

impl Verdict {
    pub fn each(&self) -> impl Iterator<Item = (&Check, &Finding)> {
        self.checks.iter().zip(&self.findings)
    }

    pub fn readings(&self) -> impl Iterator<Item = (&Check, &Reading)> {
        self.each().filter_map(|(check, finding)| Some((check, finding.reading()?)))
    }

    /// Of the checks that pass `filter`, the one that refuses for longest, else the one with the
    /// least remaining, else the one whose room comes back last.
    pub fn tightest(&self, filter: impl Fn(&Check) -> bool) -> Option<(&Check, &Reading)> {
        self.readings().filter(|(check, _)| filter(check)).max_by_key(|(check, reading)| {
            let wait = match reading.outcome {
                Outcome::Never => Millis::MAX,
                Outcome::Wait(wait) => wait.saturating_add(1),
                Outcome::Charged { .. } | Outcome::Room => 0,
            };
            (wait, Reverse(check.quota.remaining(reading.used)), reading.reset, Reverse(check.rule))
        })
    }

    pub fn is_shadow(&self) -> bool {
        self.checks.iter().any(|check| check.shadow)
    }

    /// How long the request is held for its turn.
    pub fn delay(&self) -> Millis {
        let delay = |(_, reading): (_, &Reading)| match reading.outcome {
            Outcome::Charged { delay, .. } => delay,
            _ => 0,
        };
        self.readings().map(delay).max().unwrap_or(0)
    }

    pub(super) fn age(&mut self, elapsed: Millis) {
        self.at += elapsed;
        self.findings.iter_mut().for_each(|finding| finding.change(|it| it.aged(elapsed)));
    }
}
