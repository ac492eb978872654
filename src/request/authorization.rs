//! The credentials in an `Authorization` header.

use crate::canonical::split_once;

/// The lines that Envoy, or a proxy before it, has joined with commas. The commas between the
/// parameters of one credential, as in Digest or SigV4, stay.
pub fn joined_lines(line: &[u8]) -> Vec<&[u8]> {
    let has_parameter = |text: &[u8]| {
        split_once(text, b'=').1.is_some_and(|value| value.iter().any(|byte| *byte != b'='))
    };
    let is_scheme_and_token = |text: &[u8]| {
        let words = text.trim_ascii().split(|byte| *byte == b' ').filter(|it| !it.is_empty());
        words.count() == 2 && !has_parameter(text) && !text.contains(&b'"')
    };
    let (mut lines, mut start, mut end, mut takes_parameters) = (Vec::new(), 0, 0, false);
    for part in line.split(|byte| *byte == b',') {
        if !takes_parameters || is_scheme_and_token(part) {
            (start, takes_parameters) = (end, has_parameter(part));
        } else {
            lines.pop();
        }
        lines.extend(line.get(start..end + part.len()).map(<[u8]>::trim_ascii));
        end += part.len() + 1;
    }
    lines
}

/// With one space after the scheme, and `Bearer` and `Basic` in their usual case, unless the line
/// is so already. Servers take every such spelling for the same credential.
pub fn respelled(line: &[u8]) -> Option<Vec<u8>> {
    let (scheme, rest) = line.split_at_checked(line.iter().position(u8::is_ascii_whitespace)?)?;
    let usual = [&b"Bearer"[..], b"Basic"].into_iter().find(|it| it.eq_ignore_ascii_case(scheme));
    let respelled = [usual.unwrap_or(scheme), b" ", rest.trim_ascii()].concat();
    (respelled != line).then_some(respelled)
}

#[cfg(test)]
mod tests {
    #[test]
    fn joined_lines_come_apart_and_parameters_stay_together() {
        for lines in [
            &["Bearer a"][..],
            &["Bearer a", "b", "Basic Yw=="],
            &["AWS4-HMAC-SHA256 Credential=a,SignedHeaders=host, Signature=1", "Bearer b"],
            &["Bearer b", r#"Digest realm="a, b c", uri="/a,b""#],
        ] {
            let joined = lines.join(",");
            let found = super::joined_lines(joined.as_bytes());
            assert_eq!(found, Vec::from_iter(lines.iter().map(|it| it.as_bytes())));
        }
    }
}
