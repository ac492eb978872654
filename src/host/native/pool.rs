//! One engine's connections to redis_proxy.
//!
//! Replies come in order, so each call gets a connection to itself, and a frozen node holds up no other.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mio::{Registry, Token};

use super::connection::{Connection, Deliver};
use crate::store::redis::{Call, Cause, Failure};
use crate::time::Millis;

/// As many as one node can have calls in time.
const MAX_IDLE: usize = 64;
/// How often, within `redis.timeout`, a slow call's connection is checked for neglect.
const CHECKS_PER_TIMEOUT: usize = 10;

/// An Envoy that starts takes the path from any other that has it.
const SOCKET_ADVICE: &str =
    "Envoy needs the bridge's listener there, and no other Envoy may use that path";

/// No connection has it.
pub const NO_CONNECTION: Token = Token(0);

pub struct Pool {
    socket: Arc<Path>,
    registry: Rc<Registry>,
    patience: Duration,
    connections: Vec<Connection>,
}

impl Pool {
    pub fn new(socket: Arc<Path>, registry: Rc<Registry>, timeout: Millis) -> Self {
        let patience = Duration::from_millis(timeout.0) / CHECKS_PER_TIMEOUT as u32;
        Self { socket, registry, patience, connections: Vec::new() }
    }

    pub fn send(&mut self, call: &Call, now: Duration) -> Result<(), Failure> {
        let (socket, registry) = (&self.socket, &*self.registry);
        // Writing fails on one that Envoy has just closed, which is dropped when that is read.
        let mut idle = self.connections.iter_mut().filter(|it| it.is_idle());
        if idle.any(|connection| connection.send(call, registry, now).is_ok()) {
            return Ok(());
        }
        let on_new = Connection::open(socket, registry, new_token()).and_then(|mut connection| {
            connection.send(call, registry, now)?;
            self.connections.push(connection);
            Ok(())
        });
        // An Envoy that has drained takes no new connections, and still serves those that it has.
        let on_busy = |error: io::Error| {
            let is_sent =
                self.connections.iter_mut().any(|it| it.send(call, registry, now).is_ok());
            let detail =
                format!("cannot connect to {}: {error}; {SOCKET_ADVICE}", socket.display());
            if is_sent { Ok(()) } else { Err(Failure::new(Cause::Unsent, &detail)) }
        };
        on_new.or_else(on_busy)
    }

    /// Reads the connections that are `ready`. With `reads_all`, those that await replies too.
    pub fn exchange(&mut self, ready: &[Token], reads_all: bool, now: Duration, deliver: Deliver) {
        let mut idle = 0;
        self.connections.retain_mut(|connection| {
            if (ready.contains(&connection.token) || (reads_all && !connection.is_idle()))
                && let Err(error) = connection.exchange(&self.registry, deliver)
            {
                connection.fail(&error, deliver);
                return false;
            }
            if connection.time_out(now, deliver) && connection.deadline().is_none() {
                return false;
            }
            idle += usize::from(connection.is_idle());
            !connection.is_idle() || idle <= MAX_IDLE
        });
    }

    /// One stays, since an Envoy that has drained takes no new ones.
    pub fn close_spare_connections(&mut self) {
        let mut is_first = true;
        self.connections.retain(|it| !it.is_idle() || std::mem::take(&mut is_first));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.connections.iter().filter_map(Connection::deadline).min()
    }

    /// Any of Envoy's workers can be the one that serves a connection. While that one is stalled, a
    /// call's wait is no more Redis's fault than while this one is.
    pub fn has_stalled_peer(&mut self, now: Duration) -> bool {
        let Self { connections, registry, patience, .. } = self;
        let is_neglected =
            |it: &mut Connection| it.is_neglected(*patience, CHECKS_PER_TIMEOUT, registry, now);
        connections.iter_mut().any(is_neglected)
    }
}

fn new_token() -> Token {
    static LAST: AtomicUsize = AtomicUsize::new(NO_CONNECTION.0);
    Token(LAST.fetch_add(1, Relaxed) + 1)
}
