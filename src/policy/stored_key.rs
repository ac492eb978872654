//! The name of a key in Redis, taken apart again. `docs/redis-keys.md` describes the format.

use percent_encoding::percent_decode_str;

use super::key::{
    CounterKey, FORMAT_VERSION, MAX_PLAIN_TAG, MONEY, SHARES, hash_if_longer, push_digest,
};
use crate::canonical::digest;
use crate::config::{Config, Rule};
use crate::money::Measure;

pub struct StoredKey<'a> {
    pub prefix: &'a str,
    pub tag: &'a str,
    pub rule: &'a str,
    /// The algorithm's two letters with their marks, or `ban`.
    pub kind: &'a str,
    /// What follows that, in a key that belongs to a counter or a ban and is not one itself.
    suffix: Option<&'a str>,
}

impl<'a> StoredKey<'a> {
    /// Ends the key that has the shorter windows within a fixed window.
    const INNER: &'static str = "inner";
    /// Ends the kind of the key that has a calendar's last window.
    const PREVIOUS: &'static str = "-previous";
    /// Ends the key that holds a counter while `migrate` moves it.
    pub const PARCEL: &'static str = "moving";
    /// Stands between a new key and a parcel's id, in the key that says whether that has arrived.
    pub const RECEIPT: &'static str = "moved:";

    pub fn parse(stored: &'a [u8]) -> Option<Self> {
        let (prefix, rest) = str::from_utf8(stored).ok()?.split_once('{')?;
        let (tag, rest) = rest.split_once("}:")?;
        let mut fields = rest.strip_prefix(FORMAT_VERSION)?.strip_prefix(':')?.splitn(3, ':');
        let (rule, kind, suffix) = (fields.next()?, fields.next()?, fields.next());
        let key = Self { prefix, tag, rule, kind, suffix };
        let is_kind = match key.algorithm() {
            "fw" => true,
            "sw" | "tb" => !key.is_previous(),
            _ => ["lb", "if", "ban"].contains(&kind),
        };
        (is_kind
            && (suffix.is_none()
                || key.is_inner()
                || key.is_shares()
                || key.is_parcel()
                || key.is_receipt()))
        .then_some(key)
    }

    pub fn inner(counter: &str) -> String {
        [counter, ":", Self::INNER].concat()
    }

    pub fn previous(counter: &CounterKey) -> String {
        [counter.as_str(), Self::PREVIOUS].concat()
    }

    /// Its kind without the marks.
    pub fn algorithm(&self) -> &'a str {
        let kind = self.kind.strip_suffix(Self::PREVIOUS).unwrap_or(self.kind);
        kind.strip_suffix(MONEY).unwrap_or(kind)
    }

    pub fn is_previous(&self) -> bool {
        self.kind.ends_with(Self::PREVIOUS)
    }

    pub fn is_inner(&self) -> bool {
        self.algorithm() == "fw" && self.suffix == Some(Self::INNER)
    }

    pub fn is_shares(&self) -> bool {
        self.algorithm() == "sw" && self.suffix == Some(SHARES)
    }

    /// Whether it is more than a part of a fixed window.
    pub fn is_main(&self) -> bool {
        !self.is_inner() && !self.is_previous()
    }

    pub fn is_parcel(&self) -> bool {
        self.suffix == Some(Self::PARCEL)
    }

    pub fn is_receipt(&self) -> bool {
        self.suffix.is_some_and(|suffix| suffix.starts_with(Self::RECEIPT))
    }

    pub fn is_ban(&self) -> bool {
        self.kind == "ban"
    }

    /// The key of the counter or the ban that this one is, or belongs to.
    pub fn counter(&self) -> String {
        let Self { prefix, tag, rule, kind, .. } = self;
        format!("{prefix}{{{tag}}}:{FORMAT_VERSION}:{rule}:{kind}")
    }

    /// The key in which `rule` now has the same client's counter or ban. Nothing if only one of the
    /// two counts money, or slots: a slot in flight is not something that has been used up.
    pub fn successor(&self, rule: &Rule, config: &Config) -> Option<CounterKey> {
        let hidden = self.hidden_tag(rule, config);
        let key =
            CounterKey::with_tag(config.key_prefix(), hidden.as_deref().unwrap_or(self.tag), rule);
        if self.is_ban() || self.is_previous() {
            return Some(key.of_kind(self.kind));
        }
        let has_measure = (rule.measure == Measure::Money) == self.kind.ends_with(MONEY);
        (has_measure && rule.is_in_flight() == (self.kind == "if")).then_some(key)
    }

    /// The tag that the same client has now, if this one holds a secret in clear.
    fn hidden_tag(&self, rule: &Rule, config: &Config) -> Option<String> {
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
