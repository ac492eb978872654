//! Answers that the filter gives in place of the upstream.

use std::borrow::Cow;

use fastrand::Rng;

use super::grpc::{GrpcStatus, is_grpc};
use super::headers::rate_limit_headers;
use super::quotas::quota_document;
use crate::config::{Config, Placeholder};
use crate::invariant::Required;
use crate::order::sort;
use crate::policy::Rejection;
use crate::time::Millis;
use crate::verdict::{Decision, Verdict};

const PROBLEM_JSON: &str = "application/problem+json";
const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
const NEVER_FITS: &str = "The request can never fit in the limit, so trying again will not help.";

#[derive(Debug)]
pub struct LocalReply {
    pub status: u16,
    pub grpc_status: GrpcStatus,
    pub headers: Vec<(Cow<'static, str>, String)>,
    pub body: String,
    /// Unset where trying again will not help.
    pub retry_after: Option<Millis>,
    /// What a gRPC client gets in place of a document. Unset if the body is plain text already.
    message: Option<Cow<'static, str>>,
}

// The documents are formatted as text, since refusing is the hot path of a flood. That is safe
// because the loader allows no character in a rule's or an attribute's name that JSON escapes.
impl LocalReply {
    /// Nothing for an admitted request. `rng` is for `retry_jitter`.
    pub fn for_verdict(config: &Config, verdict: &Verdict, rng: &mut Rng) -> Option<Self> {
        let reply = match verdict.decision {
            Decision::Admit => return None,
            Decision::Refuse => {
                Self::refusal(config, verdict, rng).required("a refusal has a rule")
            }
            Decision::Reject(rejection) => Self::rejection(config, rejection),
            Decision::Unavailable => None,
            Decision::Inform => quota_document(config, verdict).map(Self::quotas),
        };
        Some(reply.unwrap_or_else(Self::unavailable))
    }

    /// Envoy turns the body into a gRPC request's `grpc-message`. Its client takes the time to wait
    /// from a header of its own, where -1 means never.
    pub fn adapt_to(&mut self, content_type: Option<&[u8]>) {
        if content_type.is_some_and(is_grpc) {
            self.message.take().into_iter().for_each(|message| self.body = message.into_owned());
            let pushback = self.retry_after.map_or("-1".to_owned(), |wait| wait.0.to_string());
            self.set("grpc-retry-pushback-ms".into(), pushback);
        }
    }

    fn new(status: u16, grpc_status: GrpcStatus, body: String) -> Self {
        let headers = Vec::with_capacity(8);
        Self { status, grpc_status, headers, body, retry_after: None, message: None }
    }

    fn set(&mut self, name: Cow<'static, str>, value: String) {
        self.headers.push((name, value));
    }

    fn set_retry_after(&mut self, wait: Millis) {
        self.retry_after = Some(wait);
        self.set("retry-after".into(), seconds(wait));
    }

    fn quotas(document: String) -> Self {
        let mut reply = Self::new(200, GrpcStatus::Ok, document);
        reply.set("content-type".into(), "application/json".to_owned());
        reply.set("cache-control".into(), "no-store".to_owned());
        reply
    }

    fn rejection(config: &Config, rejection: Rejection) -> Option<Self> {
        let name = |attribute| config.attributes.name(attribute);
        Some(match rejection {
            Rejection::Unauthorized(_, attribute) => {
                let detail = format!("The request has no {}.", name(attribute));
                Self::problem(401, GrpcStatus::Unauthenticated, detail)
            }
            Rejection::BadCost(_, attribute) => {
                let detail = format!("{} must be a whole number.", name(attribute));
                Self::problem(400, GrpcStatus::InvalidArgument, detail)
            }
            Rejection::Unavailable(_) => return None,
        })
    }

    pub fn unavailable() -> Self {
        let detail = "The rate limit cannot be checked at the moment.";
        let mut reply = Self::problem(503, GrpcStatus::Unavailable, detail.to_owned());
        reply.set_retry_after(Millis::seconds(1));
        reply
    }

    fn problem(status: u16, grpc_status: GrpcStatus, detail: String) -> Self {
        let title = title(status);
        let body = format!(
            r#"{{"type":"about:blank","title":"{title}","status":{status},"detail":"{detail}"}}"#
        );
        let mut reply = Self::new(status, grpc_status, body);
        reply.message = Some(detail.into());
        reply.set("content-type".into(), PROBLEM_JSON.to_owned());
        reply
    }

    fn refusal(config: &Config, verdict: &Verdict, rng: &mut Rng) -> Option<Self> {
        let (check, reading) = verdict.tightest()?;
        let response = &config.policy_of(check.rule)?.response;
        let wait =
            reading.fit.wait().map(|wait| wait + Millis(rng.u64(..=response.retry_jitter.0)));
        let value_of = |placeholder| match placeholder {
            Placeholder::RetryAfter => wait.map_or("null".to_owned(), seconds),
            Placeholder::Limit => check.quota.limit.to_string(),
            Placeholder::Remaining => reading.remaining(&check.quota).to_string(),
            Placeholder::Rule => config.rule_name(check.rule).to_owned(),
        };
        let (detail, message) = match wait {
            Some(_) => ("Try again after the time in Retry-After.", "Rate limit exceeded."),
            None => (NEVER_FITS, NEVER_FITS),
        };
        let (content_type, body) = match &response.body {
            Some(body) => (response.content_type.as_str(), body.fill(&value_of)),
            None => (PROBLEM_JSON, quota_exceeded(config, verdict, response.status, detail)),
        };

        let mut reply = Self::new(response.status, GrpcStatus::ResourceExhausted, body);
        reply.message = (!content_type.starts_with("text/plain")).then_some(message.into());
        rate_limit_headers(config, verdict, &mut |name, value| reply.set(name, value.to_owned()));
        wait.into_iter().for_each(|wait| reply.set_retry_after(wait));
        reply.set("content-type".into(), content_type.to_owned());
        // Tells an Envoy in front of this one not to retry.
        reply.set("x-envoy-ratelimited".into(), "true".to_owned());
        for (name, value) in &*response.add_headers {
            reply.headers.retain(|(own, _)| own != name);
            if wait.is_some() || !value.has(Placeholder::RetryAfter) {
                reply.set(name.clone().into(), value.fill(&value_of));
            }
        }
        Some(reply)
    }
}

fn seconds(wait: Millis) -> String {
    wait.whole_seconds().max(1).to_string()
}

fn title(status: u16) -> &'static str {
    let standard = http::StatusCode::from_u16(status).ok().filter(|it| !it.is_success());
    standard.and_then(|status| status.canonical_reason()).unwrap_or("Quota Exceeded")
}

fn quota_exceeded(config: &Config, verdict: &Verdict, status: u16, detail: &str) -> String {
    let mut rules: Vec<_> = (verdict.readings().filter(|(_, reading)| reading.refuses()))
        .map(|(check, _)| check.rule)
        .collect();
    sort(&mut rules);
    rules.dedup();
    let names: Vec<_> = rules.into_iter().map(|rule| config.rule_name(rule)).collect();
    [
        r#"{"type":""#,
        QUOTA_EXCEEDED,
        r#"","title":""#,
        title(status),
        r#"","status":"#,
        itoa::Buffer::new().format(status),
        r#","detail":""#,
        detail,
        r#"","violated-policies":[""#,
        &names.join(r#"",""#),
        r#""]}"#,
    ]
    .concat()
}
