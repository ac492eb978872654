//! An attribute's value, with what takes a pass over it to work out.

use std::cell::OnceCell;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_encode};

use crate::config::ids::EntryId;
use crate::{canonical, order};

/// Starts a digest that stands for a secret.
pub const DIGEST_MARK: &str = "sha256:";
/// Escaping leaves `, + ! ~ # { }` to the format of keys.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b':').remove(b'/').remove(b'@').remove(b'-');

/// Where a value is among all that the document lists for its attribute.
pub struct Hits {
    /// The row of the value itself.
    pub exact: Option<usize>,
    /// The rows of the patterns that fit it, if they are few.
    pub patterns: Vec<usize>,
    /// Otherwise the entries of those rows, in order.
    pub merged: Vec<EntryId>,
}

/// One text, or a list of several.
#[derive(Default)]
pub struct Subject {
    text: Vec<u8>,
    /// Empty unless it is a list.
    items: Box<[Subject]>,
    digest: OnceCell<Box<str>>,
    /// Whether the digest is all that is known, and the text only stands in for the value.
    is_hidden: bool,
    pub(in crate::config) hits: OnceCell<Hits>,
    slashes: OnceCell<Box<[usize]>>,
}

impl Subject {
    pub fn new(text: Vec<u8>) -> Self {
        Self { text, ..Self::default() }
    }

    /// For a value that an operator knows from a log or a key. `digest` can be just the start of one.
    pub fn hidden(digest: &str) -> Self {
        let text = [DIGEST_MARK, digest].concat().into();
        Self { text, digest: Box::<str>::from(digest).into(), is_hidden: true, ..Self::default() }
    }

    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    /// The same for any order and any repetition of the items. A list of one is that item.
    pub fn list(mut items: Vec<Vec<u8>>) -> Option<Self> {
        order::sort(&mut items);
        items.dedup();
        if items.len() < 2 {
            return items.pop().map(Self::new);
        }
        let items: Box<[Self]> = items.into_iter().map(Self::new).collect();
        let escaped: Vec<String> = items.iter().map(|item| item.escaped().collect()).collect();
        Some(Self { text: escaped.join("+").into(), items, ..Self::default() })
    }

    /// Of a list, its escaped items, joined by `+`.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn escaped(&self) -> PercentEncode<'_> {
        const BETWEEN_ITEMS: &AsciiSet = &ESCAPED.remove(b'+').remove(b'%');
        percent_encode(&self.text, if self.is_list() { BETWEEN_ITEMS } else { ESCAPED })
    }

    pub fn is_list(&self) -> bool {
        !self.items.is_empty()
    }

    /// A text is its own only item.
    pub fn items(&self) -> &[Self] {
        if self.is_list() { &self.items } else { std::slice::from_ref(self) }
    }

    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| canonical::digest(&self.text).into())
    }

    /// Where the text has them, in order.
    pub(in crate::config) fn slashes(&self) -> &[usize] {
        let places = || (0..).zip(&self.text).filter(|(_, byte)| **byte == b'/').map(|it| it.0);
        self.slashes.get_or_init(|| places().collect())
    }
}
