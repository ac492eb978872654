//! What is known of a client without a request of its own: from arguments, or from a counter's key.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

use super::redis::{Request, Servers, command};
use crate::canonical::{address, split_once};
use crate::config::{AttributeId, Config, OnMissing, Rule, Schedule, Secrecy, Subject};
use crate::policy::{CounterKey, Lookup, resolve_weight, tenant_name};
use crate::request::{Attributes, GivenRequest, Known};
use crate::store::redis::Cause;
use crate::store::redis::resp::{self, Reply};

const DIGEST_DIGITS: usize = 64;
pub static NO_REQUEST: GivenRequest =
    GivenRequest { headers: Vec::new(), peer: None, is_from_envoy: false, values: Vec::new() };

/// What a key's tag or a tenant's name says of these attributes; `docs/redis-keys.md` has the format.
/// Nothing if the rule, as it is now, cannot have written it. No values if it is itself a digest.
pub fn values_in_tag(
    tag: &str,
    ids: &[AttributeId],
    rule: &Rule,
) -> Option<Vec<(AttributeId, Known)>> {
    let is_in_format = |byte: u8| byte.is_ascii_alphanumeric() || b"._:/@-%,+#~!".contains(&byte);
    if tag.is_empty() || !tag.bytes().all(is_in_format) {
        return None;
    }
    if ids.is_empty() {
        return (tag == "!").then(Vec::new);
    } else if tag.starts_with("##") {
        return Some(Vec::new());
    }
    // A rule with an `id` keeps its name when its segment changes.
    if tag.split(',').count() != ids.len() {
        return None;
    }
    let mut values = Vec::new();
    for (id, part) in ids.iter().copied().zip(tag.split(',')) {
        let known = match part.split_at_checked(1)? {
            ("!", _) if rule.on_missing == OnMissing::Shared => Known::Items(Vec::new()),
            ("~", _) if rule.on_missing == OnMissing::Ip => Known::Items(Vec::new()),
            ("!" | "~", _) => return None,
            _ => value_in_key(id, part)?,
        };
        values.push((id, known));
    }
    let anonymous = tag.split(',').find_map(|it| it.strip_prefix('~')).filter(|it| !it.is_empty());
    if let Some(ip) = anonymous.filter(|_| !ids.contains(&AttributeId::IP)) {
        values.push((AttributeId::IP, Known::Items(vec![ip.into()])));
    }
    Some(values)
}

/// One value as keys and access logs have it.
pub fn value_in_key(id: AttributeId, part: &str) -> Option<Known> {
    Some(match part.split_at_checked(1) {
        None => Known::Items(Vec::new()),
        _ if id == AttributeId::IP => {
            address(split_once(part.as_bytes(), b'/').0).map(|_| Known::Items(vec![part.into()]))?
        }
        Some(("#", digits)) => Known::Digest { digits: digits.into(), is_list: false },
        Some(("+", list)) => {
            Known::Digest { digits: list.strip_prefix('#')?.into(), is_list: true }
        }
        _ => Known::Exact(part.split('+').map(|it| percent_decode_str(it).collect()).collect()),
    })
}

pub struct Client<'a> {
    pub attributes: Attributes<'a>,
    /// The attributes that are lists, of which only the digest is known.
    hidden_lists: Vec<AttributeId>,
    /// Those that count as absent although Redis has something for them, each with what is wrong.
    pub unreadable: Vec<(AttributeId, String)>,
}

impl<'a> Client<'a> {
    pub fn new(config: &'a Config, values: &[(AttributeId, Known)]) -> Self {
        let (mut attributes, mut hidden_lists) = (Attributes::new(config, &NO_REQUEST), Vec::new());
        for (id, known) in values {
            hidden_lists
                .extend(matches!(known, Known::Digest { is_list: true, .. }).then_some(*id));
            attributes.give_known(*id, known);
        }
        Self { attributes, hidden_lists, unreadable: Vec::new() }
    }

    /// As [`CounterKey::new`], which cannot tell a list's digest from a value's.
    pub fn key(&self, rule: &Rule) -> Result<CounterKey, AttributeId> {
        let key = CounterKey::new(rule, &self.attributes)?;
        let tag = self.mark_lists(key.tag(), &rule.segment);
        Ok(CounterKey::with_tag(self.attributes.config.key_prefix(), &tag, rule))
    }

    /// Nothing unless the rule has `share`, and its attributes are given.
    pub fn tenant(&self, rule: &Rule) -> Option<(String, u64)> {
        let is_given =
            !rule.share.is_empty() && rule.share.iter().all(|id| self.attributes.is_given(*id));
        let name = tenant_name(rule, &self.attributes).ok().filter(|_| is_given)?;
        Some((self.mark_lists(&name, &rule.share), resolve_weight(rule, &self.attributes, &mut ())))
    }

    fn mark_lists(&self, tag: &str, ids: &[AttributeId]) -> String {
        let marked = |(part, id): (&str, _)| {
            [if self.hidden_lists.contains(id) { "+" } else { "" }, part].concat()
        };
        if tag.starts_with("##") || ids.is_empty() {
            return tag.to_owned();
        }
        Vec::from_iter(tag.split(',').zip(ids).map(marked)).join(",")
    }

    /// The attributes that decide this client's quota in a rule, and whose values are not known.
    pub fn unknowns(&self, rule: &Rule) -> Vec<AttributeId> {
        let is_hidden = |id| self.attributes.subject(id).is_some_and(Subject::is_hidden);
        let mut ids = rule.counter_attributes();
        ids.retain(|id| !self.attributes.is_given(*id) || is_hidden(*id));
        ids.sort();
        ids.dedup();
        ids
    }

    pub fn knows_limit(&self, rule: &Rule) -> bool {
        self.first_unknown(rule, rule.limit.attributes()).is_none()
    }

    /// An attribute without which the ends of its windows are not known.
    pub fn unknown_of_calendar(&self, rule: &Rule) -> Option<AttributeId> {
        let Schedule { renews, zone, .. } = rule.schedule()?;
        let of_day = renews.iter().flat_map(|it| it.attributes());
        self.first_unknown(rule, of_day.chain(zone.iter().flat_map(|it| it.attributes())).collect())
    }

    fn first_unknown(&self, rule: &Rule, among: Vec<AttributeId>) -> Option<AttributeId> {
        self.unknowns(rule).into_iter().find(|id| among.contains(id))
    }

    /// Whether a value in Redis is still to be read, and what names its field is known.
    fn can_look_up(&self, id: AttributeId) -> bool {
        let (attributes, table) = (&self.attributes, &self.attributes.config.attributes);
        // A secret's field is its whole digest, and any other is the value itself.
        let names_field = |from| match attributes.subject(from).filter(|it| it.is_hidden()) {
            Some(hidden) => {
                table.secrecy(from) == Secrecy::Declared && hidden.digest().len() == DIGEST_DIGITS
            }
            None => attributes.is_given(from),
        };
        !attributes.is_given(id)
            && table.redis_value(id).is_some_and(|it| it.field_from.is_none_or(names_field))
    }
}

/// Gives each client those of its `wanted` attributes that are in Redis and follow from what is known.
pub fn look_up(clients: &mut [(&mut Client, &[AttributeId])], servers: &mut Servers) -> Result<()> {
    // Each pass gets one link of every chain.
    loop {
        let mut due = Vec::new();
        for (index, (client, wanted)) in clients.iter().enumerate() {
            let ids = wanted.iter().filter(|id| client.can_look_up(**id));
            due.extend(ids.map(|id| (index, *id, Lookup::new(*id, &client.attributes))));
        }
        if due.is_empty() {
            return Ok(());
        }
        let mut values =
            due.iter().filter_map(|it| Some((it.2.clone()?, Ok(Vec::new())))).collect();
        fetch(&mut values, servers)?;
        for (index, id, lookup) in due {
            let (client, _) = clients.get_mut(index).context("a lookup has a client")?;
            match lookup.and_then(|it| values.get(&it)) {
                Some(Ok(value)) => client.attributes.give(id, value),
                Some(Err(problem)) => {
                    client.unreadable.push((id, problem.clone()));
                    client.attributes.give(id, b"");
                }
                None => client.attributes.give(id, b""),
            }
        }
    }
}

/// Sets each value that Redis has, or why the filter would take it as absent.
fn fetch(
    values: &mut BTreeMap<Lookup, Result<Vec<u8>, String>>,
    servers: &mut Servers,
) -> Result<()> {
    let requests: Vec<_> = values.keys().map(|it| Request::Plain(command(&it.command()))).collect();
    for server in servers.entrances() {
        for ((lookup, value), answer) in
            values.iter_mut().zip(servers.ask_each(&server, &requests)?)
        {
            let found = match answer {
                Err(failure) if failure.cause == Cause::WrongType => {
                    let expected = if lookup.field.is_some() { "hash" } else { "string" };
                    Err(format!("the key is not a {expected}"))
                }
                answer => match resp::parse(&answer.with_context(|| server.to_string())?)?.0 {
                    Reply::Bytes(found) if found.len() <= Lookup::MAX_BYTES => Ok(found.to_vec()),
                    Reply::Bytes(_) => {
                        Err(format!("it is longer than {} bytes", Lookup::MAX_BYTES))
                    }
                    _ => continue,
                },
            };
            if value.as_ref().map_or(true, Vec::is_empty) {
                *value = found;
            }
        }
    }
    Ok(())
}
