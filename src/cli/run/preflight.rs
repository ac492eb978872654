//! Asks Redis, before Envoy starts, whether it takes the policy's password, ACL user and mode.
//!
//! Such a mistake never mends itself, and would leave `on_error` to decide every request. An outage
//! does, so a Redis that is down, frozen, loading or full does not keep Envoy from starting. Nothing
//! here writes to Redis.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::permissions;
use crate::cli::output::tell;
use crate::cli::redis::{Connection, command, probe};
use crate::config::{Config, Endpoint, Mode, Redis};
use crate::store::redis::resp::{self, Reply};
use crate::store::redis::{Cause, Failure, Topology};

/// For all servers together, name lookups included.
const PATIENCE: Duration = Duration::from_secs(2);
/// It runs on a Redis that is full, and on a replica.
const SCRIPT_HEAD: &str = "#!lua flags=no-writes,allow-stale\n";

/// Marks an error that is Redis's answer, and not its silence.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

/// Returns the password that Redis has accepted, if one has answered.
#[expect(clippy::disallowed_methods, reason = "the command waits on the real clock")]
pub fn check(config: &Config) -> Result<Option<Vec<u8>>> {
    let Some(redis) = &config.redis else { return Ok(None) };
    let questions = Arc::new((redis.clone(), permissions::needed(config)));
    let (sender, receiver) = mpsc::channel();
    for server in redis.required_servers()? {
        let (sender, questions, server) = (sender.clone(), questions.clone(), server.clone());
        // A name lookup has no timeout, so a thread that is late is left behind.
        thread::spawn(move || {
            let (redis, needed) = &*questions;
            sender.send(examine(redis, needed, &server).context(format!("Redis at {server}"))).ok()
        });
    }
    let (deadline, mut accepted) = (Instant::now() + PATIENCE, None);
    for _ in &redis.connection.servers {
        match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Ok(password)) => accepted = password,
            Ok(Err(error)) if error.is::<Refusal>() => return Err(error),
            Ok(Err(error)) => tell(&format!("warning: {error:#}; Envoy starts all the same")),
            Err(_) => {
                tell("warning: a Redis server does not answer; Envoy starts all the same");
                break;
            }
        }
    }
    Ok(accepted)
}

fn examine(redis: &Redis, needed: &[Vec<String>], server: &Endpoint) -> Result<Option<Vec<u8>>> {
    let mut session =
        Session { connection: Connection::without_login(redis, server, PATIENCE)?, redis };
    let password =
        session.connection.log_in(redis).map_err(|error| match error.downcast_ref() {
            Some(Failure { cause: Cause::Auth | Cause::Permission, detail }) => {
                wrong_password(detail)
            }
            _ => error,
        })?;
    session.check_permissions(needed)?;
    session.check_mode()?;
    if redis.mode == Mode::Failover {
        check_probe(redis, server)?;
    }
    Ok(password)
}

fn refusal(text: String) -> anyhow::Error {
    Refusal(text).into()
}

fn wrong_password(detail: &str) -> anyhow::Error {
    refusal(format!("it rejects the login: {detail:?}; check redis.username and redis.password"))
}

struct Session<'a> {
    connection: Connection,
    redis: &'a Redis,
}

impl Session<'_> {
    /// The inner error is one that Redis has answered, and that says nothing against the login.
    fn ask<T>(&mut self, words: &[&[u8]], read: impl Fn(Reply) -> T) -> Result<Result<T, Failure>> {
        let bytes = self.connection.send(&[command(words)])?.concat();
        let text = match resp::parse(&bytes)?.0 {
            Reply::Error(text) => text,
            reply => return Ok(Ok(read(reply))),
        };
        let failure = Failure::of_error(text, self.redis.mode);
        // Protected mode denies every client from another host that has no password.
        if failure.cause == Cause::Auth || text.starts_with(b"DENIED") {
            return Err(wrong_password(&failure.detail));
        }
        Ok(Err(failure))
    }

    fn check_permissions(&mut self, needed: &[Vec<String>]) -> Result<()> {
        // Before the login, Redis closes the connection at a long command.
        let _ = self.ask(&[b"PING"], |_| ())?;
        let (script, list) =
            ([SCRIPT_HEAD, permissions::SCRIPT].concat(), serde_json::to_vec(needed)?);
        let answer = self.ask(&[b"EVAL", script.as_bytes(), b"0", &list], |reply| {
            permissions::forbidden(needed, &reply)
        })?;
        let problem = match answer {
            Ok(None) => return Ok(()),
            Ok(Some(forbidden)) => format!("its ACL forbids {forbidden}"),
            Err(failure) if is_forbidden(&failure) => {
                format!("it forbids scripts: {:?}", failure.detail)
            }
            // A server can run the filter's script without being able to answer this one.
            Err(failure) if failure.cause == Cause::Unexpected => return Ok(()),
            Err(failure) => bail!(failure),
        };
        Err(refusal(format!("{problem}; docs/redis.md lists what the user needs")))
    }

    fn check_mode(&mut self) -> Result<()> {
        let slots = self.ask(&[b"CLUSTER", b"SLOTS"], |reply| {
            Topology::new(&reply).map_or(0, |slots| slots.primaries().len())
        })?;
        let is_cluster = match (self.redis.mode, slots) {
            (Mode::Cluster, Err(failure))
                if is_forbidden(&failure) || failure.detail.contains("disabled") =>
            {
                return Err(refusal(format!(
                    "it is no Cluster: {:?}; set `redis.mode` to standalone, failover or ring",
                    failure.detail
                )));
            }
            (Mode::Cluster, _) => false,
            // Each of a ring's calls stays within one slot, which a Cluster of one node can serve.
            (Mode::Ring, Ok(primaries)) => primaries > 1,
            (_, Ok(_)) => true,
            (_, Err(_)) => self.is_sharded()?,
        };
        let advice = Cause::WrongMode.advice();
        ensure!(!is_cluster, Refusal(format!("`redis.mode` does not fit: {advice}")));
        Ok(())
    }

    /// For a user that may not ask for the slots, and for a proxy that hides them. A script is sent
    /// the keys of two clients, as the filter would send them.
    fn is_sharded(&mut self) -> Result<bool> {
        let keys = ["a", "b"].map(|tag| format!("{}{{{tag}}}", self.redis.key_prefix));
        let (script, [first, second]) =
            ([SCRIPT_HEAD, "return 0"].concat(), keys.each_ref().map(String::as_bytes));
        let calls: &[&[&[u8]]] = match self.redis.mode {
            Mode::Ring => &[&[b"1", first], &[b"1", second]],
            _ => &[&[b"2", first, second]],
        };
        for keys in calls {
            let answer = self.ask(&[&[b"EVAL", script.as_bytes()], *keys].concat(), |_| ())?;
            if answer.is_err_and(|it| {
                it.cause == Cause::WrongMode || it.detail.starts_with("CLUSTERDOWN")
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_forbidden(failure: &Failure) -> bool {
    failure.cause == Cause::Permission || failure.detail.starts_with("ERR unknown command")
}

/// Envoy's health check has a user of its own, without which no server passes as the primary.
fn check_probe(redis: &Redis, server: &Endpoint) -> Result<()> {
    let mut connection = Connection::without_login(redis, server, PATIENCE)?;
    let replies = connection.send(&probe::commands(&redis.connection))?;
    // If the probe's login fails, the default user may still be allowed its commands.
    for reply in replies.iter().rev().take(2) {
        if let Reply::Error(text) = resp::parse(reply)?.0
            && let Failure { cause: Cause::Auth | Cause::Permission, detail } =
                Failure::of_error(text, redis.mode)
        {
            let advice = format!("run on every server: {}", probe::USER_COMMAND);
            return Err(refusal(format!("it rejects Envoy's health check: {detail:?}; {advice}")));
        }
    }
    Ok(())
}
