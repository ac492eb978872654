//! What a policy needs that a mesh's manifests do not give it.

use super::flags::Flags;
use crate::cli::load::PolicyFile;
use crate::cli::needs;
use crate::config::{Config, Password};

pub fn for_istio(config: &Config, flags: &Flags) -> Vec<String> {
    // Labels can select sidecars, and a Gateway's name cannot.
    let has_labels = flags.target().is_ok_and(|target| target.contains('='));
    let forged = needs::rule_by_ip(config).filter(|_| has_labels).map(|rule| {
        format!(
            "rule {rule} counts by `ip`, which can be forged on a sidecar: a caller chooses its own \
             with X-Forwarded-For. Unless the target is a gateway, count callers by \
             `property: [connection, uri_san_peer_certificate]`"
        )
    });
    let advice = "must be in the proxy's container before you apply this, which takes a restart";
    let absent = variable(config).into_iter().chain(files(config));
    forged.into_iter().chain(absent.map(|it| format!("{it} {advice}"))).collect()
}

pub fn for_envoy_gateway(file: &PolicyFile, flags: &Flags) -> Vec<String> {
    let has_key = |name: &str| file.tree.get("attributes")?.get(name)?.get("jwt_metadata_key");
    let keyless = needs::claims(&file.config).filter(|it| has_key(it.attribute).is_none());
    let claims = keyless.map(|claim| {
        format!(
            "attributes.{}: set `jwt_metadata_key` to the name of the SecurityPolicy's provider. \
             Envoy Gateway keeps the claims under that, so this one would never be found",
            claim.attribute
        )
    });
    let unfilled = variable(&file.config).filter(|_| flags.secret.is_none());
    let unfilled = unfilled.map(|it| format!("nothing here sets {it}; pass --secret NAME"));
    let unmounted = files(&file.config)
        .map(|it| format!("nothing here mounts {it}; add a volume for it to the EnvoyProxy"));
    claims.chain(unfilled).chain(unmounted).collect()
}

fn variable(config: &Config) -> Option<String> {
    match config.redis.as_ref()?.connection.password.as_ref()? {
        Password::Env(name) => Some(format!("the variable {name:?}")),
        Password::File(_) => None,
    }
}

fn files(config: &Config) -> impl Iterator<Item = String> {
    let connection = config.redis.as_ref().map(|redis| &redis.connection);
    let password = connection.and_then(|it| match &it.password {
        Some(Password::File(path)) => Some(path),
        _ => None,
    });
    let tls = connection.and_then(|it| it.tls.as_ref()).into_iter();
    let of_tls = tls.flat_map(|tls| [&tls.ca, &tls.cert, &tls.key]).flatten();
    password.into_iter().chain(of_tls).map(|path| format!("the file {path:?}"))
}
