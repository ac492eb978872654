//! Verdicts that are repeated for a moment without asking a store again.

use std::rc::Rc;

use lru::LruCache;

use crate::policy::Check;
use crate::time::Instant;
use crate::verdict::Verdict;

/// The checks that an entry may have on average. Where they have more, fewer are kept.
const CHECKS_PER_ENTRY: usize = 16;

struct Entry {
    /// As it stood at `as_of`. The requests of one millisecond share it.
    verdict: Rc<Verdict>,
    as_of: Instant,
    until: Instant,
    /// How often a store has been asked this before `until`.
    asks: usize,
}

pub struct VerdictCache {
    entries: LruCache<Rc<[Check]>, Entry>,
    cap: usize,
    /// In all entries.
    checks: usize,
    /// A verdict is repeated only once a store has been asked for it this often within its life.
    least_asks: usize,
}

impl VerdictCache {
    pub fn new(cap: usize, least_asks: usize) -> Self {
        Self { entries: LruCache::unbounded(), cap, checks: 0, least_asks }
    }

    /// Waits and resets count from `now`.
    pub fn remember(
        &mut self,
        key: Rc<[Check]>,
        verdict: Rc<Verdict>,
        until: Instant,
        now: Instant,
    ) {
        if now >= until {
            return;
        }
        let mut entry = Entry { verdict, as_of: now, until, asks: 1 };
        let is_counting = |it: &&Entry| self.least_asks > 1 && now < it.until;
        if let Some(earlier) = self.entries.peek(&key).filter(is_counting) {
            (entry.until, entry.asks) = (until.min(earlier.until), earlier.asks + 1);
        }
        let size = key.len();
        if self.entries.put(key, entry).is_none() {
            self.checks += size;
        }
        while self.entries.len() > self.cap || self.checks > self.cap * CHECKS_PER_ENTRY {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        self.checks -= self.entries.pop_lru().map_or(self.checks, |(checks, _)| checks.len());
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn recall(&mut self, key: &[Check], now: Instant) -> Option<Rc<Verdict>> {
        // Each call drops an expired entry, so after a flood the cache empties, and admitted
        // requests no longer pay for hashing their checks.
        if self.entries.peek_lru()?.1.until <= now {
            self.forget_oldest();
        }
        let entry = self.entries.peek_mut(key)?;
        if now >= entry.until || entry.asks < self.least_asks {
            return None;
        }
        if now > entry.as_of {
            Rc::make_mut(&mut entry.verdict).age(now.since(entry.as_of));
            entry.as_of = now;
        }
        Some(entry.verdict.clone())
    }
}
