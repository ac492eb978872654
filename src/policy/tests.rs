//! Properties of keys, and of the index that finds policies.

use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::matching::applies;
use super::{Check, Evaluator, Rejection};
use crate::config::Config;
use crate::request::{Attributes, GivenRequest};
use crate::testing::{config, request, seeded};

fn checks(config: &Rc<Config>, request: &GivenRequest) -> Vec<Check> {
    Evaluator::new(config.clone()).plan(&Attributes::new(config, request), &mut ()).enforced.checks
}

/// The limit that `cases` gives a request with this header. The default is 1.
fn limit_by(attribute: &str, cases: &str, header: (&str, &str)) -> u64 {
    let config = config(&format!(
        "attributes:
  key: {{ header: h }}
  hidden: {{ header: h, secret: true, lowercase: true }}
  roles: {{ header: h, split: ' ' }}
client_ip: {{ trusted_hops: 1 }}
policies: [{{ id: p, rules: [{{ segment: [], period: 1, limit: {{ by: {attribute}, cases: {cases}, default: 1 }} }}] }}]"
    ));
    checks(&config, &request(&[(header.0, header.1.as_bytes())]))[0].quota.limit
}

#[test]
fn a_missing_field_is_a_bad_request_only_from_a_known_caller() {
    let is_unauthorized = |segment: &str, headers: &[(&str, &[u8])]| {
        let config = config(&format!(
            "attributes:
  user: {{ header: h }}
  name: {{ body: name }}
  token: {{ body: token }}
  model: {{ llm: model }}
policies: [{{ id: p, rules: [{{ segment: [{segment}], on_missing: unauthorized, period: 1, limit: 1 }}] }}]"
        ));
        let (evaluator, request) = (Evaluator::new(config.clone()), request(headers));
        let plan = evaluator.plan(&Attributes::new(&config, &request), &mut ());
        matches!(plan.enforced.rejection.unwrap(), Rejection::Unauthorized(..))
    };
    for segment in ["user, name", "name, user", "model, user"] {
        assert!(is_unauthorized(segment, &[]) && !is_unauthorized(segment, &[("h", b"bob")]));
    }
    for segment in ["name", "ip, name", "user, token"] {
        assert!(is_unauthorized(segment, &[("h", b"bob")]), "{segment}");
    }
    assert!(!is_unauthorized("model", &[]));
}

#[test]
fn an_exact_case_wins_then_the_longest_pattern_in_any_order_of_the_map() {
    let mut cases =
        ["sk_live_9: 9", "'sk_*': 2", "'sk_live_*': 3", "'*_live_*x': 4", "'sk_*e_x*': 5"];
    for _ in 0..cases.len() {
        cases.rotate_left(1);
        let cases = format!("{{ {} }}", cases.join(", "));
        for attribute in ["key", "hidden"] {
            let keys = ["sk_live_9", "sk_live_1", "sk_test_1", "sk_live_x", "sk_the_x", "pk"];
            assert_eq!(keys.map(|key| limit_by(attribute, &cases, ("h", key))), [9, 3, 2, 4, 5, 1]);
        }
    }
    assert_eq!(limit_by("hidden", "{ Bob: 7 }", ("h", "BOB")), 7);
    let networks = "{ 10.0.0.0/8: 2, 10.1.0.0/16: 3, 10.1.1.1: 4 }";
    let by_ip = |ip| limit_by("ip", networks, ("x-forwarded-for", ip));
    assert_eq!(["10.2.0.1", "10.1.0.1", "10.1.1.1", "11.0.0.1"].map(by_ip), [2, 3, 4, 1]);
}

#[test]
fn a_list_takes_its_most_generous_case_and_a_path_its_strictest() {
    let by_roles = |roles| limit_by("roles", "{ trial: 0, pro: 5, 'team-*': 9 }", ("h", roles));
    assert_eq!(["pro team-a trial", "trial pro", "trial x", "x y"].map(by_roles), [9, 5, 0, 1]);
    let cases =
        "{ '/public/*': 9, '/public/{longer-name}': 8, '/public/*.gz': 7, '/export/*': 0, /x: 5 }";
    let paths =
        ["/public/a/b", "/public/a.gz", "/public/%2e%2e/admin", "/export/%2e%2e/public/a", "/X/"];
    assert_eq!(paths.map(|path| limit_by("path", cases, (":path", path))), [9, 7, 1, 0, 5]);
}

#[test]
fn a_path_that_servers_read_differently_is_counted_under_each_reading() {
    let config = config(
        "attributes: { repo: { path: '/repos/{repo}/*' } }
policies: [{ id: p, rules: [{ segment: [repo], limit: 1, period: 1 }, { segment: [], limit: 0 }] }]",
    );
    for (path, expected) in [
        ("//repos/re%61l;v=1/x/../y%2Fz/", &["real", "!"][..]),
        ("/repos/real/x%2F..%2F..%2Fother", &["other", "real", "!"]),
        ("/repos/real/../other/x", &["other", "real", "!"]),
        ("/repos/a/../b/..%2Fc", &["c", "b", "a", "!"]),
    ] {
        let found = checks(&config, &request(&[(":path", path.as_bytes())]));
        assert_eq!(found.iter().map(|it| it.key.tag()).collect::<Vec<_>>(), expected, "{path}");
    }
}

#[test]
fn a_list_never_shares_a_key_with_a_text_that_spells_it() {
    let rules = "policies: [{ id: p, rules: [{ segment: [a], limit: 0 }] }]";
    for secret in [false, true] {
        let config = config(&format!(
            "attributes: {{ a: {{ header: a, split: ' ', secret: {secret} }} }}\n{rules}"
        ));
        let key = |value: &str| checks(&config, &request(&[("a", value.as_bytes())])).remove(0).key;
        assert_eq!(key("a b"), key("b a b"));
        assert_ne!(key("a b"), key("a+b"));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn different_clients_have_different_keys(clients in vec(["[,!~#%{}2C]{0,2}|a{70}[ab]", "[,!~#%{}2C]{0,2}|,{50}[ab]"], 30)) {
        let document = "attributes: { a: { header: a }, b: { header: b } }
policies: [{ id: p, rules: [{ segment: [a, b], limit: 1, period: 1, on_missing: shared }] }]";
        let config = config(document);
        let key = |[a, b]: &[String; 2]| checks(&config, &request(&[("a", a.as_bytes()), ("b", b.as_bytes())])).remove(0).key;
        let keys: std::collections::HashSet<_> = clients.iter().map(key).collect();
        assert_eq!(keys.len(), std::collections::HashSet::<_>::from_iter(&clients).len());
        assert!(keys.iter().all(|key| !key.tag().is_empty() && !key.tag().contains(['{', '}'])));
    }

    #[test]
    fn the_index_finds_the_policies_that_trying_each_does(
        matchers in vec(vec(("(/([ab*é]{1,2}|[{]x[}])){1,2}|[*]", "[ab*]{1,2}", any::<bool>()), 1..3), 1..8),
        path in "((/|%2f)([abé]{1,2}|[.][.])){1,3}",
        host in "[ab]{0,2}",
    ) {
        let policy = |(id, alternatives): (usize, &Vec<(String, String, bool)>)| {
            let alternative = |(path, host, both): &(_, _, bool)| if *both { json!({ "path": path, "host": host }) } else { json!({ "path": path }) };
            json!({ "id": id, "match": alternatives.iter().map(alternative).collect::<Vec<_>>(), "rules": [{ "segment": [], "limit": 0 }] })
        };
        let policies: Vec<_> = matchers.iter().enumerate().map(policy).collect();
        let config = Rc::new(Config::from_tree(&json!({ "policies": policies })).unwrap());
        let request = request(&[(":path", path.as_bytes()), (":authority", host.as_bytes())]);
        let attributes = Attributes::new(&config, &request);
        let applying = config.policies().filter(|(_, policy)| applies(policy, &attributes, &|_| false));
        let expected: Vec<_> = applying.flat_map(|(_, policy)| config.rules_of(policy)).map(|(id, _)| id).collect();
        assert_eq!(Vec::from_iter(checks(&config, &request).iter().map(|check| check.rule)), expected);
    }
}
