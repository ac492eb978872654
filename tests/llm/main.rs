//! A real Ollama with a small real model behind Envoy, and the vendors' own Python clients.

mod sdks;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use support::*;

struct Ollama {
    port: u16,
    process: Process,
    _home: TempDir,
}

impl Ollama {
    /// It has the model, under the name `small`.
    fn start() -> Self {
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let ollama = || {
            let mut command = program("OLLAMA", "ollama");
            command.env("OLLAMA_HOST", format!("127.0.0.1:{port}")).env("OLLAMA_NO_CLOUD", "1");
            command.env("HOME", home.path()).env_remove("OLLAMA_MODELS");
            command
        };
        let process = Process::listening(ollama().arg("serve"), port);
        let recipe = PolicyFile::new(format!("FROM {}", project(".tools/model").display()));
        Output::of(ollama().args(["create", "small", "--file", recipe.path()])).ok();
        Self { port, process, _home: home }
    }

    fn behind_envoy(&self, rules: &str) -> (Redis, Envoy) {
        let redis = Redis::start();
        let document = format!(
            "quota_path: /quota
attributes:
  model: {{ body: model }}
  estimate: {{ llm: estimate }}
  input: {{ llm: input }}
  output: {{ llm: output }}
  total: {{ llm: total }}
policies:
  - id: llm
    match: {{ path: ['/v1/*', '/api/*'], model: small }}
    response: {{ format: llm }}
    rules: [{rules}]"
        );
        let builder = EnvoyBuilder::new(&(redis.section(EXACT) + &document));
        (redis, builder.edit(|bootstrap| send_to(bootstrap, self.port)).start())
    }
}

/// The model runs in a child process, which would outlive a server that is killed.
impl Drop for Ollama {
    fn drop(&mut self) {
        self.process.signal("TERM");
        within(20, "Ollama ends", || !self.process.is_running());
    }
}

fn python(file: &str) -> Command {
    let mut python = program("LLM_PYTHON", "llm-python");
    python.arg(project(&format!("tests/llm/{file}"))).env("NO_PROXY", "*");
    python
}

fn script(file: &str, envoy: &Envoy, command: &str, arguments: &[&str]) -> Value {
    Output::of(python(file).args([command, &envoy.port.to_string()]).args(arguments)).json()
}

fn client(envoy: &Envoy, command: &str, arguments: &[&str]) -> Value {
    script("clients.py", envoy, command, arguments)
}

fn own_api(envoy: &Envoy, path: &str, is_streamed: bool) -> Value {
    let prompt = [json!({ "role": "user", "content": "Count to ten." })];
    let body = json!({ "model": "small", "messages": prompt, "prompt": "Hello", "stream": is_streamed, "options": { "num_predict": 7 } });
    let lines = envoy.curl(path, &["--compressed", "-d", &body.to_string()]).body;
    assert_eq!(lines.lines().count() > 1, is_streamed, "{lines}");
    let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    json!([last["prompt_eval_count"], last["eval_count"]])
}

fn settling(count: &str) -> String {
    format!(
        "{{ id: {count}, segment: [ip], limit: 99999, period: 1h, cost: {{ from: estimate }}, settle: {{ from: {count} }} }},"
    )
}

#[test]
fn redis_has_what_the_server_reports_in_every_api_streamed_and_not() {
    let ollama = Ollama::start();
    let (_redis, envoy) = ollama.behind_envoy(&["input", "output", "total"].map(settling).concat());
    let (mut input, mut output) = (0, 0);
    for api in ["chat", "responses", "messages", "/api/chat", "/api/generate"] {
        for way in ["whole", "streamed"] {
            let reported = match api.starts_with('/') {
                true => own_api(&envoy, api, way == "streamed"),
                false => client(&envoy, "usage", &[api, way]),
            };
            println!("{api}, {way}: {reported}");
            let [more_input, more_output] =
                [0, 1].map(|it| reported[it].as_u64().filter(|it| *it > 0).unwrap());
            (input, output) = (input + more_input, output + more_output);
            for (rule, used) in
                [("llm.input", input), ("llm.output", output), ("llm.total", input + output)]
            {
                envoy.await_used("any", rule, used);
            }
        }
    }
    assert_eq!(envoy.metric(&["slidegate_estimated_responses_total"]), 0);

    assert_eq!(client(&envoy, "abandon", &[]), 10);
    eventually("it is estimated", || envoy.metric(&["slidegate_estimated_responses_total"]) == 1);
    let charged = envoy.metric(&["slidegate_settled_cost_total", "llm.output"]) - output;
    assert!((10..2000).contains(&charged), "{charged}");
    envoy.await_used("any", "llm.output", output + charged);
}

#[test]
fn on_a_429_both_sdks_raise_their_own_error_or_wait_and_succeed() {
    let ollama = Ollama::start();
    for api in ["chat", "messages"] {
        let (_redis, envoy) = ollama.behind_envoy("{ segment: [ip], limit: 1, period: 1h }");
        client(&envoy, "usage", &[api, "whole"]);
        assert_eq!(client(&envoy, "refused", &[api]), json!({ "type": "rate_limit_error" }));
        assert_eq!(envoy.decisions("refused"), 1, "{api} does not retry in vain");

        // Their own backoff would use up their two retries within two seconds.
        let (_redis, envoy) = ollama.behind_envoy("{ segment: [ip], limit: 1, period: 5s }");
        assert_eq!(client(&envoy, "retried", &[api]).as_array().unwrap().len(), 2);
        assert!(envoy.decisions("allowed") == 2 && envoy.decisions("refused") > 0, "{api}");
    }
}
