//! From what a source holds to an attribute's value.

use crate::canonical::folded;
use crate::config::{Attribute, Subject};

/// Each pattern is tried on each item, so their number is capped.
pub const MAX_ITEMS: usize = 256;

/// A list with more than [`MAX_ITEMS`].
pub struct Overlong;

/// Without the attribute's prefix, or nothing if that leaves nothing.
pub fn stripped(attribute: &Attribute, value: Vec<u8>) -> Option<Vec<u8>> {
    let rest = attribute.strip_prefix.as_ref().and_then(|prefix| {
        let (start, rest) = value.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix.as_bytes()).then(|| rest.trim_ascii_start().to_vec())
    });
    Some(rest.unwrap_or(value)).filter(|value| !value.is_empty())
}

/// The path of a request target, if it is sure to be clean as it stands. Most are.
pub fn plain_path(target: &[u8]) -> Option<&[u8]> {
    let (mut last, mut length) = (*target.first().filter(|first| **first == b'/')?, 1);
    for &byte in target.iter().skip(1).take_while(|byte| **byte != b'?') {
        let is_plain = match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => true,
            b'/' | b'.' => last != b'/',
            _ => false,
        };
        (last, length) = is_plain.then_some((byte, length + 1))?;
    }
    target.get(..length).filter(|_| last != b'/')
}

/// What [`stripped`] and [`finished`] make of one text that is not to be split, but with no copies.
pub fn whole(attribute: &Attribute, text: Vec<u8>) -> Option<Subject> {
    let text = stripped(attribute, text)?;
    let text = if attribute.lowercase { folded(&text) } else { text };
    (!text.is_empty()).then(|| Subject::new(text))
}

/// Applies `split` and `lowercase` to texts that have been stripped. Empty items are dropped.
pub fn finished(
    attribute: &Attribute,
    texts: impl Iterator<Item = Vec<u8>>,
) -> Result<Option<Subject>, Overlong> {
    let mut items = Vec::new();
    for text in texts {
        let mut unread = Some(text.as_slice());
        while let Some(text) = unread {
            let item;
            (item, unread) = first_item(text, attribute.split.as_deref());
            let item = if attribute.lowercase { folded(item) } else { item.to_vec() };
            items.extend(Some(item).filter(|item| !item.is_empty()));
            if items.len() > MAX_ITEMS {
                return Err(Overlong);
            }
        }
    }
    Ok(Subject::list(items))
}

/// With the rest of the text, if there is a separator in it.
fn first_item<'a>(text: &'a [u8], separator: Option<&str>) -> (&'a [u8], Option<&'a [u8]>) {
    let Some(separator) = separator.map(str::as_bytes) else { return (text, None) };
    let end = text.windows(separator.len()).position(|it| it == separator).unwrap_or(text.len());
    (text.get(..end).unwrap_or_default().trim_ascii(), text.get(end + separator.len()..))
}
