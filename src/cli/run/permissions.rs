//! What the filter's ACL user must be allowed under one policy, and the script that asks Redis.

use indexmap::IndexSet;

use crate::config::{Config, Mode, Rule, Shape};
use crate::policy::CounterKey;
use crate::store::redis::HEARTBEAT_KEY;
use crate::store::redis::resp::Reply;

/// Gets a JSON list of commands, runs none of them, and returns the positions of the forbidden ones.
pub const SCRIPT: &str = "local forbidden = {}
for position, command in ipairs(cjson.decode(ARGV[1])) do
  if not redis.acl_check_cmd(unpack(command)) then forbidden[#forbidden + 1] = position end
end
return forbidden";
const MAX_SHOWN_KEYS: usize = 3;

/// Redis checks the number of a command's arguments too.
const KEY: &str = "KEY";
const SCRIPTS: [&str; 2] = ["EVAL 0 1 KEY", "EVALSHA 0 1 KEY"];
const STRING: [&str; 2] = ["GET KEY", "SET KEY 0"];
const SORTED_SET: [&str; 7] = [
    "ZADD KEY 0 0",
    "ZCARD KEY",
    "ZRANGE KEY 0 0",
    "ZREM KEY 0",
    "ZREMRANGEBYRANK KEY 0 0",
    "ZREMRANGEBYSCORE KEY 0 0",
    "PEXPIREAT KEY 0",
];
const HASH: [&str; 7] = [
    "HGET KEY 0",
    "HMGET KEY 0",
    "HGETALL KEY",
    "HSET KEY 0 0",
    "HDEL KEY 0",
    "PEXPIREAT KEY 0",
    "DEL KEY",
];
const HEARTBEAT: [&str; 5] =
    ["EVAL 0 1 KEY", "ZADD KEY 0 0", "ZCARD KEY", "ZREMRANGEBYSCORE KEY 0 0", "PEXPIREAT KEY 0"];

fn commands_of(rule: &Rule) -> Vec<&'static str> {
    let is_set = matches!(rule.shape, Shape::SlidingWindow { .. });
    [&SCRIPTS[..], if is_set { &SORTED_SET } else { &STRING }, &["DEL KEY"]].concat()
}

/// Each is a command with its arguments. Keys are those of a made-up client.
pub fn needed(config: &Config) -> Vec<Vec<String>> {
    let mut needed = Vec::new();
    let mut add = |commands: &[&str], key: &str| {
        let word = |word| if word == KEY { key } else { word }.to_owned();
        needed.extend(commands.iter().map(|command| command.split(' ').map(word).collect()));
    };
    add(&["TIME"], "");
    if config.redis.as_ref().is_some_and(|redis| redis.mode == Mode::Cluster) {
        add(&["CLUSTER SLOTS", "ASKING"], "");
    }
    for (_, rule) in config.rules() {
        let tag = if rule.segment.is_empty() { "!" } else { "CLIENT" };
        let key = CounterKey::with_tag(config.key_prefix(), tag, rule);
        add(&commands_of(rule), key.as_str());
        if !rule.share.is_empty() {
            add(&[&SCRIPTS[..], &HASH].concat(), key.of_shares().as_str());
        }
        if rule.ban.is_some() {
            add(&[SCRIPTS, STRING].concat(), key.of_ban().as_str());
        }
    }
    if config.divides_quotas() {
        add(&HEARTBEAT, &[config.key_prefix(), HEARTBEAT_KEY].concat());
    }
    for (id, _) in config.attributes.iter() {
        if let Some(value) = config.attributes.redis_value(id).filter(|_| config.reads(id)) {
            add(&[if value.field_from.is_some() { "HGET KEY 0" } else { "GET KEY" }], &value.key);
        }
    }
    needed
}

/// Describes the reply of [`SCRIPT`]. Nothing if all is allowed.
pub fn forbidden(needed: &[Vec<String>], reply: &Reply) -> Option<String> {
    let Reply::Array(positions) = reply else { return None };
    let (mut names, mut keys) = (IndexSet::new(), IndexSet::new());
    for position in positions {
        let Reply::Integer(position) = position else { return None };
        let (name, key) = match needed.get(usize::try_from(position - 1).ok()?)?.as_slice() {
            [name, subcommand] if name == "CLUSTER" => (format!("{name} {subcommand}"), None),
            [name, _, _, key] if name.starts_with("EVAL") => (name.clone(), Some(key)),
            [name, rest @ ..] => (name.clone(), rest.first()),
            [] => return None,
        };
        names.insert(name);
        keys.extend(key);
    }
    let keys = Vec::from_iter(keys.iter().take(MAX_SHOWN_KEYS).map(|key| format!("{key:?}")));
    let on = if keys.is_empty() {
        String::new()
    } else {
        format!(" on keys such as {}", keys.join(", "))
    };
    (!names.is_empty()).then(|| Vec::from_iter(names).join(", ") + &on)
}
