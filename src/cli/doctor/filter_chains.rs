//! The chains of HTTP filters that a listener has, and which of them need a limiter.

use super::dump::{Dump, HttpFilter, Listener, Manager, NetworkKind, Proxy, Resolved};

/// The filters of one connection manager, or of one kind of upgrade in it.
pub struct HttpChain<'a> {
    pub place: String,
    pub listener: &'a Listener,
    pub manager: &'a Manager,
    pub filters: &'a [HttpFilter],
    /// Whether a network filter before the manager notes the connection's peer.
    pub has_peer: bool,
}

pub fn http_chains<'a>(dump: &'a Dump, listener: &'a Listener) -> Vec<HttpChain<'a>> {
    let (mut http_chains, is_only_chain) = (Vec::new(), listener.chains().nth(1).is_none());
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
        http_chains.extend(all.map(|(place, filters)| HttpChain {
            place,
            listener,
            manager,
            filters,
            has_peer,
        }));
    }
    http_chains
}

/// Istio marks a gateway's listeners as outbound too.
pub fn is_outgoing(dump: &Dump, listener: &Listener) -> bool {
    dump.proxy == Proxy::Sidecar && listener.is_outbound()
}

/// Whether all that it sees is `CONNECT`, whose bytes go to the listener that reads the requests.
pub fn only_ends_tunnels(dump: &Dump, HttpChain { manager, .. }: &HttpChain) -> bool {
    let reads_requests = |cluster: &str| {
        let name = dump.clusters.as_ref()?.get(cluster)?.internal_listener.as_ref()?;
        let inner = dump.listeners.iter().find(|it| it.name() == *name)?;
        dump.kinds(inner).find(|kind| matches!(kind, NetworkKind::Manager(_)))
    };
    let hosts = dump.routes_of(manager).into_iter().flat_map(|it| &it.virtual_hosts);
    let mut routes = hosts.flat_map(|host| &host.routes).peekable();
    // Istio's is one even while the inner listener has no HTTP service, or is warming.
    (dump.proxy.is_istio() && manager.stat_prefix == "connect_terminate")
        || (routes.peek().is_some()
            && routes.all(|route| route.tunnel_cluster().and_then(reads_requests).is_some()))
}

/// A mesh's own listeners serve metrics and probes.
pub fn needs_no_limiter(
    dump: &Dump,
    chain @ HttpChain { listener, manager, .. }: &HttpChain,
) -> bool {
    let of_envoy_gateway = ["envoy-gateway-proxy-stats-", "envoy-gateway-proxy-ready-"];
    is_outgoing(dump, listener)
        || only_ends_tunnels(dump, chain)
        || of_envoy_gateway.iter().any(|prefix| listener.name().starts_with(prefix))
        || (dump.proxy.is_istio() && ["stats", "agent"].contains(&manager.stat_prefix.as_str()))
}
