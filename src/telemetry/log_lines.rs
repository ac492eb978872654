//! Who a request came from, in a form that is safe to log.

use super::access_log::EVERYBODY;
use crate::config::{AttributeId, Config, Rule, RuleId};
use crate::policy::CounterKey;
use crate::request::Attributes;

const MAX_VALUE_BYTES: usize = 128;

/// The IP, the `user` if there is such an attribute, and the segments and priced models of `rules`. An
/// attribute with several values is there once for each.
pub fn describe_client(attributes: &Attributes, rules: &[RuleId]) -> String {
    let config = attributes.config;
    let rules = || rules.iter().filter_map(|rule| config.rule(*rule));
    let shown = config.attributes.iter().filter(|(id, attribute)| {
        *id == AttributeId::IP
            || attribute.name == "user"
            || rules().any(|it| {
                it.identity().any(|it| it == *id) || it.price_attributes.first() == Some(id)
            })
    });
    let mut fields = Vec::new();
    for (id, _) in shown {
        // Of values that cannot all be known, it shows the first.
        let _ = attributes.each_reading(&mut || fields.push(field(attributes, id)));
    }
    fields.dedup();
    fields.join(" ")
}

/// Whose counter it is, as far as its key tells. That has only bytes which are safe to log.
pub fn describe_key(key: &CounterKey, rule: &Rule, config: &Config) -> String {
    let (tag, names) = (key.tag(), config.segment_names(rule));
    if names.is_empty() || tag.starts_with("##") {
        return format!("client=\"{}\"", if names.is_empty() { EVERYBODY } else { tag });
    }
    let fields = names.iter().zip(tag.split(',')).map(|(name, it)| format!("{name}=\"{it}\""));
    fields.collect::<Vec<_>>().join(" ")
}

/// The key that an attribute is read from, and the client's value that names the field in it.
pub fn describe_lookup(attributes: &Attributes, id: AttributeId) -> String {
    let Some(source) = attributes.config.attributes.redis_value(id) else { return String::new() };
    let key = format!("key=\"{}\"", source.key.as_bytes().escape_ascii());
    source.field_from.into_iter().fold(key, |key, from| key + " " + &field(attributes, from))
}

fn field(attributes: &Attributes, id: AttributeId) -> String {
    let value = attributes.public_value(id).unwrap_or_default();
    let value = value.get(..MAX_VALUE_BYTES).unwrap_or(value);
    format!("{}=\"{}\"", attributes.config.attributes.name(id), value.escape_ascii())
}
