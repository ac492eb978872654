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

/// By the response's headers. Nothing for gRPC whose status is yet to come in the trailers.
#[cfg(any(target_arch = "wasm32", test))]
pub fn response_status(header: impl Fn(&str) -> Option<Vec<u8>>) -> Option<u16> {
    let status = number(&header(":status")?)?;
    if status == 200 && header("content-type").is_some_and(|it| it.starts_with(b"application/grpc"))
    {
        return header("grpc-status").map(|code| grpc_status(&code));
    }
    Some(status)
}
