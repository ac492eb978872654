//! The algorithms in Rust, with the time as an argument.
//!
//! They run the memory store and `RateLimiter`. Each has a twin in `lua/` that must give the same
//! answers, and `store/tests/` holds the two to that.

mod ban;
mod bucket;
mod calendar;
mod counter;
mod dates;
mod fixed_window;
mod in_flight;
mod leaky_bucket;
mod meter;
mod quota;
mod reading;
mod shares;
mod sliding_window;
mod token_bucket;
mod zone;

pub use bucket::multiply_divide;
pub use calendar::{Anchor, Calendar, Unit};
pub use counter::Counter;
#[allow(unused_imports, reason = "only the command needs these")]
pub use fixed_window::{FixedWindow, Window};
pub use meter::Refund;
pub use quota::{
    Algorithm, LONG_PERIOD, MAX_COUNT, MAX_DELAY, MAX_PEAK, MAX_PERIOD, MAX_USED, Quota, Tenant,
};
pub use reading::{Fit, Reading, Receipt, Rise, Share};
pub use zone::Zone;
