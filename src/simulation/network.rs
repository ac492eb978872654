//! The bridge, redis_proxy and the wire: when a command runs, and what comes back.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::scenario::{Scenario, Trouble, pick};

pub const UPSTREAM_FAILURE: &str = "upstream failure";

/// What will become of one command.
pub struct Fate {
    pub runs_at: Option<u64>,
    pub returns_at: u64,
    /// What comes back in place of Redis's reply.
    pub error: Option<&'static str>,
}

pub struct Network {
    timeout: u64,
    latency: u64,
    /// Envoy's `op_timeout`, as `render` writes it.
    pub op_timeout: u64,
    /// By node, with the time until which it lasts.
    pub troubles: [Option<(Trouble, u64)>; 3],
    /// By worker and node. Commands on one connection run, and return, in order.
    last: BTreeMap<(usize, usize), (u64, u64)>,
}

impl Network {
    pub fn new(Scenario { timeout, latency, .. }: &Scenario, op_timeout: u64) -> Self {
        let (troubles, last) = Default::default();
        Self { timeout: *timeout, latency: *latency, op_timeout, troubles, last }
    }

    pub fn send(&mut self, worker: usize, node: usize, rng: &mut Rng, now: u64) -> Fate {
        let (mut runs_at, mut back) = (now + rng.u64(..=self.latency), rng.u64(..=self.latency));
        let refused = |error| Fate { runs_at: None, returns_at: now + 1, error: Some(error) };
        let mut error = None;
        match self.troubles[node].filter(|(_, until)| now < *until) {
            None => {}
            Some((Trouble::Frozen, until)) => runs_at = runs_at.max(until),
            Some((Trouble::Slow, _)) => back += rng.u64(..3 * self.timeout),
            Some((Trouble::Down, _)) => {
                return refused(pick(rng, [UPSTREAM_FAILURE, "no upstream host"]));
            }
            Some((Trouble::Full, _)) => return refused("OOM command not allowed"),
            Some((Trouble::Migrating, _)) if rng.u8(..10) > 0 => return refused("TRYAGAIN"),
            Some((Trouble::Lossy, _)) if rng.u8(..4) == 0 => return refused(UPSTREAM_FAILURE),
            Some((Trouble::Lossy, _)) if rng.u8(..3) == 0 => error = Some(UPSTREAM_FAILURE),
            Some((Trouble::Migrating | Trouble::Lossy, _)) => {}
        }
        let last = self.last.entry((worker, node)).or_default();
        let (runs_at, returns_at) = (runs_at.max(last.0), (runs_at.max(last.0) + back).max(last.1));
        if returns_at > now + self.op_timeout {
            // Envoy closes the connection. What Redis has in its socket may run all the same.
            let (runs_at, returns_at) = (rng.bool().then_some(runs_at), now + self.op_timeout);
            return Fate { runs_at, returns_at, error: Some(UPSTREAM_FAILURE) };
        }
        *last = (runs_at, returns_at);
        Fate { runs_at: Some(runs_at), returns_at, error }
    }
}
