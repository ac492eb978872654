//! The algorithms in Rust, with the time as an argument.
//!
//! They run the memory store, `RateLimiter` and `slidegate replay`. Each has a twin in `lua/`
//! that must give the same answers.

mod bucket;
mod calendar;
mod counter;
mod fixed_window;
mod leaky_bucket;
mod quota;
mod reading;
mod sliding_window;
mod token_bucket;

pub use calendar::Calendar;
pub use counter::Counter;
pub use quota::{Algorithm, MAX_COUNT, MAX_DELAY, MAX_PERIOD, Quota};
pub use reading::{Outcome, Reading, Receipt};

/// Milliseconds: a length of time, or a time since the Unix epoch.
pub type Millis = u64;

/// What an algorithm must provide. [`Counter`] derives waits and resets from it.
trait Meter {
    /// Takes on a limit or period that may have changed, keeping the count. Called first.
    fn adopt(&mut self, quota: &Quota, now: Millis);

    fn used(&self, quota: &Quota, now: Millis) -> u64;

    /// When usage will have fallen to `level`, which it is above now.
    fn falls_to(&self, quota: &Quota, now: Millis, level: u64) -> Millis;

    fn charge(&mut self, quota: &Quota, now: Millis, cost: u64) -> Receipt;

    fn refund(&mut self, quota: &Quota, now: Millis, cost: u64, receipt: Receipt);

    fn expires_at(&self) -> Millis;

    /// The state as a list of integers, for the memory store.
    fn to_numbers(&self, put: &mut dyn FnMut(u64));
}
