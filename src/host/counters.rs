//! The memory store of one limiter, in the buckets that all workers and limiters share.

use crate::config::Config;
use crate::store::memory::{SharedCounters, SharedData};

/// All workers of an Envoy need the same `bytes` and `seed`.
pub fn open_counters<D: SharedData>(
    data: D,
    bytes: u64,
    seed: [u8; 16],
    config: &Config,
) -> SharedCounters<D> {
    let fleet = config.redis.as_ref().map(|it| format!("{} {}", it.bridge_cluster, it.key_prefix));
    SharedCounters::new(data, bytes, seed).in_fleet(&fleet.unwrap_or_default())
}
