//! How a sliding window's limit is divided among its tenants. Twin of `lua/shares.lua`, which
//! describes the method.

use super::meter::MAX_LAG;
use super::quota::{MAX_COUNT, Quota, Tenant};
use super::reading::Share;
use crate::order::sort;
use crate::time::{Millis, Timestamp};

/// Those that have an entry of their own.
const MAX_TENANTS: usize = 64;
/// How many of them join the pool when a newcomer has found no entry.
const EVICTED: usize = 16;
const SLICES: usize = 10;
/// The limit is divided again after this part of the period, or of the limit.
const DIVISIONS: u64 = 16;
/// But not before half a period, or two requests for each entry past these.
const FREE_ENTRIES: usize = 4;
/// It is also divided after this long, when the limit is another.
const LEAST_AGE: Millis = Millis(100);
/// At least this part of the limit is kept from the tenants that are at their shares.
const HEADROOM: f64 = 40.0;
/// The entry of all tenants that have none.
const POOL: u64 = 0;

#[derive(Clone, Copy, Default)]
struct Entry {
    id: u64,
    weight: u64,
    /// Of its last request.
    cost: u64,
    /// The number of the first count's slice.
    slice: u64,
    /// It was being refused for as long as this span is.
    blocked: (Timestamp, Timestamp),
    /// The end of that span by which its last `Retry-After` was rounded up.
    rounding: Millis,
    /// Newest first. The last is of the slice that is leaving the window.
    counts: [u64; SLICES + 1],
}

impl Entry {
    fn age_to(&mut self, slice: u64) {
        for _ in 0..slice.saturating_sub(self.slice).min(SLICES as u64 + 1) {
            self.counts.copy_within(..SLICES, 1);
            self.counts[0] = 0;
        }
        self.slice = self.slice.max(slice);
    }

    fn used(&self) -> u64 {
        self.counts[..SLICES].iter().sum()
    }

    /// Adds to the count of that slice, or takes from it.
    fn add(&mut self, amount: i64, slice: u64) {
        let age = self.slice.saturating_sub(slice).min(SLICES as u64 + 1);
        if let Some(count) = self.counts.get_mut(age as usize) {
            *count = count.saturating_add_signed(amount).min(MAX_COUNT);
        }
    }

    fn blocked_for(&self, period: Millis, now: Timestamp) -> Millis {
        self.blocked.1.min(now).since(self.blocked.0.max(now - period))
    }

    /// Over a whole period: the leaving slice stands in for the part of the newest that is still to come.
    fn usage(&self) -> u64 {
        self.used() + self.counts[SLICES].saturating_sub(self.counts[0])
    }

    fn demand(&self, share: u64, period: Millis, now: Timestamp) -> u64 {
        let claim = share as f64 * self.blocked_for(period, now).0 as f64 / period.0 as f64;
        self.usage() + claim.ceil() as u64
    }

    /// When its usage will be below `level`. For a level of 0, when a charge now would come back.
    fn falls_below(&self, level: u64, period: Millis) -> Timestamp {
        let mut held = 0;
        let newer = self.counts[..SLICES].iter().take_while(|count| {
            held += **count;
            held < level
        });
        let slice = self.slice + (SLICES - newer.count()) as u64;
        Timestamp((slice * period.0).div_ceil(SLICES as u64))
    }
}

#[derive(Default)]
pub struct Shares {
    /// These two are those of the last division.
    limit: u64,
    period: Millis,
    divided_at: Timestamp,
    spent_since: u64,
    asked_since: u64,
    /// The share of a tenant of weight 1.
    level: f64,
    headroom: u64,
    is_crowded: bool,
    entries: Vec<Entry>,
}

impl Shares {
    pub fn from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Option<Self> {
        let mut next = || numbers.next();
        let mut shares = Self {
            limit: next()?,
            period: Millis(next()?.max(1)),
            divided_at: Timestamp(next()?),
            spent_since: next()?,
            asked_since: next()?,
            level: f64::from_bits(next()? << 32 | next()?),
            headroom: next()?,
            is_crowded: next()? > 0,
            entries: Vec::new(),
        };
        while let Some(id) = next() {
            let (weight, cost, slice) = (next()?.max(1), next()?, next()?);
            let blocked = (Timestamp(next()?), Timestamp(next()?));
            let entry = shares.entries.push_mut(Entry {
                id,
                weight,
                cost,
                slice,
                blocked,
                rounding: Millis(next()?),
                ..Entry::default()
            });
            for count in &mut entry.counts {
                *count = next()?.min(MAX_COUNT);
            }
        }
        Some(shares)
    }

    pub fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        let mut put_all = |numbers: &[u64]| numbers.iter().for_each(|it| put(*it));
        let level = self.level.to_bits();
        put_all(&[
            self.limit,
            self.period.0,
            self.divided_at.0,
            self.spent_since,
            self.asked_since,
        ]);
        put_all(&[level >> 32, level & 0xffff_ffff, self.headroom, self.is_crowded.into()]);
        for Entry { id, weight, cost, slice, blocked: (from, until), rounding, counts } in
            &self.entries
        {
            put_all(&[*id, *weight, *cost, *slice, from.0, until.0, rounding.0]);
            put_all(counts);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether an amendment under this quota is for these shares. One from under another period must not end them.
    pub fn takes_amendments(&self, quota: &Quota) -> bool {
        self.is_empty() || self.period == quota.period
    }

    /// A refusal lasts a period and a second at most, and counts for a period more.
    pub fn expires_at(&self) -> Timestamp {
        self.divided_at + self.period * 3 + Millis::seconds(1)
    }

    /// Divides the limit again if that is due. Called first.
    pub fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        if quota.period != self.period || self.divided_at > now + MAX_LAG {
            *self = Self { period: quota.period, ..Self::default() };
        }
        let age = now.since(self.divided_at);
        let entries = (self.tenants() + usize::from(self.is_crowded)).saturating_sub(FREE_ENTRIES);
        let is_due = (age * DIVISIONS >= self.period
            || self.spent_since * DIVISIONS >= quota.limit)
            && (self.asked_since >= 2 * entries as u64 || age * 2 >= self.period);
        if is_due || self.is_empty() || (quota.limit != self.limit && age >= LEAST_AGE) {
            self.divide(quota.limit, now.max(self.divided_at));
        }
    }

    fn slice_at(&self, time: Timestamp) -> u64 {
        time.0 * SLICES as u64 / self.period.0.max(1)
    }

    fn share_of(&self, weight: u64) -> u64 {
        ((self.level * weight as f64 + 0.5) as u64).min(self.limit).max(1)
    }

    /// Each entry's, with its weight.
    fn demands(&self, now: Timestamp) -> Vec<(f64, f64)> {
        let demand = |it: &Entry| it.demand(self.share_of(it.weight), self.period, now) as f64;
        self.entries.iter().map(|it| (demand(it), it.weight as f64)).collect()
    }

    fn divide(&mut self, limit: u64, now: Timestamp) {
        let (slice, period) = (self.slice_at(now), self.period);
        self.entries.retain_mut(|entry| {
            entry.age_to(slice);
            entry.counts.iter().any(|count| *count > 0) || entry.blocked.1 + period > now
        });
        if std::mem::take(&mut self.is_crowded) && self.tenants() >= MAX_TENANTS {
            self.evict_smallest(now);
        }
        let weights: u64 = self.entries.iter().filter(|it| it.id != POOL).map(|it| it.weight).sum();
        self.entries
            .iter_mut()
            .filter(|it| it.id == POOL)
            .for_each(|it| it.weight = weights.max(1));
        let demands = self.demands(now);
        self.headroom = self.headroom(limit as f64, &demands) as u64;
        self.level = fill(limit - self.headroom, &demands);
        (self.limit, self.divided_at, self.spent_since, self.asked_since) = (limit, now, 0, 0);
    }

    fn headroom(&self, limit: f64, demands: &[(f64, f64)]) -> f64 {
        let all: f64 = demands.iter().map(|(_, weight)| weight).sum();
        let of_modest = |(entry, (demand, weight)): (&Entry, &(f64, f64))| {
            let least = limit * weight / all;
            let for_request = (entry.cost as f64).min(least - demand);
            (demands.len() > 1 && *demand < 0.9 * least)
                .then_some(for_request.max(limit / HEADROOM))
        };
        self.entries.iter().zip(demands).filter_map(of_modest).fold(0.0, f64::max)
    }

    fn tenants(&self) -> usize {
        self.entries.iter().filter(|it| it.id != POOL).count()
    }

    /// By their rates, since a newcomer has had less time to use anything.
    fn evict_smallest(&mut self, now: Timestamp) {
        let rate = |(entry, (demand, weight)): (&Entry, (f64, f64))| {
            let oldest = entry.counts.iter().rposition(|count| *count > 0).unwrap_or(0);
            if entry.id == POOL { f64::MAX } else { demand / weight / (oldest + 1) as f64 }
        };
        // The bits of numbers that are not negative sort as the numbers do.
        let rates = self.entries.iter().zip(self.demands(now)).map(|it| rate(it).to_bits());
        let rates: Vec<u64> = rates.collect();
        let mut sorted = rates.clone();
        sort(&mut sorted);
        let (mut pooled, mut rates) = ([0; SLICES + 1], rates.iter());
        self.entries.retain(|entry| {
            let stays = rates.next() > sorted.get(EVICTED - 1);
            pooled.iter_mut().zip(entry.counts).filter(|_| !stays).for_each(|(sum, it)| *sum += it);
            stays
        });
        self.update(Tenant { id: POOL, weight: 1 }, now, &|pool| {
            let counts = pool.counts.iter_mut().zip(pooled);
            counts.for_each(|(count, more)| *count = (*count + more).min(MAX_COUNT))
        });
    }

    /// A copy, brought up to this time, of the entry that a tenant has or would get.
    fn entry(&self, tenant: Tenant, now: Timestamp) -> Entry {
        let has_own = self.find(tenant.id).is_some() || self.tenants() < MAX_TENANTS;
        let id = if has_own { tenant.id } else { POOL };
        let new = Entry { id, weight: tenant.weight, ..Entry::default() };
        let mut entry = self.find(id).copied().unwrap_or(new);
        if has_own {
            entry.weight = tenant.weight;
        }
        entry.age_to(self.slice_at(now.max(self.divided_at)));
        entry
    }

    fn find(&self, id: u64) -> Option<&Entry> {
        self.entries.iter().find(|it| it.id == id)
    }

    fn update(&mut self, tenant: Tenant, now: Timestamp, change: &dyn Fn(&mut Entry)) {
        let mut entry = self.entry(tenant, now);
        change(&mut entry);
        self.is_crowded |= entry.id != tenant.id;
        match self.entries.iter_mut().find(|it| it.id == entry.id) {
            Some(stored) => *stored = entry,
            None => self.entries.push(entry),
        }
    }

    /// A tenant's share, before this cost is charged.
    pub fn read(&self, tenant: Tenant, cost: u64, now: Timestamp) -> Share {
        let entry = self.entry(tenant, now);
        let (size, used) = (self.share_of(entry.weight), entry.used());
        let kept = if entry.usage() + cost.max(1) > size { self.headroom } else { 0 };
        let reset = entry.falls_below(used.min(size), self.period).since(now);
        Share { size, used, kept, reset, is_pooled: entry.id == POOL }
    }

    /// For a request that is admitted now, or for usage that was served this long ago.
    pub fn charge(&mut self, tenant: Tenant, cost: u64, age: Option<Millis>, now: Timestamp) {
        let (cost, slice) = (cost.min(MAX_COUNT), self.slice_at(now - age.unwrap_or_default()));
        self.spent_since = (self.spent_since + cost).min(MAX_COUNT);
        self.asked_since += 1;
        self.update(tenant, now, &|entry| {
            entry.add(cost as i64, slice);
            if age.is_none() {
                if now < entry.blocked.1 {
                    entry.blocked.1 = now.min(entry.blocked.1 - entry.rounding);
                }
                (entry.cost, entry.rounding) = (cost, Millis::ZERO);
            }
        });
    }

    /// A tenant that has lost its entry has taken its usage to the pool.
    pub fn refund(&mut self, tenant: Tenant, amount: u64, charged_at: Timestamp, now: Timestamp) {
        let slice = self.slice_at(charged_at);
        if let Some(&Entry { id, weight, .. }) = self.find(tenant.id).or(self.find(POOL)) {
            self.update(Tenant { id, weight }, now, &|entry| entry.add(-(amount as i64), slice));
        }
    }

    pub fn refuse(&mut self, tenant: Tenant, cost: u64, wait: Millis, now: Timestamp) {
        let (share, period) = (self.share_of(self.entry(tenant, now).weight), self.period);
        let of_cost =
            Millis((cost.min(share).max(1) as f64 * period.0 as f64 / share as f64) as u64);
        let wait = wait.min(period);
        let until = now + Millis::seconds(wait.whole_seconds());
        self.asked_since += 1;
        self.update(tenant, now, &|entry| {
            (entry.cost, entry.rounding) = (cost, until.since(now + wait));
            entry.blocked = (now - entry.blocked_for(period, now).max(of_cost), until)
        });
    }

    /// Takes on what Redis has said of a tenant's usage. The script has no twin of this.
    pub fn assume(&mut self, tenant: Tenant, used: u64, now: Timestamp) {
        self.update(tenant, now, &|entry| {
            let mut left = used.min(MAX_COUNT);
            for count in &mut entry.counts[1..SLICES] {
                *count = left.min(*count);
                left -= *count;
            }
            entry.counts[0] = left;
        });
    }
}

/// The level at which these demands, each with its weight, fill the limit.
fn fill(limit: u64, demands: &[(f64, f64)]) -> f64 {
    let all: f64 = demands.iter().map(|(_, weight)| weight).sum();
    let (mut level, mut unmet) = (0.0, f64::INFINITY);
    loop {
        let (mut room, mut weights) = (limit as f64, all);
        for (demand, weight) in demands.iter().filter(|(demand, weight)| demand / weight <= level) {
            (room, weights) = (room - demand, weights - weight);
        }
        if weights == 0.0 {
            let most = demands.iter().map(|(demand, weight)| (demand + room) / weight);
            return most.fold(room, f64::max);
        } else if weights >= unmet {
            return level;
        }
        (level, unmet) = (room / weights, weights);
    }
}
