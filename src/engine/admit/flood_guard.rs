//! Which verdicts are repeated, and for how long, so that a flood costs Redis almost nothing.

use std::rc::Rc;

use lru::LruCache;

use crate::algorithm::{Fit, Reading};
use crate::policy::Check;
use crate::time::{Instant, Millis};
use crate::verdict::{CheckResult, Decision, Verdict};

/// So that a reset takes effect within a second.
const MAX_AGE: Millis = Millis::seconds(1);
/// A slot can be released at any moment.
const MAX_AGE_IN_FLIGHT: Millis = Millis(25);
/// What is not sure to stand is repeated only to a client that asks this often within `MAX_AGE`.
const FLOOD: usize = 8;
/// The checks that an entry may have on average. Where they have more, fewer are kept.
const CHECKS_PER_ENTRY: usize = 16;

pub struct FloodGuard {
    /// By all of a request's checks: another cost or tier is another question.
    refusals: VerdictCache,
    /// By the ban alone, whatever else its client changes. Such a verdict lacks the other rules,
    /// whose waits may be longer.
    bans: VerdictCache,
    /// Answers on `quota_path`, which any other request can outdate.
    quotas: VerdictCache,
}

impl FloodGuard {
    /// `cap` is for each kind of verdict.
    pub fn new(cap: usize) -> Self {
        let [refusals, bans, quotas] = [1, FLOOD, FLOOD].map(|asks| VerdictCache::new(cap, asks));
        Self { refusals, bans, quotas }
    }

    /// We know only that Redis decided between `arrived` and `now`. Expire the entry from
    /// `arrived`, so that it is never repeated too long, and count `Retry-After` from `now`, so that
    /// it is never too short.
    pub fn remember(&mut self, verdict: &Rc<Verdict>, arrived: Instant, now: Instant) {
        let (cache, life) = match verdict.decision {
            Decision::Refuse => (&mut self.refusals, life_of_refusal(verdict)),
            Decision::Inform => (&mut self.quotas, MAX_AGE),
            _ => return,
        };
        let verdict = verdict.as_repeated();
        cache.remember(verdict.checks.clone(), verdict.clone(), arrived + life, now);

        for (check, result) in verdict.each().filter(|_| verdict.decision == Decision::Refuse) {
            // The fallback's own ban must not reach a client whose Redis works.
            if let Some(ban) = &check.ban
                && matches!(result, CheckResult::Read(reading) if reading.is_banned())
            {
                let (checks, results): (_, Vec<CheckResult>) =
                    ([check.clone()].into(), vec![*result]);
                let alone = Verdict { checks, results, waived: Vec::new(), ..*verdict };
                let until = arrived + life_of_refusal(&alone);
                self.bans.remember([ban.record.clone()].into(), alone.into(), until, now);
            }
        }
    }

    pub fn recall_refusal(&mut self, checks: &[Check], now: Instant) -> Option<Rc<Verdict>> {
        self.refusals.recall(checks, now).or_else(|| {
            let mut bans = checks.iter().filter_map(|check| check.ban.as_ref());
            bans.find_map(|ban| self.bans.recall(std::slice::from_ref(&ban.record), now))
        })
    }

    pub fn recall_quotas(&mut self, checks: &[Check], now: Instant) -> Option<Rc<Verdict>> {
        self.quotas.recall(checks, now)
    }

    /// Of the fullest kind.
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.refusals.len().max(self.bans.len()).max(self.quotas.len())
    }
}

/// Until the first of its waits is over, or all are so short that a request would be held for them.
fn life_of_refusal(verdict: &Verdict) -> Millis {
    let refusing = verdict.readings().filter(|(_, reading)| reading.refuses());
    let firm = refusing.filter(|(check, reading)| {
        !check.quota.is_in_flight() || reading.is_banned() || check.can_never_fit()
    });
    let lives = firm.map(|(_, reading)| reading.fit.wait().map_or(MAX_AGE, |it| it.min(MAX_AGE)));
    let until_held = |(check, reading): (&Check, &Reading)| match reading.fit {
        Fit::After(_) if check.wait == Millis::ZERO => MAX_AGE,
        Fit::After(wait) if !check.quota.is_in_flight() => wait.saturating_sub(check.wait),
        Fit::After(_) | Fit::Now { .. } => Millis::ZERO,
        Fit::Banned { .. } | Fit::Never => MAX_AGE,
    };
    // One that found no place in a line may find one at any moment, as it may a slot.
    let until_held = verdict.readings().map(until_held).fold(MAX_AGE_IN_FLIGHT, Millis::max);
    lives.min().unwrap_or(MAX_AGE_IN_FLIGHT).min(until_held)
}

struct Entry {
    /// As it stood at `as_of`. The requests of one millisecond share it.
    verdict: Rc<Verdict>,
    as_of: Instant,
    until: Instant,
    /// How often a store has been asked this before `until`.
    asks: usize,
}

struct VerdictCache {
    entries: LruCache<Rc<[Check]>, Entry>,
    cap: usize,
    /// In all entries.
    checks: usize,
    /// A verdict is repeated only once a store has been asked for it this often within its life.
    least_asks: usize,
}

impl VerdictCache {
    fn new(cap: usize, least_asks: usize) -> Self {
        Self { entries: LruCache::unbounded(), cap, checks: 0, least_asks }
    }

    /// Waits and resets count from `now`.
    fn remember(&mut self, key: Rc<[Check]>, verdict: Rc<Verdict>, until: Instant, now: Instant) {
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
    fn len(&self) -> usize {
        self.entries.len()
    }

    fn recall(&mut self, key: &[Check], now: Instant) -> Option<Rc<Verdict>> {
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
