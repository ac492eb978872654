//! What clients are told.

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::{duration, parse_or, whole_number};
use super::error::{Result, Within, ensure};
use super::shapes::{OneOrMany, Text};
use crate::time::Millis;

const MAX_BODY: usize = 64 * 1024;

/// The rate-limit headers and the refusal. In a policy, each field overrides the one at the top.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map")]
#[schemars(rename = "Response")]
pub struct ResponseSection {
    /// x-ratelimit (the default), and one of ietf-11 and ietf-12. [] for none.
    headers: Option<OneOrMany<HeaderSet>>,
    /// The form of X-RateLimit-Reset. Default: seconds.
    reset: Option<Reset>,
    /// Adds up to this much to Retry-After, at random. Default: 0s.
    retry_jitter: Option<Text>,
    /// The status of a refusal. Default: 429.
    status: Option<Text>,
    /// Replaces the problem document.
    body: Option<String>,
    /// The type of `body`. Default: text/plain; charset=utf-8.
    content_type: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum HeaderSet {
    #[serde(rename = "x-ratelimit")]
    XRateLimit,
    #[serde(rename = "ietf-11")]
    Ietf11,
    #[serde(rename = "ietf-12")]
    Ietf12,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reset {
    Seconds,
    Epoch,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub headers: Vec<HeaderSet>,
    pub reset: Reset,
    pub retry_jitter: Millis,
    pub status: u16,
    /// Shared, because every policy has a copy of the response.
    pub body: Option<std::rc::Rc<str>>,
    pub content_type: String,
}

impl Default for Response {
    fn default() -> Self {
        Self {
            headers: vec![HeaderSet::XRateLimit],
            reset: Reset::Seconds,
            retry_jitter: Millis::ZERO,
            status: 429,
            body: None,
            content_type: "text/plain; charset=utf-8".to_owned(),
        }
    }
}

impl ResponseSection {
    pub fn validate(self, base: &Response) -> Result<Response> {
        let headers = self.headers.map_or_else(|| base.headers.clone(), OneOrMany::into_vec);
        let both = headers.contains(&HeaderSet::Ietf11) && headers.contains(&HeaderSet::Ietf12);
        ensure(!both, "headers", "has ietf-11 or ietf-12, not both: they use the same names")?;

        let body = self.body.map(Into::into).or_else(|| base.body.clone());
        let fits = body.as_ref().is_none_or(|body| body.len() <= MAX_BODY);
        ensure(fits, "body", "is larger than the limit of 64 KiB")?;
        ensure(self.content_type.is_none() || body.is_some(), "content_type", "needs a `body`")?;
        let content_type = self.content_type.unwrap_or_else(|| base.content_type.clone());
        let is_one_line = content_type.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let is_type = content_type.contains('/') && content_type.len() <= 256;
        ensure(is_one_line && is_type, "content_type", "expected a media type such as text/html")?;

        let jitter = parse_or(self.retry_jitter, base.retry_jitter, |text| {
            duration(text, Millis::ZERO, Millis::DAY)
        });
        let status = parse_or(self.status, base.status.into(), |text| whole_number(text, 200, 599));
        Ok(Response {
            headers,
            reset: self.reset.unwrap_or(base.reset),
            retry_jitter: jitter.within("retry_jitter")?,
            status: status.within("status")? as u16,
            body,
            content_type,
        })
    }
}
