//! The client's address, as far as trusted proxies vouch for it.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::forwarding::{address_in, entries};
use super::view::Request;
use crate::canonical::address;
use crate::config::{AddressSyntax, ClientIp, FORWARDED_FOR, Trust};

/// The filter state in which a network filter from `render` keeps the connection's peer.
pub const PEER_STATE: &str = "slidegate.peer";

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

/// How far along `X-Forwarded-For` Envoy itself has come.
struct Start {
    client: Option<IpAddr>,
    /// The entries at the header's end that are behind it.
    entries_passed: usize,
    hops_walked: usize,
}

/// `remote` is what Envoy has taken for the client, and `header` is the addresses in
/// `X-Forwarded-For`, from the last. An address that Envoy has taken from a header has no port.
fn start_from_header(
    remote: Option<IpAddr>,
    header: impl Iterator<Item = Option<IpAddr>>,
    settings: &ClientIp,
    request: &dyn Request,
) -> Option<Start> {
    let peer = request.property(&["filter_state", PEER_STATE]).pop().map(|peer| address(&peer));
    let mut header = header.peekable();
    let last = *header.peek()?;
    let place = header.position(|entry| entry == remote)?;
    Some(match peer {
        // Told of no proxy, Envoy takes the last entry, which the client itself can have written.
        Some(peer) if place == 0 => Start { client: peer, entries_passed: 0, hops_walked: 0 },
        _ => {
            let has_appended =
                settings.envoy_appends && place > 0 && peer.is_none_or(|peer| peer == last);
            let hops_walked = place + usize::from(!has_appended);
            Start { client: remote, entries_passed: place + 1, hops_walked }
        }
    })
}

fn start(settings: &ClientIp, request: &dyn Request) -> Start {
    let written = request.remote_address().unwrap_or_default();
    let (remote, has_no_port) = (address(&written), written.ends_with(b":0"));
    let at_remote = Start { client: remote, entries_passed: 0, hops_walked: 0 };
    if !request.is_inside_envoy() || (settings.trust == Trust::Nobody && !has_no_port) {
        return at_remote;
    }
    let lines = request.header_lines(FORWARDED_FOR).exact;
    let mut header = lines.iter().rev().flat_map(|line| entries(line, AddressSyntax::List));
    let start = (has_no_port && remote.is_some())
        .then(|| start_from_header(remote, header.clone().map(address), settings, request));
    let start = start.flatten().unwrap_or_else(|| {
        // Envoy appends the peer, or its own address if the peer is localhost, and never a port.
        let last = header.next().and_then(|it| str::from_utf8(it).ok()?.trim().parse().ok());
        let last = last.map(|it: IpAddr| it.to_canonical());
        let localhost = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(Some);
        let has_appended = settings.envoy_appends
            && last.is_some()
            && (last == remote || localhost.contains(&remote));
        Start { entries_passed: has_appended.into(), ..at_remote }
    });
    match settings.has_usual_header() {
        true => start,
        false => Start { entries_passed: 0, hops_walked: 0, ..start },
    }
}

pub fn client_ip(
    settings: &ClientIp,
    request: &dyn Request,
) -> (Option<IpAddr>, Option<BadAddress>) {
    let Start { mut client, entries_passed, hops_walked } = start(settings, request);
    let is_proxy = |client: Option<IpAddr>, hops_walked: usize| match &settings.trust {
        Trust::Nobody => false,
        Trust::Hops(hops) => hops_walked < *hops,
        Trust::Proxies(networks) => client.is_some_and(|client| networks.contains(client.into())),
    };
    if !is_proxy(client, hops_walked) {
        return (client, None);
    }
    let lines = request.header_lines(&settings.header).exact;
    let entries = (lines.iter().rev().flat_map(|line| entries(line, settings.syntax)))
        .map(|entry| (entry, address_in(entry, settings.syntax)))
        .skip(entries_passed);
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
