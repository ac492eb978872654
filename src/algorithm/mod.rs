//! The algorithms in Rust, with the time as an argument.
//!
//! They run the memory store and `RateLimiter`. Each has a twin in `lua/` that must give the same
//! answers, and `store/tests/` holds the two to that.

mod ban;
mod bucket;
mod calendar;
mod counter;
mod fixed_window;
mod in_flight;
mod leaky_bucket;
mod meter;
mod quota;
mod reading;
mod sliding_window;
mod token_bucket;

pub use bucket::multiply_divide;
pub use calendar::Calendar;
pub use counter::Counter;
pub use meter::Refund;
pub use quota::{Algorithm, LONG_PERIOD, MAX_COUNT, MAX_DELAY, MAX_PERIOD, Quota};
pub use reading::{Fit, Reading, Receipt};
