//! A refusal stands until a known time, so it is repeated without asking a store again.

use std::rc::Rc;

use lru::LruCache;

use crate::algorithm::{Fit, Reading};
use crate::policy::Check;
use crate::time::{Instant, Millis};
use crate::verdict::Verdict;

/// So that a reset takes effect within a second.
const MAX_AGE: Millis = Millis::seconds(1);
/// The checks that an entry may have on average. Where they have more, fewer are kept.
const CHECKS_PER_ENTRY: usize = 16;

struct Refusal {
    /// As it stood at `as_of`. The requests of one millisecond share it.
    verdict: Rc<Verdict>,
    as_of: Instant,
    until: Instant,
}

pub struct RefusalCache {
    /// By all of a request's checks: another cost or tier is another question.
    entries: LruCache<Rc<[Check]>, Refusal>,
    cap: usize,
    /// In all entries.
    checks: usize,
}

impl RefusalCache {
    pub fn new(cap: usize) -> Self {
        Self { entries: LruCache::unbounded(), cap, checks: 0 }
    }

    /// We know only that Redis decided between `arrived` and `now`. Expire the entry from
    /// `arrived`, so that it is never repeated too long, and count `Retry-After` from `now`, so that
    /// it is never too short.
    pub fn remember(&mut self, verdict: &Rc<Verdict>, arrived: Instant, now: Instant) {
        let wait = |(_, reading): (_, &Reading)| match reading.fit {
            Fit::After(wait) => Some(wait),
            _ => None,
        };
        let until = arrived + verdict.readings().filter_map(wait).fold(MAX_AGE, Millis::min);
        if now < until {
            let refusal = Refusal { verdict: verdict.clone(), as_of: now, until };
            if self.entries.put(verdict.checks.clone(), refusal).is_none() {
                self.checks += verdict.checks.len();
            }
            while self.entries.len() > self.cap || self.checks > self.cap * CHECKS_PER_ENTRY {
                self.forget_oldest();
            }
        }
    }

    fn forget_oldest(&mut self) {
        self.checks -= self.entries.pop_lru().map_or(self.checks, |(checks, _)| checks.len());
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn recall(&mut self, checks: &[Check], now: Instant) -> Option<Rc<Verdict>> {
        // Each call drops an expired entry, so after a flood the cache empties, and admitted
        // requests no longer pay for hashing their checks.
        if self.entries.peek_lru()?.1.until <= now {
            self.forget_oldest();
        }
        let refusal = self.entries.peek_mut(checks).filter(|refusal| now < refusal.until)?;
        if now > refusal.as_of {
            Rc::make_mut(&mut refusal.verdict).age(now.since(refusal.as_of));
            refusal.as_of = now;
        }
        Some(refusal.verdict.clone())
    }
}
