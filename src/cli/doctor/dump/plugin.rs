//! Tells which of slidegate's roles a filter plays, from its configuration as the module does.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::filter::Typed;
use super::masking::masked;
use crate::cli::module::NATIVE_FILE;
use crate::config::{Config, names_credential, parse_json};

pub enum Role {
    Limiter(Box<Limiter>),
    /// With what is wrong in its policy.
    InvalidLimiter(String),
    Reader(Vm),
    Bridge(Vm),
}

pub struct Limiter {
    pub host: Host,
    pub config: Config,
    /// Whether Envoy's matching API wraps it, and so may skip it.
    pub has_matcher: bool,
    /// Whether Envoy skips it for good once its VM has trapped.
    pub fails_open: bool,
}

#[derive(PartialEq)]
pub enum Host {
    Wasm(Vm),
    /// With the socket on which it expects redis_proxy.
    Native(String),
}

impl Limiter {
    pub fn vm(&self) -> Option<&Vm> {
        if let Host::Wasm(vm) = &self.host { Some(vm) } else { None }
    }

    /// The cluster or the socket at which its way to Redis starts.
    pub fn bridge(&self) -> Option<&str> {
        let cluster = &self.config.redis.as_ref()?.bridge_cluster;
        Some(if let Host::Native(socket) = &self.host { socket } else { cluster })
    }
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
    pub fn of_wasm(mut filter: Value) -> Option<Self> {
        let mut take = |path: &str| filter.pointer_mut(path).map(Value::take).unwrap_or_default();
        let vm = Vm {
            id: take("/config/vm_config/vm_id").as_str().unwrap_or_default().to_owned(),
            code: take("/config/vm_config/code"),
            configuration: take("/config/vm_config/configuration"),
        };
        let fails_open =
            take("/config/fail_open") == true || take("/config/failure_policy") == "FAIL_OPEN";
        let text = text_of(&take("/config/configuration").into())?;
        let has = |field: &str| text.contains(field);
        let is_meant =
            has("policies") && (has("segment") || has("period") || vm.id.starts_with("slidegate"));
        match parse_json(text.as_bytes()) {
            Ok(tree) if tree == json!({ "role": "reader" }) => Some(Self::Reader(vm)),
            Ok(tree) if tree == json!({ "role": "bridge" }) => Some(Self::Bridge(vm)),
            _ => Some(Self::limiter(&text, Host::Wasm(vm), fails_open))
                .filter(|role| is_meant || matches!(role, Self::Limiter(_))),
        }
    }

    /// Nothing for somebody else's dynamic module.
    pub fn of_dynamic_module(mut filter: Value) -> Option<Self> {
        let mut take = |path: &str| filter.pointer_mut(path).map(Value::take).unwrap_or_default();
        let file = take("/dynamic_module_config/module/local/filename");
        let is_own = take("/dynamic_module_config/name") == "slidegate"
            || file.as_str().is_some_and(|path| path.ends_with(NATIVE_FILE));
        let socket = take("/filter_name").as_str().unwrap_or_default().to_owned();
        let text = text_of(&take("/filter_config").into()).unwrap_or_default();
        is_own.then(|| Self::limiter(&text, Host::Native(socket), false))
    }

    fn limiter(text: &str, host: Host, fails_open: bool) -> Self {
        let problem = match parse_json(text.as_bytes()).and_then(|tree| Config::from_tree(&tree)) {
            Ok(config) => {
                return Self::Limiter(
                    Limiter { host, config, has_matcher: false, fails_open }.into(),
                );
            }
            Err(error) => error,
        };
        let may_hold_secret = text.contains("basic_auth") || names_credential(text);
        let shown = if may_hold_secret { masked(&problem) } else { Some(problem) };
        Self::InvalidLimiter(shown.map(|it| it.to_string()).unwrap_or_default())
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
