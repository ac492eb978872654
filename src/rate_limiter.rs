//! A sliding-window limiter for use inside one process.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::algorithm::{Algorithm, MAX_COUNT, MAX_PERIOD, Quota};
use crate::store::memory::Table;
use crate::time::{Millis, Timestamp};

/// Allows each user at most `max_requests` in any span of `window`.
///
/// It can be shared between threads. A call takes O(1) amortised time, a user takes bounded memory
/// at any limit, and idle users are forgotten as later calls are made.
///
/// ```
/// use std::time::Duration;
///
/// let limiter = slidegate::RateLimiter::new(2, Duration::from_secs(60));
/// assert!(limiter.is_allowed("alice"));
/// assert!(limiter.is_allowed("alice"));
/// assert!(!limiter.is_allowed("alice"));
/// assert!(limiter.is_allowed("bob"));
/// ```
pub struct RateLimiter {
    quota: Quota,
    started: Instant,
    table: Mutex<Table>,
}

impl RateLimiter {
    /// The window is rounded up to whole milliseconds. A limit of 0 refuses everything, and one
    /// above 10^12 counts as that.
    #[expect(clippy::disallowed_methods, reason = "this is where the library reads the time")]
    pub fn new(max_requests: u64, window: Duration) -> Self {
        let period = Millis(
            window.as_nanos().div_ceil(1_000_000).clamp(1, (MAX_PERIOD * 1000).0.into()) as u64,
        );
        let quota = Quota::new(Algorithm::SlidingWindow, max_requests.min(MAX_COUNT), period);
        Self { quota, started: Instant::now(), table: Mutex::default() }
    }

    /// Counts a request and returns `true` if the user has room for it. A refusal counts nothing.
    pub fn is_allowed(&self, user_id: impl AsRef<str>) -> bool {
        // A counter's history starts a millisecond before its first request, so 0 is too early.
        self.is_allowed_at(
            user_id.as_ref(),
            Timestamp(1 + self.started.elapsed().as_millis() as u64),
        )
    }

    fn is_allowed_at(&self, user: &str, now: Timestamp) -> bool {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let (reading, _) =
            table.update_key(user, &self.quota, now, &|it| it.decide(&self.quota, 1, true, now));
        !reading.refuses()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_together_get_exactly_the_limit() {
        let limiter = RateLimiter::new(1000, Duration::from_secs(3600));
        let allowed = || (0..1000).filter(|_| limiter.is_allowed("alice")).count();
        let total: usize = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(allowed)).map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert_eq!(total, 1000);
    }

    #[test]
    fn a_permit_returns_one_window_later() {
        let limiter = RateLimiter::new(1, Duration::from_secs(10));
        let answers = [1, 10_000, 10_001].map(|now| limiter.is_allowed_at("alice", Timestamp(now)));
        assert_eq!(answers, [true, false, true]);
    }

    #[test]
    fn a_limit_of_zero_refuses() {
        assert!(!RateLimiter::new(0, Duration::ZERO).is_allowed("alice"));
    }

    #[test]
    fn idle_users_are_forgotten() {
        let limiter = RateLimiter::new(5, Duration::from_millis(100));
        for now in 1..50_000 {
            limiter.is_allowed_at(&format!("user {now}"), Timestamp(now));
            assert!(limiter.table.lock().unwrap().counters() < 250);
        }
    }
}
