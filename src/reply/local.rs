//! Answers that the filter gives in place of the upstream.

use std::borrow::Cow;
use std::rc::Rc;

use fastrand::Rng;

use super::challenge::challenges;
use super::documents::{self, LlmError};
use super::grpc::{Framing, GrpcStatus, encoded_message};
use super::headers::rate_limit_headers;
use super::quotas::quota_document;
use crate::config::{Config, Format, Placeholder};
use crate::invariant::Required;
use crate::policy::Rejection;
use crate::time::Millis;
use crate::verdict::{Decision, Verdict};

const NEVER_FITS: &str = "The request can never fit in the limit, so trying again will not help.";
const UNPRICED: &str = "The model has no price, so the call cannot be charged to a budget.";
const AWS_ERROR_TYPE: &str = "x-amzn-errortype";

#[derive(Clone, Debug)]
pub struct LocalReply {
    pub status: u16,
    pub grpc_status: GrpcStatus,
    pub headers: Vec<(Cow<'static, str>, String)>,
    pub body: Vec<u8>,
    /// Unset where trying again will not help.
    pub retry_after: Option<Millis>,
    /// What a gRPC client gets in place of a document. Unset if the body is plain text already.
    message: Option<Cow<'static, str>>,
}

impl LocalReply {
    /// Nothing for an admitted request. `rng` is for `retry_jitter`.
    pub fn for_verdict(config: &Config, verdict: &Verdict, rng: &mut Rng) -> Option<Self> {
        let format = || {
            let mut policies = verdict.rules().filter_map(|rule| config.policy_of(rule));
            if policies.any(|it| it.response.format == Format::Llm) {
                Format::Llm
            } else {
                Format::Problem
            }
        };
        let reply = match verdict.decision {
            Decision::Admit => return None,
            Decision::Refuse => {
                let of_guards = verdict.is_refused_by_guard().then(|| verdict.of_guards());
                Self::refusal(config, of_guards.as_ref().unwrap_or(verdict), rng)
                    .required("a refusal has a rule")
            }
            Decision::Reject(rejection) => Self::rejection(config, rejection, format()),
            Decision::Unavailable => None,
            Decision::Inform => quota_document(config, verdict).map(Self::quotas),
        };
        Some(reply.unwrap_or_else(|| Self::unavailable(format())))
    }

    /// An answer on `quota_path` is the filter's own too, and is no refusal.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn is_refusal(&self) -> bool {
        self.grpc_status != GrpcStatus::Ok
    }

    /// Not a refusal whose `status` happens to be the same.
    pub fn is_failed_expectation(&self) -> bool {
        self.status == 417 && self.grpc_status == GrpcStatus::InvalidArgument
    }

    /// A gRPC client gets the status and the message in headers, and also the time to wait, where -1
    /// means never. Envoy would do most of that itself, but not for gRPC-Web.
    pub fn adapt_to(self: &mut Rc<Self>, content_type: Option<&[u8]>) {
        let Some(framing) = content_type.and_then(Framing::of) else { return };
        let reply = Rc::make_mut(self);
        let message = encoded_message(reply.message.as_deref().map_or(&reply.body, str::as_bytes));
        let pushback = reply.retry_after.map_or("-1".to_owned(), |wait| wait.0.to_string());
        (reply.status, reply.body) = (200, framing.body(reply.grpc_status, &message));
        reply.headers.retain(|(name, _)| name != "content-type");
        reply.set("content-type".into(), framing.content_type().to_owned());
        reply.set("grpc-status".into(), (reply.grpc_status as u8).to_string());
        reply.set("grpc-message".into(), message);
        reply.set("grpc-retry-pushback-ms".into(), pushback);
    }

    pub fn bad_request(detail: String) -> Self {
        Self::error(Format::Problem, 400, detail)
    }

    fn new(status: u16, grpc_status: GrpcStatus, body: String) -> Self {
        let (headers, body) = (Vec::with_capacity(8), body.into());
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

    fn rejection(config: &Config, rejection: Rejection, format: Format) -> Option<Self> {
        let name = |attribute| config.attributes.name(attribute);
        let (status, detail) = match rejection {
            Rejection::Unauthorized(_, it) => (401, format!("The request has no {}.", name(it))),
            Rejection::BadCost(rule, it) => {
                (400, format!("{} must be {}.", name(it), config.measure(rule).expected()))
            }
            Rejection::Unpriced(_) => (400, UNPRICED.to_owned()),
            Rejection::Ambiguous(_, it) => (
                400,
                format!("Servers could disagree on the request's {}; send it once.", name(it)),
            ),
            Rejection::BadBody(_, it, problem) => problem.describe(name(it)),
            Rejection::Unavailable(_) => return None,
        };
        let mut reply = Self::error(format, status, detail);
        if let Rejection::Unauthorized(_, missing) = rejection {
            reply.set("www-authenticate".into(), challenges(config, missing));
        }
        Some(reply)
    }

    pub fn unavailable(format: Format) -> Self {
        Self::error(format, 503, "The rate limit cannot be checked at the moment.".to_owned())
    }

    fn error(format: Format, status: u16, detail: String) -> Self {
        let grpc_status = match status {
            401 => GrpcStatus::Unauthenticated,
            503 => GrpcStatus::Unavailable,
            _ => GrpcStatus::InvalidArgument,
        };
        let mut reply = Self::new(status, grpc_status, documents::error(format, status, &detail));
        reply.message = Some(detail.into());
        reply.set("content-type".into(), documents::content_type(format).to_owned());
        if format == Format::Llm {
            reply.set(AWS_ERROR_TYPE.into(), LlmError::of(status).aws.to_owned());
        }
        if status == 503 {
            reply.set_retry_after(Millis::seconds(1));
        }
        reply
    }

    /// OpenAI's and Anthropic's SDKs obey a wait of up to a minute. Told a longer one, they would use
    /// up their retries at once.
    fn advise_llm_sdks(&mut self) {
        let wait = self.retry_after;
        self.set(AWS_ERROR_TYPE.into(), LlmError::REFUSAL.aws.to_owned());
        wait.into_iter()
            .for_each(|wait| self.set("retry-after-ms".into(), wait.0.max(1).to_string()));
        if wait.is_none_or(|wait| wait > Millis::seconds(60)) {
            self.set("x-should-retry".into(), "false".to_owned());
        }
    }

    fn refusal(config: &Config, verdict: &Verdict, rng: &mut Rng) -> Option<Self> {
        let (check, reading) = verdict.tightest()?;
        let response = &config.policy_of(check.rule)?.response;
        let wait =
            reading.fit.wait().map(|wait| wait + Millis(rng.u64(..=response.retry_jitter.0)));
        let shown = |amount| config.measure(check.rule).of(amount).number();
        let value_of = |placeholder| match placeholder {
            Placeholder::RetryAfter => wait.map_or("null".to_owned(), seconds),
            Placeholder::Limit => shown(reading.limit(&check.quota)),
            Placeholder::Remaining => shown(reading.remaining(&check.quota)),
            Placeholder::Rule => config.rule_name(check.rule).to_owned(),
        };
        let (detail, message) = match wait {
            Some(_) => ("Try again after the time in Retry-After.", "Rate limit exceeded."),
            None => (NEVER_FITS, NEVER_FITS),
        };
        let (content_type, body) = match &response.body {
            Some(body) => (response.content_type.as_str(), body.fill(&value_of)),
            None => (
                documents::content_type(response.format),
                documents::refusal(config, verdict, response.format, response.status, detail),
            ),
        };

        let mut reply = Self::new(response.status, GrpcStatus::ResourceExhausted, body);
        reply.message = (!content_type.starts_with("text/plain")).then_some(message.into());
        rate_limit_headers(config, verdict, None, &mut |name, value| {
            reply.set(name, value.to_owned())
        });
        wait.into_iter().for_each(|wait| reply.set_retry_after(wait));
        reply.set("content-type".into(), content_type.to_owned());
        // Tells an Envoy in front of this one not to retry.
        reply.set("x-envoy-ratelimited".into(), "true".to_owned());
        if response.format == Format::Llm {
            reply.advise_llm_sdks();
        }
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
