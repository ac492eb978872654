//! ACL users and TLS, for Envoy and for the command line.

use crate::rules;
use crate::support::*;

const PASSWORD: &str = "correct-horse";
const ALL_ALGORITHMS: &str = "{ id: a, segment: [user], limit: 2, period: 1h, refund_on: 5xx },
    { id: b, segment: [user], limit: 9, period: 1h, algorithm: fixed_window },
    { id: c, segment: [ip], limit: 9, period: 1h, algorithm: token_bucket },
    { id: d, segment: [], share: user, limit: 90, period: 1h, refund_on: 5xx }";

/// The user is made by the command that the manual gives.
fn add_user(redis: &Redis) {
    redis.run(&documented_user("limiter").replace("PASSWORD", PASSWORD));
    redis.run("ACL SETUSER default off");
}

fn assert_limits_and_resets(policy: &str) {
    let builder = EnvoyBuilder::new(&(policy.to_owned() + &rules(ALL_ALGORITHMS)))
        .variable("SECRET", PASSWORD);
    assert!(!builder.tree().to_string().contains(PASSWORD));
    let envoy = builder.start().await_redis();
    assert_eq!(envoy.curl("/", &["-H", "X-User-Id: alice", "-H", "X-Status: 500"]).status, 500);
    assert_eq!(envoy.statuses("alice"), [200, 200, 429]);

    let run = |words| Output::of(envoy.policy.command(words).env("SECRET", PASSWORD));
    assert_eq!(run("status user=alice --json").json()["counters"][0]["used"], 2);
    assert_eq!(run("top --json").json()["counters"][0]["client"], "user=alice");
    assert_contains(&run("reset user=alice").ok(), "cleared api.a");
    assert!(!envoy.process.log().contains(PASSWORD));
}

#[test]
fn an_acl_user_with_a_password_from_the_environment_or_a_file() {
    let file = PolicyFile::new(PASSWORD);
    for (mode, password) in
        [("standalone", "env: SECRET".to_owned()), ("ring", format!("file: {}", file.path()))]
    {
        let redis = Redis::start();
        add_user(&redis);
        assert_limits_and_resets(&redis.section(&format!(
            "{EXACT}, mode: {mode}, username: limiter, password: {{ {password} }}"
        )));
    }
}

#[test]
fn a_cluster_with_tls_client_certificates_and_an_acl_user() {
    let certificates = Certificates::new();
    let ports = [(); 3].map(|()| free_port());
    let cluster = Cluster::with(|node| {
        format!("--tls-cluster yes {}", certificates.redis_arguments(ports[node]))
    });
    cluster.nodes.iter().for_each(add_user);
    let settings = format!(
        "{EXACT}, mode: cluster, username: limiter, password: {{ env: SECRET }}, {}",
        certificates.policy_setting()
    );
    assert_limits_and_resets(&section([ports[0]], &settings));
}

#[test]
fn tls_verifies_the_servers_name_and_its_issuer() {
    let (certificates, stranger, port) = (Certificates::new(), Certificates::new(), free_port());
    let _redis = Redis::with(&certificates.redis_arguments(port));
    let good = section([port], &format!("{EXACT}, {}", certificates.policy_setting()));
    assert_limits_and_resets(&good);
    assert_limits_and_resets(&good.replace(EXACT, &format!("{EXACT}, mode: ring")));

    let wrong_name = good.replace(Certificates::SERVER_NAME, "other.test");
    for policy in [wrong_name, good.replace(&certificates.path("ca.pem"), &stranger.path("ca.pem"))]
    {
        let envoy = Envoy::start(&(policy + &rules(ALL_ALGORITHMS)));
        assert_eq!(envoy.user("bob").status, 503);
        envoy.await_log("the TLS settings");
        assert_contains(&envoy.policy.run("status user=bob").error(), "TLS failed");
    }
}
