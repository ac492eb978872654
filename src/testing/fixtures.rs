//! Configurations, requests and checks to test with, and what stands in for the host.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;

use super::{Redis, yaml};
use crate::algorithm::{Algorithm, Quota};
use crate::config::{Config, RuleId};
use crate::policy::{Check, CounterKey};
use crate::request::GivenRequest;
use crate::store::memory::{SharedCounters, SharedData, Version};
use crate::store::redis::Call;
use crate::time::Millis;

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
    let quota = Quota { algorithm, limit, period: Millis(period) };
    Check { rule: RuleId::FIRST, key: CounterKey::untagged(key), quota, cost }
}

/// Does the bridge's job: runs a call's commands, and returns their replies.
pub fn send(call: &Call, redis: &Redis) -> Vec<u8> {
    let mut stream = TcpStream::connect(("127.0.0.1", redis.port)).unwrap();
    stream.write_all(&[&call.body[..], b"QUIT\r\n"].concat()).unwrap();
    let mut replies = Vec::new();
    stream.read_to_end(&mut replies).unwrap();
    replies.strip_suffix(b"+OK\r\n").unwrap().to_vec()
}

/// Shared data by Envoy's rules: a write fails if the version has changed, but not if the bucket
/// was missing when it was read.
#[derive(Clone, Default)]
pub struct SharedBuckets(Rc<RefCell<BTreeMap<u64, Bucket>>>);

type Bucket = (Vec<u8>, Version);

impl SharedBuckets {
    /// One worker's access to 64 KiB of counters.
    pub fn counters<D: SharedData>(data: D) -> SharedCounters<D> {
        let counters = SharedCounters::new(data, 64 << 10, [7; 16]);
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
