//! The HTTP statuses that a rule lists.

use std::ops::RangeInclusive;

use super::amounts::whole_number;
use crate::config::document::shapes::{OneOrMany, Text};
use crate::config::error::{Result, Within};

#[derive(Debug)]
pub struct Statuses(pub(in crate::config) Vec<RangeInclusive<u16>>);

impl Statuses {
    pub(in crate::config) fn new(section: Option<OneOrMany<Text>>) -> Result<Self> {
        let mut ranges = Vec::new();
        for range in section.unwrap_or_default().convert(|Text(text)| range(&text).within(""))? {
            // Without repeats there are a few hundred at most.
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
        Ok(Self(ranges))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|statuses| statuses.contains(&status))
    }
}

pub(in crate::config) fn range(text: &str) -> std::result::Result<RangeInclusive<u16>, String> {
    let range = match text.to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => whole_number(class, 1, 5).map(|class| (class * 100, class * 100 + 99)),
        None => whole_number(text, 100, 599).map(|status| (status, status)),
    };
    range
        .map(|(first, last)| first as u16..=last as u16)
        .map_err(|_| format!("expected a status such as `503` or `2xx`, found `{text}`"))
}
