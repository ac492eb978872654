//! What clients are told.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::placeholders::Fillable;
use crate::time::Millis;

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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// application/problem+json.
    Problem,
    /// An error that OpenAI's and Anthropic's SDKs parse, with the headers by which they retry.
    Llm,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub headers: Vec<HeaderSet>,
    pub reset: Reset,
    pub retry_jitter: Millis,
    pub status: u16,
    pub format: Format,
    /// Names are in lower case.
    pub add_headers: Rc<[(String, Fillable)]>,
    pub body: Option<Fillable>,
    pub content_type: String,
}

impl Default for Response {
    fn default() -> Self {
        Self {
            headers: vec![HeaderSet::XRateLimit],
            reset: Reset::Seconds,
            retry_jitter: Millis::ZERO,
            status: 429,
            format: Format::Problem,
            add_headers: Rc::default(),
            body: None,
            content_type: "text/plain; charset=utf-8".to_owned(),
        }
    }
}
