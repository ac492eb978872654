//! A request as a person describes it, for `explain` and `test`.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::given_values::{NamedValue, request_with};
use crate::config::Config;
use crate::request::{GivenRequest, Request};

pub struct Described {
    /// A URL, or a path with its query.
    pub url: String,
    pub method: Option<String>,
    pub headers: Vec<(String, String)>,
    pub ip: IpAddr,
    /// Of attributes, in place of their sources.
    pub values: Vec<NamedValue>,
    pub body: Option<Vec<u8>>,
}

impl Described {
    /// With curl's defaults.
    pub fn request(&self, config: &Config) -> Result<GivenRequest> {
        let url = self.url.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
        let url = url.map_or(&*self.url, |(_, rest)| rest);
        let (authority, target) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
        ensure!(!url.is_empty(), "expected a URL such as http://example.com/api, or a path");
        let host = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));

        let mut request = GivenRequest {
            peer: Some(self.ip.to_string().into()),
            ..request_with(config, &self.values)?
        };
        let usual_method = if self.body.is_some() { "POST" } else { "GET" };
        request.add_header(":method", self.method.as_deref().unwrap_or(usual_method));
        request.add_header(":authority", host.map_or(authority, |(_, value)| value));
        request
            .add_header(":path", [if target.starts_with('/') { "" } else { "/" }, target].concat());
        self.headers.iter().for_each(|(name, value)| request.add_header(name, &**value));
        if self.body.is_some() && request.header("content-type").is_none() {
            request.add_header("content-type", "application/x-www-form-urlencoded");
        }
        Ok(request)
    }
}
