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
    let kind = match status {
        401 => "authentication_error",
        413 => "request_too_large",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    llm_error(kind, kind, detail)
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
        return llm_error("rate_limit_error", "rate_limit_exceeded", &message);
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

/// Anthropic's SDK wants the outer `type`, and OpenAI's `code` and `param`.
fn llm_error(kind: &str, code: &str, message: &str) -> String {
    format!(
        r#"{{"type":"error","error":{{"type":"{kind}","message":"{message}","code":"{code}","param":null}}}}"#
    )
}

fn title(status: u16) -> &'static str {
    let standard = http::StatusCode::from_u16(status).ok().filter(|it| !it.is_success());
    standard.and_then(|status| status.canonical_reason()).unwrap_or("Quota Exceeded")
}
