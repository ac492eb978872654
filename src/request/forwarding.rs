//! The headers in which proxies name the client.

use std::net::IpAddr;

use crate::canonical::{address, split_once};
use crate::config::AddressSyntax;

/// A line's entries, from the last. Only those at the end are a proxy's, so nothing that a client
/// has put before them may change how they are read.
pub fn entries(line: &[u8], syntax: AddressSyntax) -> impl Iterator<Item = &[u8]> + Clone {
    parts_from_end(line, b',', syntax == AddressSyntax::Forwarded)
}

pub fn address_in(entry: &[u8], syntax: AddressSyntax) -> Option<IpAddr> {
    match syntax {
        AddressSyntax::List => address(entry),
        AddressSyntax::Forwarded => {
            let mut pairs = parts_from_end(entry, b';', true).map(|pair| split_once(pair, b'='));
            let node = pairs.find(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(b"for"));
            // Some proxies write a bare address.
            let node = node.and_then(|(_, node)| node).unwrap_or(entry).trim_ascii();
            let node =
                node.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(node);
            // A port that starts with `_` is obfuscated.
            address(without_port(node, |port| port.starts_with(b"_")))
        }
        AddressSyntax::AlwaysWithPort => {
            let is_port = |port: &[u8]| !port.is_empty() && port.iter().all(u8::is_ascii_digit);
            address(without_port(entry.trim_ascii(), is_port)).or_else(|| address(entry))
        }
    }
}

fn without_port(node: &[u8], is_port: impl Fn(&[u8]) -> bool) -> &[u8] {
    let mut parts = node.rsplitn(2, |byte| *byte == b':');
    match (parts.next(), parts.next()) {
        (Some(port), Some(host)) if is_port(port) => host,
        _ => node,
    }
}

/// Where text `has_quotes`, a separator inside them is none.
fn parts_from_end(
    text: &[u8],
    separator: u8,
    has_quotes: bool,
) -> impl Iterator<Item = &[u8]> + Clone {
    let mut unread = Some(text);
    std::iter::from_fn(move || {
        let (text, mut is_quoted) = (unread.take()?, false);
        let mut before = text;
        while let Some((byte, rest)) = before.split_last() {
            if *byte == separator && !is_quoted {
                unread = Some(rest);
                break;
            }
            let backslashes = || rest.iter().rev().take_while(|byte| **byte == b'\\').count();
            is_quoted ^= has_quotes && *byte == b'"' && backslashes().is_multiple_of(2);
            before = rest;
        }
        text.get(before.len()..)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_address(line: &str, syntax: AddressSyntax) -> Option<String> {
        let entry = entries(line.as_bytes(), syntax).next()?;
        address_in(entry, syntax).map(|address| address.to_string())
    }

    #[test]
    fn forwarded_gives_the_last_elements_for() {
        for (line, expected) in [
            ("for=198.51.100.7;proto=https", Some("198.51.100.7")),
            ("for=6.6.6.6, proto=https; For=\"198.51.100.7:80\"", Some("198.51.100.7")),
            ("for=\"[2001:db8::17]:4711\";by=10.0.0.1", Some("2001:db8::17")),
            ("for=\"[2001:db8::17]:_hidden\"", Some("2001:db8::17")),
            ("198.51.100.7", Some("198.51.100.7")),
            ("for=\"6.6.6.6, for=198.51.100.7", Some("198.51.100.7")),
            ("for=198.51.100.7;host=\"a,for=6.6.6.6;x\"", Some("198.51.100.7")),
            (r#"for=198.51.100.7;host="a\";for=6.6.6.6;x=\\""#, Some("198.51.100.7")),
            ("for=6.6.6.6, for=unknown", None),
            ("for=6.6.6.6, by=10.0.0.1", None),
            ("for=_hidden", None),
        ] {
            assert_eq!(last_address(line, AddressSyntax::Forwarded).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn cloudfronts_last_group_is_the_port_even_where_it_could_be_a_part_of_the_address() {
        for (line, expected) in [
            ("2001:db8:1:2:a:b:c:d:46532", "2001:db8:1:2:a:b:c:d"),
            ("2001:db8::1:443", "2001:db8::1"),
            ("2001:db8:::443", "2001:db8::"),
            ("[2001:db8::1]:443", "2001:db8::1"),
            ("198.51.100.7:46532", "198.51.100.7"),
            ("198.51.100.7", "198.51.100.7"),
        ] {
            assert_eq!(last_address(line, AddressSyntax::AlwaysWithPort).unwrap(), expected);
        }
    }
}
