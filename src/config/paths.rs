//! Paths as a policy writes them.

use super::subject::Subject;
use super::template::{Template, parameter};
use crate::canonical;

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

/// One of an attribute's `path` templates.
#[derive(Debug)]
pub struct PathTemplate {
    pub written: String,
    variants: Vec<Template>,
}

impl PathTemplate {
    pub(super) fn new(written: String, attribute: &str) -> Result<Self, String> {
        if has_stray_braces(&written) {
            return Err(format!("expected `{{name}}` as a whole segment, found `{written}`"));
        }
        let variants = with_parent(&path_pattern(&written)?).map(Template::new).collect();
        let template = Self { written, variants };
        if template.count_of(attribute) > 1 {
            return Err(format!("has `{{{attribute}}}` more than once"));
        }
        Ok(template)
    }

    pub(super) fn count_of(&self, name: &str) -> usize {
        let parameters = self.variants.iter().take(1).flat_map(Template::parameters);
        parameters.filter(|it| it.eq_ignore_ascii_case(name.as_bytes())).count()
    }

    /// As [`Template::fit`].
    pub fn fit(&self, path: &Subject, wanted: &str) -> Option<Option<usize>> {
        self.variants.iter().find_map(|variant| variant.fit(path, wanted))
    }
}
