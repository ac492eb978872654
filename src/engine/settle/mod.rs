//! What a request's charges come to.

pub mod metering;
pub mod renewals;
pub mod slots;
