//! Values that no request can have, and how patterns relate to each other.

use serde_json::Value;

use crate::config::document::secrets::replace_listed;
use crate::config::document::values::spelled;
use crate::config::ids::EntryId;
use crate::config::patterns::Listed;
use crate::config::patterns::paths::{PathTemplates, has_stray_braces, path_pattern};
use crate::config::patterns::subject::{DIGEST_MARK, Subject};
use crate::config::validated::Config;
use crate::config::validated::attribute::{AttributeId, AttributeTable, Credential, Source};
use crate::config::validated::matcher::Matcher;

pub fn of_matcher(config: &Config, matcher: &Matcher) -> Vec<String> {
    let mut found = Vec::new();
    for alternative in matcher.alternatives() {
        for &id in alternative.attributes.iter().filter(|id| **id != AttributeId::IP) {
            let written = config.attributes.listed(id).written(alternative.id);
            found.extend(written.iter().filter_map(|it| problem(config, id, it)));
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
    let is_no_endpoint = |templates: &PathTemplates| {
        let is_same = |index: usize| {
            let template = templates.written(index);
            templates.is_endpoint(index)
                && (template == written
                    || (attribute.lowercase && template.eq_ignore_ascii_case(written)))
        };
        // A template fits its own text.
        let is_listed = |path| templates.fitting(&Subject::new(path)).any(is_same);
        written.starts_with('/')
            && !written.contains('*')
            && !path_pattern(written).is_ok_and(is_listed)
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

/// Values that fit `written`, such that a pattern which fits them all fits whatever `written` does. They
/// have nothing, one segment and many for the `*`s, in letters that no pattern has.
pub fn samples(written: &str, id: AttributeId, table: &AttributeTable) -> Option<Vec<Subject>> {
    if let Some(digest) = written.strip_prefix(DIGEST_MARK)
        && table.lists_digests(id)
        && !written.contains('*')
    {
        return Some(vec![Subject::hidden(&digest.to_ascii_lowercase())]);
    }
    let pattern = spelled(written, id, table).ok()?;
    if !pattern.contains(&b'*') {
        return Some(vec![Subject::new(pattern)]);
    }
    let fillings = [String::new(), "\x01".to_owned(), ["\x01"; 32].join("/")];
    let parent = pattern.strip_suffix(b"/*").filter(|it| id == AttributeId::PATH && !it.is_empty());
    let mut samples = Vec::new();
    for pattern in [Some(&*pattern), parent].into_iter().flatten() {
        let pieces: Vec<&[u8]> = pattern.split(|byte| *byte == b'*').collect();
        samples.extend(fillings.iter().map(|it| Subject::new(pieces.join(it.as_bytes()))));
    }
    Some(samples)
}

/// The first entry, from this one on, that all of the `samples` fit.
pub fn seek_all(listed: &Listed, samples: &[Subject], mut from: EntryId) -> Option<EntryId> {
    loop {
        let next = samples.iter().try_fold(from, |from, sample| listed.seek(sample, from))?;
        if std::mem::replace(&mut from, next) == next {
            return Some(next);
        }
    }
}
