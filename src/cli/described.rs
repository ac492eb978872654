//! A request as a person describes it, for `explain` and `test`.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;

use super::given_values::{NamedValue, request_with};
use crate::body::{BodyValues, Fields, RequestScan};
use crate::config::Config;
use crate::request::{Attributes, GivenRequest, Request};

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
        let (authority, target) = self
            .authority_and_target()
            .context("expected a URL such as http://example.com/a%20b, or a path")?;
        let host = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));

        let mut request = GivenRequest {
            peer: Some(self.ip.to_string().into()),
            ..request_with(config, &self.values)?
        };
        let usual_method = if self.body.is_some() { "POST" } else { "GET" };
        request.add_header(":method", self.method.as_deref().unwrap_or(usual_method));
        request.add_header(":authority", host.map_or(authority, |(_, value)| value.clone()));
        request.add_header(":path", target);
        self.headers.iter().for_each(|(name, value)| request.add_header(name, &**value));
        if self.body.is_some() && request.header("content-type").is_none() {
            request.add_header("content-type", "application/x-www-form-urlencoded");
        }
        Ok(request)
    }

    /// Those of its `request`, with those of its body.
    pub fn attributes<'a>(&self, request: &'a GivenRequest, config: &'a Config) -> Attributes<'a> {
        let mut attributes = Attributes::new(config, request);
        if let Some(body) = &self.body {
            let (fields, header) =
                (Fields::of_requests(config), |name: &str| request.header_lines(name).exact);
            let scan = RequestScan::new(fields.into(), config.body.max_size, &header);
            let values = scan.and_then(|mut scan| scan.feed(body).map(|()| scan.finish()));
            attributes.give_body(Some(&values.unwrap_or_else(BodyValues::from)));
        }
        attributes
    }

    /// A path alone is taken as it is, so that any spelling that a client could send can be tried.
    fn authority_and_target(&self) -> Option<(String, String)> {
        if self.url.starts_with('/') {
            return Some((String::new(), self.url.clone()));
        }
        let url = self.url.parse().ok().filter(|url: &Uri| url.scheme().is_some());
        let url = url.or_else(|| format!("http://{}", self.url).parse().ok())?;
        Some((url.authority()?.to_string(), url.path_and_query()?.to_string()))
    }
}
