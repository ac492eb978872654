//! Warnings about a declared attribute.

use super::patterns::{problem, samples, seek_all};
use crate::config::patterns::paths::PathTemplates;
use crate::config::validated::Config;
use crate::config::validated::amounts::digits;
use crate::config::validated::attribute::{Attribute, AttributeId, Origin, Source};

/// The first parts of Envoy's attributes. The last two have no values before the response.
const PROPERTY_ROOTS: [&str; 9] = [
    "connection",
    "destination",
    "filter_state",
    "metadata",
    "request",
    "source",
    "xds",
    "response",
    "upstream",
];

pub fn warnings(config: &Config, id: AttributeId, attribute: &Attribute) -> Vec<String> {
    let of_sources = attribute.sources().iter().flat_map(|it| of_source(config, id, it));
    let origin = origin(config, &attribute.origin).map(String::from);
    let mut found: Vec<_> = origin.into_iter().chain(of_sources).collect();
    if found.is_empty() && is_unused(config, id, attribute) {
        found.push("no rule, `match` or `except` reads it".to_owned());
    }
    found
}

fn origin(config: &Config, origin: &Origin) -> Option<&'static str> {
    // Other braces are a hash tag.
    let has_placeholder = |key: &str| {
        let mut names = key.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        key.contains("${") || names.any(|name| config.attributes.find(name.trim()).is_ok())
    };
    match origin {
        Origin::Redis(_) if config.redis.is_none() => {
            Some("never has a value, because there is no `redis` section")
        }
        Origin::Request(sources)
            if sources.iter().any(Source::is_set_by_client)
                && !sources.iter().all(Source::is_set_by_client) =>
        {
            Some(
                "falls back from a verified source to one that clients set, so they can pose as anybody",
            )
        }
        Origin::Redis(value) if has_placeholder(&value.key) => Some(
            "its key is taken letter for letter, with its braces; for a value that depends on \
             another attribute, use redis_hash and field_from",
        ),
        _ => None,
    }
}

/// The log shows `user`, so that one always has a use.
fn is_unused(config: &Config, id: AttributeId, attribute: &Attribute) -> bool {
    attribute.is_declared() && attribute.name != "user" && !config.reads(id)
}

fn of_source(config: &Config, id: AttributeId, source: &Source) -> Vec<String> {
    let as_list = |text: &str| format!("[{}]", text.replace('.', ", "));
    Vec::from_iter(match source {
        Source::Path(templates) => return of_templates(config, config.attributes.name(id), templates),
        // A claim whose name is a URL has dots of its own.
        Source::Claim { path, is_bare: true, .. } => (path.last())
            .filter(|name| name.contains('.') && !name.contains([':', '/']))
            .map(|name| {
                let nested = as_list(name);
                format!("`{name}` is one claim's whole name; write {nested} for a nested claim, or [{name}] if that is meant")
            }),
        Source::Body(path) | Source::ResponseBody(path) => match &path[..] {
            [name] if name.contains('.') && !name.contains([':', '/']) => {
                Some(format!("`{name}` is one field's whole name in JSON; write {} for a nested field", as_list(name)))
            }
            _ => path.iter().find(|name| digits(name.as_bytes()).is_some()).map(|name| {
                format!("`{name}` is taken for a field's name, since there is no index into an array")
            }),
        },
        Source::Property(path) => path.first().and_then(|first| {
            let root = PROPERTY_ROOTS.into_iter().find(|it| first.split('.').next() == Some(it))?;
            match root {
                "response" | "upstream" if config.reads_before_response(id) => Some(format!("`{root}` is not known when a request is decided")),
                _ => (first != root).then(|| format!("Envoy has no `{first}`; write {}", as_list(first))),
            }
        }),
        _ => None,
    })
}

fn of_templates(config: &Config, name: &str, templates: &PathTemplates) -> Vec<String> {
    let (table, first) = (&config.attributes, templates.first);
    let of_template = |index: usize| {
        let written = templates.written(index);
        let hiding = samples(written, AttributeId::PATH, table)
            .and_then(|samples| seek_all(table.listed(AttributeId::PATH), &samples, first))
            .map(|entry| entry.offset_from(first))
            .filter(|earlier| *earlier < index);
        let is_constant =
            templates.len() == 1 && written.contains('{') && templates.is_endpoint(index);
        match hiding {
            Some(earlier) => Some(format!(
                "`{written}` never wins, since `{}` fits first",
                templates.written(earlier)
            )),
            None if is_constant => {
                Some(format!("`{written}` has no `{{{name}}}`, so all its paths give one value"))
            }
            None => problem(config, AttributeId::PATH, written),
        }
    };
    (0..templates.len()).filter_map(of_template).collect()
}
