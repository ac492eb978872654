//! Follows the way from a limiter to Redis: a cluster, the bridge's listener, and Redis's cluster.

use std::collections::HashMap;

use super::cures;
use super::dump::{Cluster, Dump, Limiter, NetworkKind, Role, Vm};

struct Bridge<'a> {
    vm: &'a Vm,
    /// Unset if its redis_proxy has no route for all keys.
    redis: Option<&'a Cluster>,
}

/// From the cluster `first`. Fails with what is missing.
fn follow<'a>(
    dump: &'a Dump,
    clusters: &'a HashMap<String, Cluster>,
    first: &str,
) -> Result<Bridge<'a>, String> {
    let cluster = clusters.get(first).ok_or_else(|| {
        format!("there is no cluster `{first}`, which redis.bridge_cluster names")
    })?;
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
    let (listener, vm) =
        found.ok_or_else(|| format!("`{first}` leads to no listener that runs the bridge"))?;
    let proxy = dump.kinds(listener).find_map(|kind| match kind {
        NetworkKind::RedisProxy(cluster) => Some(cluster),
        _ => None,
    });
    let redis = proxy.ok_or("the bridge's listener has no redis_proxy")?.as_ref().map(|name| {
        let missing =
            || format!("there is no cluster `{name}`, which the bridge's redis_proxy names");
        clusters.get(name).ok_or_else(missing)
    });
    Ok(Bridge { vm, redis: redis.transpose()? })
}

/// What is wrong on the way that starts at the cluster `first`.
pub fn problem(
    dump: &Dump,
    clusters: &HashMap<String, Cluster>,
    limiter: &Limiter,
    first: &str,
) -> Option<String> {
    match follow(dump, clusters, first) {
        Err(what) => Some(format!(
            "The limiter cannot reach Redis: {what}. {}.",
            cures::no_bridge(dump.proxy)
        )),
        Ok(Bridge { vm, .. }) => (*vm == limiter.vm)
            .then(|| "The bridge is in the limiter's VM. Give it a vm_id of its own.".to_owned()),
    }
}

/// Whether the ways from two clusters end at one Redis, as far as its addresses show.
pub fn lead_to_one_redis(dump: &Dump, one: &str, other: &str) -> bool {
    let servers = |first| Some(&follow(dump, dump.clusters.as_ref()?, first).ok()?.redis?.servers);
    one == other || servers(one).zip(servers(other)).is_some_and(|(one, it)| !one.is_disjoint(it))
}
