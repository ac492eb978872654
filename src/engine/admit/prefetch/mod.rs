//! `prefetch`: a worker takes a busy client's permits ahead, and admits from them without waiting.
//!
//! A permit is spent within one `Check::lease` of when it was asked for, on the worker's steady
//! clock. Redis dated it later than that, and counts it for a period and a lease. So it counts for a
//! whole period after its request was let through, and no span of one period holds too many.

mod account;
mod leases;
mod lifetime;
mod rate;

pub use leases::Leases;
pub use lifetime::Lateness;
