//! How a gRPC client is told what an HTTP status and a document tell the others.

/// What Envoy sends in place of the status when the request is gRPC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrpcStatus {
    Ok = 0,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unavailable = 14,
    Unauthenticated = 16,
}

/// By a request's `content-type`, as Envoy tells.
pub fn is_grpc(content_type: &[u8]) -> bool {
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+', ..]))
}
