//! How Envoy finds the Redis servers that it may use. Its Redis client picks a healthy one for each
//! command.

use serde_json::{Value, json};

use super::resources::merge;
use super::yaml::note;
use crate::cli::redis::probe;
use crate::config::Connection;

pub fn for_life() -> Value {
    let why = "Sends PING and takes any line as a sign of life, so it needs no password, and a full \
               or read-only server keeps its keys.";
    let timing = json!({
        "timeout": "1s",
        "interval": "0.5s",
        "no_traffic_interval": "0.5s",
        "unhealthy_threshold": 2,
        "healthy_threshold": 2,
    });
    fields(why, timing, b"PING\r\n", b"\r\n")
}

pub fn for_primary(connection: &Connection) -> Value {
    let mut why = "Passes only on a primary that takes writes.".to_owned();
    if connection.has_credentials() {
        why += &format!(" Every server needs this user for it: {}", probe::USER_COMMAND);
    }
    let timing = json!({
        note("timeout"): "A replica fails only by timing out. So a promotion is seen within one \
                          second, and a demotion within two.",
        "timeout": "0.75s",
        "interval": "0.25s",
        "no_traffic_interval": "0.25s",
        "unhealthy_threshold": 2,
        "healthy_threshold": 1,
    });
    fields(&why, timing, &probe::commands(connection).concat(), probe::PRIMARY_REPLY)
}

fn fields(why: &str, mut check: Value, send: &[u8], receive: &[u8]) -> Value {
    let rest = json!({
        note("initial_jitter"): "Without this, the first check would time out while Envoy compiles the module.",
        "initial_jitter": "0.001s",
        "tcp_health_check": {
            "send": { "text": hex::encode(send) },
            "receive": [{ "text": hex::encode(receive) }],
        },
    });
    merge(&mut check, rest);
    json!({
        "common_lb_config": { "healthy_panic_threshold": { "value": 0 }, "update_merge_window": "0s" },
        note("health_checks"): why,
        "health_checks": [check],
    })
}
