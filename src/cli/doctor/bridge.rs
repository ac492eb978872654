//! Follows the way from a limiter to Redis: a cluster or a socket, the bridge's listener, and Redis's
//! cluster.

use std::collections::HashMap;

use super::cures;
use super::dump::{Cluster, Dump, Limiter, Listener, NetworkKind, Role, Vm};

struct Bridge<'a> {
    listener: &'a Listener,
    /// Unset for the native host's.
    vm: Option<&'a Vm>,
    /// Unset if its redis_proxy has no route for all keys.
    redis: Option<&'a Cluster>,
}

/// The listener with the wasm bridge that the cluster `first` leads to.
fn behind_cluster<'a>(
    dump: &'a Dump,
    clusters: &HashMap<String, Cluster>,
    first: &str,
) -> Result<(&'a Listener, Option<&'a Vm>), String> {
    let cluster = clusters.get(first).ok_or_else(|| {
        format!("there is no cluster `{first}`, which redis.bridge_cluster names")
    })?;
    // If the cluster has a socket's address, any listener can be the one.
    let name = cluster.internal_listener.as_ref();
    let mut candidates =
        dump.listeners.iter().filter(|it| name.is_none_or(|name| it.name() == *name));
    let found = candidates.find_map(|listener| {
        dump.kinds(listener).find_map(|kind| match kind {
            NetworkKind::Slidegate(Role::Bridge(vm)) => Some((listener, Some(vm))),
            _ => None,
        })
    });
    found.ok_or_else(|| format!("`{first}` leads to no listener that runs the bridge"))
}

/// Fails with what is missing.
fn follow<'a>(
    dump: &'a Dump,
    clusters: &'a HashMap<String, Cluster>,
    limiter: &Limiter,
) -> Result<Bridge<'a>, String> {
    let first = limiter.bridge().unwrap_or_default();
    let (listener, vm) = match limiter.vm() {
        Some(_) => behind_cluster(dump, clusters, first)?,
        None => {
            let found =
                dump.listeners.iter().find(|it| it.socket().is_some_and(|it| it.0 == first));
            (
                found.ok_or_else(|| {
                    format!("no listener is on `{first}`, which filter_name names")
                })?,
                None,
            )
        }
    };
    let proxy = dump.kinds(listener).find_map(|kind| match kind {
        NetworkKind::RedisProxy(cluster) => Some(cluster),
        _ => None,
    });
    let redis = proxy.ok_or("the bridge's listener has no redis_proxy")?.as_ref().map(|name| {
        let missing =
            || format!("there is no cluster `{name}`, which the bridge's redis_proxy names");
        clusters.get(name).ok_or_else(missing)
    });
    Ok(Bridge { listener, vm, redis: redis.transpose()? })
}

/// What is wrong on a limiter's way to Redis.
pub fn problem(
    dump: &Dump,
    clusters: &HashMap<String, Cluster>,
    limiter: &Limiter,
) -> Option<String> {
    let is_open = |listener: &Listener| {
        listener.socket().is_some_and(|(_, mode)| mode.is_none_or(|mode| mode & 0o077 != 0))
    };
    match follow(dump, clusters, limiter) {
        Err(what) => Some(format!(
            "The limiter cannot reach Redis: {what}. {}.",
            cures::no_bridge(dump.proxy)
        )),
        Ok(Bridge { vm: None, listener, .. }) => is_open(listener).then(|| {
            "Other users may be able to open the bridge's socket, and so use Redis without a password. \
             Give its pipe `mode: 384`."
                .to_owned()
        }),
        Ok(Bridge { vm, .. }) => (vm == limiter.vm())
            .then(|| "The bridge is in the limiter's VM. Give it a vm_id of its own.".to_owned()),
    }
}

/// Whether the ways from two limiters end at one Redis, as far as its addresses show.
pub fn lead_to_one_redis(dump: &Dump, one: &Limiter, other: &Limiter) -> bool {
    let servers =
        |limiter| Some(&follow(dump, dump.clusters.as_ref()?, limiter).ok()?.redis?.servers);
    one.bridge() == other.bridge()
        || servers(one).zip(servers(other)).is_some_and(|(one, it)| !one.is_disjoint(it))
}
