//! The tenants of a counter, for `top` and `status`.

use anyhow::Result;
use serde::Serialize;

use super::client::values_in_tag;
use super::given_values::describe;
use super::output::{rule_label, table};
use super::redis::{Inspected, Request, Servers, command, inspect};
use crate::algorithm::Reading;
use crate::config::{Config, Endpoint, Rule};
use crate::money::Quantity;
use crate::policy::Check;
use crate::store::redis::resp::{self, Reply};

/// The fields of a table that are no tenant's. `docs/redis-keys.md` has the format.
const HEAD: &str = "=";
const POOL: &str = "*";

/// A tenant's name as keys have it, and its weight.
pub type Tenant = (String, u64);

#[derive(Serialize)]
pub struct ShownShare {
    pub rule: String,
    pub shadow: bool,
    /// Safe to print as it is.
    pub client: String,
    pub key: String,
    /// Its field in that key.
    pub tenant: String,
    pub weight: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    currency: Option<&'static str>,
    pub share: Quantity,
    pub used: Quantity,
    remaining: Quantity,
    pub reset_seconds: u64,
}

/// Those that have an entry. None if the key cannot be read.
pub fn tenants(servers: &mut Servers, server: &Endpoint, counter: &Check) -> Result<Vec<Tenant>> {
    let request =
        Request::Plain(command(&[b"HGETALL", counter.key.of_shares().as_str().as_bytes()]));
    let Some(Ok(bytes)) = servers.ask_each(server, &[request])?.pop() else {
        return Ok(Vec::new());
    };
    let Reply::Array(fields) = resp::parse(&bytes)?.0 else { return Ok(Vec::new()) };
    let tenant = |pair: &[Reply]| {
        let [Reply::Bytes(name), Reply::Bytes(entry)] = pair else { return None };
        let name = str::from_utf8(name).ok().filter(|name| *name != HEAD)?;
        Some((name.to_owned(), u32::from_le_bytes(*entry.first_chunk()?).into()))
    };
    Ok(fields.chunks(2).filter_map(tenant).collect())
}

/// Their shares as the filter would find them now, the largest use first, or what was found in their place.
pub fn read_shares(
    servers: &mut Servers,
    server: &Endpoint,
    (counter, rule, config): (&Check, &Rule, &Config),
    tenants: Vec<Tenant>,
) -> Result<Result<Vec<ShownShare>, Inspected>> {
    let checks =
        tenants.iter().map(|(name, weight)| counter.clone().with_tenant(name.clone(), *weight));
    let (results, mut shares) = (inspect(servers, server, &Vec::from_iter(checks))?, Vec::new());
    for (tenant, result) in tenants.into_iter().zip(results) {
        match result {
            Inspected::Read(reading) => {
                shares.extend(ShownShare::new(tenant, reading, (counter, rule, config)))
            }
            other => return Ok(Err(other)),
        }
    }
    shares.sort_by(|one, other| {
        (other.used.amount, &one.tenant).cmp(&(one.used.amount, &other.tenant))
    });
    Ok(Ok(shares))
}

impl ShownShare {
    /// Nothing for a name that the rule, as it is now, cannot have written.
    fn new(
        (tenant, weight): Tenant,
        reading: Reading,
        (Check { rule: id, key, quota, .. }, rule, config): (&Check, &Rule, &Config),
    ) -> Option<Self> {
        let own = match tenant.as_str() {
            POOL => "all others".to_owned(),
            name => describe(name, &values_in_tag(name, &rule.share, rule)?, config),
        };
        let of_counter =
            values_in_tag(key.tag(), &rule.segment, rule).filter(|_| !rule.segment.is_empty());
        let of_counter = of_counter.map(|values| describe(key.tag(), &values, config) + " ");
        Some(Self {
            rule: rule.name.clone(),
            shadow: config.is_shadow(*id),
            client: of_counter.unwrap_or_default() + &own,
            key: key.of_shares().as_str().to_owned(),
            tenant,
            weight,
            currency: rule.measure.currency(),
            share: rule.measure.of(reading.limit(quota)),
            used: rule.measure.of(reading.own_usage()),
            remaining: rule.measure.of(reading.remaining(quota)),
            reset_seconds: reading.own_reset(quota).whole_seconds(),
        })
    }
}

pub fn share_table(shares: &[ShownShare]) -> String {
    let row =
        |ShownShare { rule, shadow, client, weight, share, used, remaining, .. }: &ShownShare| {
            [
                rule_label(rule, *shadow),
                weight.to_string(),
                share.to_string(),
                used.to_string(),
                remaining.to_string(),
                client.clone(),
            ]
        };
    table(["RULE", "WEIGHT", "SHARE", "USED", "REMAINING", "CLIENT"], shares.iter().map(row))
}
