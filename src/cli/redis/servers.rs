//! Sends commands to wherever their keys may be.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result, bail};

use super::connection::{Connection, command, first_success};
use super::primary;
use super::ring::Ring;
use crate::config::{Config, Endpoint, Mode, Redis, digits};
use crate::store::redis::resp::{self, Reply};
use crate::store::redis::{Failure, Script, ScriptCall, Topology};
use crate::time::Timestamp;

const MAX_ATTEMPTS: usize = 6;

pub enum Request<'a> {
    Plain(Vec<u8>),
    /// One that only reads.
    Script(ScriptCall<'a>),
}

/// The bytes of a reply that is no error.
pub type Answer = Result<Vec<u8>, Failure>;

/// One try of the request at `index`.
#[derive(Clone, Copy)]
struct Attempt {
    index: usize,
    with_source: bool,
    is_asking: bool,
}

pub struct Servers<'a> {
    pub redis: &'a Redis,
    script: Script,
    open: BTreeMap<Endpoint, Connection>,
    /// Where a command goes first. A key of a ring is on another server while its own is ejected, so
    /// there it goes to all of them.
    entrances: Vec<Endpoint>,
}

impl<'a> Servers<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let redis = config.redis.as_ref().context(
            "the policy has no `redis` section, so its counters are inside Envoy and out of reach",
        )?;
        let (open, entrances) = Default::default();
        let mut servers = Self { redis, script: Script::read_only(), open, entrances };
        let mut reach = |server: &Endpoint| servers.connect(server).map(|_| server.clone());
        let listed = redis.required_servers()?.iter();
        servers.entrances = match redis.mode {
            Mode::Ring => listed.map(reach).collect::<Result<_>>()?,
            Mode::Failover => vec![reach(&primary::find(redis)?)?],
            Mode::Standalone | Mode::Cluster => vec![first_success(listed.map(reach))?],
        };
        Ok(servers)
    }

    pub fn entrances(&self) -> Vec<Endpoint> {
        self.entrances.clone()
    }

    /// Where a command that writes a key with this tag goes first.
    pub fn home_of(&self, tag: &str) -> Option<Endpoint> {
        match self.redis.mode {
            Mode::Ring => Ring::new(&self.entrances).server_of(tag).cloned(),
            _ => self.entrances.first().cloned(),
        }
    }

    pub fn time(&mut self, server: &Endpoint) -> Result<Timestamp> {
        self.ask_one(server, &[b"TIME"], |reply| {
            let Reply::Array(parts) = reply else { return None };
            let [Reply::Bytes(seconds), Reply::Bytes(micros)] = parts.as_slice() else {
                return None;
            };
            Some(Timestamp(digits(seconds)?.checked_mul(1000)? + digits(micros)? / 1000))
        })
    }

    /// The servers that between them have every key.
    pub fn primaries(&mut self) -> Result<Vec<Endpoint>> {
        let (Mode::Cluster, Some(entrance)) = (self.redis.mode, self.entrances.first().cloned())
        else {
            return Ok(self.entrances());
        };
        let slots = self.ask_one(&entrance, &[b"CLUSTER", b"SLOTS"], |it| Topology::new(&it))?;
        Ok(slots.primaries().into_iter().map(|it| beside(&entrance, it.clone())).collect())
    }

    fn connect(&mut self, server: &Endpoint) -> Result<&mut Connection> {
        Ok(match self.open.entry(server.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry
                .insert(Connection::open(self.redis, server).with_context(|| server.to_string())?),
        })
    }

    /// What `read` makes of each reply: one for each server of a ring, and otherwise one.
    pub fn ask<T>(&mut self, words: &[&[u8]], read: impl Fn(Reply) -> Option<T>) -> Result<Vec<T>> {
        self.entrances().iter().map(|server| self.ask_one(server, words, &read)).collect()
    }

    pub fn ask_one<T>(
        &mut self,
        server: &Endpoint,
        words: &[&[u8]],
        read: impl Fn(Reply) -> Option<T>,
    ) -> Result<T> {
        let answer = self.ask_each(server, &[Request::Plain(command(words))])?.pop();
        let bytes = answer.context("no reply")?.with_context(|| server.to_string())?;
        Ok(read(resp::parse(&bytes)?.0).ok_or_else(Failure::unexpected_reply)?)
    }

    /// Sends the requests in one go, and follows a Cluster's redirects. There is an answer for each.
    pub fn ask_each(&mut self, server: &Endpoint, requests: &[Request]) -> Result<Vec<Answer>> {
        let first = |index| Attempt { index, with_source: false, is_asking: false };
        let mut due =
            BTreeMap::from([(server.clone(), Vec::from_iter((0..requests.len()).map(first)))]);
        let mut answers = BTreeMap::new();
        for _ in 0..MAX_ATTEMPTS {
            for (server, attempts) in std::mem::take(&mut due) {
                let replies = self.send(&server, requests, &attempts)?;
                for (attempt, bytes) in attempts.into_iter().zip(replies) {
                    let answer = match resp::parse(&bytes)?.0 {
                        Reply::Error(text)
                            if let Some((to, next)) = self.retry(&server, attempt, text) =>
                        {
                            due.entry(to).or_default().push(next);
                            continue;
                        }
                        Reply::Error(text) => Err(Failure::of_error(text, self.redis.mode)),
                        _ => Ok(bytes),
                    };
                    answers.insert(attempt.index, answer);
                }
            }
            if due.is_empty() {
                return Ok(answers.into_values().collect());
            }
        }
        bail!("the Cluster keeps redirecting; try again when it has settled")
    }

    fn send(
        &mut self,
        to: &Endpoint,
        requests: &[Request],
        attempts: &[Attempt],
    ) -> Result<Vec<Vec<u8>>> {
        let (mut commands, mut is_wanted) = (Vec::new(), Vec::new());
        for Attempt { index, with_source, is_asking } in attempts {
            if *is_asking {
                commands.push(command(&[b"ASKING"]));
                is_wanted.push(false);
            }
            let mut bytes = Vec::new();
            match requests.get(*index).context("an attempt has a request")? {
                Request::Plain(plain) => bytes.extend_from_slice(plain),
                Request::Script(call) => call.write(&mut bytes, &self.script, *with_source),
            }
            commands.push(bytes);
            is_wanted.push(true);
        }
        let replies = self.connect(to)?.send(&commands).with_context(|| to.to_string())?;
        Ok(replies.into_iter().zip(is_wanted).filter(|it| it.1).map(|it| it.0).collect())
    }

    /// Where and how to try again after this error, if that can help.
    fn retry(
        &self,
        server: &Endpoint,
        attempt: Attempt,
        error: &[u8],
    ) -> Option<(Endpoint, Attempt)> {
        match str::from_utf8(error).ok()?.split(' ').collect::<Vec<_>>().as_slice() {
            ["NOSCRIPT", ..] if !attempt.with_source => {
                Some((server.clone(), Attempt { with_source: true, ..attempt }))
            }
            [kind @ ("MOVED" | "ASK"), _, target] if self.redis.mode == Mode::Cluster => {
                let (host, port) = target.rsplit_once(':')?;
                let target = Endpoint { host: host.to_owned(), port: port.parse().ok()? };
                Some((beside(server, target), Attempt { is_asking: *kind == "ASK", ..attempt }))
            }
            _ => None,
        }
    }
}

/// A node that a Cluster names without a host is on the host of the one that named it.
fn beside(server: &Endpoint, named: Endpoint) -> Endpoint {
    if named.host.is_empty() { Endpoint { host: server.host.clone(), ..named } } else { named }
}
