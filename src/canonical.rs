//! One spelling for each path, host, address and secret. Policies and requests both go through it.

use std::net::IpAddr;

use percent_encoding::percent_decode;
use sha2::{Digest, Sha256};

/// The part of `bytes` before the first `separator`, and the part after it if there is one.
pub fn split_once(bytes: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = bytes.splitn(2, |byte| *byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

fn lowercase(mut text: Vec<u8>) -> Vec<u8> {
    if text.is_ascii() {
        text.make_ascii_lowercase();
        return text;
    }
    let chunks = text.utf8_chunks();
    chunks.flat_map(|it| [it.valid().to_lowercase().as_bytes(), it.invalid()].concat()).collect()
}

/// Trimmed, and in one letter case.
pub fn folded(value: &[u8]) -> Vec<u8> {
    let first = value.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let value = value.get(first.len() - first.trim_start().len()..).unwrap_or_default();
    let last = value.utf8_chunks().last().filter(|chunk| chunk.invalid().is_empty());
    let last = last.map_or("", |chunk| chunk.valid());
    case_folded(value.get(..value.len() - (last.len() - last.trim_end().len())).unwrap_or_default())
}

/// In one letter case. Going by way of upper case also joins `ß` with `ss`, and `ς` with `σ`, as
/// Unicode's case folding does.
pub fn case_folded(value: &[u8]) -> Vec<u8> {
    if value.is_ascii() {
        return value.to_ascii_lowercase();
    }
    let mut folded = Vec::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        let mut push = |letter: char| folded.extend(letter.encode_utf8(&mut [0; 4]).bytes());
        for lower in chunk.valid().chars().flat_map(char::to_lowercase) {
            match lower {
                // Its upper case is `I`, but it is another letter than `i`.
                'ı' => push(lower),
                _ => lower.to_uppercase().flat_map(char::to_lowercase).for_each(&mut push),
            }
        }
        folded.extend(chunk.invalid());
    }
    folded
}

/// A name or a value of a query or a form. As bytes, because decoding to text would make different
/// clients equal.
pub fn form_decoded(encoded: &[u8]) -> Vec<u8> {
    let spaced: Vec<u8> =
        encoded.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_decode(&spaced).collect()
}

/// Stands for an encoded slash inside a segment. No text has this byte.
const KEPT_SLASH: u8 = 0xff;

/// The ways in which servers read a request target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathForm {
    /// Decoded, and then without dot segments.
    Clean,
    /// The same, but `%2F` stays inside its segment, as in most routers.
    WholeSegments,
    /// Decoded, with its dot segments.
    WithDots,
    AsSent,
}

fn without_query(target: &[u8]) -> &[u8] {
    split_once(split_once(target, b'#').0, b'?').0
}

/// The path of a request target in lower case, and otherwise untouched.
pub fn path_as_sent(target: &[u8]) -> Vec<u8> {
    lowercase(without_query(target).to_vec())
}

/// The path that a lenient server would serve for a request target.
pub fn path(target: &[u8]) -> Vec<u8> {
    lowercase(cased_path(target, PathForm::Clean))
}

/// What servers that clean less take a request target for, where that differs from its `clean` path.
pub fn other_paths(target: &[u8], clean: &[u8]) -> Vec<(PathForm, Vec<u8>)> {
    let mut forms = Vec::<(_, Vec<u8>)>::new();
    if !without_query(target).eq_ignore_ascii_case(clean) {
        for form in [PathForm::WholeSegments, PathForm::WithDots, PathForm::AsSent] {
            let path = lowercase(cased_path(target, form));
            if path != clean && forms.iter().all(|(_, earlier)| *earlier != path) {
                forms.push((form, path));
            }
        }
    }
    forms
}

/// One segment of a path, counted from 0, decoded and in its letter case.
pub fn path_segment(target: &[u8], form: PathForm, index: usize) -> Option<Vec<u8>> {
    let path = cased_path(target, form);
    Some(decoded_segment(path.split(|byte| *byte == b'/').nth(index + 1)?, form))
}

/// All of them.
pub fn path_segments(target: &[u8], form: PathForm) -> Vec<Vec<u8>> {
    let path = cased_path(target, form);
    path.split(|byte| *byte == b'/').skip(1).map(|it| decoded_segment(it, form)).collect()
}

fn decoded_segment(segment: &[u8], form: PathForm) -> Vec<u8> {
    let restore = |byte: &u8| if *byte == KEPT_SLASH { b'/' } else { *byte };
    match form {
        PathForm::Clean | PathForm::WithDots => segment.to_vec(),
        PathForm::WholeSegments => segment.iter().map(restore).collect(),
        PathForm::AsSent => percent_decode(split_once(segment, b';').0).collect(),
    }
}

fn cased_path(target: &[u8], form: PathForm) -> Vec<u8> {
    if form == PathForm::AsSent {
        return without_query(target).to_vec();
    }
    let (is_slash, resolves_dots) = (|byte: &u8| *byte == b'/', form != PathForm::WithDots);
    let mut path = Vec::with_capacity(target.len());
    for written in without_query(target).split(is_slash) {
        let mut decoded = std::borrow::Cow::from(percent_decode(split_once(written, b';').0));
        if form == PathForm::WholeSegments {
            decoded.to_mut().iter_mut().filter(|it| is_slash(it)).for_each(|it| *it = KEPT_SLASH);
        }
        for segment in decoded.split(is_slash) {
            match segment {
                b"" => {}
                b"." if resolves_dots => {}
                b".." if resolves_dots => {
                    path.truncate(path.iter().rposition(is_slash).unwrap_or(0))
                }
                name => {
                    path.push(b'/');
                    path.extend_from_slice(name);
                }
            }
        }
    }
    if path.is_empty() {
        path.push(b'/');
    }
    path
}

/// Lower case, without the port or the dot that may end a full name.
pub fn host(authority: &[u8]) -> Vec<u8> {
    let name = match authority.iter().position(|byte| *byte == b']') {
        Some(bracket) => authority.get(..=bracket).unwrap_or_default(),
        None => split_once(authority, b':').0,
    };
    name.strip_suffix(b".").unwrap_or(name).to_ascii_lowercase()
}

/// Reads an address that may have a port, brackets or a zone. IPv4-mapped addresses become IPv4.
pub fn address(written: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(written).ok()?.trim();
    let is_port = |port: &str| port.parse::<u16>().is_ok();
    let bare = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(bracketed), _) => {
            let (inside, after) = bracketed.split_once(']')?;
            (after.is_empty() || after.strip_prefix(':').is_some_and(is_port)).then_some(inside)?
        }
        (None, Some((ipv4, port))) if is_port(port) => ipv4,
        (None, _) => text,
    };
    let without_zone = bare.split_once('%').map_or(bare, |(address, _)| address);
    without_zone.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// SHA-256 in hex: the only form in which a secret is stored or shown.
pub fn digest(value: &[u8]) -> String {
    hex::encode(Sha256::digest(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_is_one_path() {
        for target in [
            "/api/login",
            "//api///login/",
            "/API/Login?next=/home",
            "/api/./x/../login#top",
            "/../../api/login",
            "/%61pi%2Flogin",
            "/api;v=1/x/..;/login;jsessionid=7",
            "/api/x/%2e%2E/login",
        ] {
            assert_eq!(path(target.as_bytes()), b"/api/login", "{target}");
        }
        assert_eq!(path(b"/%2561pi"), b"/%61pi", "decoded once");
        assert_eq!(path(b"/..?x"), b"/");
        assert_eq!(path(b"/CAF%C3%89"), "/café".as_bytes());
        assert_eq!(path(b"/A%C3%89%FF"), b"/a\xc3\xa9\xff");
    }

    #[test]
    fn every_case_of_a_name_is_one_name() {
        for name in ["straße", " STRASSE\t", "\u{a0}STRAẞE\u{3000}", "ſtrasse"] {
            assert_eq!(folded(name.as_bytes()), b"strasse", "{name}");
        }
        assert_eq!(folded("ΟΔΟΣ".as_bytes()), folded("οδος".as_bytes()));
        assert_ne!(folded("admın".as_bytes()), b"admin");
        assert_eq!(folded(b" A \xff B "), b"a \xff b");
    }

    #[test]
    fn a_host_loses_case_port_and_final_dot() {
        assert_eq!(host(b"API.Example.com.:8443"), b"api.example.com");
        assert_eq!(host(b"[2001:DB8::1]:80"), b"[2001:db8::1]");
    }

    #[test]
    fn every_spelling_of_an_address_is_one_address() {
        for written in ["192.0.2.7", " 192.0.2.7:80 ", "::ffff:192.0.2.7", "[::FFFF:c000:207]:1"] {
            assert_eq!(address(written.as_bytes()), "192.0.2.7".parse().ok(), "{written}");
        }
        for written in ["2001:db8::1", "[2001:0DB8:0:0:0:0:0:1]", "[2001:db8::1%eth0]:443"] {
            assert_eq!(address(written.as_bytes()), "2001:db8::1".parse().ok(), "{written}");
        }
        for written in ["", "unknown", "192.0.2", "192.0.2.7:x", "[::1", "[::1]x", "010.0.0.1"] {
            assert_eq!(address(written.as_bytes()), None, "{written}");
        }
    }
}
