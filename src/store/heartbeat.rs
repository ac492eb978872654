//! Tells Redis that this Envoy is alive, and learns how many others are.

use super::memory::MemoryStore;
use super::redis::RedisClient;
use crate::time::{Instant, Now};

/// Each worker has one, and whichever finds that a beat is due sends it for the whole Envoy.
#[derive(Default)]
pub struct Heartbeat {
    /// When to look whether a beat is due. Unset if this engine sends none.
    next: Option<Instant>,
}

impl Heartbeat {
    pub fn new(is_needed: bool) -> Self {
        Self { next: is_needed.then(Instant::default) }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.next
    }

    pub(super) fn run(&mut self, redis: &mut RedisClient, memory: &mut MemoryStore, now: Now) {
        if let Some(count) = redis.take_envoy_count() {
            let fleet = memory.update_fleet(&mut |fleet| fleet.on_count(count, now.wall));
            self.next = self.next.zip(fleet).map(|(_, (_, it))| now.steady + it.wait(now.wall));
        }
        if self.next.is_some_and(|next| next <= now.steady) {
            let mut is_due = false;
            let fleet = memory.update_fleet(&mut |fleet| is_due = fleet.take_beat(now.wall));
            self.next = fleet.map(|(_, fleet)| now.steady + fleet.wait(now.wall));
            fleet.filter(|_| is_due).into_iter().for_each(|(id, _)| redis.send_heartbeat(id));
        }
    }
}
