//! The ways that a request can take through a listener, and which of them need a limiter.

use super::dump::{Dump, HttpFilter, Listener, Manager, NetworkKind, Resolved};

/// The filters of one connection manager, or of one kind of upgrade in it.
pub struct Way<'a> {
    pub place: String,
    pub listener: &'a Listener,
    pub manager: &'a Manager,
    pub filters: &'a [HttpFilter],
    /// Whether a network filter before the manager notes the connection's peer.
    pub has_peer: bool,
}

pub fn ways<'a>(dump: &'a Dump, listener: &'a Listener) -> Vec<Way<'a>> {
    let (mut ways, is_only_chain) = (Vec::new(), listener.chains().nth(1).is_none());
    for (index, chain) in listener.chains().enumerate() {
        let kinds = chain.filters.iter().map(|it| it.resolve(&dump.network_extensions));
        let mut has_peer = false;
        let mut kinds =
            kinds.inspect(|it| has_peer |= matches!(it.known(), Some(NetworkKind::Peer)));
        let Some(manager) = kinds.find_map(|it| match it {
            Resolved::Known(NetworkKind::Manager(manager)) => Some(manager),
            _ => None,
        }) else {
            continue;
        };
        let place = match chain.name.as_str() {
            _ if is_only_chain => listener.name(),
            "" => format!("{}, filter chain {}", listener.name(), index + 1),
            name => format!("{}, filter chain {name}", listener.name()),
        };
        let upgrades = manager.upgrade_configs.iter().filter(|it| !it.filters.is_empty());
        let upgrades =
            upgrades.map(|it| (format!("{place}, upgrade {}", it.upgrade_type), &it.filters));
        let all = [(place.clone(), &manager.http_filters)].into_iter().chain(upgrades);
        ways.extend(all.map(|(place, filters)| Way {
            place,
            listener,
            manager,
            filters,
            has_peer,
        }));
    }
    ways
}

/// Istio marks a gateway's listeners as outbound too.
pub fn is_outgoing(dump: &Dump, listener: &Listener) -> bool {
    dump.is_sidecar() && listener.is_outbound()
}

/// A mesh's own listeners serve metrics and probes, or unwrap tunnels for another listener.
pub fn needs_no_limiter(dump: &Dump, Way { listener, manager, .. }: &Way) -> bool {
    let of_envoy_gateway = ["envoy-gateway-proxy-stats-", "envoy-gateway-proxy-ready-"];
    let of_istio = ["stats", "agent", "connect_terminate"];
    is_outgoing(dump, listener)
        || of_envoy_gateway.iter().any(|prefix| listener.name().starts_with(prefix))
        || (dump.is_istio() && of_istio.contains(&manager.stat_prefix.as_str()))
}
