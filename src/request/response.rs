//! The status of a response. For gRPC, which says 200 whatever happens, that is the HTTP equivalent
//! of `grpc-status`.

/// By gRPC's code, as `google.rpc.Code` documents them.
const HTTP_EQUIVALENTS: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
const UNKNOWN: u16 = 500;

fn number(text: &[u8]) -> Option<u16> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub fn grpc_status(code: &[u8]) -> u16 {
    number(code).and_then(|it| HTTP_EQUIVALENTS.get(usize::from(it)).copied()).unwrap_or(UNKNOWN)
}

/// A response whose headers have come.
pub trait Response {
    /// Names are in lower case, and include `:status`.
    fn header(&self, name: &str) -> Option<Vec<u8>>;

    /// Nothing for gRPC whose status is yet to come in the trailers.
    fn status(&self) -> Option<u16> {
        let status = number(&self.header(":status")?)?;
        let is_grpc =
            || self.header("content-type").is_some_and(|it| it.starts_with(b"application/grpc"));
        if status == 200 && is_grpc() {
            return self.header("grpc-status").map(|code| grpc_status(&code));
        }
        Some(status)
    }
}
