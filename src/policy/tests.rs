//! Properties of keys, and of the index that finds policies.

use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::{Check, Evaluator, Step, Trace};
use crate::config::Config;
use crate::request::{Attributes, GivenRequest};
use crate::testing::{config, request, seeded};

fn checks(config: &Rc<Config>, request: &GivenRequest, trace: &mut Trace) -> Vec<Check> {
    Evaluator::new(config.clone()).plan(&Attributes::new(config, request), trace).enforced.unwrap()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn different_clients_have_different_keys(clients in vec(["[,!~#%{}2C]{0,2}|a{70}[ab]", "[,!~#%{}2C]{0,2}|,{50}[ab]"], 30)) {
        let document = "attributes: { a: { header: a }, b: { header: b } }
policies: [{ id: p, rules: [{ segment: [a, b], limit: 1, period: 1, on_missing: shared }] }]";
        let config = config(document);
        let key = |[a, b]: &[String; 2]| checks(&config, &request(&[("a", a.as_bytes()), ("b", b.as_bytes())]), &mut Trace::default()).remove(0).key;
        let keys: std::collections::HashSet<_> = clients.iter().map(key).collect();
        assert_eq!(keys.len(), std::collections::HashSet::<_>::from_iter(&clients).len());
        assert!(keys.iter().all(|key| !key.tag().is_empty() && !key.tag().contains(['{', '}'])));
    }

    #[test]
    fn the_index_finds_the_policies_that_a_trace_of_all_of_them_does(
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
        let mut trace = Trace { steps: Some(Vec::new()), ..Trace::default() };
        assert_eq!(checks(&config, &request, &mut Trace::default()), checks(&config, &request, &mut trace));
        let is_policy = |step: &&Step| matches!(step, Step::Applied(_) | Step::Skipped(..));
        assert_eq!(trace.steps.unwrap().iter().filter(is_policy).count(), policies.len());
    }
}
