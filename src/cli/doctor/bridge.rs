//! Follows the way from a limiter to Redis: a cluster, the bridge's listener, and Redis's cluster.

use std::collections::HashMap;

use super::dump::{Cluster, Dump, Limiter, NetworkKind, Role};

const ADVICE: &str = "Apply all that `slidegate render` prints; if you have, Envoy's log says why it \
                      lacks this part.";

/// What is missing on the way that starts at the cluster `first`.
pub fn problem(
    dump: &Dump,
    clusters: &HashMap<String, Cluster>,
    limiter: &Limiter,
    first: &str,
) -> Option<String> {
    let missing = |what: String| Some(format!("The limiter cannot reach Redis: {what}. {ADVICE}"));
    let Some(cluster) = clusters.get(first) else {
        return missing(format!("there is no cluster `{first}`, which redis.bridge_cluster names"));
    };
    // If the cluster has a socket's address, any listener can be the one.
    let name = cluster.internal_listener.as_ref();
    let mut candidates =
        dump.listeners.iter().filter(|it| name.is_none_or(|name| it.name() == *name));
    let found = candidates.find_map(|listener| {
        dump.kinds(listener).find_map(|kind| match kind {
            NetworkKind::Slidegate(Role::Bridge(vm)) => Some((listener, vm)),
            _ => None,
        })
    });
    let Some((listener, vm)) = found else {
        return missing(format!("`{first}` leads to no listener that runs the bridge"));
    };
    if *vm == limiter.vm {
        return Some("The bridge is in the limiter's VM. Give it a vm_id of its own.".to_owned());
    }
    let proxy = dump.kinds(listener).find_map(|kind| match kind {
        NetworkKind::RedisProxy(cluster) => Some(cluster),
        _ => None,
    });
    match proxy {
        None => missing("the bridge's listener has no redis_proxy".to_owned()),
        Some(Some(redis)) if !clusters.contains_key(redis) => {
            missing(format!("there is no cluster `{redis}`, which the bridge's redis_proxy names"))
        }
        Some(_) => None,
    }
}
