//! How the cost of a request, of loading and of the warnings grows with what a policy lists.
//!
//! A step is an allocation, or the reading of one listed value.

use std::rc::Rc;

use allocation_counter::measure;
use serde_json::{Value, json};

use super::Evaluator;
use crate::canonical::digest;
use crate::config::{Config, READS, parse_json, warnings};
use crate::request::Attributes;
use crate::testing::request;

/// An attribute, and how to make the values that are listed for it.
type Kind = (&'static str, fn(usize) -> String);

/// Makes a document that lists so many values of a kind.
type Place = fn(Kind, usize) -> Value;

const EXACT: Kind = ("user", |n| format!("customer-{n:07}"));
const DIGESTS: Kind = ("key", |n| format!("sha256:{}", digest(&n.to_be_bytes())));
const IPV4: Kind = ("ip", |n| format!("10.{}.{}.0/{}", n / 200, n % 200, 24 + n % 8));
const IPV6: Kind = ("ip", |n| format!("2001:db8:{n:x}::/{}", 48 + n % 16));
const PREFIXES: Kind = ("user", |n| format!("customer-{n:07}-*"));
const SUFFIXES: Kind = ("host", |n| format!("*.shop-{n:07}.example.com"));
const INFIXES: Kind = ("user", |n| format!("*bot-{:.12}*", digest(&n.to_be_bytes())));
const TEMPLATES: Kind = ("path", |n| format!("/v1/{{org}}/things-{n:07}/{{id}}"));
const KINDS: [Kind; 8] = [EXACT, DIGESTS, IPV4, IPV6, PREFIXES, SUFFIXES, INFIXES, TEMPLATES];

fn values((_, value): Kind, count: usize) -> Vec<String> {
    (0..count).map(value).collect()
}

fn rule(limit: Value) -> Value {
    json!({ "segment": ["ip"], "limit": limit, "period": 1 })
}

/// One policy for all requests, but for these `fields`.
fn document(fields: Value) -> Value {
    let mut document = json!({
        "attributes": { "user": { "header": "x-user" }, "key": { "header": "x-api-key" } },
        "policies": [{ "id": "p", "rules": [rule(json!(5))] }],
    });
    document.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    document
}

fn in_one_list(kind: Kind, count: usize) -> Value {
    document(json!({ "except": { kind.0: values(kind, count) } }))
}

fn in_match_and_except(kind: Kind, count: usize) -> Value {
    let listed = json!({ kind.0: values(kind, count) });
    let policy = json!({ "id": "p", "match": listed, "except": listed, "rules": [rule(json!(5))] });
    document(json!({ "policies": [policy] }))
}

fn in_alternatives(kind: Kind, count: usize) -> Value {
    let alternative = |value| json!({ "method": "GET", kind.0: value });
    document(json!({ "except": Value::from_iter(values(kind, count).iter().map(alternative)) }))
}

fn in_cases(kind: Kind, count: usize) -> Value {
    let cases: Value = values(kind, count).into_iter().map(|key| (key, 9)).collect();
    let limit = json!({ "by": kind.0, "cases": cases, "default": 5 });
    document(json!({ "policies": [{ "id": "p", "rules": [rule(limit)] }] }))
}

/// Beside a top-level `except` that is as long.
fn in_policies(kind: Kind, count: usize) -> Value {
    let policy = |n| json!({ "id": n, "match": { kind.0: kind.1(n) }, "rules": [rule(json!(5))] });
    let except = (count..2 * count).map(|n| json!({ kind.0: kind.1(n) }));
    let policies = Value::from_iter((0..count).map(policy));
    document(json!({ "except": Value::from_iter(except), "policies": policies }))
}

fn as_proxies(kind: Kind, count: usize) -> Value {
    document(json!({ "client_ip": { "trusted_proxies": values(kind, count) } }))
}

/// An attribute's templates, with cases by them, in a policy that matches as many other paths.
fn as_templates(kind: Kind, count: usize) -> Value {
    let cases: Value = values(kind, count).into_iter().map(|key| (key, 9)).collect();
    let limit = json!({ "by": "endpoint", "cases": cases, "default": 5 });
    let others = json!({ "path": Value::from_iter((count..2 * count).map(kind.1)) });
    let rules = [rule(limit)];
    document(json!({
        "attributes": { "endpoint": { "path": values(kind, count) } },
        "policies": [{ "id": "p", "rules": rules }, { "id": "q", "match": others, "rules": rules }],
    }))
}

fn steps(work: impl FnOnce()) -> u64 {
    READS.set(0);
    measure(work).count_total + READS.get()
}

/// The steps of loading, of the warnings, and of a request that comes close to many listed values.
fn costs(document: &Value) -> [u64; 3] {
    let mut loaded = None;
    let loading = steps(|| {
        let config = Rc::new(Config::from_tree(document).unwrap());
        loaded = Some((Evaluator::new(config.clone()), config));
    });
    let (evaluator, config) = loaded.unwrap();
    let request = request(&[
        (":method", b"GET"),
        (":authority", b"www.shop-000000x.example.com"),
        (":path", b"/v1/acme/things-000000x/7"),
        ("x-user", b"customer-000000x-bot-000000x"),
        ("x-api-key", b"unlisted"),
    ]);
    let plan = || _ = evaluator.plan(&Attributes::new(&config, &request), &mut ());
    [loading, steps(|| _ = warnings(&config, document)), steps(plan)]
}

#[test]
fn a_request_looks_values_up_and_loading_and_warnings_grow_in_step_with_them() {
    const FEW: usize = 30;
    const MANY: usize = 300;
    let places: [Place; 5] =
        [in_one_list, in_match_and_except, in_alternatives, in_cases, in_policies];
    let mut cases = Vec::from_iter(places.iter().flat_map(|place| KINDS.map(|it| (*place, it))));
    cases.extend([(as_proxies as Place, IPV4), (as_proxies, IPV6), (as_templates, TEMPLATES)]);
    for (index, (place, kind)) in cases.into_iter().enumerate() {
        let [few, many] = [FEW, MANY].map(|count| costs(&place(kind, count)));
        let shown = format!("case {index}, with {}: {few:?} and {many:?}", kind.1(0));
        // Sorting and searching add a logarithm.
        assert!(many[0] < 20 * few[0] && many[1] < 20 * few[1], "loading or warnings, {shown}");
        // A scan would take at least one step for each further value.
        assert!(many[2] < few[2] + (MANY - FEW) as u64 / 3, "a request, {shown}");
    }
}

/// The bytes that the filter holds once the document is loaded, and the most that it held until then.
fn memory(text: &str) -> [u64; 2] {
    let mut kept = None;
    let counted = measure(|| {
        let config = Rc::new(Config::for_filter(parse_json(text.as_bytes()).unwrap()).unwrap());
        kept = Some((Evaluator::new(config.clone()), config));
    });
    [counted.bytes_current as u64, counted.bytes_max]
}

#[test]
fn a_listed_value_costs_about_its_own_size() {
    const COUNT: usize = 1000;
    let for_each_value = |place: Place, kind: Kind| {
        let [one, all] = [1, COUNT + 1].map(|count| memory(&place(kind, count).to_string()));
        [0, 1].map(|index| (all[index] - one[index]) as usize / COUNT)
    };
    for kind in KINDS {
        let size = kind.1(COUNT).len();
        let [live, peak] = for_each_value(in_one_list, kind);
        println!("{}: {size} bytes, {live} live, {peak} at the peak", kind.1(COUNT));
        // The text between two `*`s is also in a table of its own.
        let allowed = if kind.1(0) == INFIXES.1(0) { size + 48 } else { 20 };
        assert!(live <= size + allowed, "{}: {live}", kind.1(0));
        assert!(peak <= 3 * (size + allowed) + 128, "{}: {peak}", kind.1(0));
        let [live, _] = for_each_value(in_cases, kind);
        assert!(live <= size + allowed + 48, "as a case, {}: {live}", kind.1(0));
    }
}
