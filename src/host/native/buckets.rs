//! The memory store's buckets, which all workers and limiters of the process share.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::heap::Unbudgeted;
use super::lock::lock;
use crate::config::Config;
use crate::host::counters::open_counters;
use crate::store::memory::{SharedCounters, SharedData, Version};

/// So many locks that two workers seldom want the same.
const SHARDS: usize = 256;

type Shard = Mutex<FxHashMap<u64, (Unbudgeted, u32)>>;

#[derive(Clone)]
pub struct Buckets {
    shards: Arc<[Shard]>,
    /// A counter's bucket depends on how many there are, so the first policy's size stays.
    pub bytes: u64,
    seed: [u8; 16],
}

impl Buckets {
    pub fn new(bytes: u64, seed: [u8; 16]) -> Self {
        Self { shards: (0..SHARDS).map(|_| Shard::default()).collect(), bytes, seed }
    }

    pub fn counters(&self, config: &Config) -> SharedCounters<Self> {
        open_counters(self.clone(), self.bytes, self.seed, config)
    }

    fn shard(&self, bucket: u64) -> Option<&Shard> {
        self.shards.get(bucket as usize % SHARDS)
    }
}

impl SharedData for Buckets {
    fn read(&self, bucket: u64) -> (Vec<u8>, Version) {
        let read =
            |shard: &Shard| lock(shard).get(&bucket).map(|(bytes, it)| (bytes.to_vec(), Some(*it)));
        self.shard(bucket).and_then(read).unwrap_or_default()
    }

    fn write(&self, bucket: u64, bytes: &[u8], version: Version) -> bool {
        let Some(mut shard) = self.shard(bucket).map(lock) else { return false };
        let is_unchanged = shard.get(&bucket).map(|(_, stored)| *stored) == version;
        if is_unchanged {
            shard.insert(bucket, (Unbudgeted::new(bytes), version.unwrap_or(0).wrapping_add(1)));
        }
        is_unchanged
    }
}
