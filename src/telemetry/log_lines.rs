//! Who a request came from, in a form that is safe to log.

use std::collections::BTreeSet;

use crate::config::{AttributeId, RuleId};
use crate::request::Attributes;

const MAX_VALUE_BYTES: usize = 128;

/// The IP, the `user` if there is such an attribute, and the segments of `rules`.
pub fn describe_client(attributes: &Attributes, rules: impl Iterator<Item = RuleId>) -> String {
    let config = attributes.config;
    let segments = rules.filter_map(|rule| config.rule(rule)).flat_map(|rule| &rule.segment);
    let user = config.attributes.iter().find(|(_, attribute)| attribute.name == "user");
    let shown: BTreeSet<_> =
        segments.copied().chain([AttributeId::IP]).chain(user.map(|(id, _)| id)).collect();
    let field = |id: AttributeId| {
        let value = attributes.public_value(id).unwrap_or_default();
        let value = value.get(..MAX_VALUE_BYTES).unwrap_or(value);
        format!("{}=\"{}\"", config.attributes.name(id), value.escape_ascii())
    };
    shown.into_iter().map(field).collect::<Vec<_>>().join(" ")
}
