//! Bans and `reset_on`, across groups, floods and outages.

use super::host::{Host, document};

const BANNING: &str = "{ segment: [user], limit: 1, period: 1h, ban: 2h, reset_on: 204 }";

fn retry_after(host: &Host) -> u64 {
    host.last_reply.as_ref().unwrap().retry_after.unwrap().whole_seconds()
}

#[test]
fn a_ban_starts_once_and_only_if_no_other_rule_refuses_in_one_group_or_in_several() {
    for mode in ["standalone", "ring"] {
        let rules = format!("{BANNING}, {{ segment: [ip], limit: 3, period: 1m }}");
        let mut host = Host::new(&document(&format!("mode: {mode}"), &rules));
        assert_eq!(["a", "a", "a"].map(|user| host.status(user)), [200, 429, 429]);
        assert_eq!((retry_after(&host), host.count("ban")), (7200, 1), "{mode}");
        assert_eq!(["b", "c", "b"].map(|user| host.status(user)), [200, 200, 429]);
        assert!(retry_after(&host) <= 3600 && host.count("ban") == 1, "{mode}");
        assert_eq!(host.redis.get::<Vec<String>>("KEYS *ban"), ["ratelimit:{a}:v1:p.user:ban"]);
        assert_eq!(host.log.matches("ban=started").count(), 1);
    }
}

#[test]
fn a_counter_that_was_full_only_for_a_moment_refuses_and_starts_no_ban() {
    let rules = format!("{BANNING}, {{ segment: [ip], limit: 9, period: 1m }}");
    let mut host = Host::new(&document("mode: ring", &rules));
    host.status("a");
    let stream = host.request("a");
    let first_round = host.call();
    host.complete(first_round);
    host.redis.run("DEL ratelimit:{a}:v1:p.user:sw");
    host.serve();
    assert_eq!((host.answer(stream), host.count("ban"), host.used("192")), (Some(429), 0, 1));
}

#[test]
fn a_banned_client_that_varies_its_requests_costs_a_few_calls_a_second() {
    let rules = format!("{BANNING}, {{ segment: [path], limit: 9, period: 1m }}");
    let mut host = Host::new(&document("", &rules));
    for number in 0..3000 {
        host.get(&format!("/{number}"), "a");
        host.pass(1);
    }
    assert_eq!((host.count("refused"), host.count("ban")), (2999, 1));
    assert!(host.redis.calls("evalsha") <= 1 + 3 * 8);
    host.redis.run("FLUSHALL");
    host.pass(1000);
    assert_eq!(host.status("a"), 200);
}

#[test]
fn the_fallback_goes_on_with_a_ban_and_starts_its_own() {
    let mut host = Host::new(&document("on_error: local", BANNING));
    assert_eq!(["a", "a", "b"].map(|user| host.status(user)), [200, 429, 200]);
    host.pass(1000);
    assert_eq!((host.status_in_outage("b"), retry_after(&host)), (429, 7200));
    host.pass(3_600_000);
    assert_eq!(["a", "b", "c"].map(|user| host.status_in_outage(user)), [429, 429, 200]);
    host.pass(3_600_000);
    assert_eq!(["a", "b"].map(|user| host.status_in_outage(user)), [200, 200]);
}

#[test]
fn a_status_clears_the_counter_in_redis_in_the_fallback_and_in_the_headers() {
    let mut host =
        Host::new(&document("", "{ segment: [user], limit: 3, period: 1h, reset_on: 204 }"));
    let [_, failure, success] = [(); 3].map(|()| host.served("a"));
    host.respond(failure, 401);
    assert_eq!((host.used("{a}"), host.used_locally("a")), (3, 3));
    host.respond(success, 204);
    host.serve();
    assert_eq!((host.used("{a}"), host.used_locally("a")), (0, 0));
    assert_eq!(host.header(success, "x-ratelimit-remaining"), Some(3));
}

#[test]
fn a_ban_that_only_the_fallback_has_is_not_repeated_to_a_client_that_redis_can_decide() {
    let rules = "{ segment: [user], limit: 1, period: 1h }, { segment: [ip], limit: 1, period: 1h, ban: 1h }";
    let mut host = Host::new(&document("on_error: local", rules));
    (0..20).for_each(|user| _ = host.status_in_outage(&user.to_string()));
    assert_eq!((host.count("ban"), host.status("a")), (1, 200));
}
