//! What a policy needs that a mesh's manifests do not give it.

use super::flags::Flags;
use crate::config::{Config, Password};

/// How the labels start that only the pods of a Gateway have.
const GATEWAY_LABELS: [&str; 4] = [
    "gateway.networking.k8s.io/",
    "gateway.istio.io/",
    "istio.io/gateway-name=",
    "istio.io/waypoint-for=",
];

pub fn for_istio(config: &Config, flags: &Flags) -> Vec<String> {
    let advice = "must be in the proxy's container before you apply this, which takes a restart";
    let unmounted = variable(config).into_iter().chain(files(config));
    let mut labels = flags.target().unwrap_or_default().split(',');
    let by_labels =
        labels.any(|label| GATEWAY_LABELS.iter().any(|it| label.trim().starts_with(it)));
    let ignored = "a waypoint ignores manifests that select it by labels; pass its Gateway's name \
                   as --target";
    unmounted.map(|it| format!("{it} {advice}")).chain(by_labels.then(|| ignored.into())).collect()
}

pub fn for_envoy_gateway(config: &Config, flags: &Flags) -> Vec<String> {
    let unfilled = variable(config).filter(|_| flags.secret.is_none());
    let unfilled = unfilled.map(|it| format!("nothing here sets {it}; pass --secret NAME"));
    let unmounted = files(config)
        .map(|it| format!("nothing here mounts {it}; add a volume for it to the EnvoyProxy"));
    unfilled.into_iter().chain(unmounted).collect()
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
