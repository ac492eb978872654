//! The counters that `NAME=VALUE` arguments pick out, for `status` and `reset`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::Serialize;

use super::client::{Client, look_up};
use super::given_values::{NamedValue, as_digest, known_values};
use super::redis::{Inspected, Servers, ban_check, inspect};
use super::shares::{ShownShare, read_shares, tenants};
use crate::algorithm::Reading;
use crate::config::{AttributeId, Config, OnMissing, Rule};
use crate::policy::{Check, CounterKey};
use crate::request::Known;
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
    pub lookalike: Option<Lookalike<'a>>,
}

impl<'a> FoundClient<'a> {
    /// For a command that changes something, and so must not guess. `undone` starts its error.
    pub fn certain(self, undone: &str) -> Result<(Client<'a>, Servers<'a>)> {
        if let Some(Lookalike { name, exists: true, .. }) = self.lookalike {
            bail!(
                "{undone}, since {name} could mean two clients: write {name}=sha256:VALUE \
                 for the one with this digest, or {name}%=VALUE for the one with this very secret"
            );
        }
        Ok((self.client, self.servers))
    }
}

/// Many tokens are 64 hex digits, and so is the digest by which the log names a secret. This is the
/// client that the arguments would mean if such secrets were digests.
pub struct Lookalike<'a> {
    pub client: Client<'a>,
    /// The first attribute that was given so.
    pub name: &'a str,
    /// Whether Redis has something of this client.
    pub exists: bool,
    /// Whether it has something of the client whose secrets are those very digits.
    pub literal_exists: bool,
}

/// The client that has these values, and those in Redis that follow from them.
pub fn find_client<'a>(config: &'a Config, pairs: &[NamedValue]) -> Result<FoundClient<'a>> {
    let mut values = known_values(config, pairs)?;
    let mut servers = Servers::new(config)?;
    let wanted: Vec<_> = config.attributes.iter().map(|(id, _)| id).collect();
    let mut read = |values: &[(AttributeId, Known)]| {
        let mut client = Client::new(config, values);
        look_up(&mut [(&mut client, &wanted)], &mut servers).map(|()| client)
    };
    let (client, mut first) = (read(&values)?, None);
    for (id, known) in values.iter_mut().filter(|(id, _)| config.attributes.is_secret(*id)) {
        if let Known::Items(items) = known
            && let [item] = items.as_slice()
            && let Some(digits) = as_digest(item)
        {
            *known = Known::Digest { digits, is_list: false };
            first.get_or_insert(config.attributes.name(*id));
        }
    }
    let Some(name) = first else { return Ok(FoundClient { client, servers, lookalike: None }) };
    let other = read(&values)?;
    let (literal, hidden) = (traces(&client, &mut servers)?, traces(&other, &mut servers)?);
    // What both have, such as the counter of their address, tells nothing.
    let (exists, literal_exists) = (!hidden.is_subset(&literal), !literal.is_subset(&hidden));
    let lookalike = Some(Lookalike { client: other, name, exists, literal_exists });
    Ok(FoundClient { client, servers, lookalike })
}

/// Something that Redis has of a client.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Trace {
    Value(AttributeId, Vec<u8>),
    Key(CounterKey),
}

fn traces(client: &Client, servers: &mut Servers) -> Result<BTreeSet<Trace>> {
    const NO_KEY: Reply = Reply::Integer(-2);
    let (attributes, config) = (&client.attributes, client.attributes.config);
    let ids = config.attributes.iter().map(|(id, _)| id);
    let mut found: BTreeSet<_> = (ids.filter(|id| config.attributes.redis_value(*id).is_some()))
        .filter_map(|id| Some(Trace::Value(id, attributes.value(id)?.to_vec())))
        .collect();
    for (_, rule) in config.rules() {
        let Ok(counter) = counter_key(rule, client) else { continue };
        // A client for which a lookup fails has the counters of anonymous requests, which are not its own.
        if rule.segment.iter().any(|id| attributes.value(*id).is_none()) {
            continue;
        }
        for key in rule.ban.iter().map(|_| counter.of_ban()).chain([counter.clone()]) {
            let exists =
                servers.ask(&[b"PTTL", key.as_str().as_bytes()], |it| Some(it != NO_KEY))?;
            found.extend(exists.contains(&true).then_some(Trace::Key(key)));
        }
    }
    Ok(found)
}

/// What a counter holds, or else the key that holds something else. On a ring, the fullest reading.
pub fn read(servers: &mut Servers, check: &Check) -> Result<Result<Reading, CounterKey>> {
    let mut readings = Vec::new();
    for server in servers.entrances() {
        for inspected in inspect(servers, &server, std::slice::from_ref(check))? {
            match inspected {
                Inspected::Read(reading) => readings.push(reading),
                Inspected::Damaged(key) => return Ok(Err(key)),
                Inspected::Failed(failure) => bail!("{server}: {failure}"),
            }
        }
    }
    let fullest = readings
        .into_iter()
        .max_by_key(|reading| (reading.is_banned(), reading.used, reading.granted));
    fullest.map(Ok).context("no server")
}

/// The client's own share of a counter if it is given as a tenant, and otherwise all of them.
pub fn shares_of(
    servers: &mut Servers,
    check: &Check,
    rule: &Rule,
    client: &Client,
) -> Result<Vec<ShownShare>> {
    let Some(server) = servers.home_of(check.key.tag()).filter(|_| !rule.share.is_empty()) else {
        return Ok(Vec::new());
    };
    let mut tenants = tenants(servers, &server, check)?;
    if let Some((name, weight)) = client.tenant(rule) {
        // Its weight may depend on more than is given.
        let stored = tenants.iter().find(|it| it.0 == name).map(|it| it.1);
        tenants = vec![(name, stored.unwrap_or(weight))];
    }
    match read_shares(servers, &server, (check, rule, client.attributes.config), tenants)? {
        Ok(shares) => Ok(shares),
        Err(Inspected::Failed(failure)) => bail!("{server}: {failure}"),
        Err(_) => Err(damaged(check.key.of_shares())),
    }
}

pub fn damaged(key: CounterKey) -> anyhow::Error {
    anyhow!("{:?} is not a counter; `slidegate reset` deletes it", key.as_str())
}

/// The seconds that a counter's ban has left, if one runs. Otherwise as [`read`].
pub fn read_ban(
    servers: &mut Servers,
    check: &Check,
    rule: &Rule,
) -> Result<Result<Option<u64>, CounterKey>> {
    if rule.ban.is_none() {
        return Ok(Ok(None));
    }
    let left = |reading: Reading| reading.is_banned().then(|| reading.reset.whole_seconds());
    Ok(read(servers, &ban_check(check, rule))?.map(left))
}

/// An empty value, as in `user=`, picks the counter of requests that lack the attribute.
pub fn counter_key(rule: &Rule, client: &Client) -> Result<CounterKey, Skipped> {
    let attributes = &client.attributes;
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
    client.key(rule).map_err(|id| skipped(format!("counts nothing without {}", name(id))))
}
