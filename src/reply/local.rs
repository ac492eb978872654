//! Answers that the filter gives in place of the upstream.

use fastrand::Rng;

use super::headers::rate_limit_headers;
use crate::algorithm::Fit;
use crate::config::Config;
use crate::invariant::Required;
use crate::policy::Rejection;
use crate::time::Millis;
use crate::verdict::{Decision, Verdict};

const PROBLEM_JSON: &str = "application/problem+json";
const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";

/// What Envoy sends in place of the status when the request is gRPC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrpcStatus {
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unavailable = 14,
    Unauthenticated = 16,
}

#[derive(Debug)]
pub struct LocalReply {
    pub status: u16,
    pub grpc_status: GrpcStatus,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

// The documents are formatted as text, since refusing is the hot path of a flood. That is safe
// because the loader allows no character in a rule's or an attribute's name that JSON escapes.
impl LocalReply {
    /// Nothing for an admitted request. `rng` is for `retry_jitter`.
    pub fn for_verdict(config: &Config, verdict: &Verdict, rng: &mut Rng) -> Option<Self> {
        match verdict.decision {
            Decision::Admit => None,
            Decision::Refuse => {
                let refusal = Self::refusal(config, verdict, rng).required("a refusal has a rule");
                Some(refusal.unwrap_or_else(Self::unavailable))
            }
            Decision::Reject(rejection) => Some(Self::rejection(config, rejection)),
            Decision::Unavailable => Some(Self::unavailable()),
        }
    }

    fn rejection(config: &Config, rejection: Rejection) -> Self {
        match rejection {
            Rejection::Unauthorized(_, attribute) => {
                let detail = format!("The request has no {}.", config.attributes.name(attribute));
                Self::problem(401, GrpcStatus::Unauthenticated, "Unauthorized", &detail)
            }
            Rejection::BadCost(_, attribute) => {
                let detail =
                    format!("{} must be a whole number.", config.attributes.name(attribute));
                Self::problem(400, GrpcStatus::InvalidArgument, "Bad Request", &detail)
            }
            Rejection::Unavailable(_) => Self::unavailable(),
        }
    }

    pub fn unavailable() -> Self {
        let detail = "The rate limit cannot be checked at the moment.";
        let mut reply = Self::problem(503, GrpcStatus::Unavailable, "Service Unavailable", detail);
        reply.headers.push(("retry-after", "1".to_owned()));
        reply
    }

    fn problem(status: u16, grpc_status: GrpcStatus, title: &str, detail: &str) -> Self {
        let body = format!(
            r#"{{"type":"about:blank","title":"{title}","status":{status},"detail":"{detail}"}}"#
        );
        Self { status, grpc_status, headers: vec![("content-type", PROBLEM_JSON.to_owned())], body }
    }

    fn refusal(config: &Config, verdict: &Verdict, rng: &mut Rng) -> Option<Self> {
        let (check, reading) = verdict.tightest(|_| true)?;
        let response = &config.policy_of(check.rule)?.response;
        let mut headers = Vec::with_capacity(7);
        rate_limit_headers(config, verdict, |name, value| headers.push((name, value.to_owned())));
        let detail = match reading.fit {
            Fit::After(wait) => {
                let jitter = Millis(rng.u64(..=response.retry_jitter.0));
                headers.push(("retry-after", (wait + jitter).whole_seconds().max(1).to_string()));
                "Try again after the time in Retry-After."
            }
            _ => "The request can never fit in the limit, so trying again will not help.",
        };

        let (content_type, body) = match &response.body {
            Some(body) => (response.content_type.as_str(), body.to_string()),
            None => (PROBLEM_JSON, quota_exceeded(config, verdict, response.status, detail)),
        };
        headers.push(("content-type", content_type.to_owned()));
        Some(Self {
            status: response.status,
            grpc_status: GrpcStatus::ResourceExhausted,
            headers,
            body,
        })
    }
}

fn quota_exceeded(config: &Config, verdict: &Verdict, status: u16, detail: &str) -> String {
    let mut rules: Vec<_> = (verdict.readings().filter(|(_, reading)| reading.refuses()))
        .map(|(check, _)| check.rule)
        .collect();
    rules.sort_unstable();
    let names: Vec<_> = rules.into_iter().map(|rule| config.rule_name(rule)).collect();
    [
        r#"{"type":""#,
        QUOTA_EXCEEDED,
        r#"","title":"Too Many Requests","status":"#,
        itoa::Buffer::new().format(status),
        r#","detail":""#,
        detail,
        r#"","violated-policies":[""#,
        &names.join(r#"",""#),
        r#""]}"#,
    ]
    .concat()
}
