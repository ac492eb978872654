//! A refusal stands until a known time, so it is repeated without asking again.

use std::rc::Rc;

use lru::LruCache;

use super::verdict::Verdict;
use crate::algorithm::{Millis, Outcome, Reading};
use crate::policy::Check;

/// So that a reset takes effect within a second.
const MAX_AGE: Millis = 1000;
const MAX_REFUSALS: usize = 10_000;
/// Bounds the size of one entry.
const MAX_CHECKS: usize = 16;

struct Refusal {
    verdict: Verdict,
    decided: Millis,
    until: Millis,
}

/// Keyed by all of a request's checks: another cost or tier is another question.
pub struct Refusals(LruCache<Rc<[Check]>, Refusal>);

impl Refusals {
    pub fn new() -> Self {
        Self(LruCache::unbounded())
    }

    /// Redis decided some time between `arrived` and `now`. The refusal lapses as if it was the
    /// first, and its waits count from the second, so neither errs against the client.
    pub fn remember(&mut self, verdict: &Verdict, arrived: Millis, now: Millis) {
        let wait = |(_, reading): (_, &Reading)| match reading.outcome {
            Outcome::Wait(wait) => Some(wait),
            _ => None,
        };
        let until = arrived + verdict.readings().filter_map(wait).fold(MAX_AGE, Millis::min);
        if now < until && verdict.checks.len() <= MAX_CHECKS {
            self.0.put(
                verdict.checks.clone(),
                Refusal { verdict: verdict.clone(), decided: now, until },
            );
            if self.0.len() > MAX_REFUSALS {
                self.0.pop_lru();
            }
        }
    }

    pub fn recall(&mut self, checks: &[Check], now: Millis) -> Option<Verdict> {
        // Once the cache is empty, admitted traffic pays for no hashing.
        if self.0.peek_lru()?.1.until <= now {
            self.0.pop_lru();
        }
        let refusal = self.0.peek(checks).filter(|refusal| now < refusal.until)?;
        let mut verdict = refusal.verdict.clone();
        verdict.age(now - refusal.decided);
        Some(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::super::verdict::{Decision, Finding};
    use super::*;
    use crate::algorithm::{Algorithm, Quota};
    use crate::policy::CounterKey;

    fn refusal_of(client: usize) -> Verdict {
        let key = CounterKey::untagged(&client.to_string());
        let quota = Quota { algorithm: Algorithm::SlidingWindow, limit: 1, period: 60_000 };
        let reading = Reading { outcome: Outcome::Wait(60_000), used: 1, reset: 60_000 };
        Verdict {
            decision: Decision::Refuse,
            checks: Rc::new([Check { rule: 0, key, quota, cost: 1, shadow: false }]),
            findings: vec![Finding::Redis(reading)],
            at: 0,
        }
    }

    #[test]
    fn past_the_cap_the_oldest_refusal_is_forgotten() {
        let mut refusals = Refusals::new();
        (0..=MAX_REFUSALS).for_each(|client| refusals.remember(&refusal_of(client), 0, 0));
        let recalled = [0, 1, MAX_REFUSALS]
            .map(|client| refusals.recall(&refusal_of(client).checks, 1).is_some());
        assert_eq!(recalled, [false, true, true]);
    }
}
