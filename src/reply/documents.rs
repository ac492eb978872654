//! The bodies of the filter's own answers.
//!
//! They are formatted as text, since refusing is the hot path of a flood. That is safe because the
//! loader allows no character in a rule's or an attribute's name that JSON escapes.

use crate::config::{Config, Format};
use crate::order::sort;
use crate::verdict::Verdict;

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";

pub fn content_type(format: Format) -> &'static str {
    match format {
        Format::Problem => "application/problem+json",
        Format::Llm => "application/json",
    }
}

/// For anything but a refusal.
pub fn error(format: Format, status: u16, detail: &str) -> String {
    if format == Format::Problem {
        let title = title(status);
        return format!(
            r#"{{"type":"about:blank","title":"{title}","status":{status},"detail":"{detail}"}}"#
        );
    }
    llm_error(LlmError::of(status), detail)
}

pub fn refusal(
    config: &Config,
    verdict: &Verdict,
    format: Format,
    status: u16,
    detail: &str,
) -> String {
    let mut rules: Vec<_> = (verdict.readings().filter(|(_, reading)| reading.refuses()))
        .map(|(check, _)| check.rule)
        .collect();
    sort(&mut rules);
    rules.dedup();
    let names: Vec<_> = rules.into_iter().map(|rule| config.rule_name(rule)).collect();
    if format == Format::Llm {
        let message = ["Rate limit exceeded: ", &names.join(", "), ". ", detail].concat();
        let is_quota =
            verdict.tightest().is_some_and(|(check, _)| check.quota.calendar().is_some());
        let openai = if is_quota { "insufficient_quota" } else { LlmError::REFUSAL.openai };
        return llm_error(LlmError { openai, ..LlmError::REFUSAL }, &message);
    }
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

/// What each vendor calls one kind of error.
#[derive(Clone, Copy)]
pub struct LlmError {
    anthropic: &'static str,
    openai: &'static str,
    google: &'static str,
    /// It goes into a header.
    pub aws: &'static str,
}

impl LlmError {
    pub const REFUSAL: Self = Self {
        anthropic: "rate_limit_error",
        openai: "rate_limit_exceeded",
        google: "RESOURCE_EXHAUSTED",
        aws: "ThrottlingException",
    };

    /// For anything but a refusal.
    pub fn of(status: u16) -> Self {
        let (anthropic, google, aws) = match status {
            401 => ("authentication_error", "UNAUTHENTICATED", "AccessDeniedException"),
            413 => ("request_too_large", "INVALID_ARGUMENT", "ValidationException"),
            500.. => ("api_error", "UNAVAILABLE", "ServiceUnavailableException"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT", "ValidationException"),
        };
        Self { anthropic, openai: anthropic, google, aws }
    }
}

/// Anthropic's SDK wants the outer `type`, OpenAI's `code` and `param`, Google's `status`, and AWS's
/// the outer `message`.
fn llm_error(LlmError { anthropic, openai, google, .. }: LlmError, message: &str) -> String {
    format!(
        r#"{{"type":"error","message":"{message}","error":{{"type":"{anthropic}","message":"{message}","code":"{openai}","param":null,"status":"{google}"}}}}"#
    )
}

fn title(status: u16) -> &'static str {
    let standard = http::StatusCode::from_u16(status).ok().filter(|it| !it.is_success());
    standard.and_then(|status| status.canonical_reason()).unwrap_or("Quota Exceeded")
}
