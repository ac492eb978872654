//! The permits that one worker holds of one counter, and when it wants more.

use super::rate::RequestRate;
use crate::algorithm::{Fit, Reading};
use crate::engine::delay_queue::Key;
use crate::policy::Check;
use crate::store::{Grant, ROOM_PER_LEASE};
use crate::time::{Instant, Millis};

/// One that is being spent, and the next.
const MAX_LEASES: usize = 2;

pub struct Lease {
    /// What has not been spent.
    pub grant: Grant,
    pub until: Instant,
    /// For giving that back.
    pub timer: Key,
}

/// What Redis last said of the counter.
#[derive(Clone, Copy)]
struct LastReading {
    /// Without this worker's unspent permits, and with what it has spent since.
    reading: Reading,
    at: Instant,
}

#[derive(Default)]
pub struct Account {
    rate: RequestRate,
    /// The oldest first.
    leases: Vec<Lease>,
    last_reading: Option<LastReading>,
    /// The next lease is asked for once no more permits than this are left.
    low_water: u64,
    pub is_asking: bool,
    /// Nothing is asked for until then.
    pub rests_until: Instant,
}

impl Account {
    pub fn note(&mut self, check: &Check, now: Instant) {
        self.rate.note(check.cost, check.lease, now);
    }

    pub fn is_busy(&self) -> bool {
        self.rate.is_busy()
    }

    /// Whether it holds nothing, and has had no request for that long.
    pub fn is_idle_for(&self, length: Millis, now: Instant) -> bool {
        self.leases.is_empty() && !self.is_asking && now.since(self.rate.last()) >= length
    }

    fn unspent(&self) -> u64 {
        self.leases.iter().map(|lease| lease.grant.check().cost).sum()
    }

    fn lease_for(&mut self, check: &Check, now: Instant) -> Option<&mut Lease> {
        self.leases.iter_mut().find(|Lease { grant, until, .. }| {
            now < *until && grant.check().cost >= check.cost && grant.is_for(check)
        })
    }

    pub fn covers(&mut self, check: &Check, now: Instant) -> bool {
        self.lease_for(check, now).is_some()
    }

    pub fn spend(&mut self, check: &Check, now: Instant) -> Option<(Reading, Option<Grant>)> {
        let LastReading { mut reading, at } = self.last_reading?;
        let grant = self.lease_for(check, now)?.grant.split_off(check.cost)?;
        reading.used += check.cost;
        self.last_reading = Some(LastReading { reading, at });
        let reset = reading.reset.saturating_sub(now.since(at)).max(Millis(1));
        Some((Reading { fit: Fit::AT_ONCE, reset, ..reading }, Some(grant)))
    }

    /// Takes out a lease that has lapsed or is spent, or whose rest is below `cost` and in the way
    /// of the next.
    pub fn pop_finished(&mut self, cost: u64, now: Instant) -> Option<Lease> {
        let least = if self.leases.len() < MAX_LEASES { 1 } else { cost };
        self.leases.extract_if(.., |it| it.until <= now || it.grant.check().cost < least).next()
    }

    pub fn into_leases(self) -> Vec<Lease> {
        self.leases
    }

    /// A request that waits for Redis takes a lease along at little cost. Otherwise a lease is a
    /// call of its own, which only a steady client is worth.
    pub fn wants_lease(&self, check: &Check, is_waiting: bool, now: Instant) -> bool {
        let is_running_out = || {
            self.unspent() <= self.low_water
                || self.leases.iter().all(|lease| lease.until <= now + check.lease / 4)
        };
        !self.is_asking
            && now >= self.rests_until
            && self.leases.len() < MAX_LEASES
            && (is_waiting || self.rate.is_steady())
            && (is_running_out() || self.unspent() < check.cost)
            && self.lease_size(check, now) >= check.cost
    }

    pub fn lease_size(&self, check: &Check, now: Instant) -> u64 {
        let recent = self.last_reading.filter(|last| now < last.at + check.lease);
        let room = recent.map_or(check.quota.limit, |it| it.reading.remaining(&check.quota));
        // Less than Redis would allow, since others have taken room since.
        let share = room.saturating_sub(self.unspent()) / (ROOM_PER_LEASE + 2);
        let size = self.rate.lease_size().min(share);
        size - size % check.cost.max(1)
    }

    /// With the lease that Redis gave, if it gave one.
    pub fn on_reading(&mut self, mut reading: Reading, lease: Option<Lease>, now: Instant) {
        self.low_water = lease.as_ref().map_or(0, |lease| lease.grant.check().cost / 4);
        self.leases.extend(lease);
        reading.used = reading.used.saturating_sub(self.unspent());
        self.last_reading = Some(LastReading { reading, at: now });
    }
}
