//! Words for the commands that are printed for a user to paste.

use std::path::Path;

pub fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-+=/".contains(letter);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// It never looks like a flag.
pub fn quoted_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    quoted(&[if text.starts_with('-') { "./" } else { "" }, &text].concat())
}
