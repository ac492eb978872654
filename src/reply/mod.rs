//! From a verdict to what the client is told.

mod challenge;
mod documents;
mod grpc;
mod headers;
mod local;
mod quotas;

pub use headers::rate_limit_headers;
pub use local::LocalReply;
