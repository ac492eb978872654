//! Configurations, requests and checks to test with, and what stands in for the host.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::yaml;
use crate::algorithm::{Algorithm, Quota};
use crate::config::{Config, RuleId};
use crate::engine::{Arrival, RequestBody};
use crate::id::StreamId;
use crate::policy::{Check, CounterKey};
use crate::request::{GivenRequest, Response};
use crate::store::memory::{SharedCounters, SharedData, Version};
use crate::time::Millis;

/// 1 January 2096. Keys expire on Redis's real clock, so the tests' must be far ahead of it.
pub const START: u64 = 3_976_214_400_000;

pub fn config(document: &str) -> Rc<Config> {
    Rc::new(Config::from_tree(&yaml(document)).unwrap())
}

pub fn request(headers: &[(&str, &[u8])]) -> GivenRequest {
    let mut request = GivenRequest { peer: Some(b"192.0.2.1".into()), ..GivenRequest::default() };
    headers.iter().for_each(|(name, value)| request.add_header(name, *value));
    request
}

/// The period is in milliseconds.
pub fn check(key: &str, algorithm: Algorithm, limit: u64, period: u64, cost: u64) -> Check {
    let quota = Quota::new(algorithm, limit, Millis(period));
    Check::new(RuleId::FIRST, CounterKey::untagged(key), quota, cost)
}

/// Shared data by Envoy's rules: a write fails if the version has changed, but not if the bucket
/// was missing when it was read.
#[derive(Clone, Default)]
pub struct SharedBuckets(Rc<RefCell<BTreeMap<u64, Bucket>>>);

type Bucket = (Vec<u8>, Version);

impl SharedBuckets {
    /// One worker's access to 64 KiB of counters.
    pub fn counters<D: SharedData>(data: D) -> SharedCounters<D> {
        Self::counters_of(data, 7)
    }

    /// The same in one of several Envoys.
    pub fn counters_of<D: SharedData>(data: D, envoy: u8) -> SharedCounters<D> {
        let counters = SharedCounters::new(data, 64 << 10, [envoy; 16]);
        counters.create_buckets();
        counters
    }
}

impl SharedData for SharedBuckets {
    fn read(&self, bucket: u64) -> (Vec<u8>, Version) {
        self.0.borrow().get(&bucket).cloned().unwrap_or_default()
    }

    fn write(&self, bucket: u64, bytes: &[u8], version: Version) -> bool {
        let current = self.read(bucket).1;
        let wins = version.is_none() || version == current;
        if wins {
            self.0.borrow_mut().insert(bucket, (bytes.to_vec(), Some(current.unwrap_or(0) + 1)));
        }
        wins
    }
}

/// A response by its headers.
impl Response for Vec<(&str, String)> {
    fn header(&self, wanted: &str) -> Option<Vec<u8>> {
        self.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.clone().into())
    }
}

pub fn response(status: Option<u16>) -> impl Response {
    Vec::from_iter(status.map(|status| (":status", status.to_string())))
}

pub fn arrival(stream: StreamId, request: &GivenRequest) -> Arrival<'_> {
    Arrival { stream, request, body: RequestBody::Absent, redirected_from: None }
}
