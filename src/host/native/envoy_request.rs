//! Requests and responses as Envoy has them.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::Value;

use super::abi::Filter;
use super::hooks::{LifeSpan, Map};
use super::lock::lock;
use crate::host::exchange::Exchange;
use crate::host::properties::{self, COPIES, Direct};
use crate::request::{HeaderLines, Request, Response, grpc_status};

/// Envoy puts this before the name of a wasm filter's state. With it, one log format fits both hosts.
const STATE_PREFIX: &str = "wasm.";

pub struct EnvoyRequest {
    pub filter: Filter,
    /// Set at the stream's end.
    pub is_over: bool,
    copies: OnceCell<Value>,
}

impl EnvoyRequest {
    pub fn new(filter: Filter) -> Self {
        Self { filter, is_over: false, copies: OnceCell::new() }
    }

    fn copies(&self) -> &Value {
        let parse = |text: Vec<u8>| serde_json::from_slice(&text).ok();
        self.copies.get_or_init(|| self.filter.state(COPIES).and_then(parse).unwrap_or_default())
    }

    /// Whether a filter before this one has made all of these copies.
    pub fn has_copies(&self, needed: &BTreeSet<String>) -> bool {
        needed.iter().all(|name| self.copies().get(name).is_some())
    }

    fn copied(&self, path: &[&str]) -> Option<&Value> {
        let (name, within) = properties::copy_of(path);
        within.iter().try_fold(self.copies().get(name)?, |value, name| match value {
            Value::Array(items) => items.get(name.parse::<usize>().ok()?),
            _ => value.get(name),
        })
    }

    fn read(&self, property: Direct) -> Option<Vec<u8>> {
        let filter = &self.filter;
        match property {
            Direct::Text(id) => filter.text_attribute(id),
            Direct::Number(id) => filter.number_attribute(id).map(|it| it.to_string().into()),
            Direct::Flag(id) => Some(filter.flag_attribute(id).unwrap_or(false).to_string().into()),
            Direct::RequestHeader(name) => {
                let lines = self.header_lines(&name.to_ascii_lowercase()).exact;
                (!lines.is_empty()).then(|| lines.join(&b','))
            }
            Direct::ResponseHeader(name) => filter.header(Map::ResponseHeaders, name),
            Direct::ResponseTrailer(name) => filter.header(Map::ResponseTrailers, name),
            Direct::State(name) => filter.state(name),
            Direct::WasmState(name) => self.state(name),
        }
    }

    /// Envoy logs an error when it is asked for the wrong type, so a key's last one is tried first.
    fn metadata(&self, [filter, key]: [&str; 2]) -> Option<Vec<u8>> {
        static OF_TEXT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let number = || self.filter.number_in_metadata(filter, key).map(|it| it.to_string().into());
        let text = || self.filter.text_in_metadata(filter, key);
        if lock(&OF_TEXT).contains(key) {
            return text().or_else(number);
        }
        number().or_else(|| text().inspect(|_| _ = lock(&OF_TEXT).insert(key.to_owned())))
    }
}

impl Request for EnvoyRequest {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.filter.header(Map::RequestHeaders, name)
    }

    fn header_lines(&self, name: &str) -> HeaderLines {
        let headers = self.filter.request_headers(name.len());
        HeaderLines::among(headers.iter().map(|it| it.each_ref().map(Vec::as_slice)), name)
    }

    fn remote_address(&self) -> Option<Vec<u8>> {
        self.read(properties::direct(&["source", "address"])?)
    }

    fn route(&self) -> Option<Vec<u8>> {
        self.read(properties::direct(&["xds", "route_name"])?)
    }

    fn property(&self, path: &[&str]) -> Vec<Vec<u8>> {
        match (properties::direct(path), properties::top_of_metadata(path)) {
            (Some(property), _) => Vec::from_iter(self.read(property)),
            (None, Some(place)) if self.is_over => Vec::from_iter(self.metadata(place)),
            (None, _) => self.copied(path).and_then(properties::as_texts).unwrap_or_default(),
        }
    }

    fn metadata_keys(&self, filter: &str) -> Vec<Vec<u8>> {
        let fields =
            self.copied(&["metadata", "filter_metadata", filter]).and_then(Value::as_object);
        fields.into_iter().flatten().map(|(key, _)| key.as_bytes().to_vec()).collect()
    }

    fn is_inside_envoy(&self) -> bool {
        true
    }
}

impl Exchange for EnvoyRequest {
    fn state(&self, name: &str) -> Option<Vec<u8>> {
        self.filter.state(&[STATE_PREFIX, name].concat())
    }

    fn set_state(&self, name: &str, value: &str) {
        self.filter.set_state(&[STATE_PREFIX, name].concat(), value, LifeSpan::Stream);
    }

    fn set_request_header(&self, name: &str, value: Option<&str>) {
        self.filter.set_header(Map::RequestHeaders, name, value);
    }

    fn set_response_header(&self, name: &str, value: &str) {
        self.filter.set_header(Map::ResponseHeaders, name, Some(value));
    }

    fn reroute(&self) {
        self.filter.clear_route();
    }
}

pub struct EnvoyResponse<'a>(pub &'a Filter);

impl Response for EnvoyResponse<'_> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.0.header(Map::ResponseHeaders, name)
    }
}

/// Of a response's trailers, only gRPC's status is read.
pub struct EnvoyTrailers<'a>(pub &'a Filter);

impl Response for EnvoyTrailers<'_> {
    fn header(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn status(&self) -> Option<u16> {
        self.0.header(Map::ResponseTrailers, "grpc-status").map(|code| grpc_status(&code))
    }
}
