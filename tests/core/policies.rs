//! Properties of keys, and of the index that finds policies.

use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;
use slidegate::config::Config;
use slidegate::policy::{Check, Evaluator, miss};
use slidegate::request::{Attributes, GivenRequest};

use crate::support::{seeded, yaml};

pub fn request(headers: &[(&str, &[u8])]) -> GivenRequest {
    let mut request = GivenRequest { peer: Some(b"192.0.2.1".into()), ..GivenRequest::default() };
    headers.iter().for_each(|(name, value)| request.add_header(name, *value));
    request
}

pub fn checks(config: &Rc<Config>, request: &GivenRequest) -> Vec<Check> {
    Evaluator::new(config.clone()).checks(&Attributes::new(config, request)).enforced.unwrap()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn different_clients_have_different_keys(clients in vec(["[,!~#%{}2C]{0,2}|a{70}[ab]", "[,!~#%{}2C]{0,2}|,{50}[ab]"], 30)) {
        let document = "attributes: { a: { header: a }, b: { header: b } }
policies: [{ id: p, rules: [{ segment: [a, b], limit: 1, period: 1, on_missing: shared }] }]";
        let config = Rc::new(Config::from_tree(&yaml(document)).unwrap());
        let key = |[a, b]: &[String; 2]| checks(&config, &request(&[("a", a.as_bytes()), ("b", b.as_bytes())])).remove(0).key;
        let keys: std::collections::HashSet<_> = clients.iter().map(key).collect();
        assert_eq!(keys.len(), std::collections::HashSet::<_>::from_iter(&clients).len());
        assert!(keys.iter().all(|key| !key.tag().is_empty() && !key.tag().contains(['{', '}'])));
    }

    #[test]
    fn the_index_misses_no_policy(
        matchers in vec(vec(("(/[ab*é]{1,2}){1,2}|[*]", "[ab*]{1,2}", any::<bool>()), 1..3), 1..8),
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
        let one_by_one = (0..policies.len()).filter(|it| miss(&config.policies[*it], &attributes).is_none());
        assert!(checks(&config, &request).iter().map(|check| check.rule).eq(one_by_one));
    }
}
