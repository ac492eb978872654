//! The real clock, and waiting for real servers.

use std::time::{Duration, Instant};

pub fn now() -> Instant {
    Instant::now()
}

pub fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// A day of the month that is not near, so that a window which renews on it outlasts any test.
pub fn far_day() -> i8 {
    (jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).day() + 13) % 28 + 1
}

pub fn sleep(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

#[track_caller]
pub fn within(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let start = now();
    while !holds() {
        assert!(start.elapsed().as_secs() < seconds, "not within {seconds} s: {what}");
        sleep(20);
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(60, what, holds);
}
