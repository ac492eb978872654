//! Moves a page of counters to their new keys. `lua/migrate.lua` says why no count is lost or doubled.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use crate::algorithm::Quota;
use crate::cli::redis::{Request, Servers, command};
use crate::config::Endpoint;
use crate::policy::StoredKey;
use crate::store::redis::resp::{self, Reply};
use crate::store::redis::{Failure, Script, calendar_numbers};

pub struct Move {
    pub old: String,
    pub new: String,
    /// The new key's, by which a counter of another algorithm or period is stored there.
    pub quota: Quota,
    /// Whether the old key's name holds a secret in clear.
    pub hides_secret: bool,
    pub from: Endpoint,
    /// A Cluster may redirect from there.
    pub to: Endpoint,
}

/// As the script numbers them.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Gone,
    Added,
    AddedEarlier,
    TakenOver,
    Blocked,
    /// The old key holds something else, and stays.
    NoCounter,
}

struct Parcel<'a> {
    /// Among the moves.
    place: usize,
    of: &'a Move,
    key: String,
    id: String,
    receipt: String,
}

pub struct Mover {
    script: Script,
    /// Tells this run's claims from those of any other.
    run: String,
}

/// As the script names it.
fn kind(key: &str) -> &[u8] {
    match StoredKey::parse(key.as_bytes()) {
        Some(key) if key.is_previous() => b"previous",
        key => key.map_or("", |key| key.algorithm()).as_bytes(),
    }
}

fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

impl Mover {
    pub fn new() -> Self {
        Self { script: Script::of_migration(), run: random_id() }
    }

    /// What became of each.
    pub fn deliver(&self, moves: &[Move], servers: &mut Servers) -> Result<Vec<Delivery>> {
        let (parcels, mut results) = self.pack(moves, servers)?;
        let claim = |it: &Parcel| self.step("claim", &[&it.receipt], &[self.run.as_bytes()]);
        ask(servers, parcels.iter().map(|it| (&it.of.to, claim(it))))?;

        let read = |parcel: &Parcel| command(&[b"GET", parcel.key.as_bytes()]);
        let contents = ask(servers, parcels.iter().map(|it| (&it.of.from, read(it))))?;
        // Another run can have delivered one in the meantime.
        let (present, gone): (Vec<_>, Vec<_>) = (parcels.iter().zip(contents))
            .partition(|(parcel, content)| content.starts_with(parcel.id.as_bytes()));
        let additions = present.iter().map(|(Parcel { of, receipt, .. }, content)| {
            let numbers = [of.quota.limit, of.quota.period.0].map(u64::cast_signed).into_iter();
            let quota =
                Vec::from_iter(numbers.chain(calendar_numbers(&of.quota)).map(|it| it.to_string()));
            let head = [kind(&of.old), kind(&of.new), self.run.as_bytes(), content].into_iter();
            let arguments = Vec::from_iter(head.chain(quota.iter().map(String::as_bytes)));
            (&of.to, self.step("add", &[&of.new, receipt, &StoredKey::inner(&of.new)], &arguments))
        });
        let deliveries = ask(servers, additions)?.into_iter().map(|code| {
            use Delivery::{Added, AddedEarlier, Blocked, TakenOver};
            let mut all = [Added, AddedEarlier, TakenOver, Blocked].into_iter();
            all.find(|it| code == [*it as u8]).ok_or_else(Failure::unexpected_reply)
        });
        let deliveries: Vec<_> = deliveries.collect::<Result<_, _>>()?;
        let outcomes = || present.iter().map(|it| it.0).zip(deliveries.iter().copied());

        let has_arrived = |delivery| matches!(delivery, Delivery::Added | Delivery::AddedEarlier);
        let arrived = || outcomes().filter(|it| has_arrived(it.1)).map(|it| it.0);
        let drop = |it: &Parcel| self.step("drop", &[&it.key], &[it.id.as_bytes()]);
        ask(servers, arrived().map(|it| (&it.of.from, drop(it))))?;
        let done = arrived().chain(gone.iter().map(|it| it.0));
        ask(servers, done.map(|it| (&it.of.to, command(&[b"DEL", it.receipt.as_bytes()]))))?;
        for (parcel, delivery) in outcomes() {
            *results.get_mut(parcel.place).context("a parcel has a move")? = delivery;
        }
        Ok(results)
    }

    /// With what became of each move, were it to end here.
    fn pack<'a>(
        &self,
        moves: &'a [Move],
        servers: &mut Servers,
    ) -> Result<(Vec<Parcel<'a>>, Vec<Delivery>)> {
        let key_of = |of: &Move| format!("{}:{}", of.old, StoredKey::PARCEL);
        let pack = |of: &Move| {
            let (id, hides_secret) = (random_id(), if of.hides_secret { "1" } else { "0" });
            let arguments = [kind(&of.old), id.as_bytes(), hides_secret.as_bytes()];
            self.step("pack", &[&of.old, &key_of(of), &StoredKey::inner(&of.old)], &arguments)
        };
        let replies = ask(servers, moves.iter().map(|of| (&of.from, pack(of))))?;
        let (mut parcels, mut results) = (Vec::new(), Vec::new());
        for (place, (of, reply)) in moves.iter().zip(replies).enumerate() {
            let is_refused = reply == [Delivery::NoCounter as u8];
            results.push(if is_refused { Delivery::NoCounter } else { Delivery::Gone });
            if let Some(id) =
                String::from_utf8(reply).ok().filter(|id| !is_refused && !id.is_empty())
            {
                let receipt = format!("{}:{}{id}", of.new, StoredKey::RECEIPT);
                parcels.push(Parcel { place, of, key: key_of(of), id, receipt });
            }
        }
        Ok((parcels, results))
    }

    fn step(&self, name: &str, keys: &[&str], arguments: &[&[u8]]) -> Vec<u8> {
        let count = keys.len().to_string();
        let head = ["EVAL", &self.script.source, &count].into_iter();
        let words = head.chain(keys.iter().copied()).chain([name]).map(str::as_bytes);
        command(&words.chain(arguments.iter().copied()).collect::<Vec<_>>())
    }
}

/// Each reply's bytes, in order. A small number is one byte, and nil is none.
pub fn ask<'a>(
    servers: &mut Servers,
    commands: impl Iterator<Item = (&'a Endpoint, Vec<u8>)>,
) -> Result<Vec<Vec<u8>>> {
    let mut by_server = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (place, (server, command)) in commands.enumerate() {
        by_server.entry(server).or_default().extend([(place, Request::Plain(command))]);
    }
    let mut replies = BTreeMap::new();
    for (server, (places, requests)) in by_server {
        for (place, answer) in places.into_iter().zip(servers.ask_each(server, &requests)?) {
            // Redis's own words can name the key, and so the credential.
            let bytes = answer.map_err(|Failure { cause, .. }| {
                anyhow!("Redis failed ({}): {}", cause.label(), cause.advice())
            });
            let reply = match resp::parse(&bytes.with_context(|| server.to_string())?)?.0 {
                Reply::Bytes(bytes) => bytes.to_vec(),
                Reply::Integer(number) => Vec::from_iter(u8::try_from(number)),
                _ => Vec::new(),
            };
            replies.insert(place, reply);
        }
    }
    Ok(replies.into_values().collect())
}
