//! Values that no request can have, and how patterns relate to each other.

use crate::config::attribute::{AttributeId, AttributeTable, Credential, Source};
use crate::config::matcher::{Matcher, Test};
use crate::config::paths::{has_stray_braces, path_pattern};
use crate::config::patterns::spelled;
use crate::config::secrets::DIGEST_MARK;
use crate::config::subject::Subject;
use crate::config::template::parameter;
use crate::config::validated::Config;

pub const RUN_AS_GET: &str = "which most servers run as GET; add HEAD";

pub fn of_matcher(config: &Config, matcher: &Matcher) -> Vec<String> {
    let mut found = Vec::new();
    for condition in matcher.alternatives.iter().flatten() {
        if let Test::Text(patterns) = &condition.test {
            found.extend(
                patterns.written.iter().filter_map(|it| problem(config, condition.attribute, it)),
            );
        }
    }
    found
}

/// Why the attribute will not have a value that a policy lists for it.
pub fn problem(config: &Config, id: AttributeId, written: &str) -> Option<String> {
    let attribute = config.attributes.get(id).filter(|_| !written.starts_with(DIGEST_MARK))?;
    let starts_with = |prefix: &String| {
        written.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    let is_method = |byte: u8| byte.is_ascii_alphabetic() || b"-_*".contains(&byte);
    let cause = match id {
        AttributeId::PATH => return path_problem(written),
        AttributeId::HOST if written.contains(['{', '/', ' ', ',', '^', '\\', '|']) => {
            "is no host; only `*` stands for other text"
        }
        AttributeId::METHOD
            if !written.bytes().all(is_method)
                || ["ANY", "ALL"].contains(&&*written.to_uppercase()) =>
        {
            "is no method; list each one, or leave `method` out"
        }
        _ if attribute.strip_prefix.as_ref().is_some_and(starts_with) => {
            "starts with what `strip_prefix` has removed by then"
        }
        _ if attribute.split.as_ref().is_some_and(|separator| written.contains(separator)) => {
            "holds the separator of `split`, and each item is compared by itself"
        }
        _ if written.contains(':')
            && matches!(attribute.sources(), [Source::BasicAuth(Credential::User)]) =>
        {
            "holds a colon, where a Basic user's name ends"
        }
        _ if written.trim() != written
            && !attribute.lowercase
            && matches!(attribute.sources(), [Source::Header(_) | Source::Cookie(_)]) =>
        {
            "starts or ends with a space, which a header's value cannot"
        }
        _ => return None,
    };
    Some(format!("{} `{}` {cause}", attribute.name, written.escape_debug()))
}

pub fn path_problem(written: &str) -> Option<String> {
    let is_foreign = |it: &str| it.starts_with(':') || (it.starts_with('<') && it.ends_with('>'));
    let is_regex = ["\\", "|", "[^", "]+", "]*", "(.*", "(.+", "/.*", "/.+"];
    let cause = if written.split('/').any(is_foreign) {
        "is taken letter for letter; write `{name}` for one segment"
    } else if written.ends_with('$') || is_regex.iter().any(|it| written.contains(it)) {
        "is no regular expression; write `{name}` for one segment, or `*` for any text"
    } else if has_stray_braces(written) {
        "is taken letter for letter; `{name}` stands only for a whole segment"
    } else {
        return None;
    };
    Some(format!("path `{}` {cause}", written.escape_debug()))
}

/// A value that fits `written`, and that another pattern fits only if it fits all such values.
pub fn sample(written: &str, id: AttributeId, table: &AttributeTable) -> Option<Subject> {
    let pattern = spelled(written, id, table).ok()?;
    let pieces: Vec<&[u8]> = pattern.split(|byte| *byte == b'*').collect();
    Some(Subject::new(pieces.join(&b"\x01/\x01"[..])))
}

/// Whether no path can fit both, as far as their segments before the first `*` show.
pub fn are_disjoint(one: &str, other: &str) -> bool {
    let (Ok(one), Ok(other)) = (path_pattern(one), path_pattern(other)) else { return false };
    let [mut one, mut other] = [&one, &other].map(|it| it.split(|byte| *byte == b'/'));
    loop {
        match [one.next(), other.next()] {
            [None, None] => return false,
            pair if pair.iter().flatten().any(|segment| segment.contains(&b'*')) => return false,
            [Some(one), Some(other)]
                if one == other || parameter(one).or(parameter(other)).is_some() => {}
            _ => return true,
        }
    }
}
