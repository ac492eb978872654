//! A read-only view of a request.

use crate::config::AttributeId;

/// What is known of a request: by Envoy, by a command line, or by a line of an access log.
pub trait Request {
    /// The first line of a header. Names are in lower case, and include `:path` and the like.
    fn header(&self, name: &str) -> Option<Vec<u8>>;

    /// Every line of a header, in order. This costs more than [`Request::header`].
    fn header_lines(&self, name: &str) -> Vec<Vec<u8>>;

    /// The downstream remote address, with or without a port.
    fn peer(&self) -> Option<Vec<u8>>;

    fn route(&self) -> Option<Vec<u8>>;

    /// One of Envoy's attributes, in Envoy's encoding.
    fn property(&self, path: &[String]) -> Option<Vec<u8>>;

    /// Whether Envoy's connection manager has already edited the headers.
    fn is_inside_envoy(&self) -> bool;

    /// Values that take the place of their attributes' sources, as `--attr` gives them. Each has one
    /// item, or those of a list.
    fn given_values(&self) -> &[(AttributeId, Vec<Vec<u8>>)] {
        &[]
    }
}
