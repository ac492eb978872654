//! The counters that `NAME=VALUE` arguments pick out, for `status` and `reset`.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::connection::command;
use super::output::lines;
use super::servers::Servers;
use crate::config::{AttributeId, Config, OnMissing, Rule};
use crate::policy::{CounterKey, Lookup};
use crate::request::{Attributes, GivenRequest};
use crate::store::redis::resp::Reply;

#[derive(Serialize)]
pub struct Skipped {
    pub rule: String,
    pub reason: String,
}

pub fn skipped_lines(skipped: &[Skipped]) -> String {
    lines(skipped.iter().map(|Skipped { rule, reason }| format!("skipped {rule}: {reason}")))
}

/// Fails, with the reasons, if the arguments pick out no counter at all.
pub fn ensure_some(found: usize, skipped: &[Skipped]) -> Result<()> {
    ensure!(found > 0, "no rule's segment is fully given\n{}", skipped_lines(skipped).trim_end());
    Ok(())
}

/// The given values, and those in Redis that follow from them.
pub fn client_attributes<'a>(
    config: &'a Config,
    request: &'a GivenRequest,
    servers: &mut Servers,
) -> Result<Attributes<'a>> {
    let mut attributes = Attributes::new(config, request);
    for (id, _) in config.attributes.iter() {
        let Some(lookup) = Lookup::new(id, &attributes).filter(|_| !attributes.is_given(id)) else {
            continue;
        };
        let read = |reply: Reply| match reply {
            Reply::Bytes(value) if value.len() <= Lookup::MAX_BYTES => Some(value.to_vec()),
            _ => Some(Vec::new()),
        };
        let values = servers.ask(&command(&lookup.command()), read)?;
        attributes
            .give(id, values.iter().find(|value| !value.is_empty()).map_or(&[], |value| value));
    }
    Ok(attributes)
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
