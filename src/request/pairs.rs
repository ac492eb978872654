//! Values from a query string or a cookie header.

use percent_encoding::percent_decode;

use crate::canonical::{case_folded, form_decoded, split_once};

/// The values under one name, in order.
#[derive(Debug, Default, PartialEq)]
pub struct Found {
    /// Those that any server finds.
    pub plain: Vec<Vec<u8>>,
    /// Those that only some do.
    pub to_some: Vec<Vec<u8>>,
}

/// A name as the most lenient servers compare it. ASP.NET ignores letter case, PHP reads `a.b` as
/// `a_b` and stops at a NUL, and to many, `a[]` and `a[0]` are a list under `a`.
fn loose_name(decoded: &[u8]) -> Vec<u8> {
    let mut name = case_folded(split_once(decoded, 0).0.trim_ascii());
    while let Some(inner) = name.strip_suffix(b"]")
        && let Some(start) = inner.iter().rposition(|byte| !byte.is_ascii_digit())
        && inner.get(start) == Some(&b'[')
    {
        name.truncate(start);
    }
    let name = name.strip_prefix(b"[").unwrap_or(&name).iter().filter(|byte| **byte != b']');
    name.map(|byte| if b"[. ".contains(byte) { b'_' } else { *byte }).collect()
}

pub fn query_values(target: &[u8], name: &str) -> Found {
    let query = split_once(split_once(target, b'#').0, b'?').1.unwrap_or_default();
    let (mut found, loose) = (Found::default(), loose_name(name.as_bytes()));
    let value_of = |pair| form_decoded(split_once(pair, b'=').1.unwrap_or_default());
    for pair in query.split(|byte| *byte == b'&') {
        // Older servers also end a pair at a semicolon.
        let parts = pair.contains(&b';').then(|| pair.split(|byte| *byte == b';'));
        for (index, part) in [pair].into_iter().chain(parts.into_iter().flatten()).enumerate() {
            let key = split_once(part, b'=').0;
            // No shorter text spells the name, and a query can have thousands of them.
            if key.len() < loose.len() && loose.is_ascii() {
                continue;
            }
            let key = form_decoded(key);
            if index == 0 && key == name.as_bytes() {
                found.plain.push(value_of(part));
            } else if loose_name(&key) == loose {
                found.to_some.push(value_of(part));
            }
        }
    }
    found
}

/// Quotes and percent-encoding are removed, as most servers do, so they make no new identity.
pub fn cookie_values(lines: &[Vec<u8>], name: &str) -> Found {
    let (mut found, loose) = (Found::default(), loose_name(name.as_bytes()));
    for pair in lines.iter().flat_map(|line| line.split(|byte| *byte == b';')) {
        let (key, value) = split_once(pair, b'=');
        let values = match key.trim_ascii() {
            key if key == name.as_bytes() => &mut found.plain,
            key if key.len() >= loose.len() && loose_name(&form_decoded(key)) == loose => {
                &mut found.to_some
            }
            _ => continue,
        };
        let value = value.unwrap_or_default().trim_ascii();
        let quoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        values.push(percent_decode(quoted.unwrap_or(value)).collect());
        found.to_some.extend(quoted.filter(|it| it.contains(&b'\\')).map(without_escapes));
    }
    found
}

/// As Python's servers read a quoted cookie: `\142` and `\b` are both `b`.
fn without_escapes(mut quoted: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    loop {
        let byte;
        (byte, quoted) = match quoted {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), rest)
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return plain,
        };
        plain.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gives_every_value_decoded() {
        let found = query_values(b"/x?n=a+b&nn=1&%6e=%ff%2B&n#n=9", "n");
        assert_eq!(found.plain, [&b"a b"[..], b"\xff+", b""]);
        assert!(found.to_some.is_empty());
    }

    #[test]
    fn a_spelling_that_only_some_servers_accept_is_told_apart() {
        let query = b"/?A_B=1&a.b=2&a_b[]=3&a_b%5B7]=4&+a_b=5&x=y;a_b=6&a_b=7;8&a_b[c]=9&a_bc=9";
        let Found { plain, to_some } = query_values(query, "a_b");
        assert_eq!((plain.concat(), to_some.concat()), (b"7;8".into(), b"1234567".into()));
    }

    #[test]
    fn cookies_come_from_every_line() {
        let lines = [b"xsid=1; sid=\"a%20b\"".to_vec(), b"theme=dark;sid=c=d; S%49D=e".to_vec()];
        let Found { plain, to_some } = cookie_values(&lines, "sid");
        assert_eq!((plain, to_some), (vec![b"a b".into(), b"c=d".into()], vec![b"e".into()]));
        assert_eq!(cookie_values(&[br#"sid="\142o\b""#.into()], "sid").to_some, [b"bob"]);
    }
}
