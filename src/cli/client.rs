//! What is known of a client without a request of its own: from arguments, or from a counter's key.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::redis::{Request, Servers, command};
use crate::canonical::split_once;
use crate::config::{AttributeId, Config, Rule, Secrecy, Subject};
use crate::policy::Lookup;
use crate::request::{Attributes, GivenRequest};
use crate::store::redis::resp::{self, Reply};

const DIGEST_DIGITS: usize = 64;
static NO_REQUEST: GivenRequest =
    GivenRequest { headers: Vec::new(), peer: None, is_from_envoy: false, values: Vec::new() };

#[derive(Clone)]
pub enum Known {
    /// One value, or the items of a list. None at all means that the attribute is absent.
    Items(Vec<Vec<u8>>),
    /// The value's SHA-256 in hex, or the start of that.
    Digest(String),
}

pub struct Client<'a> {
    pub attributes: Attributes<'a>,
}

impl<'a> Client<'a> {
    pub fn new(config: &'a Config, values: &[(AttributeId, Known)]) -> Self {
        let mut attributes = Attributes::new(config, &NO_REQUEST);
        for (id, known) in values {
            match known {
                // A counter can be for a network, and any of its addresses picks that counter.
                Known::Items(items) if *id == AttributeId::IP => {
                    attributes.give(*id, split_once(&items.concat(), b'/').0)
                }
                Known::Items(items) => attributes.give_items(*id, items.clone()),
                Known::Digest(digest) => {
                    attributes.give_subject(*id, Some(Subject::hidden(digest)))
                }
            }
        }
        Self { attributes }
    }

    /// The attributes that decide this client's quota in a rule, and whose values are not known.
    pub fn unknowns(&self, rule: &Rule) -> Vec<AttributeId> {
        let is_hidden = |id| self.attributes.subject(id).is_some_and(Subject::is_hidden);
        let mut ids = rule.quota_attributes();
        ids.retain(|id| !self.attributes.is_given(*id) || is_hidden(*id));
        ids.sort();
        ids.dedup();
        ids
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
        let mut values = due.iter().filter_map(|it| Some((it.2.clone()?, Vec::new()))).collect();
        fetch(&mut values, servers)?;
        for (index, id, lookup) in due {
            let value = lookup.and_then(|it| values.get(&it)).map_or(&[][..], |it| it);
            clients.get_mut(index).into_iter().for_each(|it| it.0.attributes.give(id, value));
        }
    }
}

fn fetch(values: &mut BTreeMap<Lookup, Vec<u8>>, servers: &mut Servers) -> Result<()> {
    let requests: Vec<_> = values.keys().map(|it| Request::Plain(command(&it.command()))).collect();
    for server in servers.entrances() {
        for (value, answer) in values.values_mut().zip(servers.ask_each(&server, &requests)?) {
            let bytes = answer.with_context(|| server.to_string())?;
            if let Reply::Bytes(found) = resp::parse(&bytes)?.0
                && value.is_empty()
                && found.len() <= Lookup::MAX_BYTES
            {
                *value = found.to_vec();
            }
        }
    }
    Ok(())
}
