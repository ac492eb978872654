//! All accounts of one worker: what is spent from them, asked for and given back.

use std::rc::Rc;
use std::task::Poll;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use siphasher::sip128::SipHasher13;

use super::account::{Account, Lease};
use super::lifetime::{lifetime, spendable};
use crate::config::Config;
use crate::engine::delay_queue::DelayQueue;
use crate::id::AccountId;
use crate::invariant::Required;
use crate::policy::Check;
use crate::store::{
    Change, Grant, Intent, Owner, Priority, Query, QueryResult, Readings, Settlement, Stores,
};
use crate::time::{Instant, Millis, Now};

/// An account is forgotten after this long without a request, and rests as long after a lease has
/// failed or come too late.
const REST: Millis = Millis::seconds(1);
/// Leases that lapse within this share of their length are given back in one call.
const RETURNS_PER_LEASE: u64 = 16;

pub struct Leases {
    config: Rc<Config>,
    // An id is a keyed hash already, which no client can aim at.
    accounts: LruCache<AccountId, Account, FxBuildHasher>,
    hasher: SipHasher13,
    cap: usize,
    /// The leases that the next [`Leases::ask`] sends for.
    wanted: Vec<(AccountId, Check, Priority)>,
    /// Leases that Redis has been asked for, also those of accounts that have been dropped since.
    asking: usize,
    returns: DelayQueue<AccountId>,
}

impl Leases {
    pub fn new(config: Rc<Config>, cap: usize, seed: u64) -> Self {
        Self {
            config,
            accounts: LruCache::unbounded_with_hasher(FxBuildHasher),
            hasher: SipHasher13::new_with_keys(seed, !seed),
            cap,
            wanted: Vec::new(),
            asking: 0,
            returns: DelayQueue::new(),
        }
    }

    pub fn cover(&mut self, checks: &[Check], now: Instant) -> bool {
        checks.iter().all(|check| {
            let id = self.id_of(check);
            self.accounts.peek_mut(&id).is_some_and(|account| account.covers(check, now))
        })
    }

    /// Notes a request whose checks are all prefetched, and charges it if leases cover them.
    pub fn spend(
        &mut self,
        checks: &[Check],
        priority: Priority,
        stores: &mut Stores,
        now: Instant,
    ) -> Option<Readings> {
        if !(1..=self.cap).contains(&checks.len()) {
            return None;
        }
        let (mut is_busy, mut is_covered) = (true, true);
        let mut ids = Vec::with_capacity(checks.len());
        for check in checks {
            let id = *ids.push_mut(self.id_of(check));
            let account = self.accounts.get_or_insert_mut(id, Account::default);
            account.note(check, now);
            is_busy &= account.is_busy();
            is_covered &= account.covers(check, now);
        }
        let mut readings = Vec::new();
        for (id, check) in ids.into_iter().zip(checks).filter(|_| is_busy || is_covered) {
            let Some(account) = self.accounts.peek_mut(&id) else { continue };
            if is_covered {
                readings.extend(account.spend(check, now).required("a lease covers its check"));
            }
            while let Some(lease) = account.pop_finished(check.cost, now) {
                end(lease, &mut self.returns, &self.config, stores);
            }
            // While one of its checks is rare, a request waits whatever the others hold.
            if is_busy && account.wants_lease(check, !is_covered, now) {
                account.is_asking = true;
                self.wanted.push((id, check.clone(), priority));
            }
        }
        self.trim(stores, now);
        is_covered.then_some(readings)
    }

    fn id_of(&self, check: &Check) -> AccountId {
        AccountId(check.room_id(self.hasher) as u64)
    }

    fn trim(&mut self, stores: &mut Stores, now: Instant) {
        while let Some((_, oldest)) = self.accounts.peek_lru()
            && (self.accounts.len() > self.cap || oldest.is_idle_for(REST, now))
            && let Some((_, account)) = self.accounts.pop_lru()
        {
            for lease in account.into_leases() {
                end(lease, &mut self.returns, &self.config, stores);
            }
        }
    }

    /// Gives back all that it holds, and takes nothing more.
    pub fn close(&mut self, stores: &mut Stores, now: Instant) {
        self.cap = 0;
        self.wanted.clear();
        self.trim(stores, now);
    }

    pub fn has_work(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Sends for the leases that requests have shown a need for.
    pub fn ask(&mut self, stores: &mut Stores, now: Now) {
        for (id, check, priority) in self.wanted.drain(..) {
            let Some(account) = self.accounts.peek_mut(&id) else { continue };
            let cost = account.lease_size(&check, now.steady).max(check.cost);
            let query = Query {
                owner: Owner::Account(id),
                all_checks: [Check { cost, ..check }].into(),
                group: 0..1,
                intent: Intent::Lease,
                priority,
                asked: now.steady,
                made: now.wall,
            };
            // Only a Redis that is known to fail answers at once.
            if self.asking < self.cap
                && matches!(stores.primary().decide(query, now), Poll::Pending)
            {
                self.asking += 1;
            } else {
                (account.is_asking, account.rests_until) = (false, now.steady + REST);
            }
        }
    }

    pub fn on_result(
        &mut self,
        id: AccountId,
        query: &Query,
        result: QueryResult,
        stores: &mut Stores,
        now: Now,
    ) {
        self.asking -= 1;
        let mut account = self.accounts.peek_mut(&id).filter(|account| account.is_asking);
        if let Some(account) = &mut account {
            (account.is_asking, account.rests_until) = (false, now.steady + REST);
        }
        for (check, (reading, mut grant)) in query.checks().iter().zip(result.into_iter().flatten())
        {
            stores.tell_fallback(&self.config, query, &[reading]);
            // After one that took too long, the account rests, since the next would be no faster.
            if let Some(account) = &mut account
                && now.steady < query.asked + spendable(check.lease)
            {
                let until = query.asked + lifetime(check, &reading);
                let step = (check.lease / RETURNS_PER_LEASE).0.max(1);
                let lease = grant.take_if(|_| now.steady < until).map(|grant| {
                    let timer = self.returns.insert(Instant(until.0.next_multiple_of(step)), id);
                    Lease { grant, until, timer }
                });
                account.on_reading(reading, lease, now.steady);
                account.rests_until = now.steady;
            }
            grant.into_iter().for_each(|late| give_back(late, &self.config, stores));
        }
    }

    /// Whether no lease is held or asked for.
    pub fn is_idle(&self) -> bool {
        self.asking == 0 && self.wanted.is_empty() && self.returns.len() == 0
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.returns.next_due()
    }

    pub fn on_timer(&mut self, stores: &mut Stores, now: Instant) {
        while let Some(id) = self.returns.pop_due(now) {
            while let Some(lease) =
                self.accounts.peek_mut(&id).and_then(|it| it.pop_finished(1, now))
            {
                end(lease, &mut self.returns, &self.config, stores);
            }
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.accounts.len().max(self.asking)
    }
}

fn end(lease: Lease, returns: &mut DelayQueue<AccountId>, config: &Config, stores: &mut Stores) {
    returns.remove(lease.timer);
    give_back(lease.grant, config, stores);
}

fn give_back(unspent: Grant, config: &Config, stores: &mut Stores) {
    if unspent.check().cost > 0 && config.has_fallback(unspent.rule()) {
        stores.memory.follow_change(unspent.check(), Change::REFUND);
    }
    stores.settle(unspent, Settlement::Amend(Change::REFUND));
}
