//! The client's address, as far as trusted proxies vouch for it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::view::Request;
use crate::canonical::address;
use crate::config::{ClientIp, Trust};

pub fn client_ip(settings: &ClientIp, request: &dyn Request) -> Option<IpAddr> {
    let peer = request.peer().and_then(|peer| address(&peer));
    let is_proxy = |client: Option<IpAddr>, hops_walked: usize| match &settings.trust {
        Trust::Nobody => false,
        Trust::Hops(hops) => hops_walked < *hops,
        Trust::Proxies(networks) => {
            client.is_some_and(|client| networks.iter().any(|network| network.contains(&client)))
        }
    };
    if !is_proxy(peer, 0) {
        return peer;
    }

    let lines = request.header_lines(&settings.header);
    let entries = lines.iter().rev().flat_map(|line| line.rsplit(|byte| *byte == b','));
    let mut entries = entries.map(address).peekable();
    if settings.envoy_appends && request.is_inside_envoy() {
        // Envoy appends the peer, or its own address if the peer is localhost.
        let localhost = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(Some);
        entries.next_if(|last| *last == peer || localhost.contains(&peer));
    }
    let mut client = peer;
    for (hops_walked, entry) in entries.enumerate() {
        if entry.is_none() || !is_proxy(client, hops_walked) {
            break;
        }
        client = entry;
    }
    client
}
