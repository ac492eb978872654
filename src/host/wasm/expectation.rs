//! Lets curl ask again after a 417.
//!
//! curl and libcurl then repeat the request without `Expect`, unless the answer has
//! `Connection: close`. On HTTP/1, Envoy adds that to any answer that comes before the request's end,
//! except where both name an upgrade. So they are made to name the protocol that is in use already.
//! Envoy closes the connection all the same, and curl opens another.

use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use super::envoy_request::EnvoyRequest;
use crate::config::digits;
use crate::reply::LocalReply;
use crate::request::Request;

const PROTOCOL: &str = "HTTP/1.1";
/// Up to this size, curl sends `Expect` only if it is told to, and would then send it every time.
const MAX_UNANNOUNCED: u64 = 1 << 20;

/// In the context of the request that is about to get this reply, and so never reaches the upstream.
pub fn invite_retry(reply: &mut Rc<LocalReply>) {
    let length = || EnvoyRequest.header("content-length").and_then(|it| digits(&it));
    let is_http1 = || EnvoyRequest.property(&["request", "protocol"]) == [PROTOCOL.as_bytes()];
    if reply.is_failed_expectation() && length().is_none_or(|it| it > MAX_UNANNOUNCED) && is_http1()
    {
        for (name, value) in [("connection", "upgrade"), ("upgrade", PROTOCOL)] {
            let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, name, Some(value));
            Rc::make_mut(reply).headers.push((name.into(), value.to_owned()));
        }
    }
}
