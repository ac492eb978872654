//! Says what is wrong with a policy without quoting it. In one that is not valid, a secret can be
//! anywhere, such as a key of `cases` that is one level too high.

use regex::{Captures, Regex};

use crate::config::{ConfigError, schema};

/// Keeps the words that the format itself has.
pub fn masked(ConfigError { path, message }: &ConfigError) -> Option<ConfigError> {
    let format = schema().to_string();
    let mask = |pattern: &str, text: &str| {
        let replace = |found: &Captures| {
            let (whole, [word]) = found.extract();
            if format.contains(&format!("\"{word}\"")) { whole } else { "…" }.to_owned()
        };
        Regex::new(pattern).ok().map(|regex| regex.replace_all(text, replace).into_owned())
    };
    let path = mask(r"([^.\[]+)(?:\[\d+\])*", path)?;
    Some(ConfigError::at(path, mask(r#"`([^`]*)`|"((?:\\.|[^"\\])*)""#, message)?))
}
