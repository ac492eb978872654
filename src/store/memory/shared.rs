//! Counters that all workers of one Envoy agree on, in fixed memory.

use siphasher::sip128::SipHasher13;

use super::bucket::{BUCKET_BYTES, Entry, entries, with_entry};
use super::counters::{Counters, Update};
use super::fleet::Fleet;
use crate::algorithm::{Counter, Reading, Receipt};
use crate::policy::Check;
use crate::store::grant::Priority;
use crate::time::{Millis, Timestamp};

/// A write loses its race only when another worker's has won, so this many losses in a row do not
/// happen in practice.
const MAX_ATTEMPTS: usize = 1000;

/// Set in the number of a fleet's record, and in that of no bucket of counters.
const FLEET: u64 = 1 << 63;

/// Changes with each write. Nothing for a bucket that does not exist yet.
pub type Version = Option<u32>;

/// Numbered byte strings with compare-and-swap. They can neither expire nor be deleted.
pub trait SharedData {
    fn read(&self, bucket: u64) -> (Vec<u8>, Version);

    /// Fails if the bucket has changed since `version` was read.
    fn write(&self, bucket: u64, bytes: &[u8], version: Version) -> bool;
}

pub struct SharedCounters<D> {
    data: D,
    buckets: u64,
    hasher: SipHasher13,
    fleet: u64,
}

impl<D: SharedData> SharedCounters<D> {
    /// All workers need the same `bytes` and `seed`. The seed keeps clients from aiming at a bucket.
    pub fn new(data: D, bytes: u64, seed: [u8; 16]) -> Self {
        let buckets = (bytes / BUCKET_BYTES as u64).max(1);
        Self { data, buckets, hasher: SipHasher13::new_with_key(&seed), fleet: FLEET }
    }

    /// Limiters with other keys, or another Redis, share those with other Envoys too.
    pub fn in_fleet(self, name: &str) -> Self {
        Self { fleet: FLEET | self.hasher.hash(name.as_bytes()).h1, ..self }
    }

    /// Compare-and-swap does not guard creation, so one thread does this before any request.
    pub fn create_buckets(&self) {
        let is_missing = |bucket: &u64| self.data.read(*bucket).1.is_none();
        let first_missing = (0..self.buckets).rev().take_while(is_missing).last();
        let fleet = Some(self.fleet).filter(is_missing);
        for bucket in (first_missing.unwrap_or(self.buckets)..self.buckets).chain(fleet) {
            self.data.write(bucket, &[], None);
        }
    }
}

impl<D: SharedData> Counters for SharedCounters<D> {
    fn update_fleet(&mut self, update: &mut dyn FnMut(&mut Fleet)) -> Option<(u64, Fleet)> {
        let id = self.hasher.hash(b"").h1;
        (0..MAX_ATTEMPTS).find_map(|_| {
            let (bytes, version) = self.data.read(self.fleet);
            let before = Fleet::from_bytes(&bytes);
            let mut fleet = before;
            update(&mut fleet);
            (fleet == before || self.data.write(self.fleet, &fleet.to_bytes(), version))
                .then_some((id, fleet))
        })
    }

    fn update(
        &mut self,
        check: &Check,
        priority: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        let hash = self.hasher.hash(check.key.as_str().as_bytes());
        let (bucket, fingerprint) = (hash.h1 % self.buckets, hash.as_bytes());
        for _ in 0..MAX_ATTEMPTS {
            let (bytes, version) = self.data.read(bucket);
            let stored = entries(&bytes, now).find(|entry| entry.fingerprint == fingerprint);
            let counter = stored.and_then(|entry| Counter::from_bytes(&check.quota, entry.state));
            let mut counter = counter.unwrap_or_else(|| Counter::new(&check.quota, now));
            let (reading, receipt) = update(&mut counter);

            let state = &counter.to_bytes();
            if stored.map_or(reading.is_empty(), |stored| stored.state == state) {
                return (reading, receipt);
            }
            let worth = Entry::worth(reading.used, check.quota.allowance(), priority);
            let expires = counter.expires_at(&check.quota);
            let entry = Entry { fingerprint, expires, worth, state };
            if with_entry(&bytes, entry, now)
                .is_none_or(|new| self.data.write(bucket, &new, version))
            {
                return (reading, receipt);
            }
        }
        // The charge was not stored, so admitting could go over the limit.
        (Reading::full(check.quota.capacity(), Millis(1)), None)
    }
}
