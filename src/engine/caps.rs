//! How many things one engine holds at most, which bounds its work. Their bytes have a budget of their own.
//! `docs/operations.md` says what happens past each cap.

#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// Requests that wait for Redis; the rest get 503. Shadow policies get a quarter of this.
    pub waiting: usize,
    /// Requests that wait for their turn in a leaky bucket.
    pub delayed: usize,
    /// Remembered refusals, and as many bans and answers on `quota_path`.
    pub refusals: usize,
    /// Counters whose demand is followed, for `prefetch`.
    pub accounts: usize,
    /// Cached values from Redis.
    pub lookups: usize,
    /// Requests whose bodies are being read.
    pub bodies: usize,
}

impl Default for Caps {
    fn default() -> Self {
        Self {
            waiting: 20_000,
            delayed: 20_000,
            refusals: 10_000,
            accounts: 10_000,
            lookups: 50_000,
            bodies: 20_000,
        }
    }
}
