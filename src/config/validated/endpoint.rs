//! A host and a port.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use super::amounts::whole_number;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub(in crate::config) fn new(host: &str, port: &str) -> Result<Self, String> {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if host.is_empty() || !(host.bytes().all(in_name) || host.parse::<IpAddr>().is_ok()) {
            // Not quoted, because a URL may hold a password.
            return Err("expected host:port, with no scheme, credentials or path".to_owned());
        }
        let port = whole_number(port, 0, u16::MAX.into())
            .map_err(|_| "expected host:port, with a port up to 65535".to_owned())?;
        Ok(Self { host: host.to_owned(), port: port as u16 })
    }

    pub fn is_named(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').unwrap_or((text, ""));
        Self::new(host, port)
    }
}

impl Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}
