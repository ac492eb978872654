//! One engine, with what Envoy keeps for it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::observed::Wait;
use crate::engine::{Engine, PausedRequests};
use crate::host::timer::Timer;
use crate::id::StreamId;
use crate::request::{GivenRequest, Request};
use crate::store::memory::{SharedData, Version};
use crate::testing::SharedBuckets;
use crate::time::{Instant, Millis};

/// Shared data in which some writes find that another worker was first.
pub struct Contended {
    pub buckets: SharedBuckets,
    pub conflicts: u8,
    pub rng: RefCell<Rng>,
}

impl SharedData for Contended {
    fn read(&self, bucket: u64) -> (Vec<u8>, Version) {
        self.buckets.read(bucket)
    }

    fn write(&self, bucket: u64, bytes: &[u8], version: Version) -> bool {
        if version.is_some() && self.rng.borrow_mut().u8(..100) < self.conflicts {
            let (same, current) = self.buckets.read(bucket);
            self.buckets.write(bucket, &same, current);
        }
        self.buckets.write(bucket, bytes, version)
    }
}

pub struct PausedRequest {
    pub request: GivenRequest,
    /// Until its body is in, the wait is the client's own.
    pub awaits_body: bool,
    pub since: u64,
    /// The worker's `busy_millis` and `replies` at that time.
    pub busy_millis: u64,
    pub replies: u64,
}

#[derive(Default)]
pub struct Paused(pub BTreeMap<u32, PausedRequest>);

impl PausedRequests for Paused {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        Some(&self.0.get(&stream.0)?.request)
    }
}

/// A reload makes another of these, while the old one finishes.
#[derive(Default)]
pub struct Worker {
    /// Unset once it has retired, or its Envoy is dead.
    pub engine: Option<Engine>,
    pub envoy: usize,
    pub process: usize,
    pub edition: usize,
    pub paused: Paused,
    /// The exchange of each stream that has not ended.
    pub streams: BTreeMap<u32, usize>,
    /// When the timer fires, and what is known of it.
    pub timer: Option<u64>,
    pub setting: Timer,
    pub is_waking: bool,
    pub is_degraded: bool,
    /// Its part of the gauges of slots in flight.
    pub slots: i64,
    pub replies: u64,
    /// Until when the worker is busy, from when, and how long a turn takes.
    busy: (u64, u64, u64),
    busy_millis: u64,
}

impl Worker {
    pub fn needs_run(&self) -> bool {
        self.engine
            .as_ref()
            .is_some_and(|it| it.has_work() || self.setting.is_too_late_for(it.next_timer()))
    }

    /// Returns when it fires, if it was set anew.
    pub fn set_timer(&mut self, steady: Instant, now: u64) -> Option<u64> {
        let period = self.setting.aim_at(self.engine.as_ref()?.next_timer(), steady)?;
        self.timer = (period > Millis::ZERO).then_some(now + period.0);
        self.timer
    }

    pub fn make_busy(&mut self, turn: u64, lasts: u64, now: u64) {
        if now >= self.busy.0 {
            self.busy = (now + lasts, now, turn);
            self.busy_millis += lasts;
        }
    }

    /// When the worker can next do something, from `time` on.
    pub fn next_turn(&self, time: u64) -> u64 {
        let (until, from, turn) = self.busy;
        if time < until { (from + (time - from).next_multiple_of(turn)).min(until) } else { time }
    }

    pub fn is_busy(&self, now: u64) -> bool {
        now < self.busy.0
    }

    fn busy_millis(&self, now: u64) -> u64 {
        self.busy_millis - self.busy.0.saturating_sub(now)
    }

    pub fn pause(&mut self, stream: StreamId, request: GivenRequest, awaits_body: bool, now: u64) {
        let (busy_millis, replies) = (self.busy_millis(now), self.replies);
        self.paused.0.insert(
            stream.0,
            PausedRequest { request, awaits_body, since: now, busy_millis, replies },
        );
    }

    /// The exchange that has been paused for longest.
    pub fn longest_wait(&self, now: u64) -> Option<(usize, Wait)> {
        let (stream, paused) =
            self.paused.0.iter().filter(|it| !it.1.awaits_body).min_by_key(|it| it.1.since)?;
        let busy = self.busy_millis(now) - paused.busy_millis;
        let wait =
            Wait { millis: now - paused.since - busy, has_heard: self.replies > paused.replies };
        Some((self.streams[stream], wait))
    }
}
