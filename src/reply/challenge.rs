//! The `WWW-Authenticate` header of a 401.

use crate::config::{AttributeId, Config, Source};

/// The ways to send the credential from which the `missing` attribute follows.
pub fn challenges(config: &Config, missing: AttributeId) -> String {
    let table = &config.attributes;
    let (mut found, credential) = (Vec::new(), table.chain(missing).last());
    let Some(attribute) = credential.and_then(|id| table.get(id)) else { return String::new() };
    let is_scheme = |it: &&str| it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let prefix = attribute.strip_prefix.as_deref().map(str::trim).filter(|it| !it.is_empty());
    for source in attribute.sources() {
        let challenge = match source {
            Source::BasicAuth(_) => r#"Basic realm="api""#,
            Source::Claim { .. } => "Bearer",
            Source::Header(name) if name == "authorization" => {
                prefix.filter(is_scheme).unwrap_or("Bearer")
            }
            _ => continue,
        };
        found.extend((!found.contains(&challenge)).then_some(challenge));
    }
    // No scheme is registered for a key in a header or a parameter of its own.
    if found.is_empty() { "ApiKey".to_owned() } else { found.join(", ") }
}
