//! Tells which of the module's roles a wasm filter plays, from its configuration as the module does.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::filter::Typed;
use super::masking::masked;
use crate::config::{Config, names_credential, parse_json};

pub enum Role {
    Limiter(Box<Limiter>),
    /// With what is wrong in its policy.
    InvalidLimiter(String),
    Reader(Vm),
    Bridge(Vm),
}

pub struct Limiter {
    pub vm: Vm,
    pub config: Config,
    /// Whether Envoy's matching API wraps it, and so may skip it.
    pub has_matcher: bool,
    /// Whether Envoy skips it for good once its VM has trapped.
    pub fails_open: bool,
}

/// Filters share a VM if all of this is equal.
#[derive(PartialEq)]
pub struct Vm {
    pub id: String,
    code: Value,
    configuration: Value,
}

impl Role {
    pub fn is_limiter(&self) -> bool {
        matches!(self, Self::Limiter(_) | Self::InvalidLimiter(_))
    }

    /// Nothing for somebody else's plugin.
    pub fn of(mut filter: Value) -> Option<Self> {
        let mut take = |path: &str| filter.pointer_mut(path).map(Value::take).unwrap_or_default();
        let vm = Vm {
            id: take("/config/vm_config/vm_id").as_str().unwrap_or_default().to_owned(),
            code: take("/config/vm_config/code"),
            configuration: take("/config/vm_config/configuration"),
        };
        let fails_open =
            take("/config/fail_open") == true || take("/config/failure_policy") == "FAIL_OPEN";
        let text = text_of(&take("/config/configuration").into())?;
        let problem = match parse_json(text.as_bytes()) {
            Ok(tree) if tree == json!({ "role": "reader" }) => return Some(Self::Reader(vm)),
            Ok(tree) if tree == json!({ "role": "bridge" }) => return Some(Self::Bridge(vm)),
            Ok(tree) => match Config::from_tree(&tree) {
                Ok(config) => {
                    return Some(Self::Limiter(Box::new(Limiter {
                        vm,
                        config,
                        has_matcher: false,
                        fails_open,
                    })));
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        let has = |field: &str| text.contains(field);
        let is_meant =
            has("policies") && (has("segment") || has("period") || vm.id.starts_with("slidegate"));
        let may_hold_secret = has("basic_auth") || names_credential(&text);
        let shown = || if may_hold_secret { masked(&problem) } else { Some(problem) };
        is_meant.then(|| Self::InvalidLimiter(shown().map(|it| it.to_string()).unwrap_or_default()))
    }
}

/// As Envoy hands it to the module.
fn text_of(Typed { kind, fields }: &Typed) -> Option<String> {
    let value = fields.get("value")?;
    match kind.as_str() {
        "google.protobuf.StringValue" => value.as_str().map(String::from),
        "google.protobuf.Struct" => Some(value.to_string()),
        "google.protobuf.BytesValue" => {
            String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()
        }
        _ => None,
    }
}
