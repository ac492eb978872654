//! The SDKs of OpenAI, Anthropic, Google and AWS, through the example policy to a scripted upstream.

use serde_json::json;

use crate::support::*;
use crate::{python, script};

/// The example's buckets refill, so this keeps what each model's calls have cost.
const LEDGER: &str = "
  - id: ledger
    match: *metered
    rules:
      - { id: input, segment: [model], limit: 9000000, period: 1h, settle: { from: input } }
      - { id: output, segment: [model], limit: 9000000, period: 1h, settle: { from: output } }
";

#[test]
fn each_sdk_is_charged_what_its_provider_reports_and_raises_its_own_error() {
    let (redis, port) = (Redis::start(), free_port());
    let _providers = Process::listening(python("providers.py").arg(port.to_string()), port);
    let key = sha256("sk-1");
    redis.run(&format!("HSET key:org {key} acme"));
    let builder = EnvoyBuilder::new(&(redis.example("llm") + LEDGER));
    let envoy = builder.edit(|bootstrap| send_to(bootstrap, port)).start();
    let used = |model: &str| {
        let status = envoy.policy.run(&format!("status --json model={model}")).json();
        let rules = status["counters"].as_array().unwrap().iter();
        let of_ledger = rules.filter(|it| it["rule"].as_str().unwrap().starts_with("ledger"));
        json!(Vec::from_iter(of_ledger.map(|rule| &rule["used"])))
    };

    let reported = script("sdks.py", &envoy, "call", &[]);
    assert_eq!(reported.as_object().unwrap().len(), 16);
    for (model, output) in reported.as_object().unwrap() {
        assert_eq!(output, 50, "{model}");
        eventually(&format!("{model} is charged"), || used(model) == json!([700, 50]));
    }
    assert_eq!(envoy.metric(&["slidegate_estimated_responses_total"]), 0);

    envoy.curl("/v1/messages", &["-H", "x-api-key: sk-1", "-d", r#"{"model":"wordy"}"#]);
    eventually("the limit is spent", || used("wordy") == json!([700, 1_000_000]));
    let (openai, aws) = ("openai.RateLimitError", "Throttling: Rate limit exceeded");
    let (anthropic, google) = ("anthropic.RateLimitError", "RESOURCE_EXHAUSTED");
    let errors = [openai, openai, openai, anthropic, google, "google.RateLimitError", aws, aws];
    let whole_and_streamed = errors.map(|error| [error; 2]).concat();
    assert_eq!(script("sdks.py", &envoy, "refused", &[]), json!(whole_and_streamed));
}
