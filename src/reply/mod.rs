//! From a verdict to what the client is told.

mod chain;
mod challenge;
mod documents;
mod grpc;
mod headers;
mod local;
mod quotas;

pub use chain::Told;
pub use headers::rate_limit_headers;
pub use local::LocalReply;
