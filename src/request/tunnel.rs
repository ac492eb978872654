//! The caller's connection in Istio's ambient mode, where it arrives in a tunnel.
//!
//! The certificates are the tunnel's, and requests are read on a connection inside it that has none.
//! Istio passes the identities on in filter state, which no client can write.

use super::view::Request;

const PEER: &str = "io.istio.peer_principal";
const LOCAL: &str = "io.istio.local_principal";

/// As Envoy has it, but for what it knows only of the tunnel.
pub fn property(request: &dyn Request, path: &[&str]) -> Vec<Vec<u8>> {
    let of_tunnel =
        |key| request.property(&["filter_state", key]).pop().filter(|it| !it.is_empty());
    let own = request.property(path);
    let replacement = match path {
        ["connection", "uri_san_peer_certificate"] if own.is_empty() => of_tunnel(PEER),
        ["connection", "uri_san_local_certificate"] if own.is_empty() => of_tunnel(LOCAL),
        ["connection", "mtls"] => of_tunnel(PEER).map(|_| "true".into()),
        _ => None,
    };
    replacement.map_or(own, |value| vec![value])
}
