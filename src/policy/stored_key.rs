//! The name of a key in Redis, taken apart again. `docs/redis-keys.md` describes the format.

use percent_encoding::percent_decode_str;

use super::key::{FORMAT_VERSION, MAX_PLAIN_TAG, hash_if_longer, push_digest};
use crate::canonical::digest;
use crate::config::{Config, Rule};

pub struct StoredKey<'a> {
    prefix: &'a str,
    pub tag: &'a str,
    pub rule: &'a str,
    /// The algorithm's two letters, or `ban`.
    pub kind: &'a str,
    /// What follows that, in the keys that `migrate` has for a moment.
    pub suffix: Option<&'a str>,
}

impl<'a> StoredKey<'a> {
    pub fn parse(stored: &'a [u8], prefix: &'a str) -> Option<Self> {
        let rest = str::from_utf8(stored).ok()?.strip_prefix(prefix)?.strip_prefix('{')?;
        let (tag, rest) = rest.split_once("}:")?;
        let mut fields = rest.strip_prefix(FORMAT_VERSION)?.strip_prefix(':')?.splitn(3, ':');
        let (rule, kind, suffix) = (fields.next()?, fields.next()?, fields.next());
        let is_kind = ["sw", "fw", "tb", "lb", "if", "ban"].contains(&kind);
        is_kind.then_some(Self { prefix, tag, rule, kind, suffix })
    }

    /// The same rule's key for this tag, without the suffix.
    pub fn with_tag(&self, tag: &str) -> String {
        let Self { prefix, rule, kind, .. } = self;
        format!("{prefix}{{{tag}}}:{FORMAT_VERSION}:{rule}:{kind}")
    }

    /// The tag that the same client has now, if this one holds a secret in clear.
    pub fn hidden_tag(&self, rule: &Rule, config: &Config) -> Option<String> {
        let (parts, mut tag) = (Vec::from_iter(self.tag.split(',')), String::new());
        if parts.len() != rule.segment.len() {
            return None;
        }
        let mut has_clear_secret = false;
        for (index, (part, id)) in parts.into_iter().zip(&rule.segment).enumerate() {
            tag.extend((index > 0).then_some(','));
            if !config.attributes.is_secret(*id) || part.starts_with(['#', '+', '~', '!']) {
                tag.push_str(part);
                continue;
            }
            has_clear_secret = true;
            // A list's digest is that of its items as a key has them.
            let is_list = part.contains('+');
            let value =
                if is_list { part.into() } else { percent_decode_str(part).collect::<Vec<_>>() };
            tag.extend(is_list.then_some('+'));
            push_digest(&mut tag, &digest(&value));
        }
        hash_if_longer(&mut tag, 0, MAX_PLAIN_TAG);
        has_clear_secret.then_some(tag)
    }
}
