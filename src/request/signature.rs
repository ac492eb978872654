//! Which headers a request's signature covers, so that the upstream refuses it if they change.

use percent_encoding::percent_decode;

use super::authorization::joined_lines;
use super::view::Request;
use crate::canonical::split_once;

/// With one of these, the upstream need not look at a signature that is anywhere else.
const KEYS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// As in SigV4 and its likes, in `Authorization` or a presigned URL, or in HTTP message signatures.
///
/// A client gains from a header that is left alone: it can ask for a response that is compressed, and
/// so cannot be metered. A signature is therefore believed only if it can be the request's credential.
pub fn is_signed(request: &dyn Request, name: &str) -> bool {
    let text = |header| request.header(header).unwrap_or_default().to_ascii_lowercase();
    let lists =
        |names: &[u8]| names.split(|it| b"; \"()".contains(it)).any(|it| it == name.as_bytes());
    let has_parameter = |parameters: &[u8]| {
        let mut pairs = parameters.split(|it| b" ,&?".contains(it)).map(|it| split_once(it, b'='));
        pairs.any(|(key, names)| key.ends_with(b"signedheaders") && names.is_some_and(lists))
    };
    match text("authorization") {
        token if token.starts_with(b"bearer") || joined_lines(&token).len() > 1 => false,
        cavage if cavage.starts_with(b"signature ") => lists(&cavage),
        other if has_parameter(&other) => true,
        _ => {
            let is_listed = has_parameter(&Vec::from_iter(percent_decode(&text(":path"))))
                || lists(&text("signature-input"))
                || lists(&text("signature"));
            is_listed && KEYS.iter().all(|key| request.header(key).is_none())
        }
    }
}
