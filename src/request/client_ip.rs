//! The client's address, as far as trusted proxies vouch for it.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::forwarding::{address_in, entries};
use super::view::Request;
use crate::canonical::address;
use crate::config::{ClientIp, Trust};

const MAX_SHOWN_BYTES: usize = 128;

/// What a trusted proxy has written in place of an address.
pub struct BadAddress {
    header: String,
    entry: Vec<u8>,
}

impl Display for BadAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { header, entry } = self;
        let entry = entry.escape_ascii();
        write!(
            out,
            "{header} holds no address in \"{entry}\", so `ip` is the proxy's; check client_ip"
        )
    }
}

pub fn client_ip(
    settings: &ClientIp,
    request: &dyn Request,
) -> (Option<IpAddr>, Option<BadAddress>) {
    let written = request.peer().unwrap_or_default();
    let peer = address(&written);
    let is_proxy = |client: Option<IpAddr>, hops_walked: usize| match &settings.trust {
        Trust::Nobody => false,
        Trust::Hops(hops) => hops_walked < *hops,
        Trust::Proxies(networks) => {
            client.is_some_and(|client| networks.iter().any(|network| network.contains(&client)))
        }
    };
    if !is_proxy(peer, 0) {
        return (peer, None);
    }

    let lines = request.header_lines(&settings.header);
    let mut entries = (lines.iter().rev().flat_map(|line| entries(line, settings.syntax)))
        .map(|entry| (entry, address_in(entry, settings.syntax)))
        .peekable();
    let mut hops_walked = 0;
    if request.is_inside_envoy() && settings.has_usual_header() {
        // An address that Envoy itself has taken from the header has no port. Then Envoy has walked
        // a part of the way already, and those hops count.
        let is_from_header = written.ends_with(b":0") && peer.is_some();
        let is_peer = |(_, entry): (_, Option<IpAddr>)| entry == peer;
        if let Some(place) = is_from_header.then(|| entries.clone().position(is_peer)).flatten() {
            entries.nth(place);
            hops_walked = place + usize::from(!settings.envoy_appends);
        } else if settings.envoy_appends {
            // Envoy appends the peer, or its own address if the peer is localhost.
            let localhost = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(Some);
            entries.next_if(|last| is_peer(*last) || localhost.contains(&peer));
        }
    }
    let mut client = peer;
    for ((entry, address), hops_walked) in entries.zip(hops_walked..) {
        if !is_proxy(client, hops_walked) {
            break;
        }
        if address.is_none() {
            let entry = entry.trim_ascii().iter().take(MAX_SHOWN_BYTES).copied().collect();
            return (client, Some(BadAddress { header: settings.header.clone(), entry }));
        }
        client = address;
    }
    (client, None)
}
