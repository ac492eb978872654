//! Envoy's properties and maps, as proxy-wasm frames them.
//!
//! They carry no type: a number is 8 raw bytes, and a boolean is one. Text is told apart by being
//! printable, which the bytes of a realistic number are not. A list is framed as a map of headers is,
//! with its items as the names.

use crate::request::property_item;

/// Whole numbers up to here are exact in a double, and as integers they look like no real double.
const EXACT: u64 = 1 << 53;

/// The names and values of a map: a count, the size of each name and value, and then each of those
/// with a NUL after it. Nothing if the bytes are anything else.
pub fn map_fields(map: &[u8]) -> Option<Vec<[&[u8]; 2]>> {
    let size = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
    let (count, rest) = map.split_first_chunk()?;
    let (sizes, mut texts) = rest.split_at_checked(size(count).checked_mul(8)?)?;
    let mut next = |bytes| {
        let (text, rest) = texts.split_at_checked(size(bytes))?;
        texts = rest.strip_prefix(b"\0")?;
        Some(text)
    };
    let sizes = sizes.as_chunks().0.as_chunks().0;
    let mut fields = Vec::with_capacity(sizes.len());
    for [name, value] in sizes {
        fields.push([next(name)?, next(value)?]);
    }
    texts.is_empty().then_some(fields)
}

/// The items of a list or an object, or else the one value.
pub fn as_texts(raw: Vec<u8>) -> Vec<Vec<u8>> {
    let as_item = |field: &[&[u8]; 2]| property_item(field.map(|part| as_texts(part.to_vec())));
    match map_fields(&raw) {
        Some(fields) => fields.iter().map(as_item).collect(),
        None => vec![as_text(raw)],
    }
}

fn as_text(raw: Vec<u8>) -> Vec<u8> {
    let is_text = str::from_utf8(&raw).is_ok_and(|text| !text.chars().any(char::is_control));
    let text = match (raw.as_slice(), <[u8; 8]>::try_from(raw.as_slice())) {
        ([flag @ (0 | 1)], _) => (*flag == 1).to_string(),
        (_, Ok(bytes)) if !is_text => match i64::from_le_bytes(bytes) {
            integer if integer.unsigned_abs() < EXACT => integer.to_string(),
            _ => f64::from_le_bytes(bytes).to_string(),
        },
        _ => return raw,
    };
    text.into_bytes()
}

/// The keys in one filter's part of `metadata`, which is the protobuf message of all dynamic metadata.
pub fn metadata_keys(metadata: &[u8], filter: &str) -> Vec<Vec<u8>> {
    let parts = map_entries(metadata).filter(|(name, _)| *name == filter);
    parts.flat_map(|(_, part)| map_entries(part)).map(|(key, _)| key.into()).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_booleans_and_text_read_as_they_were_written() {
        for (raw, text) in [
            (42f64.to_le_bytes().to_vec(), "42"),
            (123_456_789_012f64.to_le_bytes().to_vec(), "123456789012"),
            (2.5f64.to_le_bytes().to_vec(), "2.5"),
            (8080i64.to_le_bytes().to_vec(), "8080"),
            (vec![1], "true"),
            (b"eightchr".to_vec(), "eightchr"),
            ("müllers".into(), "müllers"),
        ] {
            assert_eq!(as_text(raw), text.as_bytes());
        }
    }
}
