//! The HTTP filters that bear on the limiter, known by their types.

use serde::Deserialize;
use serde_json::Value;

use super::filter::{Filter, Typed};
use super::plugin::Role;

/// The stock filters that can send a request to the upstream themselves, past the filters after them.
const FETCHERS: [&str; 3] = ["cache", "cache_v2", "mcp_router"];

pub type HttpFilter = Filter<HttpKind>;

#[derive(Deserialize)]
#[serde(from = "Typed")]
pub enum HttpKind {
    Slidegate(Role),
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
            "filters.http.wasm.v3.Wasm" => Role::of(fields).map_or(Self::Other, Self::Slidegate),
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
