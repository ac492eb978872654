//! Who runs an Envoy, which decides how a finding is cured.

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Proxy {
    Sidecar,
    Waypoint,
    IstioGateway,
    /// Envoy Gateway's, or one with a bootstrap of the user's own.
    #[default]
    Other,
}

impl Proxy {
    pub fn of(node_id: &str) -> Self {
        match node_id.split_once('~') {
            Some(("sidecar", _)) => Self::Sidecar,
            Some(("waypoint", _)) => Self::Waypoint,
            Some(("router", _)) => Self::IstioGateway,
            _ => Self::Other,
        }
    }

    pub fn is_istio(self) -> bool {
        self != Self::Other
    }
}
