//! The memory store's buckets, in Envoy's shared data.

use proxy_wasm::hostcalls;

use super::abi;
use crate::config::{Config, OnError};
use crate::invariant::Required;
use crate::store::memory::{SharedCounters, SharedData, Version};

/// The number is the layout's. Shared data outlives the module when that is replaced in place.
const PREFIX: &str = "slidegate/1/";

pub struct EnvoySharedData;

fn read(name: &str) -> (Vec<u8>, Version) {
    let found = hostcalls::get_shared_data(&[PREFIX, name].concat()).ok();
    let (bytes, version) = found.required("shared data can be read").unwrap_or_default();
    (bytes.unwrap_or_default(), version)
}

fn write(name: &str, bytes: &[u8], version: Version) -> bool {
    hostcalls::set_shared_data(&[PREFIX, name].concat(), Some(bytes), version).is_ok()
}

impl SharedData for EnvoySharedData {
    fn read(&self, bucket: u64) -> (Vec<u8>, Version) {
        read(itoa::Buffer::new().format(bucket))
    }

    fn write(&self, bucket: u64, bytes: &[u8], version: Version) -> bool {
        write(itoa::Buffer::new().format(bucket), bytes, version)
    }
}

/// Envoy configures the main thread before the workers, so that one creates what they share.
pub fn open_counters(config: &Config) -> SharedCounters<EnvoySharedData> {
    let seed = read("seed").0.try_into().unwrap_or_else(|_| {
        let seed = abi::random();
        write("seed", &seed, None);
        seed
    });
    let counters = SharedCounters::new(EnvoySharedData, config.memory_bytes, seed);
    if config.policies().any(|(_, policy)| policy.on_error == OnError::Local) {
        counters.create_buckets();
    }
    counters
}
