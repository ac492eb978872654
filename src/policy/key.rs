//! The names of counters. `docs/redis-keys.md` describes the format.

use std::fmt::Write;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::canonical::digest;
use crate::config::{AttributeId, ClientIp, OnMissing, Rule, Secrecy, Shape};
use crate::invariant::Required;
use crate::money::Measure;
use crate::request::Attributes;

pub(super) const FORMAT_VERSION: &str = "v1";
/// Follows the algorithm in a rule that counts money, so that no count is ever read as dollars.
pub(super) const MONEY: &str = "-usd";
/// Ends the key that has a counter's shares.
pub(super) const SHARES: &str = "shares";
const EVERYBODY: &str = "!";
const MAX_PLAIN_PART: usize = 64;
pub(super) const MAX_PLAIN_TAG: usize = 128;
const DIGEST_DIGITS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterKey {
    text: String,
    tag_start: usize,
    tag_end: usize,
}

impl CounterKey {
    /// Fails with the attribute that has no value, unless `on_missing` stands in for it.
    pub fn new(rule: &Rule, attributes: &Attributes) -> Result<Self, AttributeId> {
        let prefix = attributes.config.key_prefix();
        let mut text = String::with_capacity(prefix.len() + rule.name.len() + 56);
        text.push_str(prefix);
        text.push('{');
        let tag_start = text.len();
        // A tag that is too long is hashed whole, which hides a credential too. `migrate` could not
        // tell whose such a key is, so it stays the same whether or not the value is one.
        push_tag(&mut text, &rule.segment, rule, attributes, Secrecy::Declared)?;
        let table = &attributes.config.attributes;
        let is_undeclared = |id: &AttributeId| table.is_hidden_by_default(*id);
        if text.len() - tag_start <= MAX_PLAIN_TAG && rule.segment.iter().any(is_undeclared) {
            text.truncate(tag_start);
            push_tag(&mut text, &rule.segment, rule, attributes, Secrecy::HoldsSecret)?;
        }
        hash_if_longer(&mut text, tag_start, MAX_PLAIN_TAG);
        Ok(Self::after_tag(text, tag_start, rule))
    }

    /// A rule's key for a tag that was read from Redis.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn with_tag(prefix: &str, tag: &str, rule: &Rule) -> Self {
        Self::after_tag([prefix, "{", tag].concat(), prefix.len() + 1, rule)
    }

    /// A pattern for `SCAN` that fits the keys of one rule, or of all.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn pattern(prefix: &str, rule: Option<&str>) -> String {
        let literal = |text: &str| text.chars().flat_map(|it| ['\\', it]).collect::<String>();
        let rule = rule.map_or("*".to_owned(), literal);
        format!("{}{{*}}:{FORMAT_VERSION}:{rule}:*", literal(prefix))
    }

    fn after_tag(mut text: String, tag_start: usize, rule: &Rule) -> Self {
        let tag_end = text.len();
        let algorithm = match rule.shape {
            Shape::SlidingWindow { .. } => "sw",
            Shape::FixedWindow { .. } | Shape::Calendar(_) => "fw",
            Shape::TokenBucket { .. } => "tb",
            Shape::LeakyBucket { .. } => "lb",
            Shape::InFlight { .. } => "if",
        };
        let money = if rule.measure == Measure::Money { MONEY } else { "" };
        text.extend(["}:", FORMAT_VERSION, ":", &rule.name, ":", algorithm, money]);
        Self { text, tag_start, tag_end }
    }

    /// A key outside the format, for a counter that no rule owns.
    #[cfg(any(test, feature = "benchmark", feature = "fuzzing"))]
    pub fn untagged(text: &str) -> Self {
        Self { text: text.into(), tag_start: 0, tag_end: text.len() }
    }

    /// The key of this counter's ban, which outlasts a change of the rule's algorithm.
    pub fn of_ban(&self) -> Self {
        self.of_kind("ban")
    }

    pub fn of_shares(&self) -> Self {
        Self { text: [self.as_str(), ":", SHARES].concat(), ..*self }
    }

    pub(super) fn of_kind(&self, kind: &str) -> Self {
        let stem = self.text.rsplit_once(':').map_or(self.as_str(), |(stem, _)| stem);
        Self { text: [stem, ":", kind].concat(), ..*self }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The hash tag, which also says whose counter this is.
    pub fn tag(&self) -> &str {
        self.text
            .get(self.tag_start..self.tag_end)
            .required("a key holds its tag")
            .unwrap_or(&self.text)
    }

    pub fn is_for_everybody(&self) -> bool {
        self.tag() == EVERYBODY
    }
}

/// The values of a rule's `share`, written as a tag. Fails as [`CounterKey::new`] does.
pub fn tenant_name(rule: &Rule, attributes: &Attributes) -> Result<String, AttributeId> {
    let mut text = String::new();
    push_tag(&mut text, &rule.share, rule, attributes, Secrecy::HoldsSecret)?;
    hash_if_longer(&mut text, 0, MAX_PLAIN_TAG);
    Ok(text)
}

/// Attributes whose secrecy is `hidden_from` or more appear as their digests.
fn push_tag(
    text: &mut String,
    ids: &[AttributeId],
    rule: &Rule,
    attributes: &Attributes,
    hidden_from: Secrecy,
) -> Result<(), AttributeId> {
    for (index, id) in ids.iter().enumerate() {
        text.extend((index > 0).then_some(','));
        let is_secret = attributes.config.attributes.secrecy(*id) >= hidden_from;
        push_part(text, *id, is_secret, rule.on_missing, attributes)?;
    }
    text.extend(ids.is_empty().then_some(EVERYBODY));
    Ok(())
}

fn push_part(
    text: &mut String,
    id: AttributeId,
    is_secret: bool,
    on_missing: OnMissing,
    attributes: &Attributes,
) -> Result<(), AttributeId> {
    let settings = &attributes.config.client_ip;
    if id == AttributeId::IP {
        if let Some(ip) = attributes.ip() {
            push_ip(text, ip, settings);
            return Ok(());
        }
    } else if let Some(value) = attributes.subject(id) {
        if is_secret || value.is_hidden() || value.text().len() > MAX_PLAIN_PART {
            // A text can spell what a list's digest is made from.
            text.extend(value.is_list().then_some('+'));
            push_digest(text, value.digest());
        } else {
            text.extend(value.escaped());
        }
        return Ok(());
    }
    match on_missing {
        OnMissing::Skip | OnMissing::Unauthorized => return Err(id),
        OnMissing::Shared => text.push_str(EVERYBODY),
        OnMissing::Ip => {
            text.push('~');
            if let Some(ip) = attributes.ip() {
                push_ip(text, ip, settings);
            }
        }
    }
    Ok(())
}

/// A value as keys have it, but with all of a digest, by which Redis may know more of it. Empty if it is absent.
pub fn logged_value(id: AttributeId, attributes: &Attributes) -> String {
    let (mut text, is_secret) = (String::new(), attributes.config.attributes.is_secret(id));
    let _ = push_part(&mut text, id, is_secret, OnMissing::Skip, attributes);
    if let Some(value) = attributes.subject(id).filter(|_| text.contains('#')) {
        text.extend(value.digest().chars().skip(DIGEST_DIGITS));
    }
    text
}

fn push_ip(text: &mut String, ip: IpAddr, settings: &ClientIp) {
    let network = match ip {
        IpAddr::V4(_) if settings.ipv4_prefix == 32 => None,
        IpAddr::V4(_) => IpNet::new(ip, settings.ipv4_prefix).ok(),
        IpAddr::V6(_) => IpNet::new(ip, settings.ipv6_prefix).ok(),
    };
    // Writing to a string cannot fail.
    let _ = match network {
        Some(network) => write!(text, "{}", network.trunc()),
        None => write!(text, "{ip}"),
    };
}

pub(super) fn push_digest(text: &mut String, digest: &str) {
    text.push('#');
    text.extend(digest.chars().take(DIGEST_DIGITS));
}

/// The mark is doubled, so that a hashed tag never equals a tag of one hashed value.
pub(super) fn hash_if_longer(text: &mut String, start: usize, most: usize) {
    if text.len() - start > most {
        let long = text.split_off(start);
        text.push('#');
        push_digest(text, &digest(long.as_bytes()));
    }
}
