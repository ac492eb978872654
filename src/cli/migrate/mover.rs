//! Moves a page of counters to their new keys. `lua/migrate.lua` says why no count is lost or doubled.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use crate::cli::redis::{Request, Servers, command};
use crate::config::Endpoint;
use crate::store::redis::resp::{self, Reply};
use crate::store::redis::{Failure, Script};

/// Ends the key that holds a counter while it is on its way.
pub const PARCEL: &str = "moving";
/// Stands between a new key and a parcel's id, in the key that says whether that has arrived.
pub const RECEIPT: &str = "moved:";

pub struct Move {
    pub old: String,
    pub new: String,
    /// The algorithm's two letters, or `ban`.
    pub kind: String,
    pub from: Endpoint,
    /// A Cluster may redirect from there.
    pub to: Endpoint,
}

/// As the script's `add` numbers them.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Added = 1,
    AddedEarlier,
    TakenOver,
    Blocked,
}

struct Parcel<'a> {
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

fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

impl Mover {
    pub fn new() -> Self {
        Self { script: Script::of_migration(), run: random_id() }
    }

    /// Leaves out the keys that held no counter, or are gone.
    pub fn deliver<'a>(
        &self,
        moves: &'a [Move],
        servers: &mut Servers,
    ) -> Result<Vec<(&'a Move, Delivery)>> {
        let parcels = self.pack(moves, servers)?;
        let claim = |it: &Parcel| self.step("claim", &[&it.receipt], &[self.run.as_bytes()]);
        ask(servers, parcels.iter().map(|it| (&it.of.to, claim(it))))?;

        let read = |parcel: &Parcel| command(&[b"GET", parcel.key.as_bytes()]);
        let contents = ask(servers, parcels.iter().map(|it| (&it.of.from, read(it))))?;
        // Another run can have delivered one in the meantime.
        let (present, gone): (Vec<_>, Vec<_>) = (parcels.iter().zip(contents))
            .partition(|(parcel, content)| content.starts_with(parcel.id.as_bytes()));
        let additions = present.iter().map(|(Parcel { of, receipt, .. }, content)| {
            let arguments = [of.kind.as_bytes(), self.run.as_bytes(), content];
            (&of.to, self.step("add", &[&of.new, receipt], &arguments))
        });
        let deliveries = ask(servers, additions)?.into_iter().map(|code| {
            use Delivery::{Added, AddedEarlier, Blocked, TakenOver};
            let mut all = [Added, AddedEarlier, TakenOver, Blocked].into_iter();
            all.find(|it| code == [*it as u8]).ok_or_else(Failure::unexpected_reply)
        });
        let deliveries: Vec<_> = deliveries.collect::<Result<_, _>>()?;
        let results = || present.iter().map(|it| it.0).zip(deliveries.iter().copied());

        let has_arrived = |delivery| matches!(delivery, Delivery::Added | Delivery::AddedEarlier);
        let arrived = || results().filter(|it| has_arrived(it.1)).map(|it| it.0);
        let drop = |it: &Parcel| self.step("drop", &[&it.key], &[it.id.as_bytes()]);
        ask(servers, arrived().map(|it| (&it.of.from, drop(it))))?;
        let done = arrived().chain(gone.iter().map(|it| it.0));
        ask(servers, done.map(|it| (&it.of.to, command(&[b"DEL", it.receipt.as_bytes()]))))?;
        Ok(results().map(|(parcel, delivery)| (parcel.of, delivery)).collect())
    }

    fn pack<'a>(&self, moves: &'a [Move], servers: &mut Servers) -> Result<Vec<Parcel<'a>>> {
        let key_of = |of: &Move| format!("{}:{PARCEL}", of.old);
        let pack = |of: &Move| {
            self.step(
                "pack",
                &[&of.old, &key_of(of)],
                &[of.kind.as_bytes(), random_id().as_bytes()],
            )
        };
        let ids = ask(servers, moves.iter().map(|of| (&of.from, pack(of))))?;
        let parcel = |(of, id): (&'a Move, Vec<u8>)| {
            let id = String::from_utf8(id).ok().filter(|id| !id.is_empty())?;
            Some(Parcel { of, key: key_of(of), receipt: format!("{}:{RECEIPT}{id}", of.new), id })
        };
        Ok(moves.iter().zip(ids).filter_map(parcel).collect())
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
