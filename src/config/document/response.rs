//! The `response` section, at the top or in a policy.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes::{Named, OneOrMany, Text, parse_or};
use super::values::header_name;
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::config::validated::amounts::{duration, whole_number};
use crate::config::validated::placeholders::Fillable;
use crate::config::validated::response::{Format, HeaderSet, Reset, Response};
use crate::time::Millis;

const MAX_BODY: usize = 64 * 1024;
/// For all names and values together, well below any proxy's limit.
const MAX_ADDED_BYTES: usize = 4096;
/// These frame the reply, or have a field of their own.
const RESERVED_HEADERS: [&str; 6] =
    ["connection", "content-length", "content-type", "grpc-status", "transfer-encoding", "upgrade"];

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
    /// The shape of the filter's own answers. Default: problem.
    format: Option<Format>,
    /// Set on a refusal. Values may hold ${retry_after}, ${limit}, ${remaining} and ${rule}.
    add_headers: Option<Named<Text>>,
    /// Replaces the problem document. It may hold the placeholders of add_headers.
    body: Option<String>,
    /// The type of `body`. Default: text/plain; charset=utf-8.
    content_type: Option<String>,
}

fn is_one_line(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn added_headers(Named(section): Named<Text>) -> Result<Rc<[(String, Fillable)]>> {
    let size: usize = section.iter().map(|(name, Text(value))| name.len() + value.len()).sum();
    ensure(size <= MAX_ADDED_BYTES, "", "is larger than the limit of 4 KiB")?;
    let mut headers = Vec::<(String, _)>::new();
    for (written, Text(value)) in section {
        let name = header_name(&written).within(&written)?;
        let is_reserved = name.starts_with(':') || RESERVED_HEADERS.contains(&name.as_str());
        ensure(!is_reserved, &written, "cannot be set here")?;
        let is_new = headers.iter().all(|(earlier, _)| *earlier != name);
        ensure(is_new, &written, "is another spelling of an earlier header")?;
        ensure(is_one_line(&value), &written, "expected one line of ASCII")?;
        let value = Fillable::new(&value);
        value.problem().map_or(Ok(()), |problem| Err(ConfigError::at(&written, problem)))?;
        headers.push((name, value));
    }
    Ok(headers.into())
}

impl ResponseSection {
    pub fn validate(self, base: &Response) -> Result<Response> {
        let headers = self.headers.map_or_else(|| base.headers.clone(), OneOrMany::into_vec);
        let both = headers.contains(&HeaderSet::Ietf11) && headers.contains(&HeaderSet::Ietf12);
        ensure(!both, "headers", "has ietf-11 or ietf-12, not both: they use the same names")?;

        let add_headers = self.add_headers.map_or(Ok(base.add_headers.clone()), added_headers);
        let fits = self.body.as_ref().is_none_or(|body| body.len() <= MAX_BODY);
        ensure(fits, "body", "is larger than the limit of 64 KiB")?;
        // An inherited body would hide the format that this section asks for.
        let inherited = || base.body.clone().filter(|_| self.format.is_none());
        let body = self.body.as_deref().map(Fillable::new).or_else(inherited);
        ensure(self.content_type.is_none() || body.is_some(), "content_type", "needs a `body`")?;
        let content_type = self.content_type.unwrap_or_else(|| base.content_type.clone());
        let is_type = content_type.contains('/') && content_type.len() <= 256;
        ensure(
            is_one_line(&content_type) && is_type,
            "content_type",
            "expected a media type such as text/html",
        )?;

        let jitter = parse_or(self.retry_jitter, base.retry_jitter, |text| {
            duration(text, Millis::ZERO, Millis::DAY)
        });
        let status = parse_or(self.status, base.status.into(), |text| whole_number(text, 200, 599));
        Ok(Response {
            headers,
            reset: self.reset.unwrap_or(base.reset),
            retry_jitter: jitter.within("retry_jitter")?,
            status: status.within("status")? as u16,
            format: self.format.unwrap_or(base.format),
            add_headers: add_headers.within("add_headers")?,
            body,
            content_type,
        })
    }
}
