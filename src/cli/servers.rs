//! Sends a command on one key to wherever that key may be.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result, bail};

use super::connection::{Connection, command, first_success};
use crate::config::{Config, Endpoint, Mode, Redis};
use crate::store::redis::Failure;
use crate::store::redis::resp::{self, Reply};

const MAX_REDIRECTS: usize = 5;

pub struct Servers<'a> {
    redis: &'a Redis,
    open: BTreeMap<Endpoint, Connection>,
}

impl<'a> Servers<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let redis = config.redis.as_ref().context(
            "the policy has no `redis` section, so its counters are inside Envoy and out of reach",
        )?;
        let mut servers = Self { redis, open: BTreeMap::new() };
        let listed = redis.required_servers()?;
        // Only Envoy knows which server of a ring has a key, so all of them must answer.
        if redis.mode == Mode::Ring {
            listed.iter().try_for_each(|server| servers.connect(server).map(drop))?;
        } else {
            first_success(listed.iter().map(|server| servers.connect(server).map(drop)))?;
        }
        Ok(servers)
    }

    fn connect(&mut self, server: &Endpoint) -> Result<&mut Connection> {
        Ok(match self.open.entry(server.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry
                .insert(Connection::open(self.redis, server).with_context(|| server.to_string())?),
        })
    }

    /// What `read` makes of each reply: one for each server of a ring, and otherwise one.
    pub fn ask<T>(&mut self, request: &[u8], read: impl Fn(Reply) -> Option<T>) -> Result<Vec<T>> {
        let count = if self.redis.mode == Mode::Ring { usize::MAX } else { 1 };
        let servers: Vec<_> = self.open.keys().take(count).cloned().collect();
        servers.into_iter().map(|server| self.follow(server, request, &read)).collect()
    }

    fn follow<T>(
        &mut self,
        mut server: Endpoint,
        request: &[u8],
        read: impl Fn(Reply) -> Option<T>,
    ) -> Result<T> {
        for _ in 0..MAX_REDIRECTS {
            let bytes = self.connect(&server)?.send(request).with_context(|| server.to_string())?;
            let error = match resp::parse(&bytes)?.0 {
                Reply::Error(error) => error,
                reply => return Ok(read(reply).ok_or_else(Failure::unexpected_reply)?),
            };
            let text = String::from_utf8_lossy(error);
            match text.split(' ').collect::<Vec<_>>().as_slice() {
                [kind @ ("MOVED" | "ASK"), _, target] if self.redis.mode == Mode::Cluster => {
                    // A redirect without a host means the same host.
                    let host = if target.starts_with(':') { server.host.as_str() } else { "" };
                    server = format!("{host}{target}").parse().map_err(anyhow::Error::msg)?;
                    if *kind == "ASK" {
                        self.connect(&server)?.send(&command(&[b"ASKING"]))?;
                    }
                }
                // As in the filter, a key of another type has no value.
                ["WRONGTYPE", ..] if let Some(absent) = read(Reply::Nil) => return Ok(absent),
                _ => bail!("{server}: {}", Failure::of_error(error, self.redis.mode)),
            }
        }
        bail!("the Cluster keeps redirecting; try again when it has settled")
    }
}
