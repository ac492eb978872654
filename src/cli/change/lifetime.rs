//! How long a rule remembers a request, and so how much a fresh start forgets.

use std::fmt::{self, Display};

use crate::algorithm::LONG_PERIOD;
use crate::cli::output::time_left;
use crate::config::{Count, Dynamic, Limit, Rule, Shape};
use crate::time::Millis;

#[derive(Clone, Copy)]
pub enum Lifetime {
    Counters(Millis),
    /// They outlast the counters.
    Bans(Millis),
    /// An attribute gives the period.
    Unknown,
}

impl Lifetime {
    /// Of what `old` has stored. Nothing if either rule has no use for a counter.
    pub fn of(old: &Rule, new: &Rule, loses_bans: bool) -> Option<Self> {
        if !has_counters(old) || !has_counters(new) {
            return None;
        }
        let Some(counters) = of_counters(old) else { return Some(Self::Unknown) };
        let bans = old.ban.as_ref().filter(|_| loses_bans && new.ban.is_some());
        Some(match bans.and_then(|lengths| lengths.last()) {
            Some(longest) if *longest > counters => Self::Bans(*longest),
            _ => Self::Counters(counters),
        })
    }

    fn length(self) -> Option<Millis> {
        if let Self::Counters(length) | Self::Bans(length) = self { Some(length) } else { None }
    }

    pub fn seconds(self) -> Option<u64> {
        self.length().map(Millis::whole_seconds)
    }

    pub fn is_long(self) -> bool {
        self.length().is_none_or(|length| length >= LONG_PERIOD)
    }
}

impl Display for Lifetime {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = time_left(self.seconds().unwrap_or_default());
        match self {
            Self::Counters(_) => write!(out, "its counters last up to {length}"),
            Self::Bans(_) => write!(out, "its bans last up to {length}"),
            Self::Unknown => write!(out, "its period comes from an attribute, so it can be long"),
        }
    }
}

/// A limit of 0 refuses without counting, unless it has overage or a grant, and `unlimited` admits without.
fn has_counters(rule: &Rule) -> bool {
    let least = u64::from(rule.overage.is_none() && rule.schedule().is_none());
    let counts = |limit| matches!(limit, Limit::Of(limit) if limit >= least);
    rule.limit.is_open() || rule.limit.constants().any(counts)
}

fn of_counters(rule: &Rule) -> Option<Millis> {
    let periods = match &rule.shape {
        Shape::TokenBucket { burst: Some(burst), .. } => periods_to_drain(&rule.limit, burst),
        Shape::LeakyBucket { queue: Some(queue), .. } => {
            periods_to_drain(&rule.limit, &Dynamic::fixed(Count(*queue)))
        }
        _ => 1.0,
    };
    Some(Millis((rule.shape.longest_period()?.0 as f64 * periods).round() as u64))
}

/// A bucket that holds more than its limit takes that many periods to forget it. At least 1.
fn periods_to_drain(limit: &Dynamic<Limit>, capacity: &Dynamic<Count>) -> f64 {
    let limits = Vec::from_iter(limit.constants().map(|limit| match limit {
        Limit::Of(limit @ 1..) => limit as f64,
        _ => f64::INFINITY,
    }));
    let capacities = Vec::from_iter(capacity.constants().map(|Count(count)| count as f64));
    // Amounts that are chosen by the same attributes go together, case by case.
    if limit.attributes() == capacity.attributes() && limits.len() == capacities.len() {
        return capacities.iter().zip(limits).map(|(held, limit)| held / limit).fold(1.0, f64::max);
    }
    let slowest = limits.into_iter().fold(f64::INFINITY, f64::min);
    capacities.iter().map(|held| held / slowest).fold(1.0, f64::max)
}
