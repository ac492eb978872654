//! From a verdict to what the client is told.

mod headers;
mod local;

pub use headers::rate_limit_headers;
pub use local::LocalReply;
