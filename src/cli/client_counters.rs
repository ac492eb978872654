//! The counters that `NAME=VALUE` arguments pick out, for `status` and `reset`.

use std::cmp::Ordering;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::Serialize;

use super::client::{Client, Known, look_up};
use super::given_values::{NamedValue, request_with};
use super::redis::Servers;
use crate::config::{AttributeId, Config, DIGEST_MARK, OnMissing, Rule};
use crate::policy::CounterKey;
use crate::request::Attributes;
use crate::store::redis::resp::Reply;

/// More rules than this are counted, and not named.
const MAX_NAMED: usize = 3;

#[derive(Serialize)]
pub struct Skipped {
    pub rule: String,
    pub reason: String,
}

/// One line, or nothing.
pub fn skipped_line(skipped: &[Skipped]) -> String {
    let mut by_reason = IndexMap::<&str, Vec<&str>>::new();
    skipped.iter().for_each(|it| by_reason.entry(&it.reason).or_default().push(&it.rule));
    let group = |(reason, rules): (&str, Vec<&str>)| match rules.len() {
        ..=MAX_NAMED => format!("{}: {reason}", rules.join(", ")),
        count => format!("{count} rules: each {reason}"),
    };
    let groups: Vec<_> = by_reason.into_iter().map(group).collect();
    if groups.is_empty() { String::new() } else { format!("skipped {}\n", groups.join("; ")) }
}

/// Fails, with the reasons, if the arguments pick out no counter at all.
pub fn ensure_some(found: usize, skipped: &[Skipped]) -> Result<()> {
    ensure!(found > 0, "no rule's segment is fully given\n{}", skipped_line(skipped).trim_end());
    Ok(())
}

pub struct FoundClient<'a> {
    pub client: Client<'a>,
    pub servers: Servers<'a>,
    /// A value could be a digest, and was taken as it is only because Redis does not tell.
    pub is_in_doubt: bool,
}

/// The client that has these values, and those in Redis that follow from them.
///
/// A value can be given by its digest, as logs, keys and `top` show it. But many tokens are 64 hex
/// digits themselves, so the reading of which Redis knows more is taken.
pub fn find_client<'a>(config: &'a Config, pairs: &[NamedValue]) -> Result<FoundClient<'a>> {
    let given = request_with(config, pairs)?.values;
    let mut servers = Servers::new(config)?;
    let wanted: Vec<_> = config.attributes.iter().map(|(id, _)| id).collect();
    let mut read = |values: Vec<(AttributeId, Known)>| {
        let mut client = Client::new(config, &values);
        look_up(&mut [(&mut client, &wanted)], &mut servers).map(|()| client)
    };
    let digest = |(id, items): &(AttributeId, Vec<Vec<u8>>)| match items.as_slice() {
        [item] => as_digest(item, config.attributes.is_secret(*id)),
        _ => None,
    };
    let literal = read(given.iter().map(|(id, it)| (*id, Known::Items(it.clone()))).collect())?;
    let digests: Vec<_> = given.iter().filter_map(digest).collect();
    if digests.is_empty() {
        return Ok(FoundClient { client: literal, servers, is_in_doubt: false });
    }
    let hidden = read(Vec::from_iter(given.iter().map(|value| match digest(value) {
        Some((digest, _)) => (value.0, Known::Digest(digest)),
        None => (value.0, Known::Items(value.1.clone())),
    })))?;
    let are_marked = digests.iter().all(|(_, is_marked)| *is_marked);
    let (client, is_in_doubt) =
        match traces(&hidden, &mut servers)?.cmp(&traces(&literal, &mut servers)?) {
            Ordering::Greater => (hidden, false),
            Ordering::Less => (literal, false),
            Ordering::Equal if are_marked => (hidden, false),
            Ordering::Equal => (literal, true),
        };
    Ok(FoundClient { client, servers, is_in_doubt })
}

/// The digest that a text could be, and whether the text says so.
fn as_digest(text: &[u8], is_secret: bool) -> Option<(String, bool)> {
    let text = str::from_utf8(text).ok()?;
    let marked = text.strip_prefix(DIGEST_MARK).or_else(|| text.strip_prefix('#'));
    let digits = marked.or(is_secret.then_some(text))?;
    let is_digest =
        matches!(digits.len(), 32 | 64) && digits.bytes().all(|it| it.is_ascii_hexdigit());
    is_digest.then(|| (digits.to_ascii_lowercase(), marked.is_some()))
}

/// How many values, counters and bans Redis has of a client.
fn traces(Client { attributes }: &Client, servers: &mut Servers) -> Result<usize> {
    const NO_KEY: Reply = Reply::Integer(-2);
    let config = attributes.config;
    let mut found =
        config.attributes.iter().filter(|(id, _)| attributes.value(*id).is_some()).count();
    for (_, rule) in config.rules() {
        let Ok(counter) = counter_key(rule, attributes) else { continue };
        // A reading under which a lookup fails must not gain by the counters of anonymous requests.
        if rule.segment.iter().any(|id| attributes.value(*id).is_none()) {
            continue;
        }
        for key in rule.ban.iter().map(|_| counter.of_ban()).chain([counter.clone()]) {
            let exists =
                servers.ask(&[b"PTTL", key.as_str().as_bytes()], |it| Some(it != NO_KEY))?;
            found += usize::from(exists.contains(&true));
        }
    }
    Ok(found)
}

/// An empty value, as in `user=`, picks the counter of requests that lack the attribute.
pub fn counter_key(rule: &Rule, attributes: &Attributes) -> Result<CounterKey, Skipped> {
    let name = |id: AttributeId| attributes.config.attributes.name(id);
    let skipped = |reason| Skipped { rule: rule.name.clone(), reason };
    let is_anonymous =
        rule.segment.iter().any(|id| attributes.is_given(*id) && attributes.value(*id).is_none());
    let needs_ip = is_anonymous
        && rule.on_missing == OnMissing::Ip
        && !rule.segment.contains(&AttributeId::IP);
    let needed = rule.segment.iter().copied().chain(needs_ip.then_some(AttributeId::IP));
    let missing: Vec<_> = needed
        .filter(|id| !attributes.is_given(*id))
        .map(|id| format!("{}=VALUE", name(id)))
        .collect();
    if !missing.is_empty() {
        return Err(skipped(format!("needs {}", missing.join(" "))));
    }
    CounterKey::new(rule, attributes)
        .map_err(|id| skipped(format!("counts nothing without {}", name(id))))
}
