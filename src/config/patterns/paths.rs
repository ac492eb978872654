//! Paths as a policy writes them.

use std::rc::Rc;

use super::subject::Subject;
use super::template::{Template, parameter};
use crate::canonical;
use crate::config::ids::EntryId;
use crate::config::patterns::{Listed, Texts};

/// Spelled as a request's clean path is.
pub fn path_pattern(written: &str) -> Result<Vec<u8>, String> {
    let clean = canonical::path(written.as_bytes());
    match written.chars().next() {
        _ if written.contains(['?', '#', ';']) => {
            Err(format!("expected a path without query or parameters, found `{written}`"))
        }
        Some('/') => Ok(clean),
        Some('*') => Ok(clean.into_iter().skip(1).collect()),
        _ => Err(format!("expected a path that starts with `/`, found `{written}`")),
    }
}

/// One path, and no pattern.
pub fn plain_path(written: &str) -> Result<Vec<u8>, String> {
    if written.contains(['*', '{', '}']) {
        return Err(format!("expected one path, without `*` or `{{name}}`, found `{written}`"));
    }
    path_pattern(written)
}

/// `/api/*` also covers `/api`.
pub fn with_parent(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    [Some(pattern), pattern.strip_suffix(b"/*")].into_iter().flatten()
}

/// Whether it has braces that are not a whole segment's `{name}`.
pub fn has_stray_braces(written: &str) -> bool {
    written.split('/').any(|it| it.contains(['{', '}']) && parameter(it.as_bytes()).is_none())
}

/// Lists a path that is spelled as a request's is, and may have `*` or `{name}`.
pub fn add_path(listed: &Listed, pattern: &[u8], entry: EntryId) {
    let mut segments = pattern.split(|byte| *byte == b'/');
    if pattern.contains(&b'*') || segments.any(|segment| parameter(segment).is_some()) {
        listed.add_pattern(pattern, true, entry);
    } else {
        listed.add_exact(pattern, entry);
    }
}

/// Where a template has the `{name}` of its own attribute.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Nowhere,
    Segment(u16),
    /// After a `*`, so it depends on the path.
    Varies,
}

/// What a path gives an attribute.
pub enum PathValue<'a> {
    /// Counted from 0.
    Segment(usize),
    Template(&'a [u8]),
}

/// An attribute's `path` templates.
#[derive(Debug)]
pub struct PathTemplates {
    /// That of the built-in `path`.
    listed: Rc<Listed>,
    pub(in crate::config) first: EntryId,
    written: Texts,
    places: Vec<Place>,
}

impl PathTemplates {
    pub(in crate::config) fn new(listed: Rc<Listed>) -> Self {
        Self { listed, first: EntryId::FIRST, written: Texts::default(), places: Vec::new() }
    }

    pub(in crate::config) fn add(
        &mut self,
        written: &str,
        attribute: &str,
        entry: EntryId,
    ) -> Result<(), String> {
        if has_stray_braces(written) {
            return Err(format!("expected `{{name}}` as a whole segment, found `{written}`"));
        }
        let pattern = path_pattern(written)?;
        let (mut place, mut follows_wildcard) = (Place::Nowhere, false);
        for (index, segment) in pattern.split(|byte| *byte == b'/').enumerate() {
            follows_wildcard |= segment.contains(&b'*');
            if parameter(segment).is_some_and(|it| it.eq_ignore_ascii_case(attribute.as_bytes())) {
                if place != Place::Nowhere {
                    return Err(format!("has `{{{attribute}}}` more than once"));
                }
                let index = u16::try_from(index.wrapping_sub(1)).ok();
                place = index.filter(|_| !follows_wildcard).map_or(Place::Varies, Place::Segment);
            }
        }
        with_parent(&pattern).for_each(|variant| add_path(&self.listed, variant, entry));
        if self.places.is_empty() {
            self.first = entry;
        }
        self.written.push(written.as_bytes());
        self.places.push(place);
        Ok(())
    }

    pub(in crate::config) fn shrink_to_fit(&mut self) {
        self.written.shrink_to_fit();
        self.places.shrink_to_fit();
    }

    pub(in crate::config) fn len(&self) -> usize {
        self.places.len()
    }

    pub(in crate::config) fn written(&self, index: usize) -> &str {
        str::from_utf8(self.written.get(index)).unwrap_or_default()
    }

    /// Whether the attribute's value is the template itself, and not a segment.
    pub(in crate::config) fn is_endpoint(&self, index: usize) -> bool {
        self.places.get(index) == Some(&Place::Nowhere)
    }

    /// The templates that fit, in order.
    pub(in crate::config) fn fitting(&self, path: &Subject) -> impl Iterator<Item = usize> {
        let mut from = self.first;
        std::iter::from_fn(move || {
            let entry = self.listed.seek(path, from)?;
            from = entry.plus(1);
            Some(entry.offset_from(self.first)).filter(|index| *index < self.len())
        })
    }

    /// What each template that fits gives, in order.
    pub fn values(&self, path: &Subject, attribute: &str) -> impl Iterator<Item = PathValue<'_>> {
        self.fitting(path).filter_map(move |index| match self.places.get(index)? {
            Place::Nowhere => Some(PathValue::Template(self.written.get(index))),
            Place::Segment(segment) => Some(PathValue::Segment((*segment).into())),
            Place::Varies => {
                let pattern = path_pattern(self.written(index)).ok()?;
                let fit = |variant| Template::new(variant).fit(path, attribute);
                with_parent(&pattern).find_map(fit)?.map(PathValue::Segment)
            }
        })
    }
}
