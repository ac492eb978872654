//! Finds the primary under `mode: failover`.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memchr::memmem;

use super::connection::Connection;
use super::probe;
use crate::config::{Endpoint, Redis};
use crate::store::redis::resp::{self, Reply};

/// Each frozen server in the list takes this long, and Envoy gives up on it sooner still.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The first server that passes the probe, as in Envoy. Fails with what is wrong with each.
pub fn find(redis: &Redis) -> Result<Endpoint> {
    let mut problems = String::new();
    for server in redis.required_servers()? {
        for address in addresses(server) {
            match check(redis, &address) {
                Ok(()) => return Ok(address),
                Err(problem) if address == *server => {
                    problems += &format!("\n  {server}: {problem:#}")
                }
                Err(problem) => problems += &format!("\n  {server} at {address}: {problem:#}"),
            }
        }
    }
    bail!("no server in redis.servers is a primary that takes writes:{problems}")
}

/// One name can stand for all the servers, as a headless Service does. If it stands for none,
/// connecting says why.
fn addresses(server: &Endpoint) -> Vec<Endpoint> {
    let Ok(found) = (server.host.as_str(), server.port).to_socket_addrs() else {
        return vec![server.clone()];
    };
    found.map(|it| Endpoint { host: it.ip().to_string(), port: it.port() }).collect()
}

fn check(redis: &Redis, server: &Endpoint) -> Result<()> {
    let mut connection = Connection::without_login(redis, server, PROBE_TIMEOUT)?;
    let replies = connection.send(&probe::commands(&redis.connection))?;
    if memmem::find(&replies.concat(), probe::PRIMARY_REPLY).is_some() {
        return Ok(());
    }
    let [deleted, role] = replies.last_chunk().context("the probe has two replies")?;
    match (resp::parse(role)?.0, resp::parse(deleted)?.0) {
        (Reply::Array(role), _) if role.first() == Some(&Reply::Bytes(b"slave")) => {
            bail!("is a replica")
        }
        (Reply::Array(role), _) if role.first() == Some(&Reply::Bytes(b"sentinel")) => {
            bail!("is a Sentinel; list the primary and its replicas in its place")
        }
        (Reply::Error(text), _) | (_, Reply::Error(text)) => {
            let (shown, user) = (text.escape_ascii(), probe::USER_COMMAND);
            match text.starts_with(b"NOAUTH") || text.starts_with(b"NOPERM") {
                true => bail!("\"{shown}\"; set redis.password, and run on every server: {user}"),
                false => bail!("\"{shown}\""),
            }
        }
        _ => bail!("does not answer as a primary does"),
    }
}
