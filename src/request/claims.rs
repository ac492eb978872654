//! The claims that Envoy's `jwt_authn` filter has verified.

use super::view::Request;
use crate::order::sort;

/// Each provider keeps its token's payload under a key of this filter's metadata.
const FILTER: &str = "envoy.filters.http.jwt_authn";

/// In Envoy's encoding, from the provider with this `metadata_key`, or else from each that has one.
pub fn claims(request: &dyn Request, metadata_key: Option<&str>, names: &[String]) -> Vec<Vec<u8>> {
    let claim = |key: &str| {
        let path = ["metadata", "filter_metadata", FILTER, key].into_iter();
        request.property(&path.chain(names.iter().map(String::as_str)).collect::<Vec<_>>())
    };
    if let Some(key) = metadata_key {
        return Vec::from_iter(claim(key));
    }
    // Only the whole comes as a protobuf message. Envoy fails to encode any part that holds a null.
    let metadata = request.property(&["metadata"]).unwrap_or_default();
    let payloads = map_entries(&metadata).filter(|(filter, _)| *filter == FILTER);
    let mut keys: Vec<_> = payloads.flat_map(|it| map_entries(it.1)).map(|it| it.0).collect();
    sort(&mut keys);
    keys.into_iter().filter_map(claim).collect()
}

/// Of the map that is field 1 of both `Metadata` and `Struct`.
fn map_entries(message: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    fields(message, 1).filter_map(|entry| {
        Some((str::from_utf8(fields(entry, 1).next()?).ok()?, fields(entry, 2).next()?))
    })
}

/// Those with this number, in a message whose fields all have a length and a number below 16.
fn fields(mut message: &[u8], number: u8) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let tag = *message.split_off_first()?;
        let varint = message.split_off(..=message.iter().take(4).position(|byte| *byte < 0x80)?)?;
        let length = varint.iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
        Some((tag >> 3, message.split_off(..length)?))
    });
    all.filter(move |field| field.0 == number).map(|field| field.1)
}
