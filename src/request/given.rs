//! A request that a command line or an access log describes.

use super::view::{HeaderLines, Known, Request};
use crate::config::AttributeId;

#[derive(Default)]
pub struct GivenRequest {
    /// Names are in lower case.
    pub headers: Vec<(String, Vec<u8>)>,
    pub peer: Option<Vec<u8>>,
    /// Whether the headers are as Envoy left them, and not as the client sent them.
    pub is_from_envoy: bool,
    /// Values that take the place of an attribute's sources.
    pub values: Vec<(AttributeId, Known)>,
}

impl GivenRequest {
    pub fn add_header(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
    }

    /// Several values of one attribute are a list.
    pub fn add_value(&mut self, attribute: AttributeId, value: Vec<u8>) {
        match self.values.iter_mut().find(|(it, _)| *it == attribute) {
            Some((_, Known::Items(items))) => items.push(value),
            Some(_) => {}
            None => self.values.push((attribute, Known::Items(vec![value]))),
        }
    }
}

impl Request for GivenRequest {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.header_lines(name).exact.into_iter().next()
    }

    fn header_lines(&self, name: &str) -> HeaderLines {
        HeaderLines::among(self.headers.iter().map(|(name, it)| [name.as_bytes(), it]), name)
    }

    fn remote_address(&self) -> Option<Vec<u8>> {
        self.peer.clone()
    }

    fn route(&self) -> Option<Vec<u8>> {
        None
    }

    fn is_inside_envoy(&self) -> bool {
        self.is_from_envoy
    }

    fn given_values(&self) -> &[(AttributeId, Known)] {
        &self.values
    }
}
