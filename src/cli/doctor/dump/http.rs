//! The HTTP filters that bear on the limiter, known by their types.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::filter::{Filter, Typed};
use super::plugin::Role;
use crate::host::properties::COPIES;

/// The stock filters that can send a request to the upstream themselves, past the filters after them.
const FETCHERS: [&str; 3] = ["cache", "cache_v2", "mcp_router"];

pub type HttpFilter = Filter<HttpKind>;

#[derive(Deserialize)]
#[serde(from = "Typed")]
pub enum HttpKind {
    Slidegate(Role),
    /// With the names of the copies that it makes for the native host.
    Copier(BTreeSet<String>),
    Cors,
    /// With the keys under which its providers keep claims.
    Jwt(Vec<String>),
    /// A credential injector, with the header that it overwrites, in lower case.
    Injector(String),
    /// One of [`FETCHERS`].
    Fetcher(String),
    Other,
}

impl From<Typed> for HttpKind {
    fn from(Typed { kind, mut fields }: Typed) -> Self {
        match kind.strip_prefix("envoy.extensions.").unwrap_or_default() {
            "filters.http.wasm.v3.Wasm" => {
                Role::of_wasm(fields).map_or(Self::Other, Self::Slidegate)
            }
            "filters.http.dynamic_modules.v3.DynamicModuleFilter" => {
                Role::of_dynamic_module(fields).map_or(Self::Other, Self::Slidegate)
            }
            "filters.http.set_filter_state.v3.Config" => {
                let values = fields.get("on_request_headers").and_then(Value::as_array);
                let own = values
                    .into_iter()
                    .flatten()
                    .find(|it| it.get("object_key") == Some(&COPIES.into()));
                let copies =
                    own.and_then(|it| it.pointer("/format_string/json_format")?.as_object());
                copies.map_or(Self::Other, |copies| Self::Copier(copies.keys().cloned().collect()))
            }
            "filters.http.cors.v3.Cors" => Self::Cors,
            "filters.http.jwt_authn.v3.JwtAuthentication" => {
                let providers = fields.get("providers").and_then(Value::as_object).into_iter();
                let keys = providers.flatten().filter_map(|(_, it)| it.get("payload_in_metadata"));
                Self::Jwt(keys.filter_map(Value::as_str).map(String::from).collect())
            }
            "filters.http.credential_injector.v3.CredentialInjector"
                if fields.get("overwrite") == Some(&Value::Bool(true)) =>
            {
                let header = fields.pointer("/credential/typed_config/header");
                Self::Injector(
                    header.and_then(Value::as_str).unwrap_or("authorization").to_lowercase(),
                )
            }
            "common.matching.v3.ExtensionWithMatcher" => {
                let inner = fields.pointer_mut("/extension_config/typed_config").map(Value::take);
                let mut kind = Typed::from(inner.unwrap_or_default()).into();
                if let Self::Slidegate(Role::Limiter(limiter)) = &mut kind {
                    limiter.has_matcher = true;
                }
                kind
            }
            other => {
                let name = other.strip_prefix("filters.http.").and_then(|it| it.split('.').next());
                name.filter(|it| FETCHERS.contains(it))
                    .map_or(Self::Other, |it| Self::Fetcher(it.into()))
            }
        }
    }
}
