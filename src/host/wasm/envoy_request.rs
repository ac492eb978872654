//! Requests and responses as Envoy has them.
//!
//! Host calls name no stream. They act on the effective context, which is that of the current
//! callback until the module sets another.

use std::cell::Cell;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use super::abi;
use crate::engine::PausedRequests;
use crate::host::exchange::Exchange;
use crate::host::framing;
use crate::id::StreamId;
use crate::invariant::Required;
use crate::request::{HeaderLines, Request, Response, grpc_status};

/// In bytes. What a stream keeps is allocated behind the kept headers, which then leave a hole in the heap.
const MAX_KEPT_HEADERS: usize = 4 << 10;

/// The effective context during one callback. Setting it is a host call, so it is remembered.
pub struct EffectiveContext {
    id: Cell<u32>,
    request: EnvoyRequest,
}

impl EffectiveContext {
    pub fn new(context_id: u32) -> Self {
        Self { id: context_id.into(), request: EnvoyRequest::default() }
    }

    /// False if the context is gone.
    pub fn enter(&self, context_id: u32) -> bool {
        if self.id.get() != context_id && hostcalls::set_effective_context(context_id).is_ok() {
            self.id.set(context_id);
        }
        self.id.get() == context_id
    }
}

impl PausedRequests for EffectiveContext {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        self.request.headers.take();
        self.enter(stream.0).then_some(&self.request)
    }
}

/// The request of the effective context. Only for use before the stream is resumed: after that,
/// reading a header panics in the SDK.
#[derive(Default)]
pub struct EnvoyRequest {
    /// Envoy gives a header's lines only with all others, so those are kept for the next attribute.
    headers: Cell<Option<Vec<u8>>>,
}

impl Request for EnvoyRequest {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        hostcalls::get_map_value_bytes(MapType::HttpRequestHeaders, name).ok().flatten()
    }

    fn header_lines(&self, name: &str) -> HeaderLines {
        let headers = self.headers.take().or_else(abi::request_headers);
        let fields = headers.as_deref().and_then(framing::map_fields);
        let fields = fields.required("a paused request has headers").unwrap_or_default();
        let lines = HeaderLines::among(fields, name);
        self.headers.set(headers.filter(|it| it.len() <= MAX_KEPT_HEADERS));
        lines
    }

    fn remote_address(&self) -> Option<Vec<u8>> {
        abi::property("source\0address")
    }

    fn route(&self) -> Option<Vec<u8>> {
        abi::property("xds\0route_name")
    }

    fn property(&self, path: &[&str]) -> Vec<Vec<u8>> {
        abi::property(&path.join("\0")).map(framing::as_texts).unwrap_or_default()
    }

    /// Only the whole comes as a protobuf message. Envoy fails to encode any part that holds a null.
    fn metadata_keys(&self, filter: &str) -> Vec<Vec<u8>> {
        framing::metadata_keys(&abi::property("metadata").unwrap_or_default(), filter)
    }

    fn is_inside_envoy(&self) -> bool {
        true
    }
}

impl Exchange for EnvoyRequest {
    fn state(&self, name: &str) -> Option<Vec<u8>> {
        abi::property(name)
    }

    fn set_state(&self, name: &str, value: &str) {
        abi::set_filter_state(name, value);
    }

    fn set_request_header(&self, name: &str, value: Option<&str>) {
        self.headers.take();
        let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, name, value);
    }

    fn set_response_header(&self, name: &str, value: &str) {
        let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, name, Some(value));
    }

    /// Envoy does that at each edit by a module of this ABI.
    fn reroute(&self) {}
}

/// The response of the effective context, in the callback for its headers.
pub struct EnvoyResponse;

impl Response for EnvoyResponse {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        hostcalls::get_map_value_bytes(MapType::HttpResponseHeaders, name).ok().flatten()
    }
}

/// The same in the callback for its trailers, of which only gRPC's status is read.
pub struct EnvoyTrailers;

impl Response for EnvoyTrailers {
    fn header(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn status(&self) -> Option<u16> {
        let code = hostcalls::get_map_value_bytes(MapType::HttpResponseTrailers, "grpc-status");
        code.ok().flatten().map(|code| grpc_status(&code))
    }
}
