//! The request of the stream that is Envoy's effective context.

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use super::abi;
use crate::request::Request;

/// Only for use before the stream is resumed: after that, reading a header panics in the SDK.
pub struct EnvoyRequest;

impl Request for EnvoyRequest {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        hostcalls::get_map_value_bytes(MapType::HttpRequestHeaders, name).ok().flatten()
    }

    fn header_lines(&self, name: &str) -> Vec<Vec<u8>> {
        abi::request_header_lines(name).unwrap_or_default()
    }

    fn peer(&self) -> Option<Vec<u8>> {
        abi::property("source\0address")
    }

    fn route(&self) -> Option<Vec<u8>> {
        abi::property("xds\0route_name")
    }

    fn property(&self, path: &[String]) -> Option<Vec<u8>> {
        abi::property(&path.join("\0"))
    }

    fn is_inside_envoy(&self) -> bool {
        true
    }
}
