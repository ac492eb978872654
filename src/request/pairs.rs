//! Values from a query string or a cookie header.

use percent_encoding::percent_decode;

use crate::canonical::{form_decoded, split_once};

pub fn query_values(target: &[u8], name: &str) -> Vec<Vec<u8>> {
    let query = split_once(split_once(target, b'#').0, b'?').1.unwrap_or_default();
    (query.split(|byte| *byte == b'&').map(|pair| split_once(pair, b'=')))
        .filter(|(key, _)| form_decoded(key) == name.as_bytes())
        .map(|(_, value)| form_decoded(value.unwrap_or_default()))
        .collect()
}

/// Quotes and percent-encoding are removed, as most servers do, so they make no new identity.
pub fn cookie_values(lines: &[Vec<u8>], name: &str) -> Vec<Vec<u8>> {
    let decode = |value: &[u8]| {
        let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        percent_decode(unquoted.unwrap_or(value)).collect()
    };
    (lines.iter().flat_map(|line| line.split(|byte| *byte == b';')))
        .map(|pair| split_once(pair, b'='))
        .filter(|(key, _)| key.trim_ascii() == name.as_bytes())
        .map(|(_, value)| decode(value.unwrap_or_default().trim_ascii()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gives_every_value_decoded() {
        let values = query_values(b"/x?n=a+b&nn=1&%6e=%ff%2B&n#n=9", "n");
        assert_eq!(values, [&b"a b"[..], b"\xff+", b""]);
    }

    #[test]
    fn cookies_come_from_every_line() {
        let lines = [b"xsid=1; sid=\"a%20b\"".to_vec(), b"theme=dark;sid=c=d".to_vec()];
        assert_eq!(cookie_values(&lines, "sid"), [&b"a b"[..], b"c=d"]);
    }
}
