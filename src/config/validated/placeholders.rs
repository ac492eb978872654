//! Text with `${name}` in it, for a refusal to fill in.

use std::rc::Rc;

/// None of their values needs escaping in a header, JSON or HTML.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placeholder {
    RetryAfter,
    Limit,
    Remaining,
    Rule,
}

const NAMES: [(&str, Placeholder); 4] = [
    ("retry_after}", Placeholder::RetryAfter),
    ("limit}", Placeholder::Limit),
    ("remaining}", Placeholder::Remaining),
    ("rule}", Placeholder::Rule),
];

/// Texts, each with the placeholder that follows it. Shared, because every policy has a copy of the
/// response.
#[derive(Clone, Debug)]
pub struct Fillable(Rc<[(String, Option<Placeholder>)]>);

impl Fillable {
    /// A `${` that starts no known name stays as it is.
    pub(in crate::config) fn new(written: &str) -> Self {
        let mut parts = written.split("${");
        let (mut pieces, mut text) = (Vec::new(), parts.next().unwrap_or_default().to_owned());
        for part in parts {
            match NAMES.iter().find_map(|(name, it)| Some((part.strip_prefix(name)?, *it))) {
                Some((rest, placeholder)) => {
                    pieces.push((std::mem::replace(&mut text, rest.into()), Some(placeholder)))
                }
                None => text.extend(["${", part]),
            }
        }
        pieces.push((text, None));
        Self(pieces.into())
    }

    /// What looks like a placeholder and is none.
    pub(in crate::config) fn problem(&self) -> Option<String> {
        let (name, _) =
            self.0.iter().find_map(|(text, _)| text.split_once("${")?.1.split_once('}'))?;
        Some(format!(
            "`${{{}}}` is none of ${{retry_after}}, ${{limit}}, ${{remaining}} and ${{rule}}",
            name.escape_debug()
        ))
    }

    pub fn has(&self, wanted: Placeholder) -> bool {
        self.0.iter().any(|(_, placeholder)| *placeholder == Some(wanted))
    }

    pub fn fill(&self, value_of: &dyn Fn(Placeholder) -> String) -> String {
        let mut filled = String::new();
        for (text, placeholder) in &*self.0 {
            filled.push_str(text);
            filled.extend(placeholder.map(value_of));
        }
        filled
    }
}
