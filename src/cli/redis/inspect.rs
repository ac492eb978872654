//! Reads counters and bans with the filter's own script, and changes nothing.

use anyhow::Result;

use super::servers::{Request, Servers};
use crate::algorithm::{Algorithm, MAX_COUNT, Quota, Reading};
use crate::config::{Endpoint, Rule, RuleId};
use crate::policy::{Check, CounterKey, quota_with_limit, resolve_quota};
use crate::request::Attributes;
use crate::store::redis::resp;
use crate::store::redis::{Decided, Failure, Nodes, Operation, ScriptCall, ScriptReply};
use crate::store::{Grouping, Intent};

pub enum Inspected {
    Read(Reading),
    /// This key holds something else than a counter or a ban.
    Damaged(CounterKey),
    Failed(Failure),
}

/// The quota with room for anything. A counter is read by it when its own limit is 0, or none.
fn unbounded(quota: Quota) -> Quota {
    let algorithm = match quota.algorithm {
        Algorithm::TokenBucket { .. } => Algorithm::TokenBucket { burst: MAX_COUNT },
        Algorithm::LeakyBucket { .. } => Algorithm::LeakyBucket { queue: MAX_COUNT },
        other => other,
    };
    Quota { algorithm, limit: MAX_COUNT, ..quota }
}

/// The client's quota unless it is unlimited, and the check that reads what its counter holds.
pub fn counter_check(
    (id, rule): (RuleId, &Rule),
    key: CounterKey,
    attributes: &Attributes,
) -> Option<(Option<Quota>, Check)> {
    let trace = &mut ();
    let quota = resolve_quota(rule, attributes, trace);
    let read_by = match quota.filter(|it| it.limit > 0) {
        Some(quota) => quota,
        None => unbounded(quota_with_limit(rule, MAX_COUNT, attributes, trace)?),
    };
    Some((quota, Check::new(id, key, read_by, 1).with_prefetch(rule.prefetch)))
}

/// Its reading is banned while the counter's ban runs, and `reset` is then the ban's time alone,
/// since it never has to wait for room too.
pub fn ban_check(counter: &Check, rule: &Rule) -> Check {
    Check { quota: unbounded(counter.quota), ..counter.clone() }.with_ban(rule.ban.as_ref())
}

/// One result for each check. No counter may be among them both with a ban and without.
pub fn inspect(
    servers: &mut Servers,
    server: &Endpoint,
    checks: &[Check],
) -> Result<Vec<Inspected>> {
    let per_script = match Nodes::new(servers.redis.mode).grouping() {
        Grouping::All => checks.len().max(1),
        Grouping::ByHashTag => 1,
    };
    let requests: Vec<_> = checks.chunks(per_script).map(request).collect();
    let mut results = Vec::new();
    for (checks, answer) in checks.chunks(per_script).zip(servers.ask_each(server, &requests)?) {
        match answer {
            Ok(bytes) => {
                results.extend(read(&bytes, checks).ok_or_else(Failure::unexpected_reply)?)
            }
            Err(failure) => {
                results.extend(checks.iter().map(|_| Inspected::Failed(failure.clone())))
            }
        }
    }
    Ok(results)
}

fn request(checks: &[Check]) -> Request<'_> {
    let mut call = ScriptCall::new(Operation::Inspect, checks.len());
    checks.chunks(1).for_each(|check| call.add_request(check, Intent::Read));
    Request::Script(call)
}

fn read(bytes: &[u8], checks: &[Check]) -> Option<Vec<Inspected>> {
    let mut reply = ScriptReply::new(&resp::parse(bytes).ok()?.0)?;
    let next = |check| match reply.next_request(check)? {
        Decided::Read(readings) => Some(Inspected::Read(readings.first()?.0)),
        Decided::Damaged(key) => Some(Inspected::Damaged(key.clone())),
    };
    checks.chunks(1).map(next).collect()
}
