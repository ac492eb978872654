//! Values that no request can have, and how patterns relate to each other.

use serde_json::Value;

use crate::config::attribute::{AttributeId, AttributeTable, Credential, Source};
use crate::config::matcher::{Condition, Matcher, Test};
use crate::config::paths::{PathTemplate, has_stray_braces, path_pattern};
use crate::config::patterns::spelled;
use crate::config::secrets::replace_listed;
use crate::config::subject::{DIGEST_MARK, Subject};
use crate::config::template::parameter;
use crate::config::validated::Config;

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

/// Only the document as written still has a secret's values, and no warning may show one.
pub fn of_secrets(config: &Config, written: &Value) -> Vec<String> {
    let mut found = Vec::new();
    replace_listed(&mut written.clone(), &mut |name, text| {
        let id =
            config.attributes.find(name).ok().filter(|id| config.attributes.lists_digests(*id))?;
        let cause = cause(config, id, text).filter(|_| !text.contains('*'))?;
        found.push(format!("a value that the policy lists for `{name}` {cause}"));
        None
    });
    found
}

pub fn problem(config: &Config, id: AttributeId, written: &str) -> Option<String> {
    let cause = cause(config, id, written)?;
    Some(format!("{} `{}` {cause}", config.attributes.name(id), written.escape_debug()))
}

/// Why the attribute will not have a value that a policy lists for it.
fn cause(config: &Config, id: AttributeId, written: &str) -> Option<&'static str> {
    let attribute = config.attributes.get(id).filter(|_| !written.starts_with(DIGEST_MARK))?;
    // `Token token_1` gives `token_1`.
    let starts_with = |prefix: &String| {
        written.split_at_checked(prefix.len()).is_some_and(|(start, rest)| {
            let is_whole = rest.starts_with([' ', '*']) || !start.ends_with(char::is_alphanumeric);
            is_whole && start.eq_ignore_ascii_case(prefix)
        })
    };
    let is_no_endpoint = |templates: &[PathTemplate]| {
        let mut endpoints = templates.iter().filter(|it| it.count_of(&attribute.name) == 0);
        let is_listed = |it: &PathTemplate| {
            it.written == written
                || (attribute.lowercase && it.written.eq_ignore_ascii_case(written))
        };
        written.starts_with('/') && !written.contains('*') && !endpoints.any(is_listed)
    };
    let is_method = |byte: u8| byte.is_ascii_alphabetic() || b"-_*".contains(&byte);
    Some(match id {
        AttributeId::PATH => return path_cause(written),
        AttributeId::HOST if written.contains(['{', '/', ' ', ',', '^', '\\', '|']) => {
            "is no host; only `*` stands for other text"
        }
        AttributeId::METHOD
            if !written.bytes().all(is_method)
                || ["ANY", "ALL"].contains(&&*written.to_uppercase()) =>
        {
            "is no method; list each one, or leave `method` out"
        }
        _ if is_regex(written) => "is no regular expression; only `*` stands for other text",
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
        _ if matches!(attribute.sources(), [Source::Path(templates)] if is_no_endpoint(templates)) => {
            "is not one of the attribute's templates, letter for letter"
        }
        _ => return None,
    })
}

/// `.*` alone proves nothing, since `v1.*` is a good pattern.
fn is_regex(written: &str) -> bool {
    let marks = r"\d \w \s \. (?i) (?: (.* (.+ /.* /.+ [0-9 [a-z [A-Z";
    written.starts_with('^')
        || written.ends_with('$')
        || written.starts_with(".*")
        || written.ends_with(".+")
        || marks.split(' ').any(|mark| written.contains(mark))
        || ['(', '|', ')'].iter().all(|mark| written.contains(*mark))
}

fn path_cause(written: &str) -> Option<&'static str> {
    let is_foreign = |it: &str| it.starts_with([':', '<', '[']);
    Some(if written.split('/').any(is_foreign) {
        "is taken letter for letter; write `{name}` for one segment"
    } else if is_regex(written) || written.contains(['\\', '|', '[']) {
        "is no regular expression; write `{name}` for one segment, or `*` for any text"
    } else if has_stray_braces(written) {
        "is taken letter for letter; `{name}` stands only for a whole segment"
    } else {
        return None;
    })
}

/// Whether all values that fit `written` pass a test that was made from other patterns. It tries
/// nothing, one segment and many for the `*`s, in letters that no pattern has.
pub fn all_pass(
    written: &str,
    id: AttributeId,
    table: &AttributeTable,
    test: impl Fn(&Subject) -> bool,
) -> bool {
    let Ok(pattern) = spelled(written, id, table) else { return false };
    let fillings = [String::new(), "\x01".to_owned(), ["\x01"; 32].join("/")];
    let parent = pattern.strip_suffix(b"/*").filter(|it| id == AttributeId::PATH && !it.is_empty());
    [Some(&*pattern), parent].into_iter().flatten().all(|pattern| {
        let pieces: Vec<&[u8]> = pattern.split(|byte| *byte == b'*').collect();
        fillings.iter().all(|filling| test(&Subject::new(pieces.join(filling.as_bytes()))))
    })
}

/// Whether conditions rule out every path that fits one of `patterns`.
pub fn exclude(conditions: &[Condition], patterns: &[&str]) -> bool {
    let is_outside = |path: &String| patterns.iter().all(|pattern| are_disjoint(pattern, path));
    conditions.iter().any(|Condition { attribute, test }| {
        matches!(test, Test::Text(it) if *attribute == AttributeId::PATH && it.written.iter().all(is_outside))
    })
}

/// Whether an attribute comes from templates alone, and conditions rule out all that those fit.
pub fn exclude_attribute(
    conditions: &[Condition],
    id: AttributeId,
    table: &AttributeTable,
) -> bool {
    let Some([Source::Path(templates)]) = table.get(id).map(|it| it.sources()) else {
        return false;
    };
    exclude(conditions, &templates.iter().map(|it| it.written.as_str()).collect::<Vec<_>>())
}

/// Whether no path can fit both, as far as their segments before the first `*` show.
fn are_disjoint(one: &str, other: &str) -> bool {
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
