//! Whose counter a key is, from its tag. `docs/redis-keys.md` has the format.

use percent_encoding::percent_decode_str;

use crate::cli::client::Known;
use crate::config::{AttributeId, Config, DIGEST_MARK, Rule};

/// Nothing if the rule, as it is now, cannot have written this tag. No values if the tag is itself a digest.
pub fn values(tag: &str, rule: &Rule) -> Option<Vec<(AttributeId, Known)>> {
    let is_in_format = |byte: u8| byte.is_ascii_alphanumeric() || b"._:/@-%,+#~!".contains(&byte);
    if tag.is_empty() || !tag.bytes().all(is_in_format) {
        return None;
    }
    if rule.segment.is_empty() {
        return (tag == "!").then(Vec::new);
    } else if tag.starts_with("##") {
        return Some(Vec::new());
    }
    let mut values = Vec::new();
    for (id, part) in rule.segment.iter().copied().zip(tag.split(',')) {
        let known = match part.split_at_checked(1)? {
            ("!" | "~", _) => Known::Items(Vec::new()),
            ("#", digest) => Known::Digest(digest.to_owned()),
            ("+", list) => Known::Digest(list.strip_prefix('#')?.to_owned()),
            _ => Known::Items(part.split('+').map(|it| percent_decode_str(it).collect()).collect()),
        };
        values.push((id, known));
    }
    // A rule with an `id` keeps its name when its segment changes.
    if tag.split(',').count() != rule.segment.len() {
        return None;
    }
    let anonymous = tag.split(',').find_map(|it| it.strip_prefix('~')).filter(|it| !it.is_empty());
    if let Some(ip) = anonymous.filter(|_| !rule.segment.contains(&AttributeId::IP)) {
        values.push((AttributeId::IP, Known::Items(vec![ip.into()])));
    }
    Some(values)
}

/// As the arguments of `status` and `reset`, quoted for a shell. Only printable text is left as it is.
pub fn describe(tag: &str, values: &[(AttributeId, Known)], config: &Config) -> String {
    if values.is_empty() {
        return if tag.starts_with("##") { tag } else { "everybody" }.to_owned();
    }
    let mut words = Vec::new();
    for (id, known) in values {
        let texts = match known {
            Known::Digest(digest) => vec![quoted([DIGEST_MARK, digest].concat().as_bytes())],
            Known::Items(items) if items.is_empty() => vec![String::new()],
            Known::Items(items) => items.iter().map(|item| quoted(item)).collect(),
        };
        words.extend(texts.iter().map(|text| format!("{}={text}", config.attributes.name(*id))));
    }
    words.join(" ")
}

/// Letters of any script stay. What a terminal, a shell or a spreadsheet could act on becomes an
/// escape, which bash and zsh read inside `$'…'`.
fn quoted(value: &[u8]) -> String {
    // Some blank fillers count as letters.
    let is_visible =
        |it: char| it.is_alphanumeric() && !"\u{115f}\u{1160}\u{3164}\u{ffa0}".contains(it);
    let is_bare = |it: char| is_visible(it) || "._:/@+-".contains(it);
    let escaped = |bytes: &[u8]| bytes.iter().map(|it| format!("\\x{it:02x}")).collect::<String>();
    if let Ok(text) = str::from_utf8(value)
        && text.chars().all(is_bare)
    {
        return text.to_owned();
    }
    let mut text = String::new();
    for chunk in value.utf8_chunks() {
        for letter in chunk.valid().chars() {
            // A spreadsheet may cut a cell at `;`, and run what follows as a formula.
            if is_visible(letter) || (matches!(letter, ' '..='~') && !"'\"\\;".contains(letter)) {
                text.push(letter);
            } else {
                text += &escaped(letter.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        text += &escaped(chunk.invalid());
    }
    format!("{}'{text}'", if text.contains('\\') { "$" } else { "" })
}
