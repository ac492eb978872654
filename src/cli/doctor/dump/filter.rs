//! A filter's place in a chain, which holds its configuration or subscribes to it.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

/// The configuration of any extension.
#[derive(Clone, Deserialize)]
#[serde(from = "Value")]
pub struct Typed {
    /// The name of its protobuf message.
    pub kind: String,
    pub fields: Value,
}

fn message_name(type_url: &str) -> &str {
    type_url.rsplit('/').next().unwrap_or_default()
}

impl From<Value> for Typed {
    fn from(mut any: Value) -> Self {
        let name_at = |any: &Value, key: &str| {
            message_name(any.get(key).and_then(Value::as_str).unwrap_or_default()).to_owned()
        };
        let kind = name_at(&any, "@type");
        if !kind.ends_with(".TypedStruct") {
            return Self { kind, fields: any };
        }
        let fields = any.get_mut("value").map(Value::take).unwrap_or_default();
        Self { kind: name_at(&any, "type_url"), fields }
    }
}

/// The configurations that have arrived by discovery, by name and type.
pub type Extensions<Kind> = HashMap<(String, String), Kind>;

#[derive(Deserialize)]
pub struct Filter<Kind> {
    #[serde(default)]
    pub name: String,
    /// Unless a route switches it on.
    #[serde(default)]
    pub disabled: bool,
    typed_config: Option<Kind>,
    config_discovery: Option<Subscription>,
}

#[derive(Deserialize)]
struct Subscription {
    #[serde(default)]
    type_urls: Vec<String>,
    default_config: Option<Typed>,
}

pub enum Resolved<'a, Kind> {
    Known(&'a Kind),
    /// A wasm filter or a dynamic module whose configuration never arrived. Nothing shows whose it is.
    Awaited(Fallback),
    Unknown,
}

impl<'a, Kind> Resolved<'a, Kind> {
    pub fn known(&self) -> Option<&'a Kind> {
        if let Self::Known(kind) = self { Some(kind) } else { None }
    }
}

/// What happens to requests while a filter has no configuration.
#[derive(Clone, Copy)]
pub enum Fallback {
    Error,
    Abort,
    Pass,
}

impl<Kind> Filter<Kind> {
    pub fn resolve<'a>(&'a self, extensions: &'a Extensions<Kind>) -> Resolved<'a, Kind> {
        let Some(Subscription { type_urls, default_config }) = &self.config_discovery else {
            return self.typed_config.as_ref().map_or(Resolved::Unknown, Resolved::Known);
        };
        let mut kinds = type_urls.iter().map(|url| message_name(url));
        let arrived = kinds.clone().find_map(|it| extensions.get(&(self.name.clone(), it.into())));
        match arrived {
            Some(kind) => Resolved::Known(kind),
            None if kinds
                .any(|it| it.ends_with(".Wasm") || it.ends_with(".DynamicModuleFilter")) =>
            {
                Resolved::Awaited(match default_config {
                    None => Fallback::Error,
                    Some(default) if default.fields.get("abort").is_some() => Fallback::Abort,
                    Some(_) => Fallback::Pass,
                })
            }
            None => Resolved::Unknown,
        }
    }
}
