//! What a policy relies on the Envoy around it for.

use crate::config::{AttributeId, Config, Source};

/// An attribute that comes from `jwt_authn`.
pub struct Claim<'a> {
    pub attribute: &'a str,
    pub metadata_key: &'a str,
}

fn sources_read(config: &Config) -> impl Iterator<Item = (&str, &Source)> {
    let read = config.attributes.iter().filter(|(id, _)| config.reads(*id));
    read.flat_map(|(_, it)| it.sources().iter().map(|source| (it.name.as_str(), source)))
}

pub fn claims(config: &Config) -> impl Iterator<Item = Claim<'_>> {
    sources_read(config).filter_map(|(attribute, source)| match source {
        // It follows metadata, filter_metadata and the filter's name.
        Source::Claim { path, .. } => Some(Claim { attribute, metadata_key: path.get(3)? }),
        _ => None,
    })
}

/// `name` is in lower case.
pub fn reads_header(config: &Config, name: &str) -> bool {
    sources_read(config).any(|(_, source)| match source {
        Source::Header(header) => header == name,
        Source::BasicAuth(_) => name == "authorization",
        Source::Cookie(_) => name == "cookie",
        _ => false,
    })
}

/// The name of the first rule that counts by the client's address.
pub fn rule_by_ip(config: &Config) -> Option<&str> {
    let is_of_ip = |id: &AttributeId| config.attributes.chain(*id).any(|it| it == AttributeId::IP);
    let (_, rule) = config.rules().find(|(_, rule)| rule.segment.iter().any(is_of_ip))?;
    Some(&rule.name)
}
