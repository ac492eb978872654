//! The question that tells a primary from the other servers under `mode: failover`. Envoy asks it as
//! a health check, and the command asks the same, so that both pick one server.
//!
//! `ROLE` alone would pass on an old primary that has restarted and not yet been demoted. So the probe
//! also deletes a key that never exists, which `min-replicas-to-write` makes such a server refuse.

use super::connection::command;
use crate::config::Connection;

/// Both a user and a key.
const NAME: &[u8] = b"slidegate-probe";
/// A health check's bytes stand in Envoy's configuration, so its user cannot have a password.
pub const USER_COMMAND: &str = "ACL SETUSER slidegate-probe on nopass ~slidegate-probe +del +role";
/// The reply to `DEL`, and the start of that to `ROLE`. Envoy looks for it anywhere in the replies,
/// and a replica's holds the word "master" too.
pub const PRIMARY_REPLY: &[u8] = b":0\r\n*3\r\n$6\r\nmaster\r\n";

pub fn commands(connection: &Connection) -> Vec<Vec<u8>> {
    let login = connection.has_credentials().then(|| command(&[b"AUTH", NAME, b"-"]));
    login.into_iter().chain([command(&[b"DEL", NAME]), command(&[b"ROLE"])]).collect()
}
