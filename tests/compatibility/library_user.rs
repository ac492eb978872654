//! Every way to call `RateLimiter`. This file is compiled against both builds.

use std::sync::Arc;
use std::time::Duration;

use slidegate::RateLimiter;

pub fn answers() -> String {
    let hour = Duration::from_secs(3600);
    let limiter = RateLimiter::new(2, hour);
    let alice = String::from("alice");
    let by_name = [
        limiter.is_allowed("alice"),
        limiter.is_allowed(&alice),
        limiter.is_allowed(alice),
        limiter.is_allowed("bob"),
    ];

    let shared = Arc::new(RateLimiter::new(100, hour));
    let threads = [shared.clone(), shared]
        .map(|it| std::thread::spawn(move || (0..100).filter(|_| it.is_allowed("alice")).count()));
    let admitted: usize = threads.into_iter().map(|thread| thread.join().unwrap()).sum();

    let at_zero = RateLimiter::new(0, Duration::ZERO).is_allowed("alice");
    let at_most = RateLimiter::new(u64::MAX, Duration::MAX).is_allowed("alice");
    format!("{by_name:?} {admitted} {at_zero} {at_most}")
}
