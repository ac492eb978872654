//! How much one worker has lately been asked to spend from one counter.

use crate::time::{Instant, Millis};

/// A client is busy from about its third request within a lease's time.
const BUSY: f32 = 2.5;
/// A client that sends this many in a lease's time will very likely spend a further lease.
const STEADY: f32 = 12.0;
/// Of what came in the last lease's time. Giving permits back costs Redis as much as taking them,
/// so a lease should rather run out than be left over.
const SHARE: f32 = 2.0 / 3.0;

/// Sums that fade over one lease's time. At a steady rate, they are what comes in that time.
#[derive(Default)]
pub struct RequestRate {
    requests: f32,
    cost: f32,
    last: Instant,
}

impl RequestRate {
    pub fn note(&mut self, cost: u64, lease: Millis, now: Instant) {
        let kept = lease.saturating_sub(now.since(self.last)).0 as f32 / lease.0 as f32;
        *self = Self {
            requests: self.requests * kept + 1.0,
            cost: self.cost * kept + cost as f32,
            last: now,
        };
    }

    pub fn last(&self) -> Instant {
        self.last
    }

    pub fn is_busy(&self) -> bool {
        self.requests >= BUSY
    }

    pub fn is_steady(&self) -> bool {
        self.requests >= STEADY
    }

    /// The permits that a lease should have. The last request has been paid for.
    pub fn lease_size(&self) -> u64 {
        (self.cost * (1.0 - 1.0 / self.requests) * SHARE) as u64
    }
}
