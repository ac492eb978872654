//! The credentials in an `Authorization` header.

use super::candidates::MAX_READINGS;
use crate::canonical::split_once;

const BEARER: &[u8] = b"Bearer";

/// Base64's padding is none.
fn has_parameter(text: &[u8]) -> bool {
    split_once(text, b'=').1.is_some_and(|value| value.iter().any(|byte| *byte != b'='))
}

/// The lines that Envoy, or a proxy before it, has joined with commas. The commas between the
/// parameters of one credential, as in Digest or SigV4, stay.
pub fn joined_lines(line: &[u8]) -> Vec<&[u8]> {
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
        lines.extend(line.get(start..end + part.len()));
        end += part.len() + 1;
    }
    lines.into_iter().map(<[u8]>::trim_ascii).collect()
}

/// Who has made a SigV4 signature: `AWS4-HMAC-SHA256 Credential=ID/DATE/...`.
pub fn aws_access_key(line: &[u8]) -> Option<&[u8]> {
    let mut words = line.strip_prefix(b"AWS4-")?.split(|byte| b" ,".contains(byte));
    let scope = words.find_map(|word| word.strip_prefix(b"Credential="))?;
    Some(split_once(scope, b'/').0)
}

/// The other lines that some server takes for the same credential. Most ignore the scheme's case and
/// the spaces after it. Many take the second word or the last, whatever the scheme, or the one after
/// `Bearer`. `expected` is the scheme that the policy names. Nothing if there are too many.
pub fn respellings(line: &[u8], expected: Option<&[u8]>) -> Option<Vec<Vec<u8>>> {
    let words = || line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let Some((written, second)) = words().next().zip(words().nth(1)) else {
        return Some(Vec::new());
    };
    let usual =
        [BEARER, b"Basic", b"Token"].into_iter().find(|it| it.eq_ignore_ascii_case(written));
    let scheme = usual.unwrap_or(written);
    let whole = (scheme, line.trim_ascii().get(written.len()..).unwrap_or_default().trim_ascii());
    // The words of Digest or SigV4 are no tokens, and many clients have the same.
    let are_tokens = !has_parameter(second);
    let is_bearer = |word: &[u8]| word.eq_ignore_ascii_case(BEARER);
    let tokens = words().zip(words().skip(1)).filter_map(|(before, word)| {
        let scheme = if is_bearer(before) { BEARER } else { scheme };
        ((are_tokens || is_bearer(before)) && !is_bearer(word))
            .then_some((expected.unwrap_or(scheme), word))
    });
    let is_other = |(scheme, rest): &(&[u8], &[u8])| {
        line.strip_prefix(*scheme).and_then(|it| it.strip_prefix(b" ")) != Some(rest)
    };
    let mut all = [whole].into_iter().chain(tokens);
    let others = all.by_ref().take(MAX_READINGS).filter(is_other);
    let others = others.map(|(scheme, rest)| [scheme, rest].join(&b' ')).collect();
    all.next().is_none().then_some(others)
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

    #[test]
    fn an_ordinary_line_has_one_spelling_and_an_odd_one_has_its_token_among_them() {
        for line in ["Bearer a", "Bot a=", "a", r#"Digest realm="a b c""#] {
            assert!(super::respellings(line.as_bytes(), None).unwrap().is_empty(), "{line}");
        }
        for (line, expected, usual) in [
            ("tOKEN \t a", None, "Token a"),
            ("Bearer a b=c", None, "Bearer a"),
            ("x y=z bearer a", None, "Bearer a"),
            ("x y a", Some("Key"), "Key a"),
        ] {
            let found = super::respellings(line.as_bytes(), expected.map(str::as_bytes));
            assert!(found.unwrap().contains(&usual.into()), "{line}");
        }
    }
}
