//! Whose word is taken for the client's address.

use crate::config::patterns::Networks;

pub const FORWARDED_FOR: &str = "x-forwarded-for";

#[derive(Debug, PartialEq)]
pub enum Trust {
    Nobody,
    Proxies(Networks),
    Hops(usize),
}

/// How a header writes its addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AddressSyntax {
    /// As in `X-Forwarded-For`.
    List,
    /// RFC 7239.
    Forwarded,
    /// CloudFront's, which has no brackets around an IPv6 address.
    AlwaysWithPort,
}

#[derive(Debug)]
pub struct ClientIp {
    pub trust: Trust,
    pub header: String,
    pub syntax: AddressSyntax,
    /// Whether Envoy adds an entry of its own to the header before the filter sees it.
    pub envoy_appends: bool,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
}

impl ClientIp {
    pub fn has_usual_header(&self) -> bool {
        self.header == FORWARDED_FOR
    }
}
