//! The client, its usage and a shadow's verdict in the access log, and `replay` of that log.

use serde_json::{Value, json};

use crate::support::*;

const POLICY: &str = "attributes:
  key: { header: x-api-key }
  user: { header: x-user-id }
  tier: { redis_hash: tiers, field_from: user }
policies:
  - id: api
    except: { path: /dry }
    rules:
      - { segment: [user], limit: { by: tier, cases: { pro: 5 }, default: 2 }, period: 1h }
      - { segment: [key], on_missing: skip, limit: 100, period: 1h }
  - { id: trial, shadow: true, rules: [{ segment: [user], limit: 1, period: 1h }] }
";

#[test]
fn each_line_has_its_client_usage_and_shadow_verdict_and_replays_with_its_client() {
    let (redis, log) = (Redis::start(), PolicyFile::new(""));
    redis.run("HSET tiers alice pro");
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + POLICY));
    let envoy = builder.run(&format!("--access-log {}", log.path()));
    let mut client = Client::new(envoy.port);
    let others = "x-user-id: b \"o=b\r\nx-api-key: s3cret\r\n";
    for (headers, times) in [("x-user-id: alice\r\n", 30), (others, 4)] {
        // A response waits for a shadow's verdict, but not as long as a busy machine can take.
        (0..times).for_each(|_| {
            _ = client.request("GET /", format!("{headers}x-delay: 300\r\n").as_bytes())
        });
    }
    eventually("the log is written", || read(log.path()).lines().count() == 34);
    let text = read(log.path());
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let shown =
        |at: usize| json!(["verdict", "client", "used", "attributes"].map(|it| &lines[at][it]));
    let digest = sha256("s3cret");
    let bob = format!("user=b%20%22o%3Db key=#{digest}");
    assert_eq!(shown(0), json!(["allowed", "user=alice", "1", "tier=pro"]));
    (5..30).for_each(|at| assert_eq!(shown(at), json!(["refused", "user=alice", "5", "tier=pro"])));
    (32..34).for_each(|at| assert_eq!(shown(at), json!(["refused", bob, "2", null])));
    let shadow =
        |at: usize| json!(["verdict", "shadow_verdict", "shadow_rule"].map(|it| &lines[at][it]));
    assert_eq!(shadow(0), json!(["allowed", "allowed", "trial.user"]));
    assert_eq!(shadow(1), json!(["allowed", "refused", "trial.user"]));
    assert!(!text.contains("s3cret"));

    let report = envoy.policy.run(&format!("replay {} --json", log.path())).json();
    let refused =
        report["clients"].as_array().unwrap().iter().filter(|it| it["rule"] == "api.user");
    let refused = Value::from_iter(refused.map(|it| json!([it["client"], it["refused"]])));
    assert_eq!(refused, json!([["alice", 25], ["b%20%22o%3Db", 2]]));
    assert_eq!(report["rules"][1]["requests"], 4);

    redis.run("CLIENT PAUSE 60000");
    let mut client = Client::new(envoy.port);
    client.post("/dry", "x-user-id: carol\r\n", "four");
    assert_eq!(client.receive().body, "4");
    eventually("the shadow is given up on", || read(log.path()).contains(r#""pending""#));
}
