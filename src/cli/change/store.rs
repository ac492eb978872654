//! Why every rule's counters are looked for in another place.

use super::causes::Cause;
use crate::config::{Config, Endpoint, Mode, Redis};

pub fn causes(old: &Config, new: &Config) -> Vec<Cause> {
    let cause = match (&old.redis, &new.redis) {
        (Some(old), Some(new)) => {
            return [prefix(old, new), servers(old, new)].into_iter().flatten().collect();
        }
        (Some(_), None) => {
            Cause::new("the counters move from Redis to Envoy's memory", "keep the `redis` section")
        }
        (None, Some(_)) => {
            Cause::new("the counters move from Envoy's memory to Redis", "leave `redis` out")
        }
        (None, None) if old.memory_bytes != new.memory_bytes => Cause::new(
            "a new memory.size takes a restart, which empties Envoy's memory",
            "leave memory.size as it was",
        ),
        (None, None) => return Vec::new(),
    };
    vec![cause]
}

fn prefix(old: &Redis, new: &Redis) -> Option<Cause> {
    let (before, after) = (&old.key_prefix, &new.key_prefix);
    let text = format!("redis.key_prefix was {before:?} and is {after:?}");
    (before != after)
        .then(|| Cause::new(text, format!("set key_prefix to {before:?}")).migratable(true))
}

/// How the keys are spread over the servers.
#[derive(PartialEq)]
enum Layout {
    /// Each server has every key, so one that stays has them all.
    Whole,
    /// The servers are only ways into the Cluster, so one that stays leads to every key.
    Cluster,
    /// A key's place depends on the whole list, as it is spelled.
    Ring,
}

fn layout(redis: &Redis) -> Layout {
    match redis.mode {
        Mode::Cluster => Layout::Cluster,
        Mode::Ring if redis.connection.servers.len() != 1 => Layout::Ring,
        Mode::Standalone | Mode::Failover | Mode::Ring => Layout::Whole,
    }
}

fn servers(old: &Redis, new: &Redis) -> Option<Cause> {
    let (before, after) = (&old.connection.servers, &new.connection.servers);
    let is_same_list = before.len() == after.len() && before.iter().all(|it| after.contains(it));
    let one_stays = before.iter().any(|old| after.iter().any(|new| is_same_server(old, new)));
    let text = match layout(old) {
        layout_before if layout_before != layout(new) => {
            "the keys are spread over the servers in another way"
        }
        // A policy for the filter alone need not say where Redis is.
        _ if before.is_empty() || after.is_empty() => return None,
        Layout::Ring if !is_same_list => "the ring has other servers, which moves some clients",
        _ if !one_stays => "redis.servers names another Redis",
        _ => return None,
    };
    Some(Cause::new(text, "leave redis.mode and redis.servers as they were"))
}

fn is_same_server(old: &Endpoint, new: &Endpoint) -> bool {
    let host = |server: &Endpoint| match server.host.to_ascii_lowercase().trim_end_matches('.') {
        "localhost" | "::1" => "127.0.0.1".to_owned(),
        host => host.to_owned(),
    };
    old.port == new.port && host(old) == host(new)
}
