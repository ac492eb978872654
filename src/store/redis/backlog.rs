//! Amendments that are known not to have run, until Redis takes them.
//!
//! They are merged by counter, so the backlog grows with the clients of an outage and not with its
//! requests.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use siphasher::sip128::SipHasher13;

use super::owed::{Owed, Part};
use crate::algorithm::Refund;
use crate::budget::{Budget, Claim};
use crate::policy::Check;
use crate::store::grant::{Amendment, Delta, Priority};
use crate::time::{Instant, Millis, Now, Timestamp};

/// Between two tries while Redis fails, and between two portions once it works.
const RETRY_PAUSE: Millis = Millis(250);
const PORTION_PAUSE: Millis = Millis(5);
/// So many amendments are tried at a time. Requests wait behind them, so that is about one call.
pub const PORTION: usize = 100;
/// The table grows by doubling, and a larger one would take much of the budget in one step.
const MAX_COUNTERS: usize = 400_000;
/// So many counters are looked at for one portion, of which most may be on a node that is down.
const MAX_VISITS: usize = 1000;

/// What one counter is owed, in the order in which it is sent.
struct Entry {
    check: Check,
    priority: Priority,
    is_cleared: bool,
    /// Each has a receipt of its own. There are no more of them than Redis has granted.
    refunds: Vec<Refund>,
    usage: Owed,
}

impl Entry {
    fn take(&mut self, most_refunds: usize, now: Timestamp, out: &mut Vec<Amendment>) {
        self.usage.forget_past(&self.check.quota, now);
        let clear = std::mem::take(&mut self.is_cleared).then_some(Delta::Clear);
        let refunds = self.refunds.drain(self.refunds.len().saturating_sub(most_refunds)..);
        let usage = |Part { amount, served }| Delta::Usage { amount, served: Some(served) };
        let usage = self.usage.take().into_iter().map(usage);
        for delta in clear.into_iter().chain(refunds.map(Delta::Refund)).chain(usage) {
            out.push(Amendment { check: self.check.clone(), priority: self.priority, delta });
        }
    }

    fn is_empty(&self) -> bool {
        !self.is_cleared && self.refunds.is_empty() && self.usage.is_empty()
    }
}

pub struct Backlog {
    budget: Budget,
    /// By a keyed hash of the key, since clients could choose keys whose fast hashes collide.
    entries: IndexMap<u128, Entry, FxBuildHasher>,
    hasher: SipHasher13,
    /// Where the next portion starts, so that no counter holds up the others.
    cursor: usize,
    tried_at: Instant,
    pause: Millis,
}

impl Backlog {
    pub fn new(budget: Budget, seed: u64) -> Self {
        let (entries, tried_at) = Default::default();
        let hasher = SipHasher13::new_with_keys(seed, !seed);
        Self { budget, entries, hasher, cursor: 0, tried_at, pause: RETRY_PAUSE }
    }

    /// Each tenant of a counter has an entry of its own.
    fn id(&self, Check { key, quota, .. }: &Check) -> u128 {
        let tenant = quota.tenant.map_or(0, |it| it.id);
        self.hasher.hash(key.as_str().as_bytes()).as_u128() ^ u128::from(tenant)
    }

    /// Gives back what there is no room for.
    pub fn push(&mut self, amendment: Amendment, now: Now) -> Option<Amendment> {
        let claim =
            if amendment.priority == Priority::Low { Claim::Shadow } else { Claim::Backlog };
        let id = self.id(&amendment.check);
        // Made-up clients can have usage in an outage, but no charge in Redis to be refunded.
        let is_refund = matches!(amendment.delta, Delta::Refund(_));
        let has_room =
            self.budget.allows(claim) && (is_refund || self.entries.len() < MAX_COUNTERS);
        if !has_room && !self.entries.contains_key(&id) {
            return Some(amendment);
        }
        if self.is_empty() {
            (self.tried_at, self.pause) = (now.steady, RETRY_PAUSE);
        }
        let Amendment { check, priority, delta } = amendment;
        let entry = self.entries.entry(id).or_insert_with(|| Entry {
            check: check.clone(),
            priority,
            is_cleared: false,
            refunds: Vec::new(),
            usage: Owed::default(),
        });
        match delta {
            Delta::Clear => {
                (entry.is_cleared, entry.refunds, entry.usage) = (true, Vec::new(), Owed::default())
            }
            Delta::Refund(refund) => entry.refunds.push(refund),
            Delta::Usage { amount, served } => {
                if check.quota.period > entry.check.quota.period {
                    entry.check = check;
                }
                let part = Part { amount, served: served.unwrap_or(now.wall) };
                entry.usage.add(&entry.check.quota, part, now.wall);
            }
        }
        None
    }

    /// What must reach Redis before a request on this counter, or that could be admitted wrongly.
    pub fn take_usage(&mut self, check: &Check, now: Timestamp, out: &mut Vec<Amendment>) {
        let id = self.id(check);
        if let Some(entry) = self.entries.get_mut(&id) {
            // The refunds can be many, and without them a request is at worst refused a moment early.
            entry.take(0, now, out);
            if entry.is_empty() {
                self.entries.swap_remove(&id);
            }
        }
    }

    /// Redis has run something, so the next portion need not wait for long.
    pub fn on_success(&mut self) {
        self.pause = PORTION_PAUSE;
    }

    pub fn next_timer(&self) -> Option<Instant> {
        (!self.is_empty()).then(|| self.tried_at + self.pause)
    }

    /// The next portion, if it is due, from the counters for which `can_send` holds.
    pub fn take_due(
        &mut self,
        now: Now,
        can_send: &dyn Fn(&str, Priority) -> bool,
    ) -> Vec<Amendment> {
        let mut due = Vec::new();
        if self.next_timer().is_none_or(|time| now.steady < time) {
            return due;
        }
        (self.tried_at, self.pause) = (now.steady, RETRY_PAUSE);
        for _ in 0..self.entries.len().min(MAX_VISITS) {
            self.cursor = self.cursor.checked_rem(self.entries.len()).unwrap_or(0);
            let Some((_, entry)) = self.entries.get_index_mut(self.cursor) else { break };
            if can_send(entry.check.key.as_str(), entry.priority) {
                entry.take(PORTION, now.wall, &mut due);
            }
            entry.usage.forget_past(&entry.check.quota, now.wall);
            match entry.is_empty() {
                true => _ = self.entries.swap_remove_index(self.cursor),
                false => self.cursor += 1,
            }
            if due.len() >= PORTION {
                break;
            }
        }
        if self.is_empty() {
            self.entries.shrink_to_fit();
        }
        due
    }

    pub fn take_all(&mut self, now: Timestamp) -> Vec<Amendment> {
        let mut all = Vec::new();
        self.entries.drain(..).for_each(|(_, mut entry)| entry.take(usize::MAX, now, &mut all));
        all
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
