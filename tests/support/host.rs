//! Which of the two hosts runs the limiter. One suite tests both.

use std::process::Command;

use serde_json::Value;

use super::{Build, project};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Wasm,
    Native,
}

impl Host {
    /// The one that a test uses unless it names its own.
    pub fn tested() -> Self {
        match std::env::var("SLIDEGATE_TEST_HOST").as_deref() {
            Ok("native") => Self::Native,
            Ok("wasm") | Err(_) => Self::Wasm,
            Ok(other) => panic!("SLIDEGATE_TEST_HOST is {other:?}, and not wasm or native"),
        }
    }

    /// What differs between the two.
    pub fn pick<T>(self, wasm: T, native: T) -> T {
        if self == Self::Wasm { wasm } else { native }
    }

    /// Adds the flags with which `render` writes this host's filters for that build's module.
    pub fn render(self, module: Build, command: &mut Command) -> &mut Command {
        match self {
            Self::Wasm => command.arg("--wasm").arg(module.module()),
            Self::Native => command.args(["--host", "native"]),
        }
    }

    /// The text of a limiter's policy.
    pub fn policy_in(self, filter: &mut Value) -> &mut Value {
        let path = self
            .pick("/typed_config/config/configuration/value", "/typed_config/filter_config/value");
        filter.pointer_mut(path).unwrap()
    }
}

/// Lets an Envoy find the native module.
pub fn with_search_path(envoy: &mut Command) -> &mut Command {
    envoy.env("ENVOY_DYNAMIC_MODULES_SEARCH_PATH", project("dist"))
}
