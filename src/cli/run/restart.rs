//! Which changes a running Envoy cannot take, because they are outside the limiter's own filter.

use crate::cli::load::PolicyFile;
use crate::cli::render::{Parts, RELOADED_FIELDS};

pub struct Setup {
    pub file: PolicyFile,
    pub parts: Parts,
}

/// What keeps an Envoy that was started with `running` from taking `next`.
pub fn reasons(running: &Setup, next: &Setup, has_access_log: bool) -> Vec<String> {
    let mut reasons = Vec::new();
    let (old, new) = (&running.parts, &next.parts);
    if (&old.listeners, &old.clusters) != (&new.listeners, &new.clusters) {
        reasons.push(changed_redis_fields(&running.file, &next.file));
    }
    if running.file.config.memory_bytes != next.file.config.memory_bytes {
        reasons.push("memory.size has changed".to_owned());
    }
    // A reader that is no longer needed, or a buffer that is too large, does no harm.
    if old.max_body.is_none() && new.max_body.is_some() {
        reasons.push("the policy now reads request bodies".to_owned());
    } else if new.buffer_bytes() > old.buffer_bytes() {
        reasons.push("body.max_size has grown".to_owned());
    }
    if !new.copies.is_subset(&old.copies) {
        reasons.push("the policy reads a further claim or property".to_owned());
    }
    if has_access_log && new.has_secret_paths && !old.has_secret_paths {
        reasons.push("a part of the path is now a secret, and the access log shows it".to_owned());
    }
    reasons
}

fn changed_redis_fields(old: &PolicyFile, new: &PolicyFile) -> String {
    let section = |file: &PolicyFile| file.tree.get("redis")?.as_object().cloned();
    let (Some(old), Some(new)) = (section(old), section(new)) else {
        return "the `redis` section was added or removed".to_owned();
    };
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    let changed = names.filter(|name| {
        old.get(*name) != new.get(*name) && !RELOADED_FIELDS.contains(&name.as_str())
    });
    let changed: Vec<_> = changed.map(|name| format!("redis.{name} has changed")).collect();
    changed.join(", ")
}
