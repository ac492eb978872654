//! What a policy relies on the Envoy around it for.

use crate::config::{AttributeId, Config, Source};

/// An attribute that comes from `jwt_authn`.
pub struct Claim<'a> {
    pub attribute: &'a str,
    /// Unset if any provider's will do.
    pub metadata_key: Option<&'a str>,
}

fn sources_read(config: &Config) -> impl Iterator<Item = (&str, &Source)> {
    let read = config.attributes.iter().filter(|(id, _)| config.reads(*id));
    read.flat_map(|(_, it)| it.sources().iter().map(|source| (it.name.as_str(), source)))
}

pub fn claims(config: &Config) -> impl Iterator<Item = Claim<'_>> {
    sources_read(config).filter_map(|(attribute, source)| match source {
        Source::Claim { metadata_key: key, .. } => {
            Some(Claim { attribute, metadata_key: key.as_deref() })
        }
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

/// What depends on the client's address, if anything does.
pub fn use_of_ip(config: &Config) -> Option<String> {
    let is_of_ip = |id: &AttributeId| config.attributes.chain(*id).any(|it| it == AttributeId::IP);
    match config.rules().find(|(_, rule)| rule.identity().any(|id| is_of_ip(&id))) {
        Some((_, rule)) => Some(format!("{} counts by `ip`", rule.name)),
        None => config.reads(AttributeId::IP).then(|| "The policy reads `ip`".to_owned()),
    }
}
